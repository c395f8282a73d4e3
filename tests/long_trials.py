"""A cheap trial in a file, run as a real process, which can be held in the middle of a run."""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

PATIENCE = 180
# For a script that imports PyTorch, whose objects take seconds to collect.
NO_COLLECTING = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"

HELPER = """
def luck(*names):
    import random
    return random.Random(repr(names)).random()
"""
# Files that end in .log are no part of a run's key, so they can steer it.
TRIAL = """
import os, time
import fairtrial as ft
import helper

def note(name, text):
    with open(name, "a") as file:
        file.write(f"{text}\\n")

def arm(name, gain):
    def train(cfg, seed):
        note("calls.log", f"{os.getpid()} {name} {seed} {cfg['width']}")
        if seed >= 3 and os.path.exists("hold.log"):
            note("held.log", f"{os.getpid()} {os.getppid()}")
            while os.path.exists("hold.log"):
                time.sleep(0.01)
        if (name, seed) == ("idea", 2) and os.path.exists("fault.log"):
            with open("fault.log") as file:
                fault = file.read()
            if fault == "exit":
                os._exit(7)
            while fault == "hang":
                time.sleep(1)
            raise KeyError("no such layer")
        return {it: helper.luck(it, name, seed, cfg["width"]) - gain for it in ("val", "test")}
    return ft.Arm(train=train, space={"width": ft.choice(8, 16)})

trial = ft.Trial(baseline=arm("baseline", 0), idea=arm("idea", 1), direction="lower")
"""


def write_trial(folder):
    (folder / "helper.py").write_text(HELPER)
    (folder / "mine.py").write_text(TRIAL)


def expected_scores():
    """On each seed, the test score of the width that validates best."""

    def score(name, seed):
        def luck(split, width):
            return random.Random(repr((split, name, seed, width))).random()

        return luck("test", min((8, 16), key=lambda width: luck("val", width))) - (name == "idea")

    return tuple([score(name, seed) for seed in range(6)] for name in ("baseline", "idea"))


def start(folder, *flags, **options):
    command = [sys.executable, "-m", "fairtrial", "run", "mine.py", "--seeds", "6", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*command, *flags], cwd=folder, text=True, **pipes, **options)


def finish(process):
    """Its status, its JSON and its standard error."""
    try:
        out, err = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return process.returncode, json.loads(out) if out else None, err


def scores(result):
    report = result["bench_report"] if isinstance(result, dict) else result.bench_report.to_dict()
    return report["baseline"]["full"]["per_seed"], report["idea"]["per_seed"]


def lines(path):
    text = path.read_text() if path.exists() else ""
    return [line.split() for line in text[: text.rfind("\n") + 1].splitlines()]


def rows(folder, table):
    with closing(sqlite3.connect(folder / "runs.sqlite")) as connection:
        return connection.execute(f"SELECT * FROM {table}").fetchall()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def held(folder, count):
    """The worker and its parent, for each of that many runs that are being held."""
    wait_for(lambda: len(lines(folder / "held.log")) >= count)
    return [tuple(map(int, line)) for line in lines(folder / "held.log")]


def status_of(pid):
    """From /proc: the state, parent, group and session. None once the process has ended."""
    with suppress(OSError, IndexError):
        state, *numbers = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:4]
        return None if state == "Z" else (state, *map(int, numbers))
    return None


def end_session(leader):
    """Kills a process that was started in a session of its own, and all that it started there."""

    def is_over():
        pids = [int(path.name) for path in Path("/proc").glob("[0-9]*")]
        members = [pid for pid in pids if (status_of(pid) or [0])[-1] == leader.pid]
        for pid in members:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not members

    if leader.returncode is None:  # once it is waited for, its number may be another's
        wait_for(is_over)
        leader.communicate()
