"""Which of a run's logged scores count: `last`, `best`, `mean:N` or `area`."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, variance

from fairtrial.core.errors import InputError

_NEIGHBOURS = 20


def require_pick(pick: object) -> None:
    if not (isinstance(pick, str) and re.fullmatch(r"last|best|area|mean:[1-9]\d*", pick)):
        raise InputError(
            f"Unknown pick {pick!r}. Choose from: last, best, area, or mean:N, as in mean:20."
        )


def averaged(pick: str, steps: Sequence[float], scores: Sequence[float]) -> float:
    """The mean of the last N scores, or the area under the curve divided by its length."""
    if pick != "area":
        return sum(last := scores[-int(pick.removeprefix("mean:")) :]) / len(last)
    if not steps[-1] > steps[0]:
        return scores[-1]
    points = pairwise(zip(steps, scores, strict=True))
    area = sum((end - start) * (first + second) / 2 for (start, first), (end, second) in points)
    return area / (steps[-1] - steps[0])


def jitter(scores: Sequence[float]) -> float | None:
    """The noise of one logged score near the end of a run, beyond its progress since the last."""
    last = scores[-_NEIGHBOURS:]
    if len(last) < _NEIGHBOURS or not all(map(math.isfinite, last)):
        return None
    moves = [after - before for before, after in pairwise(last)]
    # The mean product of neighbouring moves is the squared slope, less the noise's variance.
    return math.sqrt(max(0.0, -fmean(a * b for a, b in pairwise(moves))))


def is_mostly_jitter(jitters: Sequence[float | None], scores: Sequence[float | None]) -> bool:
    """Whether the noise of a single logged score explains most of how runs' last scores vary."""
    known = [
        (a, b) for a, b in zip(jitters, scores, strict=True) if a is not None and b is not None
    ]
    if len(known) < 3:
        return False
    return 2 * fmean(noise**2 for noise, _ in known) > variance(score for _, score in known)
