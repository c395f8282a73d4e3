"""Several trials on one store, also on a file system without locks."""

import errno
import fcntl
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import long_trials
import pytest
from long_trials import finish, held, lines, scores, start
from synthetic_arms import trial_with_gain

import fairtrial as ft
from fairtrial.core import locks
from fairtrial.execution.store.connection import is_shared
from fairtrial.execution.store.inputs import ArmInputs
from fairtrial.training.backend import Job
from fairtrial.training.inputs.states import file_state
from fairtrial.training.registry import make_backend


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("is_killed", [False, True], ids=["both finish", "one is killed"])
def test_two_trials_train_no_run_twice(tmp_path, is_killed):
    long_trials.write_trial(tmp_path)
    Path("hold.log").touch()
    flags = ["--store", "kept", "--trust-store", "--out"]
    first, second = start(tmp_path, *flags, "a"), None
    try:
        held(tmp_path, 1)
        second = start(tmp_path, *flags, "b")
        assert "Waiting for runs that another trial is training" in second.stderr.readline()
    finally:
        if is_killed:
            first.kill()
        Path("hold.log").unlink()
        results = [finish(it)[1] for it in (second, first) if it]
    assert scores(results[0]) == long_trials.expected_scores()
    needed = results[0]["bench_report"]["protocol_notes"]["runs"]
    assert len(lines(tmp_path / "calls.log")) == needed + is_killed
    assert os.listdir("kept") == ["runs.sqlite"]


def test_a_store_works_without_locks_even_if_it_was_made_with_them(tmp_path, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    first = ft.run(trial_with_gain(0.1), seeds=2, store="kept").bench_report.protocol_notes
    monkeypatch.setattr(fcntl, "lockf", no_locks)
    assert is_shared(tmp_path)
    ft.run(trial_with_gain(0.1), seeds=2, store="kept")
    # While this lock is held, SQLite's own locks fail, as they do on such a file system.
    with closing(sqlite3.connect("kept/runs.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        later = ft.run(trial_with_gain(0.1), seeds=3, store="kept").bench_report.protocol_notes
    assert later.runs > later.stored_runs >= first.runs / 2


def test_a_run_on_another_machines_outdated_module_is_refused(tmp_path, monkeypatch):
    (module := tmp_path / "model.py").write_text("WIDTH = 2")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 5)
    job = Job(role="idea", arm=ft.Arm(command=["true"]), track=None, direction="lower")
    ArmInputs(make_backend(job), []).add({f"file:{module}": file_state(str(module))})
    with pytest.raises(ft.InputError, match="another version of"):
        ArmInputs(make_backend(job), []).add({f"file:{module}": "another hash"})


def test_another_machines_lock_holds_until_its_heartbeat_stops(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(locks, "_machine", lambda: "elsewhere")
        patch.setattr(locks, "_HEARTBEAT_SECONDS", 1000)
        theirs = locks.Locks(tmp_path / "locks")
        assert theirs.take("run")
        with closing(theirs), closing(ours := locks.Locks(tmp_path / "locks")):
            patch.setattr(locks, "_machine", lambda: "here")
            (heartbeat,) = tmp_path.glob("locks/*.owner")
            assert not ours.take("run")
            os.utime(heartbeat, (0, time.time() - 2 * locks.SILENT_SECONDS))
            assert ours.take("run")
            theirs.release("run")
            assert (tmp_path / "locks/run").exists()
