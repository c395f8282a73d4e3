"""The tables of docs/ideas/adapter-clustering.md: outcomes, mechanism and cost, track by track.

Usage: python benchmarks/ideas/adapter_clustering.py {fair,v1} [ROW ...]
"""

import sys
import time

import fairtrial as ft
from fairtrial import ideas

VARIANTS = ("conflicting", "correlated", "decoy")
ROWS = (*VARIANTS, "tabular", "vision", "sequence", "dynamics")
TIMINGS = 3


def trial_for(row, protocol):
    track = ft.track("correlated_multitask_regression", variant=row) if row in VARIANTS else row
    return ideas.trial("adapter-clustering", track=track, protocol=protocol)


def outcome(result):
    report = result.bench_report
    scores = [report.baseline.full, report.idea, report.controls["random"]]
    return [
        report.n_seeds,
        *(f"{each.mean:.4g}" for each in scores),
        f"{report.comparison.p_value:.2g}",
        result.outcome,
        " ".join(sorted({each.code for each in result.findings})),
    ]


def mechanism(result):
    report = result.bench_report
    logged = report.logged["idea"]
    return [
        *(f"{logged[key]:.2f}" for key in ("tc_all", "tc_within", "switches")),
        *(
            f"{each.observed:.2f} ({each.control_value:.2f}) {'yes' if each.confirmed else 'no'}"
            for each in report.mechanism_signature.predictions
        ),
    ]


def samples_per_cpu_second(trial, role, samples):
    """Over the second half of one run on the plain loop, which leaves out start-up."""
    stamps = []
    clock = ft.every(0.5, lambda run: stamps.append(time.process_time()))
    arm = trial.arms[role]
    timed = arm.but(model=trial.baseline.model, hooks=[*(arm.hooks or ()), clock])
    ft.train_model(trial.track, timed)
    return samples / 2 / (stamps[-1] - stamps[-2])


def cost(trial, result):
    costs, sides = result.bench_report.cost, ("baseline", "idea")
    samples = costs["baseline"].samples
    speeds = [
        max(samples_per_cpu_second(trial, side, samples) for _ in range(TIMINGS)) for side in sides
    ]
    return [
        f"{costs['idea'].parameters:,.0f}",
        *(f"{speed:,.0f}" for speed in speeds),
        *(f"{costs[side].peak_memory_bytes / 1e6:.2f}" for side in sides),
    ]


def show(table, row, cells):
    print(f"{table:9} | {row} | {' | '.join(map(str, cells))} |", flush=True)


def main(protocol, *rows):
    for row in rows or ROWS:
        trial, started = trial_for(row, protocol), time.process_time()
        seeds = 16 if (row, protocol) == ("conflicting", "fair") else 8
        result = ft.run(trial, protocol=protocol, seeds=seeds)
        show("cpu s", row, [f"{time.process_time() - started:.0f}"])
        show("outcome", row, outcome(result))
        show("mechanism", row, mechanism(result))
        if protocol == "fair" and row not in VARIANTS[1:]:
            show("cost", row, cost(trial, result))


if __name__ == "__main__":
    main(*sys.argv[1:] or ["fair"])
