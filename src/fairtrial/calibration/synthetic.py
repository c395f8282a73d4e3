"""Synthetic score surfaces, each of which tests a different weakness. They need no torch."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from fairtrial.calibration.surfaces import ORDERS, Formula, Steps, Surface, Table
from fairtrial.core.seeding import stream
from fairtrial.core.space import log
from fairtrial.core.vocabulary import Direction
from fairtrial.verdict.stats.permutation import Floats

POOL = 512

_DECLARED = {
    "lr": log(0.0015, 0.006),
    "weight_decay": log(0.05, 0.2),
    "epsilon": log(5e-9, 2e-8),
    "init_scale": log(0.5, 2),
}
_RIDGE_OPTIMUM = (1.3, -0.8, 1.6, -1.1)
_LOPSIDED_OPTIMUM = (-1.7, 2.4, 0.3, -2.6)
_STEPS = np.arange(-6 * 12, 10 * 12 + 1) / 12
_ACCURACY_EXAMPLES = 400


def _smooth(rng: np.random.Generator, seeds: int) -> Floats:
    optimum = rng.normal(3.3, 0.3, (seeds, 1, 1, 1))
    level = rng.lognormal(0, 0.1, (seeds, 1, 1, 2))
    noise = rng.lognormal(0, 0.001, (seeds, ORDERS, len(_STEPS), 1))
    return level * (1 + 0.2 * (_STEPS[:, None] - optimum) ** 2) * noise


def _rough(rng: np.random.Generator, seeds: int) -> Floats:
    runs = (seeds, ORDERS, len(_STEPS))
    level = rng.lognormal(0, 0.1, (seeds, 1, 1, 1))
    noise = rng.lognormal(0, 0.08, (*runs, 1)) * rng.lognormal(0, 0.03, (*runs, 2))
    diverges = _STEPS[:, None] > rng.normal(3.5, 0.5, (*runs, 1))
    return np.where(diverges, np.nan, level * (1 + 0.08 * (_STEPS[:, None] - 2.4) ** 2) * noise)


def _plateau(rng: np.random.Generator, seeds: int) -> Floats:
    runs = (seeds, ORDERS, len(_STEPS))
    beyond = np.maximum(0, np.abs(_STEPS[:, None] - 0.7) - 1.5)
    error = 0.1 * rng.lognormal(0, 0.1, (seeds, 1, 1, 2)) * (1 + 0.5 * beyond**2)
    error = error * rng.lognormal(0, 0.07, (*runs, 1)) * rng.lognormal(0, 0.07, (*runs, 2))
    mistakes: Floats = np.round(np.minimum(error, 0.9) * _ACCURACY_EXAMPLES)
    return 1 - mistakes / _ACCURACY_EXAMPLES


def _ridge(steps: Steps) -> float:
    """A higher value of any other hyperparameter lowers the best learning rate."""
    rate, *others = (step - best for step, best in zip(steps, _RIDGE_OPTIMUM, strict=False))
    return (
        1 + 0.05 * (rate + 0.5 * sum(others)) ** 2 + 0.015 * sum(other * other for other in others)
    )


def _kink(steps: Steps) -> float:
    return 1 + max(0.06 * (0.9 - steps[0]), 0.15 * (steps[0] - 0.9))


def _shelf(steps: Steps) -> float:
    return min(1 + 0.05 * (steps[0] - 0.4) ** 2 * (1 + 4 * (steps[0] > 0.4)), 2)


def _ripples(steps: Steps) -> float:
    miss = steps[0] + 2.2
    return 1 + 0.04 * miss**2 + 0.01 * (1 - math.cos(2 * math.pi * miss / 0.7))


def _terraces(steps: Steps) -> float:
    return 1 + 0.03 * math.pow(math.floor(abs(steps[0] - 1.3) / 0.8), 1.5)


def _banana(steps: Steps) -> float:
    rate, decay = steps[0] - 2, steps[1] + 1.4
    return 1 + 0.06 * math.log1p((rate + 0.2 * decay**2) ** 2) + 0.01 * decay**2


def _lopsided(steps: Steps) -> float:
    misses = (step - best for step, best in zip(steps, _LOPSIDED_OPTIMUM, strict=False))
    weights = (0.12, 0.05, 0.02, 0.005)
    return 1 + sum(
        weight * (math.expm1(min(miss, 30)) - miss)
        for weight, miss in zip(weights, misses, strict=False)
    )


def _from_table(
    description: str,
    direction: Direction,
    draw: Callable[[np.random.Generator, int], Floats],
    name: str,
    seeds: int,
) -> Surface:
    table = Table([_STEPS], draw(stream(0, "surface", name), seeds))
    return Surface(
        name=name,
        description=f"synthetic, {seeds} seeds: {description}",
        space={"lr": _DECLARED["lr"]},
        optimum=table.optimum(direction),
        direction=direction,
        baseline=table,
    )


def _from_formula(description: str, optimum: Steps, runs: Formula, name: str, _: int) -> Surface:
    return Surface(
        name=name,
        description=f"synthetic: {description}",
        space=dict(list(_DECLARED.items())[: len(optimum)]),
        optimum=optimum,
        baseline=runs,
    )


def _ridges(name: str, noise: float) -> dict[str, Callable[[str, int], Surface]]:
    runs = Formula(loss=_ridge, of_run=noise / math.sqrt(2), of_split=noise / math.sqrt(2))
    text = "a ridge in {} dimensions, with {:.1%} noise"
    return {
        f"{name}{size}": partial(
            _from_formula, text.format(size, noise), _RIDGE_OPTIMUM[:size], runs
        )
        for size in (2, 3, 4)
    }


SURFACES: dict[str, Callable[[str, int], Surface]] = {
    "smooth": partial(
        _from_table,
        "a bowl beyond the declared range; batch order hardly matters",
        "lower",
        _smooth,
    ),
    "rough": partial(
        _from_table, "a noisy bowl beside a cliff, past which runs diverge", "lower", _rough
    ),
    "plateau": partial(
        _from_table,
        "accuracies that tie, flat over three doublings of the rate",
        "higher",
        _plateau,
    ),
    "kink": partial(
        _from_formula,
        "a lopsided V, with 0.2% noise",
        [0.9],
        Formula(loss=_kink, of_run=0.0014, of_split=0.0014),
    ),
    "shelf": partial(
        _from_formula,
        "a bowl beside a flat region in which every run fails, with 2% noise",
        [0.4],
        Formula(loss=_shelf, of_run=0.014, of_split=0.014),
    ),
    "terraces": partial(
        _from_formula,
        "level stretches between jumps, with 2% noise that validation and test mostly share",
        [1.3],
        Formula(loss=_terraces, of_run=0.02, of_split=0.005),
    ),
    **_ridges("ridge", 0.03),
    **_ridges("quiet", 0.002),
    # The rules were chosen without the surfaces below.
    "ripples": partial(
        _from_formula,
        "a bowl with ripples finer than a step, and 0.5% noise",
        [-2.2],
        Formula(loss=_ripples, of_run=0.003, of_split=0.004),
    ),
    "banana": partial(
        _from_formula,
        "a curved valley in 2 dimensions, with 2% noise that validation and test do not share",
        [2, -1.4],
        Formula(loss=_banana, of_run=0.0, of_split=0.02),
    ),
    **{
        f"lopsided{size}": partial(
            _from_formula,
            f"steep above the best value in {size} dimensions, with 1% noise",
            _LOPSIDED_OPTIMUM[:size],
            Formula(loss=_lopsided, of_run=0.008, of_split=0.006, wander=0.2),
        )
        for size in (3, 4)
    },
}


def synthetic_surface(name: str, seeds: int = POOL) -> Surface:
    return SURFACES[name](name, seeds)
