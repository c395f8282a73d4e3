"""A grid search for all arms, extended until no arm's best value is near an end."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from fairtrial.core.space import Space
from fairtrial.core.vocabulary import Direction
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.grid import Grid, Point
from fairtrial.tuning.strategy import Trainer
from fairtrial.tuning.sweep import NEGLIGIBLE, Sweep, extend

MOST_STEPS = 14
MOST_LINES = 16
"""A line is one combination of the other hyperparameters, tried over the whole first range."""
# Steps per range after a typical extension.
_TYPICAL_STEPS = 7
_CLEARANCE = 2
_SHRINKING = 0.75

Spans = dict[str, range]


@dataclass(frozen=True)
class Edge:
    """An arm's best value is too near an end of what was searched."""

    role: str
    key: str
    end: Literal["lowest", "highest"]


@dataclass(frozen=True)
class GridSearch:
    sweeps: dict[str, Sweep]
    edges: list[Edge]
    cut_short: bool = False
    """The budget stopped it."""
    sampled: Collection[str] = ()
    """The arms with too many lines to try them all."""


def search(
    grids: Mapping[str, Grid],
    seeds: Sequence[int],
    trainer: Trainer,
    direction: Direction,
) -> GridSearch:
    """Extend until each best is two steps from both ends, or there is no room."""
    spans = _starting_spans(grids)
    sweeps = {role: Sweep(grid, seeds, direction) for role, grid in grids.items()}
    wanted = {role: _starting_points(grid, spans) for role, grid in grids.items()}
    sweeps = extend(sweeps, wanted, trainer)
    while True:
        edges = _edges(sweeps, spans)
        wider = _widened(spans, edges)
        sampled = [role for role, grid in grids.items() if not _all_fit(_line_levels(grid, spans))]
        if wider == spans:
            return GridSearch(sweeps, edges, sampled=sampled)
        wanted = {role: _new_points(sweep, wider) for role, sweep in sweeps.items()}
        try:
            sweeps, spans = extend(sweeps, wanted, trainer), wider
        except BudgetSpent:
            return GridSearch(sweeps, edges, cut_short=True, sampled=sampled)


def _starting_spans(grids: Mapping[str, Grid]) -> Spans:
    """For each key, steps enough to cover every arm's declared range, and at least -1..1."""
    reach: dict[str, int] = {}
    for grid in grids.values():
        for key, entry in grid.ranges.items():
            declared = entry.steps_between(entry.low, entry.high) / 2
            reach[key] = max(reach.get(key, 1), math.ceil(declared - 1e-9))
    return {key: range(-steps, steps + 1) for key, steps in reach.items()}


def _starting_points(grid: Grid, spans: Spans) -> list[Point]:
    levels = _line_levels(grid, spans)
    lines = list(product(*levels)) if _all_fit(levels) else _spread_lines(levels)
    return _points_on(grid, spans, lines)


def typical_configurations(spaces: Mapping[str, Space]) -> int:
    """How many configurations a search tries on one seed, summed over the arms."""
    grids = {role: Grid(space) for role, space in spaces.items()}
    spans = {
        key: range(max(_TYPICAL_STEPS, len(span))) for key, span in _starting_spans(grids).items()
    }
    return len(grids) * max(len(_starting_points(grid, spans)) for grid in grids.values())


def _new_points(sweep: Sweep, spans: Spans) -> list[Point]:
    levels = _line_levels(sweep.grid, spans)
    if _all_fit(levels):
        lines = list(product(*levels))
    else:  # keep the lines tried, and vary the best one to cover each new value
        lines = list(dict.fromkeys(map(_line_of, sweep.points)))
        best = _line_of(sweep.best)
        for axis, level in enumerate(levels):
            untried = [value for value in level if all(line[axis] != value for line in lines)]
            lines += [(*best[:axis], value, *best[axis + 1 :]) for value in untried]
    tried = set(sweep.points)
    return [point for point in _points_on(sweep.grid, spans, lines) if point not in tried]


def _line_levels(grid: Grid, spans: Spans) -> list[range]:
    choices = [range(len(choice.values)) for choice in grid.choices.values()]
    return [spans[key] for key in list(grid.ranges)[1:]] + choices


def _all_fit(levels: list[range]) -> bool:
    return len(levels) <= 1 or math.prod(map(len, levels)) <= MOST_LINES


def _spread_lines(levels: list[range]) -> list[tuple[int, ...]]:
    """A seeded Latin hypercube, in which every level of every hyperparameter appears."""
    from scipy.stats.qmc import LatinHypercube

    count = max(MOST_LINES, *map(len, levels))
    cube = LatinHypercube(len(levels), scramble=False, seed=0).random(count)
    lines = (
        tuple(level[int(share * len(level))] for level, share in zip(levels, row, strict=True))
        for row in cube
    )
    return list(dict.fromkeys(lines))


def _line_of(point: Point) -> tuple[int, ...]:
    return (*map(round, point.steps[1:]), *point.choices)


def _points_on(grid: Grid, spans: Spans, lines: list[tuple[int, ...]]) -> list[Point]:
    if not grid.ranges:
        return [Point((), line) for line in lines]
    first, others = spans[next(iter(grid.ranges))], len(grid.ranges) - 1
    return [Point((step, *line[:others]), line[others:]) for line in lines for step in first]


def _edges(sweeps: Mapping[str, Sweep], spans: Spans) -> list[Edge]:
    """The ends that are too near an arm's best value, unless they are past a hard limit."""
    edges = []
    for role, sweep in sweeps.items():
        grid = sweep.grid
        for (key, entry), best in zip(grid.ranges.items(), sweep.best.steps, strict=True):
            low, high = spans[key][0], spans[key][-1]
            if best in (low, high) and _has_flattened(sweep, list(grid.ranges).index(key)):
                continue
            if best - low < _CLEARANCE and grid.unclipped(key, low + 0.5) > entry.min:
                edges.append(Edge(role, key, "lowest"))
            if high - best < _CLEARANCE and grid.unclipped(key, high - 0.5) < entry.max:
                edges.append(Edge(role, key, "highest"))
    return edges


def _has_flattened(sweep: Sweep, axis: int) -> bool:
    """Whether the steps towards a best value at an end gain less and less, and now next to nothing.

    A weight decay whose best value is 0 does that.
    """
    line = _line_through(sweep, sweep.best, axis)
    last = (line if line[0] == sweep.ranking[0] else line[::-1])[:3]
    if len(last) < 3 or not np.isfinite(sweep.badness[last]).all():
        return False
    gain, before = np.median(np.diff(sweep.badness[last], axis=0), axis=1)
    return bool(0 < gain < min(_SHRINKING * before, NEGLIGIBLE * sweep.spread))


def _widened(spans: Spans, edges: list[Edge]) -> Spans:
    wider = dict(spans)
    for key, end in sorted({(edge.key, edge.end) for edge in edges}):
        span = wider[key]
        if len(span) < MOST_STEPS:
            wider[key] = range(span.start - (end == "lowest"), span.stop + (end == "highest"))
    return wider


def _line_through(sweep: Sweep, point: Point, axis: int) -> list[int]:
    """The rows that differ from `point` on this axis alone, in ascending order."""
    rows = [
        row
        for row, other_point in enumerate(sweep.points)
        if other_point.moved(axis, 0) == point.moved(axis, 0)
    ]
    return sorted(rows, key=lambda row: sweep.points[row].steps[axis])
