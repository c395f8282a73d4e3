"""The tuned numbers of a space, as axes along which a search can step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from fairtrial.core.param_names import is_length, learning_rate_key
from fairtrial.core.records import Cfg, RunRequest
from fairtrial.core.seeding import stream_seed
from fairtrial.core.space import Choice, Range, Space, number_in

_FAR_STEPS = 5
_FINEST_STEP = 1 / 64


@dataclass(frozen=True)
class RangeAxis:
    """A place on it is a number of steps from the range's centre."""

    key: str
    entry: Range

    @cached_property
    def _centre(self) -> float:
        return self.entry.centre

    def value(self, place: float) -> Any:
        return self.entry.clip(float(f"{self.entry.moved(self._centre, place):.12g}"))

    def place_of(self, value: Any) -> float:
        """On a fine lattice, where sums are exact, so that a run is asked for by one value."""
        if (number := number_in(value)) is None:
            return 0.0
        try:
            steps = self.entry.steps_between(self._centre, self.entry.clip(number))
        except (ValueError, ZeroDivisionError):  # such as 0 on a logarithmic scale
            return 0.0
        return round(steps * 1024) / 1024

    def neighbour(self, place: float, step: float) -> float | None:
        """The place `step` away, or the nearest beyond it with another value. None at a limit."""
        value = self.value(place)
        if value == (self.entry.max if step > 0 else self.entry.min):
            return None
        return next(
            (
                place + index * step
                for index in range(1, 65)
                if self.value(place + index * step) != value
            ),
            None,
        )

    def hides_values(self, place: float, neighbour: float) -> bool:
        return self.entry.is_continuous or abs(self.value(neighbour) - self.value(place)) > 1

    def can_halve(self, step: float) -> bool:
        return step > _FINEST_STEP

    def far(self, place: float, way: int) -> Iterator[float]:
        """Ever further places. A whole number, such as a width, may set the cost of a run."""
        if way > 0 and not self.entry.is_continuous:
            yield max(place, self.place_of(self.entry.high))
            return
        yield from (place + way * _FAR_STEPS * times for times in (1, 2, 3))


@dataclass(frozen=True)
class ListAxis:
    """The numbers of a choice. A place on it is a rank among them."""

    key: str
    entry: Choice

    @cached_property
    def numbers(self) -> list[float]:
        return list(self.entry.numbers.values())

    @cached_property
    def _values(self) -> list[Any]:
        return [self.entry.values[index] for index in self.entry.numbers]

    def value(self, place: float) -> Any:
        return self._values[round(place)]

    def place_of(self, value: Any) -> float:
        """A value that is not listed stands for the middle."""
        number = number_in(value)
        return (
            self.numbers.index(number) if number in self.numbers else (len(self.numbers) - 1) // 2
        )

    def neighbour(self, place: float, step: float) -> float | None:
        rank = place + (1 if step > 0 else -1)
        return rank if 0 <= rank < len(self.numbers) else None

    def hides_values(self, place: float, neighbour: float) -> bool:
        """A list of lengths is a budget, which nothing between its values would beat."""
        first, second = self.numbers[round(place)], self.numbers[round(neighbour)]
        are_adjacent = isinstance(first, int) and abs(second - first) == 1
        return not (are_adjacent or is_length(self.key))

    def can_halve(self, step: float) -> bool:
        return False

    def far(self, place: float, way: int) -> Iterator[float]:
        yield 0 if way < 0 else len(self.numbers) - 1

    def open_ends(self, place: float) -> list[str]:
        """Nothing lies below a weight of 0 or a count of 1, nor above a switch that is on."""
        numbers = self.numbers
        best, ends = numbers[round(place)], {"lowest": numbers[0], "highest": numbers[-1]}
        is_floor = best == numbers[0] and (best == 0 or (best == 1 and isinstance(best, int)))
        if is_floor or numbers == [0, 1]:
            return []
        return [end for end, value in ends.items() if value == best]


Axis = RangeAxis | ListAxis
Place = Mapping[str, float]


def cfg_at(space: Space, axes: Sequence[Axis], place: Place) -> Cfg:
    return {**space, **{axis.key: axis.value(place[axis.key]) for axis in axes}}


def request_for(cfg: Cfg, axes: Sequence[Axis], seed: int) -> RunRequest:
    """Configurations get different places in a batch, so that one seed's runs can share it."""
    lane = stream_seed(0, *(cfg[axis.key] for axis in axes)) % 256 / 256 if axes else 0.0
    return RunRequest(cfg=cfg, seed=seed, lane=lane)


def axes_of(space: Space) -> list[Axis]:
    """Of a space whose choices list only numbers. The learning rate comes first."""
    axes = [
        RangeAxis(key, entry) if isinstance(entry, Range) else ListAxis(key, entry)
        for key, entry in space.items()
        if isinstance(entry, Range | Choice)
    ]
    return sorted(axes, key=lambda axis: axis.key != learning_rate_key(space))


def variants_of(space: Space) -> list[Space]:
    """A space for each combination of the listed values that have no order, such as names.

    Each may need its own learning rate. The numbers of a list stay together, as one choice.
    """

    def options(entry: Any) -> list[Any]:
        if not isinstance(entry, Choice):
            return [entry]
        if len(ordered := entry.numbers) < 2:
            return list(entry.values)
        others = [value for index, value in enumerate(entry.values) if index not in ordered]
        return [Choice(tuple(entry.values[index] for index in ordered)), *others]

    return [
        dict(zip(space, values, strict=True)) for values in product(*map(options, space.values()))
    ]
