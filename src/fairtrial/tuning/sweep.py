"""The runs of one arm's grid, and the choice of the best among them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.records import RunRecord
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.tuning.grid import Grid, Point
from fairtrial.tuning.strategy import Trainer
from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.table import SearchPoint

NEGLIGIBLE = 0.01
"""A step that gains less than this share of the spread of a search's scores has flattened out."""


@dataclass(frozen=True)
class Sweep:
    """A row of runs for each point, with a column for each seed."""

    grid: Grid
    seeds: Sequence[int]
    direction: Direction
    """That of the score that chooses."""
    points: Sequence[Point] = ()
    records: Sequence[Sequence[RunRecord]] = ()

    @cached_property
    def val(self) -> Floats:
        return np.array([[record.val for record in row] for row in self.records])

    @cached_property
    def test(self) -> Floats:
        return np.array([[record.test for record in row] for row in self.records])

    @cached_property
    def badness(self) -> Floats:
        """Validation scores, where lower is better and a diverged run ranks last."""
        return np.where(np.isfinite(self.val), loss_sign(self.direction) * self.val, math.inf)

    @cached_property
    def spread(self) -> float:
        """How far a seed's middling run typically lies from its best."""
        finite = [np.sort(column[np.isfinite(column)]) for column in self.badness.T]
        return median(
            [float(values[len(values) // 2] - values[0]) for values in finite if len(values)]
            or [0.0]
        )

    @cached_property
    def ranking(self) -> NDArray[np.intp]:
        """The rows, from the best median validation score to the worst."""
        finite = np.isfinite(self.badness)
        steps = np.array([point.steps for point in self.points]).reshape(len(self.points), -1)
        # Ties go to the centre. Where every run diverged, lower values are the way out.
        last_resort = np.where(finite.any(axis=1), np.abs(steps).sum(axis=1), steps.sum(axis=1))
        total = np.where(finite, self.badness, 0.0).sum(axis=1)
        ordered, seeds = np.sort(self.badness, axis=1), len(self.seeds)
        middle = ordered[:, (seeds - 1) // 2] / 2 + ordered[:, seeds // 2] / 2
        return np.lexsort((last_resort, total, -finite.sum(axis=1), middle))

    @property
    def best(self) -> Point:
        return self.points[int(self.ranking[0])]

    @cached_property
    def val_is_test(self) -> bool:
        return val_is_test(self.val, self.test)

    @cached_property
    def best_rows(self) -> list[int]:
        """Each seed's best point. A tie goes to the one that is better over all seeds."""
        rows: list[int] = self.ranking[self.badness[self.ranking].argmin(axis=0)].tolist()
        return rows

    def each_seeds_best(self) -> list[RunRecord]:
        return [self.records[row][column] for column, row in enumerate(self.best_rows)]

    def search_points(self) -> list[SearchPoint]:
        """Each has its configuration before any seed's shift."""
        return [
            SearchPoint(
                self.grid.cfg(point),
                {record.seed: (record.val, record.test) for record in row},
                point.draw,
            )
            for point, row in zip(self.points, self.records, strict=True)
        ]


def val_is_test(val: Floats, test: Floats) -> bool:
    """Whether the two scores are one. A solved task, where all scores are equal, does not count."""
    finite = np.isfinite(val)
    return np.array_equal(val[finite], test[finite]) and len(np.unique(val[finite])) > 1


def extend(
    sweeps: dict[str, Sweep], wanted: dict[str, list[Point]], trainer: Trainer
) -> dict[str, Sweep]:
    """Run more points for several arms in one go."""
    orders = [
        (role, sweeps[role].grid.request(point, seed))
        for role, points in wanted.items()
        for point in points
        for seed in sweeps[role].seeds
    ]
    records, extended = iter(trainer.run(orders)), dict(sweeps)
    for role, points in wanted.items():
        sweep = sweeps[role]
        rows = [[next(records) for _ in sweep.seeds] for _ in points]
        extended[role] = replace(
            sweep, points=[*sweep.points, *points], records=[*sweep.records, *rows]
        )
    return extended
