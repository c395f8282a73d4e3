"""The allowance: what more tuning could still gain an arm. Both designs use it.

A *probe* compares an arm's best value of one hyperparameter with a step each way. Its *rise* is
how much worse the neighbours are. A bowl, a V or a slope up to a cliff hides less than that
between them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fairtrial.tuning.axes import Axis
from fairtrial.verdict.stats.permutation import Floats

# More seeds than this measure a rise better, but a flat arm still has more lucky runs to pick.
MOST_SEEDS = 16


class Probe(NamedTuple):
    rise: float
    seeds: int
    step: float = 1.0
    can_halve: bool = True
    slope: float = 0.0
    """The larger of the differences to a neighbour, whether or not values lie between them."""

    def error(self, deviation: float) -> float:
        """The noise of a difference between two of its points, from that of the paired scores."""
        return deviation / math.sqrt(min(self.seeds, MOST_SEEDS))

    def is_coarse(self, deviation: float) -> bool:
        """Whether the rise stands out from the noise, so that a finer step could see more."""
        return self.rise > 2 * self.error(deviation)

    def allowance(self, deviation: float) -> float:
        return max(self.rise, self.error(deviation))


def allowance(probes: Iterable[Probe], deviation: float) -> float:
    return math.hypot(*(probe.allowance(deviation) for probe in probes))


def probe_of(
    axis: Axis,
    place: float,
    middle: float,
    beside: Mapping[float, float],
    seeds: int,
    step: float = 1.0,
) -> Probe:
    """From the mean test scores at a place and, by their places, at its neighbours."""
    gaps = {side: abs(score - middle) for side, score in beside.items()}
    hidden = [gap for side, gap in gaps.items() if axis.hides_values(place, side)]
    slope = max(gaps.values(), default=0.0)
    return Probe(rise(hidden), seeds, step, axis.can_halve(step), slope)


def rise(gaps: Sequence[float]) -> float:
    """From how much worse each neighbour is. The best may lie right beside one that diverged."""
    finite = [gap for gap in gaps if math.isfinite(gap)]
    return sum(finite) / 2 if len(finite) == len(gaps) else 2 * sum(finite)


def mean_losses(losses: Floats) -> Floats:
    """Each row's mean, over the seeds on which all sound rows finished; else infinity.

    A seed on which every row diverged says nothing about them. A row is sound if it diverged on
    under a quarter of the other seeds.
    """
    finite = np.isfinite(losses)
    if finite.all():
        return np.asarray(losses.mean(axis=1))
    usable = finite.any(axis=0)
    sound = 4 * (~finite[:, usable]).sum(axis=1) < usable.sum()
    common = finite[sound].all(axis=0)
    means = np.full(len(losses), math.inf)
    if sound.any() and common.any():
        means[sound] = losses[sound][:, common].mean(axis=1)
    return means
