"""How often each level is drawn, the updates' running statistics, and a stream's mixing time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fairtrial.core.errors import InputError

_MEMORY = 0.95
_GEOMETRIC_SHARE = 0.1
_WINDOW_TIMES = 5
_NEEDED_TIMES = 50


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


@dataclass(frozen=True)
class Report:
    updates: int
    samples: int
    correction_norm: float
    """The mean norm of the correction, before it is weighted."""
    gradient_norm: float
    """The mean norm of the gradient over each update's whole window."""
    lag1_correlation: float
    """Between those gradients on consecutive updates, about their mean."""
    clipped_fraction: float


@dataclass
class Tally:
    updates: int = 0
    samples: int = 0
    clipped: int = 0
    correction_norms: float = 0.0
    gradient_norms: float = 0.0
    squares: float = 0.0
    lagged_products: float = 0.0
    total: Tensor | None = None
    latest: Tensor | None = None
    skipped: int = 0
    """Updates that the correlation leaves out, since other parameters were trainable then."""
    overflows: int = 0
    """Updates that were not finite, as under a `GradScaler`. All the means leave them out."""

    def add(self, samples: int, gradient: Tensor, correction_norm: float, clipped: bool) -> None:
        norm = float(gradient.norm())
        if self.total is not None and self.total.shape != gradient.shape:
            self.skipped, self.total = self.updates - self.overflows, None
            self.squares = self.lagged_products = 0.0
        self.updates += 1
        self.samples += samples
        if not math.isfinite(norm + correction_norm):
            self.overflows += 1
            return
        self.clipped += clipped
        self.correction_norms += correction_norm
        self.gradient_norms += norm
        self.squares += norm * norm
        if self.total is None or self.latest is None:
            self.total = gradient
        else:
            self.lagged_products += float(gradient.dot(self.latest.to(gradient)))
            self.total = gradient + self.total.to(gradient)
        self.latest = gradient

    def report(self) -> Report:
        """A mean over no updates is NaN."""
        updates = self.updates - self.overflows or math.nan
        return Report(
            updates=self.updates,
            samples=self.samples,
            correction_norm=self.correction_norms / updates,
            gradient_norm=self.gradient_norms / updates,
            lag1_correlation=self._lag1(),
            clipped_fraction=self.clipped / updates,
        )

    def _lag1(self) -> float:
        count = self.updates - self.overflows - self.skipped
        if self.total is None or count < 2:
            return math.nan
        of_mean = float((self.total / count).square().sum())
        variance = self.squares / count - of_mean
        covariance = self.lagged_products / (count - 1) - of_mean
        return covariance / variance if variance > 0 else math.nan


def autocorrelation_time(series: Tensor) -> float:
    """tau = 1 + 2 * (rho_1 + ... + rho_W), at the first W >= 5 tau, and at least 1.

    A row is a time step. The columns' autocovariances are pooled.
    """
    if not series.isfinite().all():
        raise InputError("The gradients are not finite, so they have no mixing time.")
    count = len(series)
    centred = series.double() - series.double().mean(0)
    power = torch.fft.rfft(centred, 2 * count, dim=0).abs().square().sum(1)
    covariances = torch.fft.irfft(power)[:count]
    tau = 1.0
    if covariances[0] > 0:
        taus = 2 * (covariances / covariances[0]).cumsum(0) - 1
        # A centred series' last sum is zero, so some window always qualifies.
        window = (torch.arange(count) >= _WINDOW_TIMES * taus).int().argmax()
        tau = max(tau, float(taus[window]))
    if count < _NEEDED_TIMES * tau:
        raise InputError(
            f"{count:,} samples are too few to estimate a mixing time of {tau:.3g} or more. "
            f"Give at least {math.ceil(_NEEDED_TIMES * tau):,}."
        )
    return tau


def relaxation_time(states: Sequence[int] | Tensor) -> float:
    """1 / (1 - |lambda_2|) of a finite Markov chain, from one trajectory's transition counts.

    It is infinite for a periodic chain.

    Args:
        states: The states that the chain visited, in order, as whole numbers.

    Example:
        >>> round(ideas.relaxation_time([0, 0, 0, 0, 1, 1, 1, 1, 0]), 6)
        2.0
    """
    path = torch.as_tensor(states).cpu()
    if path.ndim != 1 or len(path) < 2 or path.is_floating_point():
        raise InputError("relaxation_time needs a trajectory of two or more whole-number states.")
    labels, path = path.unique(return_inverse=True)
    size = len(labels)
    counts = (path[:-1] * size + path[1:]).bincount(minlength=size**2).view(size, size).double()
    if size < 2 or not counts.sum(1).all():
        raise InputError("The trajectory must visit two states or more, and step on from each.")
    moduli = torch.linalg.eigvals(counts / counts.sum(1, keepdim=True)).abs().sort().values
    gap = 1 - float(moduli[-2])
    return 1 / gap if gap > 1e-12 else math.inf
