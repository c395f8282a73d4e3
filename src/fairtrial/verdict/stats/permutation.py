"""Two-sided permutation tests of a mean difference, and the intervals that invert them.

Test the hypothesis "the true difference is mu". A rearrangement of the data turns the observed
statistic `T - mu` into `T' - c * mu`, with |c| <= 1, so it is at least as extreme on one interval
of mu around T. The p-value is the share of those intervals that hold 0, and the confidence limits
are order statistics of their ends. Both come from the same numbers, so they cannot disagree.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairtrial.verdict.stats.rounding import LARGEST_SCORE, tie_tolerance

Floats = NDArray[np.float64]

EXACT_PAIRS = 20
EXACT_RELABELLINGS = 200_000
_SAMPLES = 99_999
SMALLEST_SAMPLED_P = 1 / (_SAMPLES + 1)
_FEWEST_SAMPLES = 9_999
_CELLS_PER_BLOCK = 6_400_000


@dataclass(frozen=True)
class PermutationTest:
    """For each rearrangement, the true differences under which it is at least as extreme.

    A sampled test counts the observed arrangement too, which gives p = (b + 1) / (m + 1).
    """

    lows: Floats
    highs: Floats
    exact: bool
    tolerance: float = 0.0
    """An end this close to zero is zero."""

    @cached_property
    def p_value(self) -> float:
        return self._share_reaching(self.tolerance)

    @cached_property
    def smallest_p(self) -> float:
        """No data of this size could give a smaller p-value."""
        return int(np.count_nonzero(self.lows == -np.inf)) / len(self.lows)

    def p_at(self, difference: float) -> float:
        """The p-value of the hypothesis that this is the true difference."""
        return self._share_reaching(self.tolerance, difference)

    def p_range(self, error: float) -> tuple[float, float]:
        """The p-values possible if each difference is off by up to `error`, or ties are broken."""
        reach = error + self.tolerance
        return self._share_reaching(-reach), self._share_reaching(reach)

    def interval(self, alpha: float) -> tuple[float, float]:
        """The differences not rejected at `alpha`; infinite where none can be rejected."""
        rank = math.floor(alpha * len(self.lows) + 1e-9)
        low = float(np.partition(self.lows, rank)[rank])
        high = float(np.partition(self.highs, -1 - rank)[-1 - rank])
        return (
            low if abs(low) > self.tolerance else 0.0,
            high if abs(high) > self.tolerance else 0.0,
        )

    def _share_reaching(self, reach: float, difference: float = 0.0) -> float:
        holds = (self.lows <= difference + reach) & (self.highs >= difference - reach)
        return int(np.count_nonzero(holds)) / len(self.lows)


def sign_flip_test(baseline: ArrayLike, idea: ArrayLike) -> PermutationTest:
    """The paired test of `idea - baseline`: exact up to 20 pairs, then seeded sampling."""
    first, second = _finite(baseline), _finite(idea)
    if first.shape != second.shape:
        raise ValueError(f"cannot pair {len(first)} scores with {len(second)}")
    differences = second - first
    total = math.fsum(differences)
    # A canonical order keeps a sampled p-value the same when rows or arms are swapped.
    order = np.lexsort((differences if total >= 0 else -differences, np.abs(differences)))
    differences = differences[order]
    # Here the ends of each interval are the means of the flipped pairs and of the others.
    flipped_sums = _flipped_sums(differences)
    flipped_weights, kept_weights, always = _flip_weights(len(differences))
    kept_means = total - flipped_sums
    kept_means *= kept_weights
    flipped_sums *= flipped_weights
    tolerance = tie_tolerance(first, second, float(np.abs(differences).mean()))
    return _between(flipped_sums, kept_means, always, len(first) <= EXACT_PAIRS, tolerance)


def relabelling_test(baseline: ArrayLike, idea: ArrayLike) -> PermutationTest:
    """The unpaired test of `mean(idea) - mean(baseline)`, which permutes the arms' labels."""
    first, second = np.sort(_finite(baseline)), np.sort(_finite(idea))
    # Draw the smaller arm, and the same one when the arms are swapped.
    if (len(first), first.mean()) < (len(second), second.mean()):
        mirror = relabelling_test(second, first)
        return PermutationTest(-mirror.highs, -mirror.lows, mirror.exact, mirror.tolerance)
    pooled = np.concatenate([first, second])
    pooled -= pooled.mean()
    exact = math.comb(len(pooled), len(second)) <= EXACT_RELABELLINGS
    groups = (_all_groups if exact else _random_groups)(len(pooled), len(second))
    sums = [(pooled[group].sum(axis=1), (group < len(first)).sum(axis=1)) for group in groups]
    totals, swapped = (np.concatenate(part) for part in zip(*sums, strict=True))
    weight = 1 / len(first) + 1 / len(second)
    observed, rearranged = pooled[len(first) :].sum() * weight, totals * weight
    always = (swapped == 0) | (swapped == len(first))
    slopes = np.where(always, 0.0, 1 - swapped * weight)
    tolerance = tie_tolerance(first, second, float(np.abs(pooled).mean()))
    return _between(
        (observed - rearranged) / (1 - slopes),
        (observed + rearranged) / (1 + slopes),
        np.flatnonzero(always),
        exact,
        max(tolerance, 1e-14 * float(np.abs(pooled).max())),  # the sums' own rounding
    )


def _between(
    ends: Floats, other_ends: Floats, always: NDArray[np.intp], exact: bool, tolerance: float
) -> PermutationTest:
    """`always` lists the rearrangements that are as extreme under any true difference."""
    lows = np.minimum(ends, other_ends)
    highs = np.maximum(ends, other_ends, out=ends)
    lows[always], highs[always] = -np.inf, np.inf
    return PermutationTest(lows, highs, exact, tolerance)


def _finite(scores: ArrayLike) -> Floats:
    values = np.asarray(scores, dtype=np.float64)
    if values.ndim != 1 or not len(values) or not (np.abs(values) <= LARGEST_SCORE).all():
        raise ValueError("a permutation test needs a non-empty list of finite scores")
    return values


def _flipped_sums(values: Floats) -> Floats:
    """For each set of flips, the sum of the values that it flips. The first set is empty."""
    # A set of flips and its complement are equally extreme, so the last value never flips.
    # It is the largest, and would swamp the others' sums.
    free = values[:-1]
    if len(values) <= EXACT_PAIRS:
        return _subset_sums(free)
    sums = np.zeros(_sample_count(len(values)) + 1)
    for start in range(0, len(free), 8):  # one random byte flips eight pairs
        chunk = free[start : start + 8]
        sums += _subset_sums(chunk).take(_random_bytes(start, len(sums), len(chunk)))
    return sums


@lru_cache(maxsize=8)
def _flip_weights(n: int) -> tuple[Floats, Floats, NDArray[np.intp]]:
    flipped = _flipped_sums(np.ones(n))
    return 1 / np.maximum(flipped, 1), 1 / (n - flipped), np.flatnonzero(flipped == 0)


def _subset_sums(values: Floats) -> Floats:
    sums = np.zeros(2 ** len(values))
    for index, value in enumerate(values.tolist()):
        np.add(sums[: 2**index], value, out=sums[2**index : 2 ** (index + 1)])
    return sums


@lru_cache(maxsize=32)
def _random_bytes(seed: int, count: int, bits: int) -> NDArray[np.intp]:
    draws = np.random.default_rng(seed).integers(0, 2**bits, count, dtype=np.intp)
    draws[0] = 0
    return draws


def _sample_count(n: int) -> int:
    return _SAMPLES if n <= 200 else _FEWEST_SAMPLES


def _all_groups(n: int, size: int) -> Iterator[NDArray[np.intp]]:
    members = chain.from_iterable(combinations(range(n), size))
    yield np.fromiter(members, dtype=np.intp).reshape(-1, size)


def _random_groups(n: int, size: int) -> Iterator[NDArray[np.intp]]:
    yield np.arange(n - size, n).reshape(1, -1)  # the observed arrangement
    rng = np.random.default_rng(n)
    samples, rows = _sample_count(n), max(1, _CELLS_PER_BLOCK // n)
    for start in range(0, samples, rows):
        keys = rng.random((min(rows, samples - start), n))
        yield np.argpartition(keys, size, axis=1)[:, :size]
