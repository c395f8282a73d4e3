"""Two-sided permutation tests of a mean difference, and the intervals that invert them.

Test the hypothesis "the true difference is mu". A rearrangement of the data turns the observed
statistic `T - mu` into `T' - c * mu`, with |c| <= 1, so it is at least as extreme on one interval
of mu around T. The p-value is the share of those intervals that hold 0, and the confidence limits
are order statistics of their ends. Both come from the same numbers, so they cannot disagree.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, combinations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

EXACT_PAIRS = 20
EXACT_RELABELLINGS = 200_000
_SAMPLES = 99_999
_FEWEST_SAMPLES = 9_999
_CELLS_PER_BLOCK = 6_400_000


@dataclass(frozen=True)
class PermutationTest:
    """For each rearrangement, the true differences under which it is at least as extreme."""

    lows: Floats
    highs: Floats
    exact: bool

    @property
    def p_value(self) -> float:
        return float(np.mean((self.lows <= 0) & (self.highs >= 0)))

    @property
    def smallest_p(self) -> float:
        """No data of this size could give a smaller p-value."""
        return float(np.mean(np.isinf(self.lows)))

    def interval(self, alpha: float) -> tuple[float, float]:
        """The differences not rejected at `alpha`; infinite where none can be rejected."""
        rank = math.floor(alpha * len(self.lows) + 1e-9)
        low = np.partition(self.lows, rank)[rank]
        high = -np.partition(-self.highs, rank)[rank]
        return float(low), float(high)


def sign_flip_test(baseline: ArrayLike, idea: ArrayLike) -> PermutationTest:
    """The paired test of `idea - baseline`: exact up to 20 pairs, then seeded sampling."""
    first, second = _finite(baseline), _finite(idea)
    if first.shape != second.shape:
        raise ValueError(f"cannot pair {len(first)} scores with {len(second)}")
    differences = second - first
    # A canonical order keeps a sampled p-value the same when rows or arms are swapped.
    differences = differences[np.lexsort((differences, np.abs(differences)))]
    n = len(differences)
    exact = n <= EXACT_PAIRS
    if exact:
        # A set of flips and its complement are equally extreme, so the last pair never flips.
        flipped_sum, flipped = _subset_sums(differences[:-1]), _subset_sums(np.ones(n - 1))
    else:
        columns = np.stack([differences, np.ones(n)], axis=1)
        flipped_sum, flipped = np.concatenate([block @ columns for block in _coin_flips(n)]).T
    observed = float(differences.mean())
    tolerance = _tie_tolerance(first, second, float(np.abs(differences).mean()))
    return _invert(observed, observed - 2 * flipped_sum / n, 1 - 2 * flipped / n, tolerance, exact)


def relabelling_test(baseline: ArrayLike, idea: ArrayLike) -> PermutationTest:
    """The unpaired test of `mean(idea) - mean(baseline)`, which permutes the arms' labels."""
    first, second = np.sort(_finite(baseline)), np.sort(_finite(idea))
    pooled = np.concatenate([first, second])
    pooled -= pooled.mean()
    is_idea = np.arange(len(pooled)) >= len(first)
    size = min(len(first), len(second))
    exact = math.comb(len(pooled), size) <= EXACT_RELABELLINGS
    groups = _all_groups(len(pooled), size) if exact else _random_groups(len(pooled), size)
    sums = [(pooled[group].sum(axis=1), is_idea[group].sum(axis=1)) for group in groups]
    total, ideas_kept = (np.concatenate(part) for part in zip(*sums, strict=True))
    if size < len(second):  # the groups drawn were the baseline's
        total, ideas_kept = -total, len(second) - ideas_kept
    weight = 1 / len(first) + 1 / len(second)
    return _invert(
        float(second.mean() - first.mean()),
        total * weight,
        1 - (len(second) - ideas_kept) * weight,
        _tie_tolerance(first, second, float(np.abs(pooled).mean())),
        exact,
    )


def _invert(
    observed: float, rearranged: Floats, slopes: Floats, tolerance: float, exact: bool
) -> PermutationTest:
    if not exact:  # counting the observed arrangement gives p = (b + 1) / (m + 1)
        rearranged, slopes = np.append(rearranged, observed), np.append(slopes, 1.0)
    always = np.abs(slopes) > 1 - 1e-12
    slopes = np.where(always, 0.0, slopes)
    ends = np.stack(
        [(observed - rearranged) / (1 - slopes), (observed + rearranged) / (1 + slopes)]
    )
    ends[np.abs(ends) <= tolerance] = 0.0
    lows = np.where(always, -np.inf, np.minimum(*ends))
    highs = np.where(always, np.inf, np.maximum(*ends))
    return PermutationTest(lows, highs, exact)


def _tie_tolerance(first: Floats, second: Floats, spread: float) -> float:
    """Scores often pass through float32, whose rounding must not break a tie."""
    scale = float(max(np.abs(first).max(), np.abs(second).max()))
    return max(1e-13 * scale, min(1.2e-7 * scale, 1e-4 * spread))


def _finite(scores: ArrayLike) -> Floats:
    values = np.asarray(scores, dtype=np.float64)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise ValueError("a permutation test needs a non-empty list of finite scores")
    return values


def _subset_sums(values: Floats) -> Floats:
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums


def _block_sizes(n: int) -> list[int]:
    samples = _SAMPLES if n <= 200 else _FEWEST_SAMPLES
    rows = max(1, _CELLS_PER_BLOCK // n)
    return [min(rows, samples - start) for start in range(0, samples, rows)]


@lru_cache(maxsize=2)
def _coin_block(n: int, index: int, rows: int) -> Floats:
    coins = np.random.default_rng([n, index]).integers(0, 2, (rows, n), dtype=np.uint8)
    return coins.astype(np.float64)


def _coin_flips(n: int) -> Iterator[Floats]:
    for index, rows in enumerate(_block_sizes(n)):
        yield _coin_block(n, index, rows)


def _all_groups(n: int, size: int) -> Iterator[NDArray[np.intp]]:
    members = chain.from_iterable(combinations(range(n), size))
    yield np.fromiter(members, dtype=np.intp).reshape(-1, size)


def _random_groups(n: int, size: int) -> Iterator[NDArray[np.intp]]:
    rng = np.random.default_rng(n)
    for rows in _block_sizes(n):
        yield np.argpartition(rng.random((rows, n)), size, axis=1)[:, :size]
