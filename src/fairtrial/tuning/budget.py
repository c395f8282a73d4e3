"""Budgets of runs or time."""

import math
import re
from dataclasses import dataclass

from fairtrial.core.errors import InputError

_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BUDGET = re.compile(rf"(\d+(?:\.\d+)?)\s*({'|'.join(_UNITS)}|runs)?")


class BudgetSpent(Exception):
    """Raised, before anything is trained, where the runs that were asked for would not fit."""


@dataclass(frozen=True)
class Budget:
    runs: float = math.inf
    seconds: float = math.inf

    def __mul__(self, share: float) -> "Budget":
        return Budget(max(2, self.runs * share), self.seconds * share)

    @classmethod
    def parse(cls, given: int | str) -> "Budget":
        match = _BUDGET.fullmatch(str(given).strip().lower())
        if not match or not float(match[1]):
            raise InputError(
                f"A budget is a number of runs, such as 200, or a time, such as 90s, 30m or 10h; "
                f"got {given!r}."
            )
        if match[2] in _UNITS:
            return cls(seconds=float(match[1]) * _UNITS[match[2]])
        if float(match[1]) < 2:
            raise InputError(f"A budget of {given} runs cannot train both arms. It takes two.")
        return cls(runs=float(match[1]))


def parse_time(given: str) -> float:
    match = _BUDGET.fullmatch(given.strip().lower())
    if not match or match[2] not in _UNITS or not float(match[1]):
        raise InputError(f"A time needs a unit, as in 90s, 30m or 10h; got {given!r}.")
    return float(match[1]) * _UNITS[match[2]]
