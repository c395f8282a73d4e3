"""The points of one arm's search, and the configuration that each is on each seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from fairtrial.streams import stream_seed
from fairtrial.trial.space import Choice, Log, Space, rate_key


class Point(NamedTuple):
    steps: tuple[float, ...]
    """For each `log` range, how many doublings from its centre."""
    choices: tuple[int, ...]
    draw: int = 0
    """Above 0, the point is tried again with a fresh batch order and a fresh shift."""

    @property
    def lane(self) -> float:
        """Spreads neighbouring points over a batch of runs, so that few seeds still fill it."""
        index = round(sum(self.steps)) + 4 * self.draw
        return int(f"{index % 256:08b}"[::-1], 2) / 256

    def moved(self, axis: int, step: float) -> "Point":
        return self._replace(steps=(*self.steps[:axis], step, *self.steps[axis + 1 :]))


@dataclass(frozen=True)
class Grid:
    space: Space
    shift: Literal["per-seed", "per-draw"] = "per-seed"
    """Under `per-draw` every seed gets the same values, and only re-draws are shifted."""
    centres: Mapping[str, float] = field(default_factory=dict)
    """Where they are not the declared ones."""

    @cached_property
    def ranges(self) -> dict[str, Log]:
        """The rate's comes first."""
        keys = sorted(self.space, key=lambda key: key != rate_key(self.space))
        return {key: self.space[key] for key in keys if isinstance(self.space[key], Log)}

    @cached_property
    def choices(self) -> dict[str, Choice]:
        return {key: entry for key, entry in self.space.items() if isinstance(entry, Choice)}

    def unclipped(self, key: str, step: float) -> float:
        return float(self.centres.get(key, self.ranges[key].centre) * 2.0**step)

    def offset(self, key: str, seed: int, draw: int) -> float:
        """Uniform in [-1/2, 1/2), and the same for every arm."""
        if self.shift == "per-draw":
            return stream_seed(0, "shift", key, draw) / 2**32 - 0.5 if draw else 0.0
        return stream_seed(seed, "shift", key, draw) / 2**32 - 0.5

    def cfg(self, point: Point, seed: int | None = None) -> dict[str, Any]:
        """Without a seed, the point before any shift."""
        cfg = dict(self.space)
        for (key, entry), step in zip(self.ranges.items(), point.steps, strict=True):
            offset = 0.0 if seed is None else self.offset(key, seed, point.draw)
            cfg[key] = entry.clip(float(f"{self.unclipped(key, step + offset):.12g}"))
        for (key, choice), index in zip(self.choices.items(), point.choices, strict=True):
            cfg[key] = choice.values[index]
        return cfg

    def centred_on(self, point: Point) -> "Grid":
        cfg = self.cfg(point)
        return replace(self, centres={key: cfg[key] for key in self.ranges})
