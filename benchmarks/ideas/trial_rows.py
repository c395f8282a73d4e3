"""Printing trials as the rows of a Markdown table."""

import argparse
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import fairtrial as ft


def row(*cells: object) -> None:
    shown = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def with_space(trial: ft.Trial, **space: Any) -> ft.Trial:
    """The contest alone, with more settings for the idea."""
    idea = replace(trial.idea, space={**trial.idea.space, **space})
    return replace(trial, idea=idea, controls={}, predictions=())


def print_trial(label: str, trial: ft.Trial, **settings: Any) -> ft.Result:
    started = time.process_time()
    result = ft.run(trial, progress=False, workers=1, **settings)  # so that all its time is ours
    report = result.bench_report
    row(
        label,
        f"{report.n_seeds} seeds",
        report.baseline.full.mean,
        report.idea.mean,
        f"p = {report.comparison.p_value:.2g}",
        result.outcome,
        ", ".join(dict.fromkeys(each.code for each in result.findings)),
        f"{time.process_time() - started:.0f} CPU-s",
    )
    print("    best:", report.baseline.best_cfg, report.idea.best_cfg)
    print("    logged:", report.logged["idea"])
    print("    controls:", {name: control.mean for name, control in report.controls.items()})
    for side, cost in report.cost.items():
        print(f"    {side}:", cost)
    print("    predictions:", result.metrics.get("mechanism_signature"), flush=True)
    return result


def print_trials(trials: Iterable[tuple[str, ft.Trial]], **settings: Any) -> None:
    for label, trial in trials:
        print_trial(label, trial, **settings)


def run_cases(cases, description):
    """Run the cases named on the command line, or all. Each is `() -> (trial, settings)`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help=f"of: {', '.join(cases)}")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for each case's result files")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    results = {}
    for name in options.cases or cases:
        trial, settings = cases[name]()
        out = options.out and options.out / name
        results[name] = print_trial(name, trial, **settings, first_seed=options.first_seed, out=out)
    return results
