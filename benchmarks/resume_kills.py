"""Kills `run`, `diff` and a ledger with SIGKILL at random moments, and checks what resumes.

    python benchmarks/resume_kills.py [KILLS]

No stored run may be lost or changed, and each trial must end with the scores and the verdict of
one that was never killed.
"""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

SCRIPT = """
import math, random, sys, time
GAIN = 0.0

def scores(lr, seed, gain=GAIN):
    time.sleep(0.03)
    rng = random.Random(f"{lr} {seed} {gain}")
    level = 1 - gain + 0.02 * math.log2(lr / 0.01) ** 2
    return {"val": level + rng.gauss(0, 0.01), "test": level + rng.gauss(0, 0.01), "step": 10}

if __name__ == "__main__":
    print(*(f"{k}: {v}" for k, v in scores(float(sys.argv[1]), sys.argv[2]).items()))
"""
TRIAL = """
import fairtrial as ft
from train import scores

def train(cfg, seed):
    return scores(cfg["lr"], seed, cfg["gain"])

baseline = ft.Arm(train=train, space={"lr": ft.log(0.005, 0.02), "gain": 0.0})
trial = ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 0.1}), direction="lower")
"""
DIFF = "diff main idea --space lr=log:0.005:0.02 --direction lower"
TRAIN = f"-- {sys.executable} train.py {{lr}} {{seed}}"
COMMANDS = {
    "run": "run trial.py --json --seeds 6 --out ../out",
    "diff": f"{DIFF} --json --out ../out {TRAIN}",
    "ledger": f"{DIFF} --json --ledger ../out {TRAIN}",
}


def make_repository(folder):
    def git(*arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True)

    folder.mkdir()
    (folder / "trial.py").write_text(TRIAL)
    git("init")
    for branch, gain in (("main", "0.0"), ("idea", "0.1")):
        (folder / "train.py").write_text(SCRIPT.replace("GAIN = 0.0", f"GAIN = {gain}"))
        git("switch", "--create", branch)
        git("add", ".")
        git("commit", "--message", branch)


def stored(out):
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(out / "runs.sqlite")) as store:
        return set(store.execute("SELECT key, record FROM runs WHERE NOT rejected"))
    return set()


def verdict(folder, command, seconds=None):
    """None if the command was killed first."""
    arguments = [sys.executable, "-m", "fairtrial", *command.split()]
    with tempfile.TemporaryFile() as output:
        try:
            subprocess.run(arguments, cwd=folder, stdout=output, timeout=seconds, check=True)
        except subprocess.TimeoutExpired:
            return None
        output.seek(0)
        result = json.load(output)
    return result["verdict"], [arm["per_seed"] for arm in result["bench_report"]["arms"].values()]


def main(root, kills):
    rng, folder, out = random.Random(0), root / "repository", root / "out"
    make_repository(folder)
    for name, command in COMMANDS.items():
        shutil.rmtree(out, ignore_errors=True)
        started = time.monotonic()
        expected = verdict(folder, command)
        whole, killed, trials = time.monotonic() - started, 0, 0
        while killed < kills / len(COMMANDS):
            shutil.rmtree(out)
            before, trials, found = set(), trials + 1, None
            for attempt in range(1, 1000):
                found = verdict(folder, command, rng.uniform(0.1, 0.3 + 0.03 * attempt) * whole)
                assert before <= (before := stored(out)), "a stored run was lost"
                if found:
                    break
                killed += 1
            assert found == expected, f"{found} is not {expected}"
        print(f"{name}: {killed} kills in {trials} trials, and each ended with: {expected[0]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 200)
