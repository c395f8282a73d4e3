"""The points of one arm's search, and the configuration that a point gives on each seed."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import RunRequest
from fairtrial.core.seeding import stream_seed
from fairtrial.core.space import Choice, Range, Space


class Point(NamedTuple):
    steps: tuple[float, ...]
    """For each range, the number of steps from its centre."""
    choices: tuple[int, ...]
    draw: int = 0
    """Above 0, a re-draw: it lies between the first points, and has a fresh batch order."""

    @property
    def lane(self) -> float:
        """The point's place in a batch of runs. Neighbours differ, so few seeds can fill one."""
        index = sum(math.floor(step + 0.5) for step in self.steps) + 4 * self.draw
        return int(f"{index % 256:08b}"[::-1], 2) / 256

    def redrawn(self, draw: int, draws: int) -> "Point":
        """Re-draw number `draw` of this point. All `draws` are evenly spaced over one step."""
        nudge = (draw / draws + 0.5) % 1 - 0.5
        return Point(tuple(step + nudge for step in self.steps), self.choices, draw)

    def moved(self, axis: int, step: float) -> "Point":
        return self._replace(steps=(*self.steps[:axis], step, *self.steps[axis + 1 :]))


@dataclass(frozen=True)
class Grid:
    space: Space
    shifted: bool = True
    """Whether each seed shifts the values of the ranges by its own offset."""

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """The space's ranges, with the learning rate first."""
        keys = sorted(self.space, key=lambda key: key != learning_rate_key(self.space))
        return {key: self.space[key] for key in keys if isinstance(self.space[key], Range)}

    @cached_property
    def choices(self) -> dict[str, Choice]:
        return {key: entry for key, entry in self.space.items() if isinstance(entry, Choice)}

    @property
    def centre(self) -> Point:
        """The middle of each range, with the first value of each choice."""
        return Point((0,) * len(self.ranges), (0,) * len(self.choices))

    @cached_property
    def _centres(self) -> dict[str, float]:
        return {key: entry.centre for key, entry in self.ranges.items()}

    def unclipped(self, key: str, step: float) -> float:
        return self.ranges[key].moved(self._centres[key], step)

    def offset(self, key: str, seed: int) -> float:
        """This seed's shift in steps: uniform in [-1/2, 1/2), and the same for every arm."""
        return _shift(key, seed) if self.shifted else 0.0

    def cfg(self, point: Point, seed: int | None = None) -> dict[str, Any]:
        """The point's configuration on this seed, or with no shift if there is no seed."""
        cfg = dict(self.space)
        for (key, entry), step in zip(self.ranges.items(), point.steps, strict=True):
            offset = 0.0 if seed is None else self.offset(key, seed)
            cfg[key] = entry.clip(float(f"{self.unclipped(key, step + offset):.12g}"))
        for (key, choice), index in zip(self.choices.items(), point.choices, strict=True):
            cfg[key] = choice.values[index]
        return cfg

    def request(self, point: Point, seed: int) -> RunRequest:
        return RunRequest(cfg=self.cfg(point, seed), seed=seed, draw=point.draw, lane=point.lane)


@lru_cache(maxsize=4096)
def _shift(key: str, seed: int) -> float:
    return stream_seed(seed, "shift", key, 0) / 2**32 - 0.5
