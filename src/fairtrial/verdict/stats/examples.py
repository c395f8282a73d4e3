"""Tests that count the luck of drawing a test set's examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, betaincinv, ndtr, ndtri

from fairtrial.verdict.stats.permutation import Floats, PermutationTest, sign_flip_test
from fairtrial.verdict.stats.student import StudentTest, student_test

_MOST_FLIPPED = 2_000


@dataclass(frozen=True)
class McNemarTest:
    """The exact test for examples that are right or wrong, with the methods of a `PermutationTest`.

    The interval that inverts it takes the number of changed examples as fixed, which makes it too
    narrow where nearly all change one way. So it is joined with Bonett and Price's.
    """

    up: int
    down: int
    examples: int
    step: float
    """By how much a changed example changes."""
    exact = True
    tolerance = 0.0

    @property
    def smallest_p(self) -> float:
        return min(1.0, 2 * 0.5**self.examples)

    def p_at(self, difference: float) -> float:
        changed, share = self.up + self.down, difference / self.step
        exact = float(share == 0)
        if changed and abs(lean := share * self.examples / changed) <= 1:
            tails = bdtr([self.up, self.down], changed, [(1 + lean) / 2, (1 - lean) / 2])
            exact = min(1.0, 2 * float(tails.min()))
        centre, error = self._adjusted
        return max(exact, 2 * float(ndtr(-abs(centre - share) / error))) if share else exact

    def interval(self, alpha: float) -> tuple[float, float]:
        def reach(first: int, second: int) -> float:
            least = float(betaincinv(first, second + 1, alpha / 2)) if first else 0.0
            return (2 * least - 1) * (first + second) / self.examples

        centre, error = self._adjusted
        half = -float(ndtri(alpha / 2)) * error
        low = min(reach(self.up, self.down), centre - half)
        high = max(-reach(self.down, self.up), centre + half)
        if self.p_at(0.0) <= alpha:
            low, high = (max(low, 0.0), high) if self.up > self.down else (low, min(high, 0.0))
        return self.step * low, self.step * high

    @property
    def _adjusted(self) -> tuple[float, float]:
        size = self.examples + 2
        centre = (self.up - self.down) / size
        return centre, math.sqrt(((self.up + self.down + 2) / size - centre**2) / size)


def example_test(baseline: Floats, idea: Floats) -> McNemarTest | PermutationTest | StudentTest:
    """The paired test of one score for each example. With thousands, Student's is as good."""
    differences = idea - baseline
    sizes = np.unique(np.abs(differences[differences != 0]))
    if len(sizes) <= 1:
        up, down = int((differences > 0).sum()), int((differences < 0).sum())
        step = float(sizes[0] if len(sizes) else np.ptp(baseline) or 1)
        return McNemarTest(up, down, len(differences), step)
    is_small = len(differences) <= _MOST_FLIPPED
    return sign_flip_test(baseline, idea) if is_small else student_test(baseline, idea)


def example_error(baseline: Floats, idea: Floats, *, paired: bool) -> float:
    """The standard error of the difference of two means that more seeds would not shrink.

    Each arm has a row for each seed and a column for each example. This is the variance between
    the columns, less half of what the spread between the seeds already holds. With all of that
    taken off, three seeds give 7% of false results where 5% are allowed.
    """
    grids: Sequence[Floats] = [idea - baseline] if paired else [baseline, idea]
    by_example = idea.mean(axis=0) - baseline.mean(axis=0)
    variance = float(by_example.var(ddof=1)) / len(by_example)
    for grid in (grid for grid in grids if len(grid) > 1):
        residuals = grid - grid.mean(axis=0) - grid.mean(axis=1, keepdims=True) + grid.mean()
        degrees = (grid.shape[0] - 1) * (grid.shape[1] - 1)
        variance -= float(np.square(residuals).sum()) / degrees / grid.size / 2
    return math.sqrt(max(0.0, variance))


@dataclass(frozen=True)
class BothTests:
    """Rejects only what both tests reject."""

    first: PermutationTest
    second: StudentTest

    @property
    def exact(self) -> bool:
        return self.first.exact

    @property
    def tolerance(self) -> float:
        return self.first.tolerance

    @property
    def smallest_p(self) -> float:
        return self.first.smallest_p

    def p_at(self, difference: float) -> float:
        return max(self.first.p_at(difference), self.second.p_at(difference))

    def interval(self, alpha: float) -> tuple[float, float]:
        ends = (*self.first.interval(alpha), *self.second.interval(alpha))
        return min(ends), max(ends)
