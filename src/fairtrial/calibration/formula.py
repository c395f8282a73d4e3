"""Scores from a formula and noise, for spaces too large for a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from fairtrial.calibration.surface import Runs, Steps
from fairtrial.core.seeding import stream

_DRAWS = 2**18 - 5  # a prime, so that every bit of a hash counts
# Configurations nearer than this many doublings are the same run.
_GRAIN = 1 / 64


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
