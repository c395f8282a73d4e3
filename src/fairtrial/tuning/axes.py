"""The tuned hyperparameters of one arm, as axes along which a search can step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.space import Choice
from fairtrial.tuning.grid import Grid, Point

Position = tuple[int, ...]
"""A point's steps, followed by its choices."""


@dataclass(frozen=True)
class Axis:
    """A range, on which a position is a number of steps from the centre."""

    grid: Grid
    key: str
    index: int
    """Its place in a `Position`."""

    @property
    def is_ordered(self) -> bool:
        return True

    @property
    def declared_centre(self) -> float:
        return 0.0

    def place(self, at: int, seed: int) -> float:
        """Where a position lies on this seed, on a scale that all seeds share."""
        return at + self.grid.offset(self.key, seed)

    def nearest(self, place: float, seed: int) -> int:
        return math.floor(place - self.grid.offset(self.key, seed) + 0.5)

    def next(self, at: int, way: int, seed: int) -> int | None:
        """The next position up (1) or down (-1) that has another value. None at a limit."""
        entry, offset = self.grid.ranges[self.key], self.grid.offset(self.key, seed)
        if entry.is_unlimited:
            return at + way
        value = entry.clip(self.grid.unclipped(self.key, at + offset))
        if value == (entry.max if way > 0 else entry.min):
            return None
        # Rounding or a limit can give several positions one value.
        further = range(at + way, at + 64 * way, way)
        values = (entry.clip(self.grid.unclipped(self.key, it + offset)) for it in further)
        return next((it for it, other in zip(further, values, strict=True) if other != value), None)


@dataclass(frozen=True)
class ChoiceAxis(Axis):
    """A choice, on which a position is the index of a value."""

    order: Sequence[int]
    """The indices, in ascending order of value where all the values are numbers."""

    @cached_property
    def numbers(self) -> dict[int, float]:
        return self.grid.choices[self.key].numbers

    @property
    def is_ordered(self) -> bool:
        return len(self.numbers) == len(self.order)

    @property
    def declared_centre(self) -> float:
        return (len(self.order) - 1) // 2 if self.is_ordered else 0

    def place(self, at: int, seed: int) -> float:
        return self.order.index(at)

    def nearest(self, place: float, seed: int) -> int:
        return self.order[math.floor(place + 0.5)]

    def next(self, at: int, way: int, seed: int) -> int | None:
        rank = self.order.index(at) + way
        return self.order[rank] if 0 <= rank < len(self.order) else None


def axes_of(grid: Grid) -> list[Axis]:
    """The learning rate comes first, and choices with no order last."""
    axes = [Axis(grid, key, index) for index, key in enumerate(grid.ranges)]
    for index, (key, choice) in enumerate(grid.choices.items(), len(axes)):
        if choice.is_tuned:
            axes.append(ChoiceAxis(grid, key, index, _order(choice)))
    rate = learning_rate_key(grid.space)
    return sorted(axes, key=lambda axis: (not axis.is_ordered, axis.key != rate))


def moved(position: Position, axis: Axis, to: int) -> Position:
    return (*position[: axis.index], to, *position[axis.index + 1 :])


def point_at(grid: Grid, position: Position) -> Point:
    count = len(grid.ranges)
    return Point(position[:count], position[count:])


def _order(choice: Choice) -> list[int]:
    numbers, count = choice.numbers, len(choice.values)
    return list(numbers if len(numbers) == count else range(count))
