"""A table of scores over seeds, batch orders and a grid of configurations."""

import random
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairtrial.calibration.surface import Runs, Steps
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.verdict.stats.permutation import Floats


class Table(Runs):
    """Each seed is a row, drawn with replacement, with its batch orders shuffled.

    No order belongs to either arm, so the luck of a finite table favours neither.
    """

    def __init__(self, axes: Sequence[Floats], values: Floats) -> None:
        """`values` is indexed by row, order and each axis, and ends in validation and test."""
        self.axes, self.values = axes, values
        self._borders = [((axis[1:] + axis[:-1]) / 2).tolist() for axis in axes]

    def scores(self, seed: int, order: int, steps: Steps) -> tuple[float, float]:
        """Those of the nearest configuration in the table."""
        row, orders = _draw(seed, *self.values.shape[:2])
        at = (row, orders[order % len(orders)], *map(bisect_left, self._borders, steps))
        return self.values.item(*at, 0), self.values.item(*at, 1)

    def optimum(self, direction: Direction) -> Steps:
        """By the mean test score, which a diverged run makes the worst."""
        means = loss_sign(direction) * self.values[..., 1].mean(axis=(0, 1))
        means = np.where(np.isfinite(means), means, np.inf)
        best = np.argwhere(means == means.min())
        return [float(axis[at]) for axis, at in zip(self.axes, best[len(best) // 2], strict=True)]

    def first_order(self) -> "Table":
        return Table(self.axes, self.values[:, :1])


@lru_cache(maxsize=4096)
def _draw(seed: int, rows: int, orders: int) -> tuple[int, list[int]]:
    rng = random.Random(seed)
    return rng.randrange(rows), rng.sample(range(orders), orders)
