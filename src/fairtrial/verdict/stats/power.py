"""What a number of seeds can and cannot show, by Student's t."""

import math
from bisect import bisect_left
from functools import lru_cache
from statistics import median

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtri, ndtri, stdtrit

_MOST_SEEDS = 10_000
# By simulation. With more seeds, the two tests differ by under 1%.
_EFFECTS_AT_5_PERCENT = {6: 1.788, 7: 1.332, 8: 1.189, 9: 1.091, 10: 1.006}


@lru_cache(maxsize=4096)
def t_quantile(probability: float, degrees: float) -> float:
    return float(stdtrit(degrees, probability))


def paired_error(differences: ArrayLike) -> tuple[float, float]:
    """The standard error of a mean, and its degrees of freedom. NaN below two values."""
    values = np.asarray(differences, dtype=np.float64)
    if len(values) < 2:
        return math.nan, math.nan
    n = len(values)
    # hypot neither overflows nor underflows where squares would.
    return math.hypot(*(values - values.mean()).tolist()) / math.sqrt(n * (n - 1)), n - 1


def unpaired_error(baseline: ArrayLike, idea: ArrayLike) -> tuple[float, float]:
    """Welch's standard error of a difference of means, and its degrees of freedom."""
    return joint_error(paired_error(baseline), paired_error(idea))


def joint_error(*parts: tuple[float, float]) -> tuple[float, float]:
    """The standard error of a sum of independent parts, with Satterthwaite's degrees of freedom."""
    error = math.hypot(*(part for part, _ in parts))
    if not error > 0:
        return error, sum(degrees for _, degrees in parts)
    return error, 1 / sum((part / error) ** 4 / degrees for part, degrees in parts)


def understates_error(baseline: ArrayLike, idea: ArrayLike) -> bool:
    """Whether pooling the arms, as relabelling does, hides much of Welch's standard error.

    It does where the arm with fewer runs has the wider spread.
    """
    (first, first_degrees), (second, second_degrees) = paired_error(baseline), paired_error(idea)
    n_first, n_second = first_degrees + 1, second_degrees + 1
    deviation = math.hypot(
        first * math.sqrt(n_first * first_degrees), second * math.sqrt(n_second * second_degrees)
    ) / math.sqrt(first_degrees + second_degrees)
    return math.hypot(first, second) > 1.15 * deviation * math.sqrt(1 / n_first + 1 / n_second)


def detectable_effect(error: float, degrees: float, power: float, alpha: float = 0.05) -> float:
    """The true effect that a two-sided test finds with the given power."""
    return (t_quantile(1 - alpha / 2, degrees) + t_quantile(power, degrees)) * error


def paired_effect(seeds: int, alpha: float = 0.05) -> float:
    """The effect that the sign-flip test finds four times in five, in standard deviations.

    The differences are taken to be normal. With few seeds, this test needs more than Student's.
    """
    effect = detectable_effect(seeds**-0.5, seeds - 1, 0.8, alpha)
    spare = seeds - fewest_pairs(alpha)
    if spare < 0:
        return effect
    if alpha == 0.05 and seeds in _EFFECTS_AT_5_PERCENT:
        return _EFFECTS_AT_5_PERCENT[seeds]
    # Each loss doubles the smallest p-value, so there may be no more of them than spare seeds.
    return max(effect, -float(ndtri(bdtri(spare, seeds, 0.8))))


def fewest_pairs(alpha: float) -> int:
    """The sign-flip test's smallest p-value is 2 / 2**n."""
    return math.ceil(math.log2(2 / alpha))


def seeds_to_detect(effect: float, deviation: float, alpha: float = 0.05) -> int | None:
    """The seeds that find `effect` with 80% power, or None if over 10,000 are needed."""

    def enough(seeds: int) -> bool:
        return deviation * paired_effect(seeds, alpha) <= abs(effect)

    seeds = bisect_left(range(_MOST_SEEDS + 1), True, lo=fewest_pairs(alpha), key=enough)
    return seeds if seeds <= _MOST_SEEDS else None


def unseen_failure_rate(seeds: int) -> float:
    """The rate of failures that this many seeds all miss one time in twenty."""
    return float(1 - 0.05 ** (1 / seeds))


def resplit_widening(seeds: int, n_train: int, n_test: int) -> float:
    """Nadeau and Bengio's factor for intervals from seeds that re-split one data set."""
    return math.sqrt(1 + seeds * n_test / n_train)


def outliers(values: ArrayLike) -> list[int]:
    """The positions of values over five robust deviations from the median."""
    array = np.asarray(values, dtype=np.float64)
    distance = np.abs(array - median(array.tolist()))
    deviation = 1.4826 * median(distance.tolist())
    # Where most values tie, up to rounding, there is no spread to measure against.
    if deviation <= 1e-4 * distance.max():
        deviation = 1.2533 * distance.mean()
    return np.flatnonzero(distance > 5 * deviation).tolist()
