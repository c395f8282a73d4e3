import json
import subprocess
import sys
from pathlib import Path

import pytest
from bench_reports import edited, saved, scores, v1_result

from fairtrial.cli import main


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["audit", *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def folder(tmp_path):
    saved(tmp_path, "{", "a-broken.json")
    saved(tmp_path, edited(v1_result(*scores(3)), {"idea.mean": 1.2345}), "b-doctored.json")
    for name, seed, gain in [("c-loss", 1, -1), ("d-null", 0, -0.1), ("e-win", 2, 1)]:
        saved(tmp_path, v1_result(*scores(seed, gain)), f"{name}.json")
    return tmp_path


def test_one_report_in_full(cli, folder):
    status, out, _ = cli(folder / "b-doctored.json")
    assert status == 0
    assert "INVALID" in out
    assert "idea.mean is 1.2345" in out


def test_a_folder_is_one_ranked_table(cli, folder):
    status, out, _ = cli(folder)
    rows = out.splitlines()[1:6]
    assert status == 0
    outcomes = [row.split()[0] for row in rows]
    assert outcomes == ["better", "inconclusive", "worse", "invalid", "unreadable"]
    assert "no JSON object" in rows[-1]


def test_json_has_one_object_a_file_in_the_order_given(cli, folder):
    status, out, _ = cli(*sorted(folder.iterdir()), "--json")
    audits = json.loads(out)
    assert status == 0
    assert [Path(item["file"]).name[0] for item in audits] == list("abcde")
    assert [item["outcome"] for item in audits[:3]] == [None, "invalid", "worse"]
    assert audits[-1]["comparison"]["p_value"] == 2 / 256
    assert (audits[-1]["system_verdict"], audits[-1]["practical_verdict"]) == ("worked", "helps")


@pytest.mark.parametrize(
    ("names", "status"), [(["e-win"], 0), (["e-win", "d-null"], 1), (["e-win", "a-broken"], 1)]
)
def test_require_holds_for_every_file(cli, folder, names, status):
    assert cli(*(folder / f"{name}.json" for name in names), "--require", "better")[0] == status


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a-broken.json"], "no JSON object"),
        (["e-win.json", "absent.json"], "absent.json does not exist"),
        (["empty"], "holds no file"),
        ([".", "--fdr", "5"], "between 0 and 1"),
    ],
)
def test_bad_input(cli, folder, monkeypatch, arguments, cause):
    (folder / "empty").mkdir()
    monkeypatch.chdir(folder)
    status, out, err = cli(*arguments, "--json")
    assert status == 2
    assert cause in err
    assert cause in json.loads(out)["error"]


def test_text_from_a_report_stays_text(cli, tmp_path):
    nasty = "[bold]x\x1b[2J\ud800"
    changes = {"metric": nasty, "findings": [{"code": nasty, "severity": "blocks"}]}
    path = saved(tmp_path, edited(v1_result(), changes), "a\nbetter.json")
    for target in (path, tmp_path):
        _, out, _ = cli(target)
        assert "[bold]x\\x1b" in out
        assert "\x1b" not in out
        assert "\nbetter" not in out


def test_torch_is_never_imported(folder):
    command = [sys.executable, "-X", "importtime", "-m", "fairtrial", "audit", str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "sklearn", "pandas", "scipy.stats"}
