import json
import subprocess
import sys

import pytest

from fairtrial.cli import main

NAME = "[red]x\x1b]0;title\x07"


@pytest.fixture
def runs(tmp_path):
    rows = [f"{seed},{1 + seed / 10},{0.9 + seed / 9.5}" for seed in range(8)]
    (path := tmp_path / "runs.csv").write_text("\n".join([f"seed,baseline,{NAME}", *rows]))
    return str(path)


def call(capsys, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(["compare", *arguments])
    return exit.value.code, *capsys.readouterr()


def test_json_has_the_comparison_at_the_top(capsys, runs):
    status, out, _ = call(capsys, runs, "--direction", "lower", "--json", "--require", "better")
    result = json.loads(out)
    assert status == 0
    assert (result["outcome"], result["paired"], result["p_value"]) == ("better", True, 2 / 256)
    assert {"findings", "n_baseline", "n_idea", "delta_mean", "ci", "mde", "mde80"} <= set(result)


def test_terminal_says_what_was_inferred_and_keeps_names_as_text(capsys, runs):
    status, out, _ = call(capsys, runs, "--direction", "higher", "--require", "better")
    assert status == 1
    assert all(part in out for part in ("paired by 'seed'", "WORSE", "tuning_not_covered", "[red]"))
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--direction"),
        (["--paired", "--unpaired"], "not both"),
        (["--direction", "lower", "--allow", "nonsense"], "nonsense"),
        (["absent.csv"], "does not exist"),
    ],
)
def test_bad_input_is_status_2(capsys, runs, options, cause):
    status, out, _ = call(capsys, runs, "--json", *options)
    assert status == 2
    assert cause in json.loads(out)["error"]


def test_heavy_libraries_stay_unloaded(runs):
    command = [sys.executable, "-X", "importtime", "-m", "fairtrial", "compare", runs]
    done = subprocess.run([*command, "--direction=lower"], capture_output=True, text=True)
    loaded = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "numpy" in loaded
    assert not loaded & {"torch", "sklearn", "scipy.stats", "pyarrow", "openpyxl"}
