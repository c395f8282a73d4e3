"""Trials that share a store."""

import csv
import json
import math
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import long_trials
import pytest
from long_trials import finish, held, lines, rows, scores, start
from synthetic_arms import RATES, surface, trial_with_gain

import fairtrial as ft
from fairtrial.cli.app import main
from fairtrial.core.records import RunRecord, RunRequest, Series
from fairtrial.execution.codec import decode, encode
from fairtrial.execution.store.store import stored_runs


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counted(name, gain=0.0, space=RATES):
    def train(cfg, seed):
        with open("calls.log", "a") as file:
            file.write(f"{name} {seed} {cfg['lr']!r} {cfg['draw']}\n")
        return surface(cfg, seed, gain=gain, name=name)

    return ft.Arm(train=train, space=space)


def run(gain=0.2, space=RATES, **settings):
    """The result, and the runs that were trained for it."""
    Path("calls.log").write_text("")
    trial = ft.Trial(
        baseline=counted("baseline", 0, space), idea=counted("idea", gain, space), direction="lower"
    )
    result = ft.run(trial, **{"seeds": 6, "store": "kept", "trust_store": True, **settings})
    return result, [tuple(line) for line in lines(Path("calls.log"))]


def test_a_repeat_trains_nothing_and_concludes_the_same():
    (first, trained), (second, again) = run(), run()
    notes = second.bench_report.protocol_notes
    assert (again, notes.stored_runs, notes.runs) == ([], len(trained), len(trained))
    assert first.bench_report.protocol_notes.stored_runs == 0
    unstored = notes.model_copy(update={"stored_runs": 0, "unchecked_runs": 0})
    assert first.bench_report == second.bench_report.model_copy(update={"protocol_notes": unstored})


@pytest.mark.parametrize(
    "change", [{"seeds": 9}, {"space": {"lr": ft.log(0.0025, 0.16)}}], ids=["seeds", "grid"]
)
def test_a_larger_trial_trains_only_what_is_new(change):
    (_, earlier), (result, later) = run(), run(**change)
    plain, needed = run(**change, store=None)
    assert scores(result) == scores(plain)
    assert set(later) == set(needed) - set(earlier) != set(needed)


def test_an_edited_idea_is_trained_again_and_its_baseline_is_not():
    assert run(0.2)[0].outcome == "better"
    result, trained = run(-0.2)
    assert (result.outcome, {call[0] for call in trained}) == ("worse", {"idea"})


def test_fresh_deletes_these_arms_runs_and_no_others():
    _, trained = run()
    run(0.3)
    run(seeds=2, fresh=True)
    assert run()[1]
    assert run(fresh=True)[1] == trained
    assert {call[0] for call in run(0.3)[1]} == set()


def test_a_resumed_trial_spends_its_budget_alike():
    (first, _), (second, again) = (run(seeds=None, budget=150) for _ in range(2))
    assert (scores(second), again) == (scores(first), [])


def test_repeats_stay_separate_runs():
    def noisy(cfg, seed):
        import os

        return int.from_bytes(os.urandom(6))

    trial = ft.Trial(baseline=ft.Arm(train=noisy), idea=ft.Arm(), direction="lower")
    for _ in range(2):
        result = ft.run(trial, seeds=3, store="kept")
        assert "nondeterministic" in {finding.code for finding in result.findings}
        assert scores(result)[0] != scores(result)[1]


def test_without_a_folder_nothing_is_written():
    ft.run(trial_with_gain(0.1), seeds=2)
    assert not list(Path().iterdir())


def test_an_arm_that_cannot_be_read_is_never_stored(capsys):
    numbers = (it for it in range(99))
    trial = ft.Trial(
        baseline=ft.Arm(train=lambda cfg, seed: seed),
        idea=ft.Arm(train=lambda cfg, seed: next(numbers)),
        direction="lower",
    )
    first, second = (ft.run(trial, seeds=2, store="kept") for _ in range(2))
    assert scores(first)[1] != scores(second)[1]
    assert "The idea arm's runs are not stored" in capsys.readouterr().err


def test_runs_after_an_edit_are_not_kept_under_the_old_key(capsys):
    def train(cfg, seed):
        if seed == 2 and Path("edit.log").exists():
            Path("gain.txt").write_text("500")
        return float(Path("gain.txt").read_text())

    baseline = ft.Arm(train=lambda cfg, seed: seed)
    trial = ft.Trial(baseline=baseline, idea=ft.Arm(train=train), direction="lower")
    Path("gain.txt").write_text("1")
    Path("edit.log").touch()
    ft.run(trial, seeds=4, store="kept")
    assert "gain.txt changed during the trial" in capsys.readouterr().err
    Path("gain.txt").write_text("1")
    Path("edit.log").unlink()
    assert scores(ft.run(trial, seeds=4, store="kept"))[1] == [1, 1, 1, 1]


def test_a_record_comes_back_bit_for_bit():
    logged = {"a": Series(), "b": Series(2, 0.1 + 0.2, math.nan, -0.0, math.inf)}
    request, more = RunRequest(cfg={}, seed=1), {"curve": (0.1,), "history": ((3, math.inf),)}
    record = RunRecord(
        request=request, val=math.nan, test=5e-324, engine="loop", logged=logged, **more
    )
    assert repr(decode(encode(record), request)) == repr(record)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda content: b"not a database" * 99, "is damaged"),
        (lambda content: content[: len(content) // 2], "is damaged"),
        ("PRAGMA user_version = 99", "has format 99"),
        ("PRAGMA application_id = 0", "no run store"),
    ],
)
def test_a_damaged_store_is_refused(harm, message):
    run()
    path = Path("kept/runs.sqlite")
    if callable(harm):
        path.write_bytes(harm(path.read_bytes()))
    else:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(harm)
    with pytest.raises(ft.InputError, match=message):
        run()


def test_a_full_disk_is_explained_and_loses_nothing(tmp_path):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    long_trials.write_trial(tmp_path)
    status, result, err = finish(start(tmp_path, "--out", "here", preexec_fn=little_room))
    assert (status, err.count("\n")) == (2, 1)
    assert "Free some space" in result["error"]
    assert len(rows(tmp_path / "here", "runs")) == len(lines(tmp_path / "calls.log")) - 1 > 0


def test_repeating_a_killed_command_resumes_it(tmp_path):
    long_trials.write_trial(tmp_path)
    Path("hold.log").touch()
    with start(tmp_path) as killed:
        try:
            held(tmp_path, 1)
        finally:
            killed.kill()
    Path("hold.log").unlink()
    _, resumed, _ = finish(start(tmp_path))
    assert scores(resumed) == long_trials.expected_scores()
    needed = resumed["bench_report"]["protocol_notes"]["runs"]
    assert len(lines(tmp_path / "calls.log")) == needed + 3  # one cut off, and two checks
    (folder,) = Path("runs").iterdir()
    assert not (folder / ".unfinished").exists()


def test_a_repeat_retrains_one_run_of_each_arm():
    run()
    result, trained = run(trust_store=False)
    assert [call[0] for call in trained] == ["baseline", "idea"]
    assert result.bench_report.protocol_notes.unchecked_runs == 0


def test_files_that_runs_write_are_no_inputs():
    def train(cfg, seed):
        Path("best.pt").write_text(str(seed))
        return surface(cfg, int(Path("best.pt").read_text()))

    trial = ft.Trial(baseline=ft.Arm(train=train, space=RATES), idea=ft.Arm(), direction="lower")
    ft.run(trial, seeds=2, store="kept")
    Path("best.pt").unlink()
    notes = ft.run(trial, seeds=2, store="kept").bench_report.protocol_notes
    assert notes.stored_runs == notes.runs


def test_finished_runs_are_kept_on_purpose_after_a_fix(capsys):
    def trial(failure):
        def train(cfg, seed):
            return failure() if cfg["width"] == 16 and seed == 1 else surface(cfg, seed)

        arm = ft.Arm(train=train, space={"lr": 0.01, "width": ft.choice(8, 16)})
        return ft.Trial(baseline=arm, idea=ft.Arm(space={"lr": 0.02}), direction="lower")

    with pytest.raises(ft.UserCodeError):
        ft.run(trial(lambda: 1 / 0), seeds=3, store="kept")
    finished, fixed = len(rows(Path("kept"), "runs")), trial(lambda: {"val": 9, "test": 9})
    result = ft.run(fixed, seeds=3, store="kept", keep_runs=True)
    assert result.bench_report.protocol_notes.kept_runs == finished > 0
    assert scores(result) == scores(ft.run(fixed, seeds=3))
    assert ft.run(fixed, seeds=3, store="kept").bench_report.protocol_notes.kept_runs == 0
    assert "its code or command has changed" in capsys.readouterr().err


def test_kept_runs_are_still_checked():
    run(0.2)
    result, _ = run(-0.2, keep_runs=True, trust_store=False)
    assert (result.outcome, result.bench_report.protocol_notes.kept_runs) == ("worse", 0)


def test_the_export_has_each_runs_arm_configuration_and_seed(capsys):
    def export(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["export", *arguments])
        return ended.value.code, capsys.readouterr().out

    _, trained = run()
    exported = list(csv.DictReader(export("kept")[1].splitlines()))
    assert [(it["arm"], it["seed"], it["cfg.lr"], it["draw"]) for it in exported] == trained
    first = json.loads(export("kept", "--json")[1])[0]
    assert (
        first["test"] == surface(first["configuration"] | {"draw": 0}, 0, name="baseline")["test"]
    )
    assert export("nowhere")[0] == 2


def test_the_export_has_a_runs_own_seconds():
    arm = ft.Arm(train=lambda cfg, seed: surface({"draw": 0}, seed) | {"seconds": 1234.5})
    ft.run(ft.Trial(baseline=arm, idea=ft.Arm(), direction="lower"), seeds=2, store="kept")
    assert {it["seconds"] for it in stored_runs(Path("kept"))} == {1234.5}


def test_a_version_1_store_keeps_its_rows_and_says_once_why_they_are_not_reused(capsys):
    Path("kept").mkdir()
    shutil.copy(Path(__file__).parents[2] / "release/4d49de4/on_track/runs.sqlite", "kept")
    before, old_rows = stored_runs(Path("kept")), rows(Path("kept"), "runs")
    run()
    assert f"has {len(before)} runs in format 1" in capsys.readouterr().err
    assert run()[1] == []
    assert capsys.readouterr().err == ""
    assert stored_runs(Path("kept"))[: len(before)] == before
    assert [row[:5] for row in rows(Path("kept"), "runs")[: len(before)]] == old_rows


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_result_names_the_commit(tmp_path):
    def git(*arguments):
        author = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", *author, *arguments], text=True).strip()

    def recorded():
        return ft.run(trial_with_gain(0.1), seeds=1).environment.get("git_commit")

    git("init", "--quiet")
    assert recorded() is None
    Path("a").write_text("1")
    git("add", "a")
    git("commit", "--quiet", "--message", "a")
    assert recorded() == git("rev-parse", "HEAD")
    Path("a").write_text("22")
    assert recorded() == git("rev-parse", "HEAD") + "-dirty"
