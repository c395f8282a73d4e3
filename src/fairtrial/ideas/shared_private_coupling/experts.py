"""Experts of any architecture around one coupling."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairtrial.core.errors import InputError
from fairtrial.ideas.shared_private_coupling.coupling import SharedPrivateCoupling


class PerExpert(NamedTuple):
    outputs: Tensor
    """(K, examples, outputs)."""
    representations: Tensor
    """(K, examples, m), before any consensus step."""


class CoupledExperts(nn.Module):
    """Expert i computes head_i(h_i), where h_i = body_i(x) has passed through the coupling.

    The prediction is the experts' mean output. With `views`, expert i reads only `x[:, i]` and
    has targets of its own, so the outputs stand side by side. For training, ask for each expert's
    part, and minimise the mean expert loss plus λD.

    Args:
        bodies: Each maps an input to its expert's representation.
        heads: Each maps a representation to its expert's output.
        coupling: Couples the representations.
        views: Give each expert its own part of the input, and its own targets.

    Example:
        >>> from torch import nn
        >>> bodies = [nn.Sequential(nn.Linear(10, 16), nn.Tanh()) for _ in range(4)]
        >>> heads = [nn.Linear(16, 1) for _ in range(4)]
        >>> model = ideas.CoupledExperts(bodies, heads, ideas.SharedPrivateCoupling(16, rank=8))
        >>> outputs, h = model(torch.rand(32, 10), per_expert=True)
        >>> loss = outputs.square().mean() + 0.03 * model.coupling.disagreement(h)
    """

    def __init__(
        self,
        bodies: Sequence[nn.Module],
        heads: Sequence[nn.Module],
        coupling: SharedPrivateCoupling,
        *,
        views: bool = False,
    ) -> None:
        super().__init__()
        if len(bodies) < 2 or len(bodies) != len(heads):
            raise InputError(
                "Coupling needs at least two experts, each with a body and a head; got "
                f"{len(bodies)} bodies and {len(heads)} heads."
            )
        self.bodies, self.heads = nn.ModuleList(bodies), nn.ModuleList(heads)
        self.coupling, self.views = coupling, views

    def forward(self, x: Tensor, *, per_expert: bool = False) -> Tensor | PerExpert:
        count = len(self.bodies)
        if self.views and x.shape[1:2] != (count,):
            raise InputError(
                f"{count} views need x of shape (n, {count}, ...), got {tuple(x.shape)}."
            )
        inputs = x.unbind(1) if self.views else [x] * count
        found = [body(each) for body, each in zip(self.bodies, inputs, strict=True)]
        if others := [type(each).__name__ for each in found if not isinstance(each, Tensor)]:
            raise InputError(
                f"Each body must return one tensor, not a {others[0]}. Wrap a recurrent layer in "
                "a module that picks its output."
            )
        if any(each.shape != (*found[0].shape[:-1], self.coupling.features) for each in found):
            raise InputError(
                f"Each body must give the coupling's {self.coupling.features} features, but their "
                f"outputs have shapes {[tuple(each.shape) for each in found]}."
            )
        h = torch.stack(found)
        outputs = [head(each) for head, each in zip(self.heads, self.coupling(h), strict=True)]
        if per_expert:
            return PerExpert(torch.stack(outputs), h)
        return torch.cat(outputs, -1) if self.views else torch.stack(outputs).mean(0)
