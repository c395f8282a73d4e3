"""How much longer the baseline must train to match a score, from finished runs of several lengths.

The baseline's mean scores are fitted with `a * length**-b + c`. The fit gives only the curvature
`b`: between two lengths, the curve is the power law that passes through both measured means. So
a poor fit cannot give an exact copy of the baseline a speed-up.

The interval is Fieller's: the lengths at which a t-test cannot tell the baseline's curve from the
idea's score. Its standard error is the jackknife over seeds, with `b` fitted again each time. Real
curves are not exact power laws, so the interval also covers a somewhat higher and lower `b`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.stats.power import t_quantile

REACH = 2.0
"""The curve is extended by this factor beyond the shortest and the longest length."""

# Offset, so that none is 0, where the power law becomes a logarithm.
_EXPONENTS = np.arange(-0.9995, 3, 0.001)
_EXPONENT_DOUBT = 0.5
# Two lengths say nothing of the curvature.
_TYPICAL_EXPONENT, _TYPICAL_DOUBT = 0.5, 1.5
_CANDIDATES = 800


class Match(NamedTuple):
    """Lengths of the baseline: 0 where one lies below the curve's reach, and infinity above."""

    length: float
    low: float
    high: float


def matching_lengths(
    lengths: ArrayLike, baseline: ArrayLike, idea: ArrayLike, alpha: float = 0.05
) -> list[Match]:
    """For each row of `idea`, the length at which the baseline first does as well.

    Scores are losses, with a column for each paired seed. `baseline` has a row for each of the
    increasing `lengths`. One seed gives an estimate, with the interval 0 to infinity.
    """
    known = np.log(np.asarray(lengths, dtype=float))
    ours, theirs = (_leave_one_out(np.asarray(curves, dtype=float)) for curves in (baseline, idea))
    # Read backwards, a curve that starts by getting worse would match anything.
    start = known[0] - math.log(REACH) * (ours[1, 0] < ours[0, 0])
    tried = np.union1d(np.linspace(start, known[-1] + math.log(REACH), _CANDIDATES), known)
    exponents = [_exponent(known, means) for means in ours.T]
    doubt = _TYPICAL_DOUBT if len(known) == 2 else _EXPONENT_DOUBT
    curves = [
        np.array([_curve(known, *pair, tried) for pair in zip(ours.T, shifted, strict=True)])
        for shifted in np.add.outer([0, -doubt, doubt], exponents)
    ]
    matches = []
    for target in theirs:
        found = [_match(tried, curve - target[:, None], alpha) for curve in curves]
        low, high = min(ratio.low for ratio in found), max(ratio.high for ratio in found)
        # A match that is surely out of reach is still bounded on one side.
        low, high = min(low, math.exp(tried[-1])), max(high, math.exp(tried[0]))
        matches.append(Match(found[0].length, low, high))
    return matches


def _leave_one_out(scores: Floats) -> Floats:
    """The mean over all seeds, then the mean without each seed in turn."""
    mean, seeds = scores.mean(axis=1, keepdims=True), scores.shape[1]
    return mean if seeds == 1 else np.hstack([mean, mean + (mean - scores) / (seeds - 1)])


def _exponent(known: Floats, means: Floats) -> float:
    """The least-squares `b`. For each `b`, the best `a` and `c` are a linear regression."""
    if len(known) == 2:
        return _TYPICAL_EXPONENT
    shapes = np.expm1(-np.outer(_EXPONENTS, known - known[0]))
    shapes -= shapes.mean(axis=1, keepdims=True)
    explained = (shapes @ (means - means.mean())) ** 2 / (shapes**2).sum(axis=1)
    return float(_EXPONENTS[explained.argmax()])


def _curve(known: Floats, means: Floats, exponent: float, tried: Floats) -> Floats:
    """The baseline's score at each tried length. Lengths are logarithms."""
    left = np.clip(np.searchsorted(known, tried, side="right") - 1, 0, len(known) - 2)
    share = np.expm1(-exponent * (tried - known[left])) / np.expm1(-exponent * np.diff(known)[left])
    curve: Floats = means[left] + share * np.diff(means)[left]
    return curve


def _match(tried: Floats, gaps: Floats, alpha: float) -> Match:
    """`gaps` is the baseline's curve less the idea's score, for each row of the jackknife."""
    gap, seeds = gaps[0], len(gaps) - 1
    if not seeds:
        return Match(_first_zero(tried, gap), 0.0, math.inf)
    reach = t_quantile(1 - alpha / 2, seeds - 1) * math.sqrt(seeds - 1) * gaps[1:].std(axis=0)
    length, high = _first_zero(tried, gap), _first_zero(tried, gap + reach)
    # Far from the data the test loses its power, so the search runs back from the estimate.
    behind = np.flatnonzero((gap - reach > 0) & (np.exp(tried) <= length))
    low = _first_zero(tried[behind[-1] :], (gap - reach)[behind[-1] :]) if len(behind) else 0.0
    return Match(length, low, high)


def _first_zero(tried: Floats, gap: Floats) -> float:
    reached = np.flatnonzero(gap <= 0)
    if not len(reached):
        return math.inf
    if (at := reached[0]) == 0:
        return 0.0
    share = gap[at - 1] / (gap[at - 1] - gap[at])
    return math.exp(tried[at - 1] + share * (tried[at] - tried[at - 1]))
