"""Small charts, as SVG shapes.

A plotting library takes longer to import and draw than `compare` takes to answer.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fairtrial.report.sentences import number, with_decimals

WIDTH = 420
_LARGEST = 1e100
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 14, 14, 42

Shape = tuple[str, dict[str, object], str]
"""An element's tag, attributes and text."""


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    log: bool = False
    whole: bool = False
    """Ticks fall on whole numbers only."""
    named: Mapping[float, str] | None = None
    """Ticks and their labels, in place of round numbers."""

    @classmethod
    def at_values(cls, label: str, values: Sequence[object]) -> "Axis":
        """A tick for each value. Positive numbers are spaced by ratio, and the rest evenly."""
        sizes = [value for value in values if isinstance(value, int | float) and value > 0]
        if len(sizes) < len(values):
            named = {float(at): str(value) for at, value in enumerate(values)}
            return cls(label, -0.4, len(values) - 0.6, named=named)
        pad = (max(sizes) / min(sizes)) ** 0.1
        named = {float(size): str(size) for size in sizes}
        return cls(label, min(sizes) / pad, max(sizes) * pad, log=True, named=named)

    @classmethod
    def around(cls, label: str, values: Iterable[float], *, whole: bool = False) -> "Axis":
        """Logarithmic where positive values span over a factor of ten."""
        values = [min(max(value, -_LARGEST), _LARGEST) for value in values]
        low, high = min(values), max(values)
        if not whole and low > 1 / _LARGEST and high > 10 * low:
            pad = 10 ** (0.06 * (math.log10(high) - math.log10(low)))
            return cls(label, low / pad, high * pad, log=True)
        pad = max(0.08 * (high - low), 1e-4 * abs(high))
        pad = pad if pad > 1 / _LARGEST else 1.0
        return cls(label, low - pad, high + pad, whole=whole)

    def share(self, value: float) -> float:
        scale = math.log if self.log else float
        value = min(max(value, self.low), self.high)
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    @property
    def ticks(self) -> list[float]:
        if self.named:
            return list(self.named)
        if self.log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)))
            multiples = (1, 2, 5) if len(powers) <= 2 else (1, 3) if len(powers) == 3 else (1,)
            ticks = [
                multiple * 10.0**power
                for power in powers[:: 1 + len(powers) // 7]
                for multiple in multiples
            ]
        else:
            rough = max((self.high - self.low) / 6, float(self.whole))
            unit = 10.0 ** math.floor(math.log10(rough))
            step = next(multiple * unit for multiple in (1, 2, 5, 10) if multiple * unit >= rough)
            ticks = [step * at for at in range(int(self.low // step), int(self.high // step) + 1)]
        return [tick for tick in ticks if self.low <= tick <= self.high]

    @property
    def labels(self) -> Mapping[float, str]:
        """Each tick's text, with enough digits that neighbours differ."""
        ticks = self.ticks
        labels = self.named or {tick: number(tick) for tick in ticks}
        if self.named or self.log or len(ticks) < 2:
            return labels
        step = ticks[1] - ticks[0]
        if max(map(abs, ticks)) < 1000 * step:
            return labels
        return {tick: with_decimals(tick, -math.floor(math.log10(step) + 1e-6)) for tick in ticks}


@dataclass
class Chart:
    """Marks are in the axes' units, and styled by class. With no y axis, y runs from 0 to 1."""

    x: Axis
    y: Axis | None = None
    legend: dict[str, str] = field(default_factory=dict)
    """From a class to what it stands for."""
    shapes: list[Shape] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.width, self.height = WIDTH, 250 if self.y else 120
        self._left = _LEFT if self.y else _RIGHT
        floor, middle = self.height - _BOTTOM, (self._left + WIDTH - _RIGHT) / 2
        for tick, label in self.x.labels.items():
            self.rule(tick, "grid")
            self._text(self._x(tick), floor + 15, label, "middle")
        self._text(middle, floor + 34, self.x.label, "middle")
        for tick, label in self.y.labels.items() if self.y else ():
            self.line([(self.x.low, tick), (self.x.high, tick)], "grid")
            self._text(self._left - 6, self._y(tick) + 4, label, "end")
        if self.y and self.y.label:
            turned = f"translate(11,{(_TOP + floor) / 2}) rotate(-90)"
            place: dict[str, object] = {"transform": turned, "text-anchor": "middle"}
            self.shapes.append(("text", place, self.y.label))

    @property
    def top(self) -> float:
        return self.y.high if self.y else 1.0

    @property
    def bottom(self) -> float:
        return self.y.low if self.y else 0.0

    def line(self, points: Sequence[tuple[float, float]], style: str) -> None:
        self.shapes.append(("polyline", {"points": self._path(points), "class": style}, ""))

    def area(self, points: Sequence[tuple[float, float]], style: str) -> None:
        self.shapes.append(("polygon", {"points": self._path(points), "class": style}, ""))

    def rule(self, x: float, style: str) -> None:
        self.line([(x, self.bottom), (x, self.top)], style)

    def band(self, low: float, high: float, style: str) -> None:
        corners = [(low, self.bottom), (high, self.bottom), (high, self.top), (low, self.top)]
        self.area(corners, style)

    def dot(self, x: float, y: float, style: str, radius: float = 3.5) -> None:
        place = {"cx": self._x(x), "cy": self._y(y), "r": radius}
        self.shapes.append(("circle", {**place, "class": style}, ""))

    def note(self, x: float, y: float, words: str, style: str = "") -> None:
        self._text(self._x(x), self._y(y) + 4, words, "middle", style)

    def _text(self, x: float, y: float, words: str, anchor: str, style: str = "") -> None:
        self.shapes.append(("text", {"x": x, "y": y, "text-anchor": anchor, "class": style}, words))

    def _path(self, points: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{self._x(x)},{self._y(y)}" for x, y in points)

    def _x(self, value: float) -> float:
        return round(self._left + self.x.share(value) * (WIDTH - _RIGHT - self._left), 1)

    def _y(self, value: float) -> float:
        share = self.y.share(value) if self.y else value
        return round(_TOP + (1 - share) * (self.height - _BOTTOM - _TOP), 1)
