"""What the releases stored opens whole, can be shown, and can be continued."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from repositories import git, write

import fairtrial as ft
from fairtrial.experiment.ledger.revisions import champion_against_first

HERE = Path(__file__).parent
RELEASE = HERE / "72c5093"
RESULTS = sorted(path.parent.relative_to(HERE).as_posix() for path in HERE.rglob("result.json"))
DIFF = ("--metric", "val_loss", "--ledger", "ledger", "--", "python", "train.py", "{seed}")


def read(path):
    return json.loads(Path(path).read_text())


def printed(call, *arguments):
    command, *rest = map(str, arguments)
    status, out, err = call(command, "--json", *rest)
    assert status == 0, err
    return json.loads(out)


def as_in(stored, now):
    """`now`, less the keys that later releases added."""
    if isinstance(stored, dict):
        return {key: as_in(value, now[key]) for key, value in stored.items()}
    if isinstance(stored, list):
        return [as_in(*both) for both in zip(stored, now, strict=True)]
    return now


def rows(folder):
    with closing(sqlite3.connect(Path(folder, "runs.sqlite"))) as connection:
        return set(connection.execute("SELECT key, record FROM runs"))


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_opens_whole_and_shows_in_every_format(call, name):
    stored = read(HERE / name / "result.json")
    assert as_in(stored, printed(call, "show", HERE / name)) == stored
    for form in ("terminal", "html", "markdown", "latex", "csv"):
        status, out, _ = call("show", str(HERE / name), "--format", form)
        assert (status, stored["name"].strip("_") in out, "Next:" in out) == (0, True, False)
        assert form == "csv" or stored["outcome"] in out.lower()


def test_a_result_that_could_show_only_a_gain_rules_out_no_larger_one(call):
    page = call("show", str(RELEASE / "adaptive"), "--format", "html")[1]
    assert ("the shaded values, above" in page, "values, below" in page) == (True, False)


def test_results_of_both_releases_show_together(call):
    for form in ("terminal", "html"):
        out = call("show", *(str(HERE / name) for name in RESULTS), "--format", form)[1]
        assert "Of 8 trials: 5 better, 1 worse, 2 inconclusive." in out


@pytest.mark.parametrize("name", RESULTS)
def test_a_report_is_audited_to_its_own_outcome(call, name):
    files = [it for it in (HERE / name).glob("*.json") if it.name != "arms.json"]
    outcomes = {it["outcome"] for it in printed(call, "audit", *files)}
    assert outcomes == {read(HERE / name / "result.json")["outcome"]}


def test_a_version_1_store_is_upgraded_and_keeps_every_run(call):
    shutil.copytree(HERE / "4d49de4/on_track", "out")
    before = rows("out")
    assert len(printed(call, "export", "out")) == len(before) > 20
    result = printed(call, "run", RELEASE / "program/win.py", "--seeds", "6", "--out", "out")
    assert (result["outcome"], before < rows("out")) == ("better", True)
    assert len(printed(call, "export", "out")) == len(rows("out"))


def test_a_version_2_store_exports_its_scores_and_takes_more_runs(call):
    shutil.copytree(RELEASE / "adaptive", "out")
    before, exported = rows("out"), printed(call, "export", "out")
    scored = read("out/result.json")["bench_report"]["idea"]["per_seed"]
    assert set(scored) <= {run["test"] for run in exported if run["arm"] == "idea"}
    flags = ("--tuning", "adaptive", "--out", "out")
    assert printed(call, "run", RELEASE / "program/win.py", *flags)["outcome"] == "better"
    assert before < rows("out")
    now = printed(call, "export", "out")
    assert all(run in now for run in exported)


def test_an_unfinished_trial_shows_its_progress_and_can_be_finished(call):
    shutil.copytree(RELEASE / "unfinished", "out")
    stored = read("out/progress.json")
    assert as_in(stored, printed(call, "show", "out")) == stored
    assert "3 of about 231 runs" in call("show", "out")[1]
    printed(call, "run", RELEASE / "program/win.py", "--seeds", "6", "--out", "out")
    assert printed(call, "show", "out")["outcome"] == "better"


@pytest.fixture
def ledger(call, monkeypatch):
    """The released ledger, in the repository that it was written in: to the commit's hash."""
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "fairtrial")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "fairtrial@example.invalid")
        monkeypatch.setenv(f"GIT_{who}_DATE", "1798612901 +0000")
    shutil.copy(RELEASE / "program/train.py", ".")
    git("init", "-qb", "main")
    git("add", "train.py")
    git("commit", "-qm", "baseline")
    shutil.copytree(RELEASE / "ledger", "ledger")
    return read("ledger/ledger.json")


def test_a_ledger_opens_whole_and_its_next_win_follows_on(call, ledger):
    listed = printed(call, "ledger", "ledger")
    assert (as_in(ledger, listed), listed["champion"]) == (ledger, 2)
    assert "1 of 2 attempts won" in call("ledger", "ledger")[1]

    write({"train.py": Path("train.py").read_text().replace("GAIN = 0", "GAIN = 0.3")})
    assert printed(call, "diff", "main", *DIFF)["outcome"] == "better"
    now = printed(call, "ledger", "ledger")
    *attempts, _ = now["attempts"]
    *confirmations, new = now["confirmations"]
    assert (
        as_in(
            ledger,
            now | {"attempts": attempts, "confirmations": confirmations, "ledger_version": 1},
        )
        == ledger
    )
    assert (now["champion"], new["first_seed"]) == (3, 10 + 14)
    assert new["threshold"] == pytest.approx(0.05 * 2 * (2**-0.5 - 3**-0.5))


def test_a_ledgers_champion_is_retested_from_its_patch(call, ledger):
    retest = printed(call, "ledger", "ledger", "--retest")["attempts"][-1]
    assert (retest["outcome"], retest["first_seed"]) == ("better", 10 + 14)
    assert retest["gain_pct"] == pytest.approx(20, abs=2)


def test_a_champion_is_retested_in_the_direction_in_which_it_won(ledger):
    """The release took lower for better where nothing said so, and kept no direction."""
    for path in Path("ledger").rglob("arms.json"):
        path.write_text(path.read_text().replace("val_loss", "val"))
    trial = champion_against_first(Path("ledger"))
    assert (trial.direction, trial.idea.output) == ("lower", ft.Output(val="val"))
