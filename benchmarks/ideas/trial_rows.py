"""Printing trials as the rows of a Markdown table."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import fairtrial as ft


def row(*cells: object) -> None:
    shown = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)


def with_space(trial: ft.Trial, **space: Any) -> ft.Trial:
    """The contest alone, with more settings for the idea."""
    idea = replace(trial.idea, space={**trial.idea.space, **space})
    return replace(trial, idea=idea, controls={}, predictions=())


def print_trials(trials: Iterable[tuple[str, ft.Trial]], **settings: Any) -> None:
    row("trial", "seeds", "baseline", "idea", "p", "outcome", "blocks", "CPU seconds")
    for label, trial in trials:
        started = time.process_time()
        result = ft.run(trial, progress=False, **settings)
        report = result.bench_report
        blocks = sorted({each.code for each in result.findings if each.severity != "warning"})
        row(
            label,
            report.n_seeds,
            report.baseline.full.mean,
            report.idea.mean,
            report.comparison.p_value,
            result.outcome,
            ", ".join(blocks),
            round(time.process_time() - started),
        )
        print("    best:", report.baseline.best_cfg, report.idea.best_cfg)
        print("    logged:", report.logged["idea"])
        print("    controls:", {name: control.mean for name, control in report.controls.items()})
        for side, cost in report.cost.items():
            print(f"    {side}: {cost.samples} samples, {cost.gradient_evaluations} gradients")
        print("    predictions:", result.metrics.get("mechanism_signature"), flush=True)
