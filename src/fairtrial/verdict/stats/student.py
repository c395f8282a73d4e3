"""The paired t-test, which sequential trials use since it can decide from three seeds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.stats.power import paired_error, t_quantile
from fairtrial.verdict.stats.rounding import tie_tolerance

FEWEST_PAIRS = 3


@dataclass(frozen=True)
class StudentTest:
    """It has the methods of a `PermutationTest`."""

    mean: float
    error: float
    degrees: float
    tolerance: float
    exact = True

    @property
    def smallest_p(self) -> float:
        return 0.0 if self.degrees >= FEWEST_PAIRS - 1 and self.error > 0 else 1.0

    def p_at(self, difference: float) -> float:
        if self.smallest_p:
            return 1.0
        return 2 * float(stdtr(self.degrees, -abs(self.mean - difference) / self.error))

    def interval(self, alpha: float) -> tuple[float, float]:
        if not self.error > 0:
            return -math.inf, math.inf
        reach = -t_quantile(alpha / 2, self.degrees) * self.error
        return self.mean - reach, self.mean + reach


def student_test(baseline: Floats, idea: Floats) -> StudentTest:
    """The test of `idea - baseline`.

    Accuracies can differ by the same amount on a few seeds by chance. The larger of the arms' own
    errors then stands in for that of the differences.
    """
    differences = idea - baseline
    tolerance = tie_tolerance(baseline, idea, float(np.abs(differences).mean()))
    error = paired_error(differences)[0]
    if error <= tolerance:
        error = max(paired_error(baseline)[0], paired_error(idea)[0])
        error = error if error > tolerance else 0.0
    return StudentTest(float(differences.mean()), error, len(differences) - 1, tolerance)
