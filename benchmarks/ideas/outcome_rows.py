"""Running named cases, each printed as a row with its controls and predictions."""

import argparse
import time
from pathlib import Path

import fairtrial as ft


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
        started = time.process_time()
        trial, settings = cases[name]()
        out = options.out and options.out / name
        result = ft.run(trial, **settings, first_seed=options.first_seed, out=out)
        print(row(name, result, time.process_time() - started), flush=True)
        results[name] = result
    return results


def row(name, result, seconds):
    report, comparison = result.bench_report, result.bench_report.comparison
    findings = ", ".join(dict.fromkeys(each.code for each in result.findings))
    cells = [
        name,
        report.n_seeds,
        "{baseline:,} / {idea:,}".format(**report.parameter_counts),
        number(report.baseline.full.mean),
        number(report.idea.mean),
        f"{comparison.p_value:.2g}",
        f"{result.outcome} ({findings})" if findings else result.outcome,
        *(f"{control}: {number(scores.mean)}" for control, scores in report.controls.items()),
        *(
            f"{each.name}: {number(each.observed)} against {number(each.control_value)}, "
            + ("confirmed" if each.confirmed else each.reason)
            for each in report.mechanism_signature.predictions
        ),
        *(f"{key}: {number(value)}" for key, value in report.logged["idea"].items()),
        f"{seconds:.0f} CPU-s",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def number(value):
    return "not finite" if value is None else f"{value:.4g}"
