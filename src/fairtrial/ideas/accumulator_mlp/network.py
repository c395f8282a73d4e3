"""The accumulator MLP."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from fairtrial.core.errors import InputError


class AccumulatorMLP(nn.Module):
    """Branches read one unchanged context, and each adds a correction to an accumulator.

        c = encoder(x),   a_0 = 0,   a_k = a_{k-1} + φ_k(c, a_{k-1}),   output = a_N

    Args:
        context_size: The width of c, which without an encoder is that of x.
        accumulator_size: The width of a, which without a head is that of the output.
        branches: N.
        hidden: The widths of each branch's hidden layers.
        activation: Builds the activation after each hidden layer.
        encoder: Maps x to c.
        head: Maps the concatenation of c and a_N to the output.
        feedback: Whether a branch sees the accumulator.
        bounded: Pass each correction through tanh. These saturate on unscaled targets.
        learned_start: Make a_0 a parameter.
        overwrite: a_k = φ_k(c, a_{k-1}), the control that keeps everything but the sum.

    Example:
        >>> ideas.AccumulatorMLP(10)(torch.rand(32, 10)).shape
        torch.Size([32, 1])
    """

    def __init__(
        self,
        context_size: int,
        accumulator_size: int = 1,
        *,
        branches: int = 2,
        hidden: Sequence[int] = (43, 43),
        activation: Callable[[], nn.Module] = nn.ReLU,
        encoder: nn.Module | None = None,
        head: nn.Module | None = None,
        feedback: bool = True,
        bounded: bool = False,
        learned_start: bool = False,
        overwrite: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(hidden, Sequence):
            raise InputError(f"hidden must list widths, as in (43, 43); got {hidden!r}.")
        if isinstance(activation, nn.Module):
            raise InputError("activation must build a module: pass nn.ReLU, not nn.ReLU().")
        sizes = [("context_size", context_size), ("accumulator_size", accumulator_size)]
        sizes += [("branches", branches), *(("Each hidden width", width) for width in hidden)]
        for name, size in sizes:
            if not isinstance(size, int) or size < 1:
                raise InputError(f"{name} must be a positive whole number, got {size!r}.")
        self.context_size, self.feedback, self.overwrite = context_size, feedback, overwrite
        self.encoder = nn.Identity() if encoder is None else encoder
        widths = [context_size + feedback * accumulator_size, *hidden, accumulator_size]
        self.branches = nn.ModuleList(_branch(widths, activation, bounded) for _ in range(branches))
        self.head = head
        start = torch.zeros(accumulator_size)
        self.start = nn.Parameter(start) if learned_start else nn.Buffer(start)

    def forward(self, x: Tensor) -> Tensor:
        context, sums = self._accumulate(x)
        return self._read_out(context, sums[-1])

    def partial_outputs(self, x: Tensor) -> Tensor:
        """The outputs after 0, 1, ..., N corrections, stacked along a new first axis."""
        context, sums = self._accumulate(x)
        return torch.stack([self._read_out(context, each) for each in sums])

    def _accumulate(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        context = self.encoder(x).to(self.start.dtype)
        if context.shape[-1] != self.context_size:
            raise InputError(
                f"The context has shape {tuple(context.shape)}, but context_size is "
                f"{self.context_size}."
            )
        sums: list[Tensor] = [self.start.expand(*context.shape[:-1], -1)]
        for branch in self.branches:
            correction = branch(torch.cat([context, sums[-1]], -1) if self.feedback else context)
            sums.append(correction if self.overwrite else sums[-1] + correction)
        return context, sums

    def _read_out(self, context: Tensor, accumulator: Tensor) -> Tensor:
        if self.head is None:
            return accumulator
        output: Tensor = self.head(torch.cat([context, accumulator], -1))
        return output


def _branch(
    widths: Sequence[int], activation: Callable[[], nn.Module], bounded: bool
) -> nn.Sequential:
    layers = [layer for ends in pairwise(widths) for layer in (nn.Linear(*ends), activation())]
    return nn.Sequential(*layers[:-1], *([nn.Tanh()] if bounded else []))


def monte_carlo_network(shifts: Tensor) -> AccumulatorMLP:
    """For N rows Z_k of `shifts`, branch k is exactly g(x + Z_k) / N, with g(x) = Σ|x_i| / √d.

    For standard normal shifts the sum is an unbiased estimate of u(1, x), whose expected squared
    error on the track is 0.637 / N in every dimension.
    """
    branches, dimension = shifts.shape
    network = AccumulatorMLP(dimension, branches=branches, hidden=(2 * dimension,), feedback=False)
    network.to(shifts)
    # |t| = relu(t) + relu(-t)
    signs = torch.cat([torch.eye(dimension), -torch.eye(dimension)]).to(shifts)
    with torch.no_grad():
        for branch, shift in zip(network.branches, shifts, strict=True):
            inner_weight, inner_bias, outer_weight, outer_bias = branch.parameters()
            inner_weight.copy_(signs)
            inner_bias.copy_(signs @ shift)
            outer_weight.fill_(1 / (branches * math.sqrt(dimension)))
            outer_bias.zero_()
    return network
