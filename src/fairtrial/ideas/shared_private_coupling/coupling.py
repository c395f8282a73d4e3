"""The coupling itself, for representations from any source."""

import math
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from fairtrial.core.errors import InputError

_RIDGE = 1e-3


class SharedPrivateCoupling(nn.Module):
    """Couples K representations of one example through the projection P = UUᵀ.

    Each method takes `h` of shape (K, ..., m), whose mean over the experts is h̄. The basis U is
    m by r with orthonormal columns, and random until `refit`. Averaged over examples,

        shared disagreement   D = Σ_i ‖Uᵀ(h_i - h̄)‖² / (K r)
        private variance      V = Σ_i ‖(I - P)(h_i - h̄)‖² / (K (m - r))

    Add a multiple of D to the loss. Or call the module, for one step of consensus:

        h_i ← h_i - consensus · Σ_j P (h_i - h_j)

    That scales shared deviations by 1 - consensus · K, and leaves h̄ and private parts alone.
    Half-precision representations are coupled in float32, and the module's buffers stay in it.

    Args:
        features: m, the width of a representation.
        rank: r, the dimension of the shared subspace.
        consensus: The size of the consensus step. At 0, calling the module changes nothing.
        generator: Draws the first basis.

    Example:
        >>> coupling = ideas.SharedPrivateCoupling(32, rank=8)
        >>> coupling.disagreement(torch.ones(4, 100, 32))
        tensor(0.)
    """

    def __init__(
        self,
        features: int,
        rank: int = 8,
        *,
        consensus: float = 0.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if not (isinstance(features, int) and isinstance(rank, int) and 1 <= rank <= features):
            raise InputError(
                f"rank must be a whole number from 1 to the {features!r} features of an expert, "
                f"got {rank!r}."
            )
        if not 0 <= consensus < math.inf:
            raise InputError(f"consensus must be a finite number, at least 0; got {consensus!r}.")
        self.features, self.rank, self.consensus = features, rank, consensus
        gaussian = torch.randn(features, rank, generator=generator)
        self.basis: Tensor = nn.Buffer(torch.linalg.qr(gaussian).Q.contiguous())
        self.mean_scatter: Tensor = nn.Buffer(torch.zeros(features, features))
        self.deviation_scatter: Tensor = nn.Buffer(torch.zeros(features, features))
        self.observed_mean: Tensor = nn.Buffer(torch.zeros(features))
        self.observed_count: Tensor = nn.Buffer(torch.zeros(()))

    def forward(self, h: Tensor) -> Tensor:
        if not self.consensus:
            return h
        if self.consensus * len(h) >= 2:
            warnings.warn(
                f"consensus={self.consensus} does not bring {len(h)} experts closer together. "
                f"That needs a value below {2 / len(h):.3g}.",
                stacklevel=2,
            )
        with _without_autocast(h):
            return (h - self.consensus * len(h) * self._shared(self._deviations(h))).to(h.dtype)

    def disagreement(self, h: Tensor) -> Tensor:
        """The shared disagreement D, to add to the loss."""
        deviations = self._deviations(h)
        with _without_autocast(h):
            return (deviations @ self._basis_like(deviations)).square().mean()

    def private_variance(self, h: Tensor) -> Tensor:
        """The private variance V, which is zero at full rank."""
        deviations = self._deviations(h)
        with _without_autocast(h):
            private = deviations - self._shared(deviations)
        return private.square().sum(-1).mean() / max(1, self.features - self.rank)

    def observe(self, h: Tensor) -> None:
        """Add a batch, of any size, to the statistics for the next `refit`."""
        h = h.detach().to(self.basis.dtype)
        deviations = self._deviations(h).reshape(-1, self.features)
        means = h.mean(0).reshape(-1, self.features)
        if not len(means):
            return
        centre = means.mean(0)
        centred, shift = means - centre, centre - self.observed_mean
        share = len(means) / (self.observed_count + len(means))
        # The scatter within this batch, plus that between it and the earlier ones.
        between = shift[:, None] * shift * (self.observed_count * share)
        with _without_autocast(h):
            self.mean_scatter.add_(centred.T @ centred + between)
            self.deviation_scatter.add_(deviations.T @ deviations / len(h))
        self.observed_mean.add_(shift * share)
        self.observed_count.add_(len(means))

    def refit(self) -> None:
        """Turn U to where h̄ varies most and the experts differ least, and start observing afresh.

        With S_m the covariance of h̄ and S_d that of the deviations, U spans the top r solutions
        of S_m u = μ (S_d + εI) u. Minimising D alone would choose dead directions. Where nothing
        was observed, or it was not finite, U stays.
        """
        signal, noise = (
            each.detach().to("cpu", torch.double, copy=True)
            for each in (self.mean_scatter, self.deviation_scatter)
        )
        if not (self.observed_count or signal.any()):
            warnings.warn("refit() keeps the basis, since observe() saw nothing.", stacklevel=2)
        self.forget()
        if not (signal.trace() > 0 and (signal + noise).isfinite().all()):
            return
        ridge = _RIDGE * (signal + noise).trace() / self.features
        identity = torch.eye(self.features, dtype=torch.double)
        factor = torch.linalg.cholesky(noise + ridge * identity)
        whiten = torch.linalg.solve_triangular(factor, identity, upper=False)
        vectors = whiten.T @ torch.linalg.eigh(whiten @ signal @ whiten.T).eigenvectors
        self.basis.copy_(torch.linalg.qr(vectors[:, -self.rank :].flip(1)).Q)

    def forget(self) -> None:
        """Drop what was observed, as after a warm-up."""
        self.mean_scatter.zero_()
        self.deviation_scatter.zero_()
        self.observed_mean.zero_()
        self.observed_count.zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep float32 under `.half()`: sums would stop growing, and U would not be orthonormal."""

        def convert(buffer: Tensor) -> Tensor:
            converted = fn(buffer)
            is_half = converted.itemsize < 4
            return buffer.to(converted.device, torch.float32) if is_half else converted

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        if prefix + "basis" in state:  # older state dicts have no running mean
            for name in ("observed_mean", "observed_count"):
                state.setdefault(prefix + name, torch.zeros_like(self.get_buffer(name)))
        super()._load_from_state_dict(state, prefix, *args)

    def _basis_like(self, deviations: Tensor) -> Tensor:
        # A copy, so that a refit between forward and backward does not change the graph.
        return self.basis.to(deviations.dtype, copy=True)

    def _shared(self, deviations: Tensor) -> Tensor:
        basis = self._basis_like(deviations)
        return deviations @ basis @ basis.T

    def _deviations(self, h: Tensor) -> Tensor:
        if not isinstance(h, Tensor):
            raise InputError(f"Pass one tensor, as torch.stack gives, not a {type(h).__name__}.")
        if h.ndim < 3 or len(h) < 2 or h.shape[-1] != self.features:
            raise InputError(
                f"The representations must have shape (experts, examples, {self.features}), with "
                f"at least two experts; got {tuple(h.shape)}."
            )
        h = h.float() if h.itemsize < 4 else h
        return h - h.mean(0)


def _without_autocast(h: Tensor) -> AbstractContextManager[object]:
    device = h.device.type
    is_on = torch.is_autocast_enabled(device)
    return torch.autocast(device, enabled=False) if is_on else nullcontext()
