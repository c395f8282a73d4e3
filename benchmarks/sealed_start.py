"""What sealing adds to a run, in a repository of 50,000 files.

python benchmarks/sealed_start.py
"""

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

import fairtrial as ft

SCRIPT = 'echo "val_loss: 1.$1$2"'


def seconds_of_a_run(**where):
    arm = ft.Arm(
        command=["sh", "train.sh", "{gain}", "{seed}"],
        output=ft.Output(val="val_loss"),
        space={"gain": 5},
        **where,
    )
    trial = ft.Trial(baseline=arm, idea=ft.Arm(space={"gain": 4}))
    with tempfile.TemporaryDirectory() as store:
        result = ft.run(trial, seeds=16, store=store, allow=["unequal_budget"])
    assert bool(result.bench_report.protocol_notes.sealed) == bool(where)
    return median(cost.seconds for cost in result.bench_report.cost.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("train.sh").write_text(SCRIPT)
        for number in range(50_000):
            Path(str(number // 500)).mkdir(exist_ok=True)
            Path(str(number // 500), f"{number}.txt").write_text(str(number))
        git = "git -c user.name=test -c user.email=test@example.org -c gc.auto=0"
        subprocess.run(
            f"git init -qb main && git add . && {git} commit -qm start", shell=True, check=True
        )
        plain, sealed = seconds_of_a_run(), seconds_of_a_run(ref="main")
        print(f"plain {plain:.3f} s, sealed {sealed:.3f} s")
