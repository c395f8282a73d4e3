"""Search spaces: each maps hyperparameter names to fixed values and search dimensions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import is_batch_size, is_learning_rate, is_length

Space = Mapping[str, Any]

_RESERVED = ("seed", "draw", "out")
_LINEAR_STEPS = 4
# Further from the middle, each linear step is twice the last. Equal steps would gain less than the
# noise there, and a search would stall far from the best value.
_EQUAL_STEPS = 3
# Rounding would turn a value any nearer to 1 into 1 itself.
_LOGIT_LIMIT = 1e-7


class Dimension(ABC):
    """The values that one hyperparameter may take: a `Range` or a `Choice`."""

    @property
    @abstractmethod
    def centre(self) -> Any:
        """A typical value, at which the search starts."""

    @property
    def is_tuned(self) -> bool:
        """Whether there is more than one value to try."""
        return True


@dataclass(frozen=True)
class Range(Dimension):
    """Numbers that are searched in steps. A subclass says what one step is.

    The search starts by covering `low` to `high`, and may go on as far as `min` and `max`.
    """

    low: float
    high: float
    min: float
    max: float

    is_continuous: ClassVar[bool] = True
    """Runs that differ only in continuous values can be batched, with those values as tensors."""

    @abstractmethod
    def moved(self, value: float, steps: float) -> float:
        """The number that lies `steps` above `value`, ignoring the limits."""

    @abstractmethod
    def steps_between(self, start: float, end: float) -> float:
        """How many steps `end` lies above `start`: the inverse of `moved`."""

    @property
    def centre(self) -> float:
        return self.clip(self.moved(self.low, self.steps_between(self.low, self.high) / 2))

    def clip(self, value: float) -> float:
        """The nearest value that a run may be given."""
        return min(max(value, self.min), self.max)

    def ends_at(self, limit: float) -> bool:
        """Whether no value beyond this limit would make sense, as for a dropout of 0."""
        return False


@dataclass(frozen=True)
class Log(Range):
    """A range in which each step doubles the value."""

    def moved(self, value: float, steps: float) -> float:
        return float(value * 2.0**steps)

    def steps_between(self, start: float, end: float) -> float:
        return math.log2(end / start)

    @property
    def centre(self) -> float:
        return float(f"{math.sqrt(self.low * self.high):.12g}")


@dataclass(frozen=True)
class Linear(Range):
    """A range in which each step adds a quarter of `high - low`, and more far outside it."""

    @property
    def step(self) -> float:
        return (self.high - self.low) / _LINEAR_STEPS

    def moved(self, value: float, steps: float) -> float:
        middle, place = (self.low + self.high) / 2, self._place(value) + steps
        if (beyond := abs(place) - _EQUAL_STEPS) > 0:
            place = math.copysign(_EQUAL_STEPS + (2**beyond - 1) / math.log(2), place)
        return middle + place * self.step

    def steps_between(self, start: float, end: float) -> float:
        return self._place(end) - self._place(start)

    def _place(self, value: float) -> float:
        """The steps from the middle of the range to this value."""
        place = (value - (self.low + self.high) / 2) / self.step
        if (beyond := abs(place) - _EQUAL_STEPS) > 0:
            return math.copysign(_EQUAL_STEPS + math.log2(1 + beyond * math.log(2)), place)
        return place

    def ends_at(self, limit: float) -> bool:
        return limit == 0 or limit == self.max == 1


@dataclass(frozen=True)
class Logit(Range):
    """A range between 0 and 1, in which each step doubles the odds."""

    def moved(self, value: float, steps: float) -> float:
        odds = value / (1 - value) * 2.0**steps
        return float(odds / (1 + odds))

    def steps_between(self, start: float, end: float) -> float:
        return math.log2(end / (1 - end) * (1 - start) / start)

    def ends_at(self, limit: float) -> bool:
        return True


@dataclass(frozen=True)
class Integer(Linear):
    """Whole numbers. Each step doubles the value, or is a linear one rounded to at least 1."""

    log: bool

    is_continuous: ClassVar[bool] = False

    @property
    def step(self) -> int:
        return max(1, round((self.high - self.low) / _LINEAR_STEPS))

    def moved(self, value: float, steps: float) -> float:
        return float(value * 2.0**steps) if self.log else super().moved(value, steps)

    def steps_between(self, start: float, end: float) -> float:
        return math.log2(end / start) if self.log else super().steps_between(start, end)

    def clip(self, value: float) -> int:
        return math.floor(super().clip(value) + 0.5)

    def ends_at(self, limit: float) -> bool:
        return limit == self.min and limit in (0, 1)


@dataclass(frozen=True)
class Choice(Dimension):
    """A list of values. They have an order only if all are numbers."""

    values: tuple[Any, ...]

    @property
    def centre(self) -> Any:
        return self.values[0]

    @property
    def is_tuned(self) -> bool:
        return len(self.values) > 1

    @property
    def numbers(self) -> dict[int, float]:
        """The values that are or spell finite numbers, by their index, in ascending order."""
        found = [
            (number, at)
            for at, number in enumerate(map(number_in, self.values))
            if number is not None
        ]
        return {index: number for number, index in sorted(found)}


def log(low: float, high: float, *, min: float = 0.0, max: float = math.inf) -> Log:
    """Tune a positive number, such as a learning rate, in factors of two.

    `low` and `high` only say where the search starts. It goes on until the best value is at
    least two steps from both ends.

    Args:
        low: The low end of the first values tried.
        high: The high end of the first values tried.
        min: No run gets a lower value.
        max: No run gets a higher value. A baseline whose best value is at `min` or `max` does
            not count as tuned, so no idea can beat it.

    Example:
        >>> import fairtrial as ft
        >>> arm = ft.Arm(space={"lr": ft.log(1e-3, 1e-1), "dropout": ft.log(0.05, 0.2, max=0.9)})
        >>> arm.space["lr"].centre
        0.01
    """
    ends = (low, high, min, max)
    if not all(isinstance(end, Real) for end in ends) or not 0 < low <= high < math.inf:
        raise InputError(f"log() needs 0 < low <= high, got low={low!r} and high={high!r}.")
    _check_limits("log", low, high, min, max)
    return Log(*map(float, ends))


def linear(low: float, high: float, *, min: float | None = None, max: float = math.inf) -> Linear:
    """Tune a number that may be zero or negative, such as dropout, in equal steps.

    A step is a quarter of `high - low`. The search may go on past both, in steps that soon double.

    Args:
        low: The low end of the first values tried.
        high: The high end of the first values tried.
        min: No run gets a lower value. By default 0, unless `low` is negative.
        max: No run gets a higher value. A baseline whose best value is at a limit, other than 0
            or a `max` of 1, does not count as tuned.

    Example:
        >>> import fairtrial as ft
        >>> ft.linear(0.0, 0.4, max=0.9).centre
        0.2
    """
    if not (_is_number(low) and _is_number(high) and low < high):
        raise InputError(f"linear() needs numbers with low < high, got {low!r} and {high!r}.")
    least = (0.0 if low >= 0 else -math.inf) if min is None else min
    _check_limits("linear", low, high, least, max)
    return Linear(float(low), float(high), float(least), float(max))


def integer(
    low: int, high: int, log: bool = False, *, min: int | None = None, max: int | None = None
) -> Integer:
    """Tune a whole number, such as a depth or a rank.

    The search may go on past `low` and `high`, in steps that soon double.

    Args:
        low: The low end of the first values tried.
        high: The high end of the first values tried.
        log: Step in factors of two. Otherwise a step is a quarter of `high - low`, or at least 1.
        min: No run gets a lower value. By default 1, or 0 if `low` is 0, or none if it is less.
        max: No run gets a higher value. A baseline whose best value is at a limit, other than a
            `min` of 0 or 1, does not count as tuned.

    Example:
        >>> import fairtrial as ft
        >>> ft.integer(4, 64, log=True).centre
        16
    """
    given = [low, high, *(limit for limit in (min, max) if limit is not None)]
    if not all(isinstance(bound, Integral) and _is_number(bound) for bound in given) or low > high:
        raise InputError(
            f"integer() needs whole numbers with low <= high, got {', '.join(map(repr, given))}."
        )
    least = (1 if low > 0 else 0 if low == 0 else -math.inf) if min is None else min
    if log and least < 1:
        raise InputError(f"integer(log=True) needs low and min of at least 1, got {least}.")
    most = math.inf if max is None else max
    _check_limits("integer", low, high, least, most)
    return Integer(float(low), float(high), float(least), float(most), bool(log))


def logit(low: float, high: float) -> Logit:
    """Tune a number between 0 and 1, such as momentum or Adam's beta2, by doubling its odds.

    The steps after 0.9 are 0.947, 0.973 and 0.986. As in `log`, the search may go on past `low`
    and `high`.

    Args:
        low: The low end of the first values tried.
        high: The high end of the first values tried.

    Example:
        >>> import fairtrial as ft
        >>> round(ft.logit(0.9, 0.999).centre, 3)
        0.99
    """
    if not (_is_number(low) and _is_number(high) and 0 < low <= high < 1):
        raise InputError(f"logit() needs 0 < low <= high < 1, got low={low!r} and high={high!r}.")
    return Logit(float(low), float(high), min(low, _LOGIT_LIMIT), max(high, 1 - _LOGIT_LIMIT))


def choice(*values: Any) -> Choice:
    """Tune a hyperparameter by trying each of a few values.

    Args:
        *values: The values to try, of any type. A repeated value counts once.

    Example:
        >>> import fairtrial as ft
        >>> arm = ft.Arm(space={"activation": ft.choice("relu", "gelu")})
        >>> arm.space["activation"].values
        ('relu', 'gelu')
    """
    if not values:
        raise InputError("choice() is empty: give it at least one value, as in choice(4, 8).")
    return Choice(tuple({repr(value): value for value in values}.values()))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def number_in(value: Any) -> Any:
    """The finite number that a value is or spells, as "1e-3" does for a command; else None."""
    if isinstance(value, str):
        try:
            value = int(value) if value.isdecimal() else float(value)
        except ValueError:
            return None
    return value if _is_number(value) else None


def _check_limits(name: str, low: float, high: float, least: Any, most: Any) -> None:
    are_numbers = isinstance(least, Real) and isinstance(most, Real)
    if not (are_numbers and least <= low and high <= most and least < most):
        raise InputError(
            f"{name}({low}, {high}) must lie within its limits, min={least} and max={most}."
        )


def tuned_keys(space: Space) -> list[str]:
    return [key for key, entry in space.items() if is_tuned(entry)]


def fixed_values(space: Space) -> dict[str, Any]:
    return {key: value for key, value in centre_of(space).items() if not is_tuned(space[key])}


def is_tuned(entry: object) -> bool:
    return isinstance(entry, Dimension) and entry.is_tuned


def tunes_anything(spaces: Mapping[str, Space]) -> bool:
    return any(is_tuned(entry) for space in spaces.values() for entry in space.values())


def continuous_ranges(space: Space | None) -> dict[str, Range]:
    """The hyperparameters whose values may differ within one batch of runs."""
    ranges = {key: entry for key, entry in (space or {}).items() if isinstance(entry, Range)}
    return {key: entry for key, entry in ranges.items() if entry.is_continuous}


def offered(entry: Any) -> tuple[Any, ...]:
    """The values of a fixed entry or a choice."""
    return entry.values if isinstance(entry, Choice) else (entry,)


def centre_of(space: Space) -> dict[str, Any]:
    """One typical configuration: each range's centre and each choice's first value."""
    return {
        key: entry.centre if isinstance(entry, Dimension) else entry for key, entry in space.items()
    }


def check_space(space: object) -> None:
    if not isinstance(space, Mapping):
        raise InputError(
            f'space must be a dict such as {{"lr": ft.log(1e-3, 1e-2)}}, got {space!r}.'
        )
    if not space:
        raise InputError(
            'The space is empty. Name something to tune, as in {"lr": ft.log(1e-3, 1e-2)}, '
            "or leave space out."
        )
    for key, entry in space.items():
        if not isinstance(key, str):
            raise InputError(f"A space's keys must be text, got {key!r}.")
        if key in _RESERVED:
            raise InputError(f"A space cannot hold {key!r}: fairtrial sets it for each run.")
        if is_length(key) and isinstance(entry, Range) and entry.max == math.inf:
            raise InputError(
                f"A search over {key} would go on doubling them. Use ft.choice, or give max=."
            )
        is_number = is_learning_rate(key) or is_length(key) or is_batch_size(key)
        if is_number and isinstance(entry, list | tuple):
            raise InputError(
                f"space[{key!r}] is the list {entry!r}. To search over values, use ft.log(low, "
                "high) or ft.choice(a, b)."
            )
