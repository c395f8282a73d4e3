"""Runs that are killed half-way, and go on from their checkpoints."""

import os
import sys
from pathlib import Path

import pytest
from long_trials import end_session, finish, held, lines, scores, start

import fairtrial as ft

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")

# It adds up ten steps, and saves after each.
SCRIPT = """
import json, os, pathlib, sys, time
import extra

def train(seed, folder):
    path = pathlib.Path(folder, "state.json")
    if path.exists():
        done, total = json.loads(path.read_text())
    else:
        done, total = 0, seed + float(open("start.txt").read())
    for step in range(done, 10):
        print(seed, step, file=open("steps.log", "a"), flush=True)
        if step == 6 and os.path.exists("hold.log"):
            print(os.getpid(), file=open("held.log", "a"), flush=True)
            time.sleep(999)
        total += extra.GAIN * float(os.environ.get("SCALE", 1))
        path.write_text(json.dumps([step + 1, total]))
    return {"val": total}

if __name__ == "__main__":
    print(json.dumps(train(int(sys.argv[1]), sys.argv[2])))
"""
ARMS = {
    "command": "ft.Arm(command=['python', 'script.py', '{seed}', '{checkpoint}'])",
    "function": "ft.Arm(train=lambda cfg, seed, checkpoint: script.train(seed, checkpoint))",
}
FLAGS = "--seeds", "1", "--out", "here"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def kill_half_way(folder, *flags):
    Path("hold.log").touch()
    trial = start(folder, *FLAGS, *flags, start_new_session=True)
    try:
        held(folder, 1)
    finally:
        end_session(trial)
    for name in ("hold.log", "steps.log", "held.log"):
        Path(name).unlink()


def write(kind):
    Path("script.py").write_text(SCRIPT)
    Path("extra.py").write_text("GAIN = 1")
    Path("start.txt").write_text("100")
    Path("mine.py").write_text(
        f"import fairtrial as ft, script\n"
        f"trial = ft.Trial(baseline={ARMS[kind]}, idea=ft.Arm(), direction='lower')"
    )


def state():
    (path,) = Path("here/checkpoints").glob("*/files/state.json")
    return path


EDITS = {
    "nothing": (lambda: None, 110, 6),
    "fresh": (lambda: None, 110, 0),
    "a file read only at the start": (lambda: Path("start.txt").write_text("200"), 210, 0),
    "an imported module": (lambda: Path("extra.py").write_text("GAIN = 2"), 120, 0),
    "a variable": (lambda: os.environ.update(SCALE="3"), 130, 0),
    "half a checkpoint": (lambda: state().write_text("[6,"), 110, 0),
}


def resume(**options):
    """The scores of the command's trial, from this process."""
    arm = ft.Arm(command=["python", "script.py", "{seed}", "{checkpoint}"])
    trial = ft.Trial(baseline=arm, idea=ft.Arm(), direction="lower")
    return scores(ft.run(trial, seeds=1, out="here", **options))


@pytest.mark.parametrize("edit", EDITS)
def test_a_command_resumes_unless_what_it_read_has_changed(tmp_path, monkeypatch, recwarn, edit):
    monkeypatch.setenv("SCALE", "1")
    write("command")
    kill_half_way(tmp_path)
    change, score, first_step = EDITS[edit]
    change()
    assert resume(fresh=edit == "fresh") == ([score], [score])
    assert lines(Path("steps.log"))[0] == ["0", str(first_step)]
    has_warned = any("starts again" in str(it.message) for it in recwarn)
    assert has_warned == (edit not in ("nothing", "fresh"))
    assert not Path("here/checkpoints").exists()
    if edit == "nothing":  # the stored run depends on what was read before the kill
        Path("start.txt").write_text("300")
        assert resume(trust_store=True) == ([310], [310])


def test_a_function_resumes(tmp_path):
    write("function")
    kill_half_way(tmp_path)
    status, result, err = finish(start(tmp_path, *FLAGS))
    assert (status, scores(result)) == (0, ([110], [110])), err
    assert lines(Path("steps.log"))[0] == ["0", "6"]


def test_each_run_gets_an_empty_folder_and_a_released_argument_keeps_its_meaning():
    folders = []

    def train(cfg, seed, checkpoint):
        folders.append(checkpoint)
        assert not list(checkpoint.iterdir())
        (checkpoint / "weights").touch()
        return seed

    pretrained = ft.Arm(train=lambda cfg, seed, checkpoint="bert": len(checkpoint))
    trial = ft.Trial(baseline=ft.Arm(train=train), idea=pretrained, direction="lower")
    for options in ({}, {"out": "here"}):
        assert scores(ft.run(trial, seeds=2, **options)) == ([0, 1], [4, 4])
    assert len(set(folders)) == len(folders) > 4
    assert not any(it.exists() for it in folders)

    tuned = ft.Arm(command=["echo", '{"val": {checkpoint}{seed}}'], space={"checkpoint": 7})
    trial = ft.Trial(baseline=tuned, idea=ft.Arm(), direction="lower")
    assert scores(ft.run(trial, seeds=1, out="there"))[0] == [70]


ON_THE_LOOP = """
import os, time
import fairtrial as ft
from fairtrial.training.loop import checkpoints
checkpoints.INTERVAL_SECONDS = checkpoints.TRAINING_PER_SAVE = 0

def note(run):
    print(run.steps, file=open("steps.log", "a"), flush=True)
    if run.steps == 28 and os.path.exists("hold.log"):
        print(os.getpid(), file=open("held.log", "a"), flush=True)
        time.sleep(999)

track = ft.track("regression", steps=30, n_train=128, n_val=32, n_test=32)
baseline = ft.Arm(hooks=[ft.every(1, note)], space={"lr": 0.01})
trial = ft.Trial(track=track, baseline=baseline, idea=ft.Arm())
"""


def test_the_loop_resumes_after_sigkill_with_the_same_score(tmp_path):
    Path("mine.py").write_text(ON_THE_LOOP)
    kill_half_way(tmp_path, "--engine", "loop")
    status, result, err = finish(start(tmp_path, *FLAGS, "--engine", "loop"))
    assert status == 0, err
    steps = [int(step) for (step,) in lines(Path("steps.log"))]
    # Preflight checks and short runs end before the step that was held.
    held_at = steps.index(28)
    assert steps[held_at : held_at + 4] == [28, 29, 30, 1], err
    resumed, unbroken = scores(result)  # the idea is the baseline
    assert resumed == unbroken
    assert not Path("here/checkpoints").exists()


# Its best epoch comes before the one at which it fails, once.
BEST_EARLY = """
import os, pathlib, sys, time
folder, name, mode = pathlib.Path(sys.argv[2]), sys.argv[3], sys.argv[4]
done = len(list(folder.glob("epoch*")))
with open(folder / name.replace("*", str(done)), mode) as log:
    for epoch, loss in list(enumerate([5, 1, 3, 4]))[done:]:
        if epoch == 2 and os.path.exists("hold.log"):
            print(os.getpid(), file=open("held.log", "a"), flush=True)
            time.sleep(999)
        print(f'{{"val": {loss}, "test": {loss + 10}}}', file=log, flush=True)
        (folder / f"epoch{epoch}").touch()
        print(epoch, file=open("steps.log", "a"), flush=True)
"""


@pytest.mark.parametrize(("name", "mode"), [("a.jsonl", "a"), ("a.jsonl", "w"), ("*.jsonl", "w")])
def test_the_best_score_may_come_from_before_the_interruption(tmp_path, name, mode):
    Path("script.py").write_text(BEST_EARLY)
    Path("mine.py").write_text(
        "import fairtrial as ft\n"
        f"command = ['python', 'script.py', '{{seed}}', '{{checkpoint}}', {name!r}, {mode!r}]\n"
        f"output = ft.Output(file='{{checkpoint}}/{name}', pick='best')\n"
        "arm = ft.Arm(command=command, output=output)\n"
        "trial = ft.Trial(baseline=arm, idea=ft.Arm(), direction='lower')\n"
    )
    kill_half_way(tmp_path)
    status, result, err = finish(start(tmp_path, *FLAGS))
    assert (status, scores(result)) == (0, ([11], [11])), err
    assert lines(Path("steps.log"))[0] == ["2"]


@pytest.mark.parametrize("file", [None, "{out}/log.csv", "log.csv"])
def test_the_best_of_scores_that_an_interruption_would_lose_is_refused(file):
    output = ft.Output(file=file, pick="best")
    arm = ft.Arm(command=["echo", "val: {seed}", "{checkpoint}"], output=output)
    with pytest.raises(ft.InputError, match="lose the scores from before"):
        ft.run(ft.Trial(baseline=arm, idea=ft.Arm(), direction="lower"), seeds=1)
