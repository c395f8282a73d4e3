"""Running statistics of the updates."""

import math
from dataclasses import dataclass

from torch import Tensor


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
