"""Learning-rate curves in units of one run's noise, so that gains can be stated in those units."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from fairtrial.calibration.surfaces import Runs, Steps, Surface, normal, replication_of
from fairtrial.core.space import log

Curve = Callable[[float], float]
"""The loss above the best, at so many doublings from the best rate."""

_LEVEL, _SEED_EFFECT = 1000, 3
# Of a run's noise, whose variance is 1: what its two scores share, and what each has alone.
_SHARED, _OWN = 0.8, 0.6

# The loss above each sweep's best, in thousandths, by doublings of the learning rate. They are
# from the language models of Wen et al., "Fantastic Pretraining Optimizers and Where to Find Them"
# (arXiv 2509.02046, Apache-2.0). Runs past a sweep's last value count as diverged.
_SWEEPS: list[dict[int, float]] = [
    {-1: 20.4, 1: 9},
    {-1: 11, 1: 9.4},
    {-1: 7.3, 1: 15.8},
    {-1: 8.4},
    {-1: 8.3},
    {-2: 35.1, -1: 8.2, 1: 21.2},
    {-2: 20.7, -1: 2, 1: 21.3},
    {-1: 13.2, 1: 3.5},
    {-1: 6.7, 1: 13.2},
    {-1: 18.5, 1: 1.3},
    {-1: 11.5},
    {-1: 29.4, 1: 2.4},
    {-1: 14.4, 1: 26.5},
    {-1: 7.8, 1: 11.6},
    {-1: 2.8, 1: 57.9},
    {-1: 17.5, 1: 14.4},
    {-1: 4.9},
    {-1: 16.3},
    {-1: 8.5},
    {-1: 6.3},
    {-1: 27.7, 1: 20.8, 2: 71.1, 3: 224.3},
    {-1: 13, 1: 32.3},
    {-1: 11.5, 1: 32.5, 2: 134.4},
    {-1: 7.3, 1: 31.5},
    {-1: 3.3, 1: 24.5},
    {-1: 8.2},
]


@cache
def _sweep(index: int) -> Curve:
    from scipy.interpolate import pchip_interpolate

    rates, losses = zip(*sorted({0: 0.0, **_SWEEPS[index]}.items()), strict=True)
    fine = np.linspace(rates[0], rates[-1], 64 * (rates[-1] - rates[0]) + 1)
    table = pchip_interpolate(rates, losses, fine).tolist()

    def curve(x: float) -> float:
        if x < rates[0]:
            return float(losses[0] * (1 + rates[0] - x))
        if x > rates[-1] + 0.25:
            return math.inf
        return float(table[min(round(64 * (x - rates[0])), len(table) - 1)])

    return curve


def _on_sweep(index: int, x: float) -> float:
    return _sweep(index)(x)


CURVES: dict[str, tuple[str, Sequence[Curve]]] = {
    "sweeps": (
        f"{len(_SWEEPS)} real sweeps of language models, with a noise of 0.001",
        [partial(_on_sweep, index) for index in range(len(_SWEEPS))],
    ),
    "untuned": ("nothing to tune", []),
    "gentle-bowl": ("a doubling costs half the noise", [lambda x: 0.5 * x * x]),
    "bowl": ("a doubling costs twice the noise", [lambda x: 2 * x * x]),
    "steep-bowl": (
        "a doubling costs 10 or 18 times the noise, and a little more diverges",
        [lambda x: math.inf if x > 1.2 else (18 if x > 0 else 10) * x * x],
    ),
    "gentle-v": ("a V", [abs]),
    "lopsided-v": ("a V, eight times as steep on one side", [lambda x: max(-3 * x, 24 * x)]),
    "cliff": ("a slope, best just before it diverges", [lambda x: math.inf if x > 0 else -2 * x]),
    # The rules were chosen without the curves below.
    "narrow-bowl": ("a doubling costs 60 times the noise", [lambda x: 60 * x * x]),
    "skewed-bowl": ("exponential above the best", [lambda x: 9 * (math.expm1(min(x, 9)) - x)]),
    "steep-v": ("a steep V", [lambda x: 8 * abs(x)]),
    "bowl-cliff": (
        "a bowl that diverges before its bottom",
        [lambda x: math.inf if x > 0 else 3 * x * x - 3 * x],
    ),
    "jagged": (
        "a bowl with ripples as large as the noise",
        [lambda x: 4 * x * x + math.sin(13 * x) ** 2 + math.sin(5.3 * x) ** 2],
    ),
    "cusp": ("a narrow spike at the best rate", [lambda x: 4 * math.sqrt(abs(x))]),
}


@dataclass(frozen=True)
class NoisyCurves(Runs):
    """Replications take the curves in turn."""

    curves: Sequence[Curve]

    def scores(self, seed: int, order: int, steps: Steps) -> tuple[float, float]:
        loss = self.curves[replication_of(seed) % len(self.curves)](*steps) if steps else 0.0
        if loss == math.inf:
            return math.nan, math.nan
        run = hash((seed, order, *steps))
        loss += _LEVEL + _SEED_EFFECT * normal(seed, 0.25) + _SHARED * normal(run)
        return loss + _OWN * normal(run, 0), loss + _OWN * normal(run, 1)


def curve_surface(name: str) -> Surface:
    description, curves = CURVES[name]
    return Surface(
        name=name,
        description=description,
        space={"lr": log(0.0015, 0.006)} if curves else {},
        optimum=[0.0] if curves else [],
        baseline=NoisyCurves(curves),
        noise=1.0,
        start_spread=2.5,
    )
