"""Run one idea's trials, and print the results table of its page in the manual.

python benchmarks/ideas/results.py IDEA [ROW ...] [--out DIR]
python benchmarks/ideas/results.py IDEA --time     # the CPU-seconds of one run of each arm
"""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import Path

import fairtrial as ft
from fairtrial import ideas


@dataclass(frozen=True)
class Row:
    track: str | None = None
    """By default the idea's own, as `fairtrial run IDEA` has it."""
    controls: bool = True
    protocol: str = "fair"

    def trial(self, idea):
        trial = ideas.trial(idea, track=self.track, protocol=self.protocol)
        return trial if self.controls else replace(trial, controls={}, predictions=())


# Each idea's own track, and the standard one that suits it best. Those have one task each, so none
# suits adapter clustering.
ROWS = {
    "accumulator-mlp": {"default": Row(), "heat": Row("heat"), "regression": Row("regression")},
    "adapter-clustering": {"default": Row()},
    "frozen-threshold-adam": {"default": Row(), "regression": Row("regression")},
    "multilevel-gradient": {"default": Row(), "regression": Row("regression")},
    "shared-private-coupling": {"default": Row(), "regression": Row("regression", controls=False)},
}
HEADER = ("track", "metric", "seeds", "baseline", "idea", "p", "outcome", "findings")
HEADER += ("controls", "predictions confirmed")


def show(cells):
    print("|", " | ".join(number(cell) for cell in cells), "|", flush=True)


def number(value):
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)


def cells_of(result):
    report = result.bench_report
    predictions = report.mechanism_signature.predictions
    return [
        f"`{report.track}`",
        report.metric,
        report.n_seeds,
        report.baseline.full.mean,
        report.idea.mean,
        report.comparison.p_value,
        result.outcome,
        ", ".join(dict.fromkeys(f"`{it.code}`" for it in result.findings)),
        ", ".join(f"{name} {number(it.mean)}" for name, it in report.controls.items()),
        "; ".join(f"{it.name}: {answer(it)} ({number(it.observed)})" for it in predictions),
    ]


def answer(prediction):
    if prediction.confirmed:
        return "yes"
    return "no" if prediction.tested else "too few seeds"


def cpu_seconds(trial, role):
    """One run on the plain loop at the centre of the space, without building the data or model."""
    own = {part: it for part, it in vars(trial.arms[role]).items() if it is not None}
    arm, stamps = trial.baseline.but(**own), []
    track = ft.track(trial.track) if isinstance(trial.track, str) else trial.track
    model = arm.model or track.model

    def stamped(spec, cfg):
        built = ft.build_model(model, spec, cfg) if isinstance(model, str) else model(spec, cfg)
        stamps.append(time.process_time())
        return built

    ft.train_model(track, arm.but(model=stamped))
    return round(time.process_time() - stamps[-1], 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("idea", choices=ROWS)
    parser.add_argument("rows", nargs="*", help="by default, all but v1")
    parser.add_argument("--out", type=Path, help="keep each row's result here, and resume from it")
    parser.add_argument("--store", type=Path, help="share the runs of all rows in this store")
    parser.add_argument("--seeds", type=int, help="in place of each row's own number")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--time", action="store_true", help="only time one run of each arm")
    options = parser.parse_intermixed_args()
    rows = {**ROWS[options.idea], "v1": Row(protocol="v1")}
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"no row {unknown[0]!r}; choose from: {', '.join(rows)}")
    header = ("row", "baseline, CPU-s", "idea, CPU-s") if options.time else HEADER
    show(header)
    show(["---"] * len(header))
    for name in options.rows or ROWS[options.idea]:
        row = rows[name]
        trial = row.trial(options.idea)
        if options.time:
            show([name, *(cpu_seconds(trial, role) for role in ("baseline", "idea"))])
            continue
        settings = {"seeds": options.seeds, "workers": options.workers}
        out = options.out and options.out / options.idea / name
        result = ft.run(trial, protocol=row.protocol, out=out, store=options.store, **settings)
        show(cells_of(result))
        for key, value in result.bench_report.mechanism_signature.model_extra.items():
            show([f"`{key}`", value])  # protocol v1's figures


if __name__ == "__main__":
    main()
