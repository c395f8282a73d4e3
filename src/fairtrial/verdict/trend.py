"""Whether a lead grows, holds or fades over several lengths or sizes."""

from typing import Literal, NamedTuple

import numpy as np

from fairtrial.result.across import Interval
from fairtrial.verdict.stats.permutation import Floats, sign_flip_test

STEADY = 0.25
"""A lead holds if it changes by less than this share of its mean."""


class Trend(NamedTuple):
    kind: Literal["grows", "holds", "fades", "unclear"]
    change: Interval
    relative_change: Interval
    """Null where the baseline's mean is 0 or changes sign."""


def judge_trend(leads: Floats, baseline_means: Floats, alpha: float) -> Trend:
    """`leads` has a row for each value and a column for each seed, which all values share.

    A lead can be measured in the metric's units or as a share of the baseline's mean, and the two
    may disagree. It grows or fades only if it does so in both, and holds if it does so in either.
    """
    scales = [leads]
    if (baseline_means > 0).all() or (baseline_means < 0).all():
        scales.append(leads / np.abs(baseline_means)[:, None])
    changes = [_change(scale[0], scale[-1], alpha) for scale in scales]
    kind: Literal["grows", "holds", "fades", "unclear"] = "unclear"
    if any(_is_steady(scale, alpha) for scale in scales):
        kind = "holds"
    elif all((change.low or 0) > 0 for change in changes):
        kind = "grows"
    elif all((change.high or 0) < 0 for change in changes):
        kind = "fades"
    return Trend(kind, changes[0], changes[1] if len(changes) > 1 else Interval())


def _change(first: Floats, later: Floats, alpha: float) -> Interval:
    low, high = sign_flip_test(first, later).interval(alpha)
    return Interval(value=(later - first).mean(), low=low, high=high)


def _is_steady(leads: Floats, alpha: float) -> bool:
    """An equivalence test at every value, so that a dip between the ends counts too."""
    band = STEADY * leads.mean()
    changes = [_change(leads[0], later, alpha) for later in leads[1:]]
    return all(
        change.low is not None
        and change.high is not None
        and -band < change.low
        and change.high < band
        for change in changes
    )
