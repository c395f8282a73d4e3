"""How time and memory grow with the seeds, and what scheduling and storing cost for each run.

    python benchmarks/scaling.py

Each figure comes from a process of its own. CPU time is user plus system, workers included.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import fairtrial as ft


def on_a_track() -> ft.Trial:
    return ft.Trial(track="tabular", idea=ft.Arm(space={"weight_decay": 0.01}))


def with_free_runs() -> ft.Trial:
    def arm(gain: float) -> ft.Arm:
        def train(cfg, seed):
            score = hash((seed, cfg["width"], gain)) % 1009 - gain
            return {"val": score, "test": score + seed % 7}

        return ft.Arm(train=train, space={"width": ft.choice(*range(50))})

    return ft.Trial(baseline=arm(0), idea=arm(1), direction="lower")


def measure(kind: str, seeds: int, workers: int, folder: str) -> dict[str, float]:
    trial = on_a_track() if kind == "track" else with_free_runs()
    # Imports would flatter the ratio, so they come first.
    ft.run(trial, seeds=1, first_seed=5000, workers=1)
    cpu, wall = sum(os.times()[:4]), time.monotonic()
    notes = ft.run(trial, seeds=seeds, workers=workers, out=folder).bench_report.protocol_notes
    return {
        "runs": notes.runs,
        "stored": notes.stored_runs,
        "cpu": sum(os.times()[:4]) - cpu,
        "wall": time.monotonic() - wall,
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "disk": os.path.getsize(os.path.join(folder, "runs.sqlite")) / 2**20,
    }


def row(title: str, *arguments: object) -> dict[str, float]:
    it = json.loads(subprocess.check_output([sys.executable, __file__, json.dumps(arguments)]))
    print(
        f"{title}: {it['runs']:,} runs ({it['stored']:,} stored), {it['cpu']:.1f} s CPU, "
        f"{it['wall']:.1f} s wall, {1000 * it['cpu'] / it['runs']:.2f} ms CPU a run, "
        f"peak {it['megabytes']:.0f} MB, store {it['disk']:.1f} MB",
        flush=True,
    )
    return it


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        few, many = (row(f"{it} seeds", "track", it, 1, f"{root}/{it}") for it in (16, 160))
        time_ratio, memory_ratio = (many[it] / few[it] for it in ("cpu", "megabytes"))
        print(f"Ten times the seeds: {time_ratio:.1f}x the time, {memory_ratio:.2f}x the memory")
        row("Free runs", "free", 1000, 1, f"{root}/here")
        row("Free runs, resumed", "free", 1000, 1, f"{root}/here")
        row("Free runs, 2 workers", "free", 1000, 2, f"{root}/workers")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*json.loads(sys.argv[1]))))
    else:
        main()
