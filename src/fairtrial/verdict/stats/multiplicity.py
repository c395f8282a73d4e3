"""Corrections for testing several hypotheses, at once or in a sequence of unknown length."""

from collections.abc import Sequence
from itertools import count

from fairtrial.verdict.stats.power import detectable_effect, fewest_pairs

_POWER = 0.9
# With the fewest seeds that a threshold needs, one unlucky seed would decide.
_SPARE_SEEDS = 2


def holm_thresholds(p_values: Sequence[float], alpha: float) -> list[float]:
    """A threshold for each p-value, which it meets exactly where Holm's procedure rejects."""
    thresholds = [alpha] * len(p_values)
    remaining = len(p_values)
    for index in sorted(range(len(p_values)), key=p_values.__getitem__):
        thresholds[index] = alpha / remaining
        if p_values[index] <= thresholds[index]:
            remaining -= 1
    return thresholds


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """For each p-value, the lowest alpha at which Holm's procedure rejects it."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[index] = min(1.0, max(highest, p_values[index] * (len(p_values) - rank)))
    return adjusted


def q_values(p_values: Sequence[float]) -> list[float]:
    """For each p-value, the lowest false-discovery rate at which Benjamini-Hochberg rejects it."""
    # SciPy has this too, but importing scipy.stats takes longer than a whole audit.
    adjusted = [1.0] * len(p_values)
    lowest = 1.0
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    for rank, index in reversed(list(enumerate(order, start=1))):
        lowest = adjusted[index] = min(lowest, p_values[index] * len(p_values) / rank)
    return adjusted


def lond_threshold(alpha: float, test: int, discoveries: int) -> float:
    """The threshold of the `test`-th test, counted from 1, under LOND.

    LOND (Javanmard and Montanari, 2015) keeps the false-discovery rate at most `alpha`. Each test
    gets a share of alpha, multiplied by one more than the discoveries made so far. These shares
    add up to 1, and fall slowly, so that late tests stay affordable.
    """
    share: float = test**-0.5 - (test + 1) ** -0.5
    return alpha * min(1.0, share * (discoveries + 1))


def seeds_for_equal_power(seeds: int, alpha: float, threshold: float) -> int:
    """The seeds that find at `threshold` what `seeds` find at `alpha`, with 90% power."""

    def effect(pairs: int, level: float) -> float:
        return detectable_effect(pairs**-0.5, pairs - 1, _POWER, level)

    fewest = max(seeds, fewest_pairs(threshold) + _SPARE_SEEDS)
    return next(
        seed_count
        for seed_count in count(fewest)
        if effect(seed_count, threshold) <= effect(seeds, alpha)
    )
