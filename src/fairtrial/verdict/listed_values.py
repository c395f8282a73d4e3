"""Describes a hyperparameter whose numbers come from an `ft.choice`."""

import math
from collections.abc import Iterator

import numpy as np

from fairtrial.core.param_names import is_length, learning_rate_key
from fairtrial.tuning.sweep import NEGLIGIBLE, Sweep
from fairtrial.verdict.description import Hyperparameter

_STANDARD_ERRORS = 2


def listed_numbers(sweep: Sweep, row: int) -> Iterator[Hyperparameter]:
    """`row` is the best point. A list of lengths is left out: its end is a budget.

    Entries such as None or "auto" have no place among the numbers, so they close no end.
    """
    for place, (key, choice) in enumerate(sweep.grid.choices.items()):
        order, values = list(choice.numbers), list(choice.numbers.values())
        picked = sweep.points[row].choices[place]
        if len(order) < 2 or picked not in order or is_length(key):
            continue
        rank = order.index(picked)
        beside = [order[it] for it in (rank - 1, rank + 1) if 0 <= it < len(values)]
        is_rate = key == learning_rate_key(sweep.grid.space)
        if not is_rate and not any(_is_worse(sweep, row, place, index) for index in beside):
            continue  # where the value makes no difference, neither do its ends and gaps
        best = values[rank]
        ends = {"lowest": values[0], "highest": values[-1]}
        # Nothing lies below a weight of 0 or a count of 1, nor above a switch that is on.
        closed = best == 0 or (best == 1 and isinstance(best, int) and values[0] >= 0)
        closed &= best == values[0] or values == [0, 1]
        yield Hyperparameter(
            name=key,
            best=best,
            tried=values,
            open_ends=[] if closed else [end for end, value in ends.items() if value == best],
            listed=True,
        )


def _is_worse(sweep: Sweep, row: int, place: int, index: int) -> bool:
    """Whether the value at `index` validates clearly worse, with the other values the same."""
    best, rows = sweep.points[row].choices[place], {it: at for at, it in enumerate(sweep.points)}
    pairs = [
        (at, rows[twin])
        for point, at in rows.items()
        if point.choices[place] == best
        and (twin := point._replace(choices=_with(point.choices, place, index))) in rows
    ]
    if not pairs:
        return True
    own, twins = map(list, zip(*pairs, strict=True))
    both = np.array([sweep.seeds_that_ran(a) & sweep.seeds_that_ran(b) for a, b in pairs])
    at_best, beside = sweep.badness[own], sweep.badness[twins]
    # On each seed, the pair in which either value does best.
    better = np.where(both, np.minimum(at_best, beside), np.inf)
    chosen, usable = better.argmin(axis=0), np.flatnonzero(np.isfinite(better.min(axis=0)))
    rise = beside[chosen[usable], usable] - at_best[chosen[usable], usable]
    if len(rise) < 2 or not np.isfinite(rise).all():
        return True
    error = float(rise.std(ddof=1)) / math.sqrt(len(rise))
    return float(rise.mean()) > max(_STANDARD_ERRORS * error, NEGLIGIBLE * sweep.spread)


def _with(choices: tuple[int, ...], place: int, index: int) -> tuple[int, ...]:
    return (*choices[:place], index, *choices[place + 1 :])
