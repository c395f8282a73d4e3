"""Wrote the files beside it, with commit 72c5093 on the path. Later code cannot write them."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent.resolve()
GIT = "git -c user.name=fairtrial -c user.email=fairtrial@example.invalid"


def shell(line):
    subprocess.run(line, shell=True, check=True)


def keep(source, *names):
    (HERE / source).mkdir(parents=True, exist_ok=True)
    for name in names:
        text = Path(source, name).read_bytes()
        if name.endswith(".json"):
            text = json.dumps(json.loads(text)).replace(os.getcwd(), ".").encode() + b"\n"
        (HERE / source / name).write_bytes(text)


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp())
    shutil.copytree(HERE / "program", ".", dirs_exist_ok=True)
    fairtrial = f"{sys.executable} -m fairtrial"
    for name, flags in {
        "adaptive": "win.py --tuning adaptive",
        "stopped_early": "loss.py --tuning adaptive",
        "per_seed": "win.py --seeds 6",
        "once": "win.py --seeds 6 --tuning once",
    }.items():
        shell(f"{fairtrial} run {flags} --out {name}")
        keep(name, "result.json", "bench_report.json")
    keep("adaptive", "runs.sqlite")
    shell(f"{fairtrial} run broken.py --out unfinished; true")
    keep("unfinished", "progress.json")

    shell(f"git init -qb main && git add train.py && {GIT} commit -qm baseline")
    for gain in ("-0.1", "0.2"):
        shell(f"git checkout -q . && sed -i 's/^GAIN = .*/GAIN = {gain}/' train.py")
        shell(f"git checkout -qb gain{gain} && {GIT} commit -qam idea && git checkout -q main")
        command = "--metric val_loss --ledger ledger -- python train.py {seed}"
        shell(f"{fairtrial} diff main gain{gain} {command}")
    keep("ledger", "ledger.json")
    for number in (1, 2):
        keep(
            f"ledger/attempts/{number}", "result.json", "arms.json", "baseline.patch", "idea.patch"
        )
