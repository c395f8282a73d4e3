"""Methods whose score at any configuration is looked up, in a table or from a formula."""

import math
import random
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from fairtrial.core.seeding import stream
from fairtrial.core.space import Log
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.tuning.strategy import TUNING_SEEDS_START
from fairtrial.verdict.stats.permutation import Floats

ORDERS = 5
"""Batch orders: three for the baseline and its re-draws, and two that only an idea uses."""

Steps = Sequence[float]
"""A configuration, in doublings from the declared centre of each hyperparameter."""
_DRAWS = 2**18 - 5  # a prime, so that every bit of a hash counts
# Configurations nearer than this many doublings are the same run.
_GRAIN = 1 / 64


def first_seed_of(replication: int) -> int:
    """No two replications share a seed, or the shifts that follow from it."""
    return 2 * TUNING_SEEDS_START * replication


def replication_of(seed: int) -> int:
    return seed // first_seed_of(1)


class Runs(ABC):
    @abstractmethod
    def scores(self, seed: int, order: int, steps: Steps) -> tuple[float, float]:
        """One run's validation score and test score."""


@dataclass(frozen=True, kw_only=True)
class Surface:
    name: str
    description: str
    space: Mapping[str, Log]
    """Where the search starts. The learning rate comes first."""
    optimum: Steps
    """The configuration with the best expected score."""
    direction: Direction = "lower"
    """Scores are errors where lower is better, and accuracies where higher is."""
    baseline: Runs
    variant: tuple[Runs, Runs] | None = None
    """A better method, and the baseline on the same seeds and batch orders."""
    noise: float | None = None
    """The standard deviation of one run's score, where it is the same everywhere."""
    start_spread: float = 0.5
    """Each replication's ranges are moved by up to this many doublings, so that none is lucky."""

    def error(self, score: float) -> float:
        """The error that a score stands for, and also the reverse."""
        return score if self.direction == "lower" else 1 - score


@dataclass(frozen=True, kw_only=True)
class Formula(Runs):
    """A loss times log-normal noise. The deviations are fractions of the loss."""

    loss: Callable[[Steps], float]
    of_run: float
    """The luck of one run, which its validation and test scores share."""
    of_split: float
    """The further noise in each of those two scores."""
    of_seed: float = 0.1
    wander: float = 0.0
    """The deviation of each seed's own optimum, in doublings."""

    def scores(self, seed: int, order: int, steps: Steps) -> tuple[float, float]:
        run = hash((seed, order, *[round(step / _GRAIN) for step in steps]))
        if self.wander:
            steps = [
                step + self.wander * normal(seed, 0.5, axis) for axis, step in enumerate(steps)
            ]
        luck = self.of_seed * normal(seed, 0.25)
        luck += self.of_run * normal(run)
        loss = self.loss(steps)
        return (
            loss * math.exp(luck + self.of_split * normal(run, 0)),
            loss * math.exp(luck + self.of_split * normal(run, 1)),
        )


def normal(*names: float) -> float:
    """A draw that these numbers decide. Python hashes a tuple of them alike in every process."""
    return _normal_draws()[hash(names) % _DRAWS]


@cache
def _normal_draws() -> list[float]:
    draws: list[float] = stream(0, "noise").standard_normal(_DRAWS).tolist()
    return draws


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
