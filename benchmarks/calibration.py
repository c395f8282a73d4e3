"""Measures the tables of the manual's page on calibration, and prints them.

    python benchmarks/calibration.py cells.jsonl            # measure what the file lacks
    python benchmarks/calibration.py cells.jsonl --print    # only print what it has

Each cell is added to the file as it finishes, so the script can be stopped and resumed.
`fairtrial calibrate` gives the same figure for any one cell.
"""

import argparse
import json
from collections import defaultdict
from functools import cache
from pathlib import Path

from fairtrial.calibration.measure import Design, measure
from fairtrial.calibration.scenarios import scenarios_on
from fairtrial.calibration.suite import surface_named

DESIGNS = {
    "adaptive": Design("adaptive"),
    "adaptive, 12 runs": Design("adaptive", budget=12),
    "adaptive, 20 runs, baseline tuned": Design("adaptive", budget=20, baseline_tuned=True),
    "per-seed": Design("per-seed"),
    "v1": Design("v1"),
}
REPLICATIONS = {"adaptive": 1000, "per-seed": 300, "v1": 1000}
DEFAULTS = ["adaptive", "per-seed"]
PLACEBOS = ["rate x1.19", "nearly perfect", "flat-bottomed"]
ODD_PLACEBOS = ["reseeding extra", "far start", "far linear", "wide list", "close list"]
GROUPS = {
    "real sweeps": ["sweeps"],
    "trained table": ["tabular"],
    "bowls": ["gentle-bowl", "bowl", "steep-bowl"],
    "Vs and cliffs": ["gentle-v", "lopsided-v", "cliff"],
    "unseen: trained table": ["vision"],
    "unseen: bowls": ["narrow-bowl", "skewed-bowl"],
    "unseen: Vs and cliffs": ["steep-v", "bowl-cliff", "kink"],
    "unseen: jagged": ["jagged"],
    "unseen: a cusp": ["cusp"],
}
# A grid over these takes thousands of runs.
SEVERAL = {"unseen: 2 and 3 dimensions": ["tabular-decay", "banana", "lopsided3"]}
POOLS = {"vision": ("mlp_tiny", 32)}

# Every combination of a row's surfaces, scenarios and designs is a cell.
CELLS = [
    (["sweeps"], ["gain 20", "gain 5", "gain 2", "no gain", "loss 5"], DEFAULTS),
    (["sweeps"], ["gain 5"], ["adaptive, 20 runs, baseline tuned"]),
    (["untuned"], ["gain 5", "no gain"], ["adaptive, 12 runs"]),
    (["tabular"], ["scaled gain", "trained gain", "half the gain"], DEFAULTS),
    (["tabular"], ["rate x1.19"], ["v1"]),
    *((surfaces, PLACEBOS, DEFAULTS) for surfaces in GROUPS.values()),
    (["tabular"], ODD_PLACEBOS, DEFAULTS),
    *((surfaces, PLACEBOS, ["adaptive"]) for surfaces in SEVERAL.values()),
]


@cache
def surface(name):
    return surface_named(name, *POOLS.get(name, (None, None)))


def measured(name, scenario, design):
    chosen = [it for it in scenarios_on(surface(name)) if it.name == scenario]
    replications = REPLICATIONS[DESIGNS[design].protocol]
    (result,) = measure(
        surface(name), chosen, [DESIGNS[design]], replications, lambda: None
    ).scenarios
    (cell,) = result.cells
    rates = {key: 100 * getattr(cell, key).rate for key in ("better", "worse", "coverage")}
    runs = {"runs": cell.mean_runs, "idea_runs": cell.mean_idea_runs}
    return {"cell": [name, scenario, design], "kind": result.kind, **rates, **runs}


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def print_tables(rows):
    print_row("surface", "idea", "design", "better", "worse", "covered", "runs", "the idea's")
    groups = {name: group for group, names in (GROUPS | SEVERAL).items() for name in names}
    placebos = defaultdict(list)
    for row in rows:
        name, scenario, design = row["cell"]
        if row["kind"] == "placebo" and scenario != "no gain":
            placebos[groups[name], design].append(row)
        else:
            figures = ("better", "worse", "coverage", "runs", "idea_runs")
            print_row(*row["cell"], *(f"{row[key]:.1f}" for key in figures))
    print()
    print_row("surfaces", "design", "cells", "most better", "in", "most worse", "least covered")
    for (group, design), cells in placebos.items():
        worst = max(cells, key=lambda row: row["better"])
        print_row(
            *(
                group,
                design,
                str(len(cells)),
                f"{worst['better']:.1f}",
                ", ".join(worst["cell"][:2]),
            ),
            f"{max(row['worse'] for row in cells):.1f}",
            f"{min(row['coverage'] for row in cells):.1f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--print", action="store_true")
    options = parser.parse_args()
    options.file.touch()
    rows = [json.loads(line) for line in options.file.read_text().splitlines()]
    for surfaces, scenarios, designs in [] if options.print else CELLS:
        for cell in ([a, b, c] for a in surfaces for b in scenarios for c in designs):
            if all(row["cell"] != cell for row in rows):
                rows.append(measured(*cell))
                with options.file.open("a") as file:
                    file.write(json.dumps(rows[-1]) + "\n")
    print_tables(rows)


if __name__ == "__main__":
    main()
