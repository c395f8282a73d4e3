"""Thirty edits to train.py, judged by a ledger and by keeping whichever run is ahead.

    python examples/small_gpt/loop.py FOLDER

It makes a repository in the new FOLDER. Both champions are then tested on fresh seeds.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Some should help, some should hurt, and the rest should do nothing, as a search's proposals do.
EDITS = """
    seed=1 dropout=0.2 learning_rate=0.004 eps=1e-9 use_positions=False seed=2 weight_decay=0.02
    init_std=0.1 grad_clip=1.2 label_smoothing=0.1 beta2=0.99 seed=3 activation="relu" beta1=0.5
    learning_rate=0.012 warmup_iters=12 use_residual=False seed=4 final_lr_share=0.1 heads=4
    weight_decay=0.005 activation="tanh" eps=1e-7 seed=5 init_std=0.002 beta1=0.88 grad_clip=0.9
    learning_rate=0.001 seed=6 activation="silu"
"""
SCRIPT = ["--metric", "val_loss", "--input", "data", "--", sys.executable, "train.py"]


def call(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout


def git(*arguments):
    return call("git", "-c", "user.name=loop", "-c", "user.email=loop@example.org", *arguments)


def diff(*arguments):
    command = [sys.executable, "-m", "fairtrial", "diff", "--json", *arguments, *SCRIPT]
    return json.loads(call(*command))


def loop(branch, is_win):
    """Commits each edit that wins to the branch."""
    git("switch", "--quiet", "--create", branch, "start")
    kept = []
    for edit in EDITS.split():
        key, value = edit.split("=")
        source = Path("train.py").read_text()
        Path("train.py").write_text(re.sub(f"(?m)^{key} = .*", f"{key} = {value}", source))
        kept += [edit] if is_win() else []
        git(*(["commit", "-qam", edit] if edit in kept else ["restore", "train.py"]))
    return kept


def with_ledger():
    gains = []

    def is_win():
        result = diff("HEAD", "--ledger", "../ledger")
        print(result.get("verdict") or result["error"], file=sys.stderr)
        gains.extend([result["gain_pct"]["value"]] if result["next"] == "keep" else [])
        return result["next"] == "keep"

    kept, left = loop("ledger", is_win), 1.0
    for gain in gains:
        left *= 1 - gain / 100
    attempts = json.loads(Path("../ledger/ledger.json").read_text())["attempts"]
    return kept, sum(attempt["runs"] for attempt in attempts), 100 * (1 - left)


def by_single_runs():
    losses = [float(call(sys.executable, "train.py").split()[-1])]

    def is_win():
        losses.append(float(call(sys.executable, "train.py").split()[-1]))
        return losses[-1] < min(losses[:-1])

    return loop("ahead", is_win), len(losses), 100 * (1 - min(losses) / losses[0])


if __name__ == "__main__":
    folder = shutil.copytree(Path(__file__).parent, Path(sys.argv[1], "repository"))
    os.chdir(folder)
    Path(".gitignore").write_text("data\nruns\n")
    call(sys.executable, "prepare.py")
    git("init", "--quiet", "--initial-branch", "start")
    git("add", ".")
    git("commit", "--quiet", "--message", "Start")
    print("| | runs | gain claimed, % | gain on fresh seeds, % | kept |\n" + "|---" * 5 + "|")
    for branch, way in (("ahead", by_single_runs), ("ledger", with_ledger)):
        kept, runs, claimed = way()
        gain = diff("start", branch, "--first-seed", "5000", "--all-seeds")["gain_pct"]
        real = f"{gain['value']:.1f} ({gain['low']:.1f} to {gain['high']:.1f})"
        print(f"| {branch} | {runs} | {claimed:.1f} | {real} | {', '.join(kept)} |", flush=True)
