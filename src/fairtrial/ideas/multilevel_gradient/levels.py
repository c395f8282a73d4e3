"""How often each level is drawn."""

import math
from collections.abc import Sequence

_MEMORY = 0.95
_GEOMETRIC_SHARE = 0.1


def geometric(levels: int) -> list[float]:
    return _normalised([2.0**-level for level in range(1, levels + 1)])


def adapted(energies: Sequence[float | None]) -> list[float]:
    """Least variance for the cost, given each level's mean squared correction.

    A share of the geometric law keeps every level possible, and so the estimate unbiased.
    """
    prior = geometric(len(energies))
    known = [energy for energy in energies if energy is not None]
    if len(known) < len(energies) or not any(known):
        return prior
    best = _normalised([math.sqrt(energy / 2**level) for level, energy in enumerate(known, 1)])
    return [own + _GEOMETRIC_SHARE * (other - own) for own, other in zip(best, prior, strict=True)]


def updated(energy: float | None, observed: float) -> float | None:
    if not math.isfinite(observed):
        return energy
    return observed if energy is None else _MEMORY * energy + (1 - _MEMORY) * observed


def _normalised(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]
