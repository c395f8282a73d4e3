"""The tuning allowance: the lead that a finer search of the other arm could take away."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from fairtrial.core.vocabulary import loss_sign
from fairtrial.tuning.axes import Axis, ChoiceAxis, Position, axes_of, moved
from fairtrial.tuning.grid import Point
from fairtrial.tuning.sweep import Selection, Sweep

# A V-shaped score, or the luck of more good points, costs several times what a parabola does.
_BEYOND_A_PARABOLA = 8
# Within this many standard errors of the other arm, the leader may or may not be flatter. That
# doubt adds at most this share of a standard deviation.
_STANDARD_ERRORS, _WHERE_DOUBTFUL = 0.75, 0.3
# The most curvature that counts, in rises on the gentler side. A parabola has about 2.
_STEEPEST = 5


class Estimate(NamedTuple):
    value: float = 0.0
    error: float = 0.0


@dataclass(frozen=True)
class Coarseness:
    """What a finer search could give one arm, in the units of the score."""

    by_range: Mapping[str, Estimate] = field(default_factory=dict)
    """From values between the steps of each range, if the score is a parabola there."""
    elsewhere: float = 0.0
    """From values between listed ones, before a step that diverged, and past the last step."""


def allowance(behind: Coarseness, ahead: Coarseness, deviation: float, *, whole: bool) -> float:
    """The lead that tuning alone could explain. `deviation` is that of the paired differences.

    Arms of one shape lose equally to their grids, so what counts is how much flatter the leader
    is. With `whole`, the allowance is at least all that the other arm loses, and covers doubt.
    """
    total, doubtful = 0.0, 0.0
    for key, own in behind.by_range.items():
        rival = ahead.by_range.get(key, Estimate())
        flatter_by, error = own.value - rival.value, math.hypot(own.error, rival.error)
        total += max(
            whole * own.value, _BEYOND_A_PARABOLA * (flatter_by - _STANDARD_ERRORS * error)
        )
        doubtful += whole * _BEYOND_A_PARABOLA * (flatter_by + _STANDARD_ERRORS * error)
    return behind.elsewhere + max(total, min(doubtful, _WHERE_DOUBTFUL * deviation))


def coarseness(sweep: Sweep, picks: Selection) -> Coarseness:
    lines, by_range, elsewhere = _Lines(sweep, picks), {}, 0.0
    for axis in axes_of(sweep.grid):
        if isinstance(axis, ChoiceAxis):
            elsewhere += lines.gap_in_list(axis)
            continue
        usual = median(sweep.grid.cfg(point)[axis.key] for point in picks.points)
        if sweep.grid.ranges[axis.key].has_finer_values(usual):
            by_range[axis.key] = lines.between_steps(axis)
            elsewhere += lines.past_the_pick(axis)
    return Coarseness(by_range, elsewhere)


class _Lines:
    """A sweep's scores along each axis, near each seed's pick."""

    def __init__(self, sweep: Sweep, picks: Selection) -> None:
        self._sweep, grid = sweep, sweep.grid
        self._losses = loss_sign(sweep.direction) * np.asarray(sweep.test)
        self._rows = {_position(it): row for row, it in enumerate(sweep.points)}
        self._picks = [_position(it) for it in picks.points]
        shifts = [
            [grid.offset(key, seed) for key in grid.ranges] + [0] * len(grid.choices)
            for seed in sweep.seeds
        ]
        # Where the picks lie on average, in each seed's own steps.
        self._centres = (np.array(self._picks) + shifts).mean(axis=0) - shifts

    def between_steps(self, axis: Axis) -> Estimate:
        """Near its best, a score is about a * x**2 worse at x steps away.

        A seed's nearest point lies uniformly within half a step, which costs a / 12, and a is half
        the second difference.
        """
        triples = [
            (self._rows[below], row, self._rows[above], at)
            for at, row in self._rows.items()
            if (below := moved(at, axis, at[axis.index] - 1)) in self._rows
            and (above := moved(at, axis, at[axis.index] + 1)) in self._rows
        ]
        if not triples:
            return Estimate()
        low, middle, high, places = map(np.array, zip(*triples, strict=True))
        test = self._losses
        with np.errstate(invalid="ignore"):
            rises = np.array([test[low] - test[middle], test[high] - test[middle]])
        # Chosen by place and not by score, so that the luck of a pick does not count as curvature.
        distance = np.abs(places[:, None] - self._centres).sum(axis=2)
        nearest = np.where(np.isfinite(rises).all(axis=0), distance, np.inf).argmin(axis=0)
        found = rises[:, nearest, np.arange(len(nearest))]
        if not (found := found[:, np.isfinite(found).all(axis=0)]).size:
            return Estimate()
        # A cliff on one side is no curvature: a finer search could gain only on the other.
        steepest = _STEEPEST * median(np.abs(found).min(axis=0).tolist())
        costs = (np.minimum(found.mean(axis=0), steepest) / 12).tolist()
        typical = median(costs)
        deviation = 1.4826 * median(abs(it - typical) for it in costs)
        return Estimate(max(0.0, typical), 1.2533 * deviation / math.sqrt(len(costs)))

    def past_the_pick(self, axis: Axis) -> float:
        """Where the step past most picks diverged or never ran, the slope before it may go on.

        A cliff is half a step away on average. Gains that halve add up to twice the next one.
        """
        gains = []
        for column, (pick, seed) in enumerate(zip(self._picks, self._sweep.seeds, strict=True)):
            at, gain = pick[axis.index], 0.0
            for way in (-1, 1):
                if (step := axis.next(at, way, seed)) is None:
                    continue
                before, here, past = (
                    self._test(moved(pick, axis, it), column) for it in (at - way, at, step)
                )
                if before is not None and here is not None and math.isfinite(before - here):
                    share = 2 if past is None else 0 if math.isfinite(past) else 0.5
                    gain += share * (before - here)
            gains.append(gain)
        return max(0.0, median(gains))

    def gap_in_list(self, axis: ChoiceAxis) -> float:
        """Every seed tries the same listed values, so the best may lie in the middle of a gap."""
        picked, order = [pick[axis.index] for pick in self._picks], list(axis.numbers)
        if (usual := max(picked, key=picked.count)) not in order:
            return 0.0
        first = max(0, min(order.index(usual) - 1, len(order) - 3))
        indices = order[first : first + 3]
        values = [axis.numbers[index] for index in indices]
        if len(set(values)) < 3 or not _has_gaps(values):
            return 0.0
        left, right = np.diff(np.log(values) if values[0] > 0 else values).tolist()
        curvatures = []
        for column, pick in enumerate(self._picks):
            line = (self._test(moved(pick, axis, index), column) for index in indices)
            low, middle, high = (math.nan if it is None else it for it in line)
            curvatures.append(((low - middle) / left + (high - middle) / right) / (left + right))
        known = [it for it in curvatures if math.isfinite(it)]
        return max(0.0, median(known)) * max(left, right) ** 2 / 2 if known else 0.0

    def _test(self, at: Position, column: int) -> float | None:
        """None where that seed did not run the point."""
        row, ran = self._rows.get(at), self._sweep.ran
        if row is None or (ran is not None and not ran[row, column]):
            return None
        return float(self._losses[row, column])


def _position(point: Point) -> Position:
    return (*map(round, point.steps), *point.choices)


def _has_gaps(values: Sequence[float]) -> bool:
    return not all(isinstance(low, int) and high == low + 1 for low, high in pairwise(values))
