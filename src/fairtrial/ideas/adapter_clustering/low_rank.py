"""One low-rank update, whose ranks can be switched off row by row."""

import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointFunction

from fairtrial.core.errors import InputError, unknown

# Two for each forward pass that may still wait for its backward pass.
_REMEMBERED_CHANGES = 1024
_NO_BACKWARD = -1


class Serving:
    """Autograd numbers its nodes as it creates them, so a node's number tells which mask it had."""

    def __init__(self) -> None:
        self._mask: Tensor | None = None
        self._set_during = _NO_BACKWARD
        self._changes: deque[tuple[int, Tensor | None]] = deque(maxlen=_REMEMBERED_CHANGES)

    @property
    def mask(self) -> Tensor | None:
        if _running_backward() == self._set_during:
            return self._mask
        node = torch._C._current_autograd_node()
        _refuse_nesting(node.name())
        created = node._sequence_nr()
        return next((mask for first, mask in reversed(self._changes) if first <= created), None)

    @contextmanager
    def using(self, mask: Tensor) -> Iterator[None]:
        before = self._mask, self._set_during
        self._set(mask, _running_backward())
        try:
            yield
        finally:
            self._set(*before)

    def _set(self, mask: Tensor | None, during: int) -> None:
        self._mask, self._set_during = mask, during
        if torch.compiler.is_compiling() or _running_backward() != _NO_BACKWARD:
            return
        upcoming = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
        if self._changes and self._changes[-1][0] == upcoming:
            self._changes.pop()  # no node had that mask, as under no_grad
        self._changes.append((upcoming, mask))


# Kept outside the modules, so that a copy of one serves no task and equal models stay equal.
_SERVINGS: WeakKeyDictionary[nn.Module, Serving] = WeakKeyDictionary()


def serving_of(module: nn.Module) -> Serving:
    return _SERVINGS.get(module) or _SERVINGS.setdefault(module, Serving())


def _running_backward() -> int:
    return _NO_BACKWARD if torch.compiler.is_compiling() else torch._C._current_graph_task_id()


def _refuse_nesting(running_node: str) -> None:
    """A reentrant checkpoint creates its nodes during backward, so their numbers name no mask."""
    backward = CheckpointFunction.backward.__code__
    depth = sum(frame.f_code is backward for frame, _ in traceback.walk_stack(None))
    if depth > (1 if running_node == "CheckpointFunctionBackward" else 0):
        raise InputError(
            "A checkpoint inside a reentrant one loses track of its task. "
            "Pass use_reentrant=False to the outer checkpoint."
        )


@dataclass(frozen=True)
class Site:
    """Where an update goes: a linear layer, or one part of a fused layer's output."""

    layer: str
    inputs: int
    outputs: int
    offset: int = 0

    @classmethod
    def of_linear(cls, model: nn.Module, name: str) -> "Site":
        modules = dict(model.named_modules())
        linear = {key: each for key, each in modules.items() if is_linear(each)}
        if name not in linear:
            raise unknown("linear layer", name, linear)
        if isinstance(modules[name.rpartition(".")[0]], nn.MultiheadAttention):
            raise InputError(
                f"nn.MultiheadAttention never calls its layer {name!r}, so an adapter there would "
                "do nothing. Adapt another layer."
            )
        layer: Any = unwrapped(linear[name])
        return cls(name, layer.in_features, layer.out_features)

    def layer_in(self, model: nn.Module) -> nn.Module:
        """The layer, which must fit this site and have no adapters yet."""
        try:
            layer = model.get_submodule(self.layer)
        except AttributeError:
            raise InputError(f"This {type(model).__name__} has no layer {self.layer!r}.") from None
        if updates_on(layer):
            raise InputError(
                f"The layer {self.layer!r} already has clustered adapters. Call their remove() "
                "first, or start from a fresh model."
            )
        base: Any = unwrapped(layer)
        sizes = (base.in_features, base.out_features) if is_linear(base) else None
        sizes = tuple(base.weight.shape) if is_conv1d(base) else sizes
        if sizes and (sizes[0] != self.inputs or not self._fits(sizes[1], is_conv1d(base))):
            raise InputError(
                f"The layer {self.layer!r} maps {sizes[0]} features to {sizes[1]}, but its "
                f"adapter maps {self.inputs} to {self.outputs}."
            )
        return layer

    def batch_axis(self, model: nn.Module) -> int:
        """PyTorch's Transformer layers put the sequence first by default."""
        parent = model.get_submodule(self.layer.rpartition(".")[0])
        is_transformer = isinstance(parent, nn.TransformerEncoderLayer | nn.TransformerDecoderLayer)
        return int(is_transformer and not parent.get_submodule("self_attn").batch_first)

    def _fits(self, outputs: int, is_fused: bool) -> bool:
        return self.offset + self.outputs <= outputs if is_fused else self.outputs == outputs


def unwrapped(layer: nn.Module) -> nn.Module:
    """The layer inside one that PEFT has adapted, or else the layer itself."""
    inner = getattr(layer, "base_layer", None)
    return unwrapped(inner) if isinstance(inner, nn.Module) else layer


def is_linear(layer: nn.Module) -> bool:
    return isinstance(unwrapped(layer), nn.Linear)


def is_conv1d(layer: nn.Module) -> bool:
    """Whether it is GPT-2's linear layer, whose weight is transposed."""
    return type(unwrapped(layer)).__name__ == "Conv1D"


def updates_on(layer: nn.Module) -> dict[int, "LowRank"]:
    """The updates that are hooked to a layer, by their hook's key."""
    owners = {key: getattr(hook, "__self__", None) for key, hook in layer._forward_hooks.items()}
    return {key: owner for key, owner in owners.items() if isinstance(owner, LowRank)}


class LowRank(nn.Module):
    repeats_rows = False
    """Whether an input may hold each row of the batch several times running, as beams do."""
    batch_axis = 0

    def __init__(self, site: Site, layer: nn.Module, rank: int, batch_axis: int = 0) -> None:
        super().__init__()
        self.site, self.batch_axis = site, batch_axis
        weight = next(layer.parameters())
        # Half precision is too coarse for an optimiser's small steps.
        dtype = torch.promote_types(weight.dtype, torch.float32)
        self.down = nn.Linear(site.inputs, rank, bias=False, device=weight.device, dtype=dtype)
        self.up = nn.Parameter(self.down.weight.new_zeros(site.outputs, rank))
        # A hook leaves the layer's own type, attributes and parameter names as they are.
        layer.register_forward_hook(self._add_to)

    @property
    def serving(self) -> Serving:
        return serving_of(self)

    def forward(self, x: Tensor) -> Tensor:
        if x.is_nested:  # from nn.TransformerEncoder, which drops padding when it evaluates
            rows = zip(self.forward(x.to_padded_tensor(0.0)), x.unbind(), strict=True)
            return torch.nested.as_nested_tensor([padded[: len(row)] for padded, row in rows])
        hidden = self.down(x.to(self.up.dtype))
        return nn.functional.linear(hidden * self._mask_for(x).to(hidden), self.up)

    def factors(self, mask: Tensor, outputs: int) -> tuple[Tensor, Tensor]:
        """A and B for one mask, without its unused ranks. B has all the layer's `outputs`."""
        kept, offset = mask > 0, self.site.offset
        up = self.up.detach()[:, kept] * mask[kept].to(self.up)
        padding = (0, 0, offset, outputs - offset - self.site.outputs)
        return self.down.weight.detach()[kept], nn.functional.pad(up, padding)

    def _add_to(self, _: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
        update: Tensor = self(inputs[0]).to(output.dtype)
        after = output.size(-1) - self.site.offset - self.site.outputs
        if self.site.offset or after:
            update = nn.functional.pad(update, (self.site.offset, after))
        return output + update

    def _mask_for(self, x: Tensor) -> Tensor:
        mask = self.serving.mask
        if mask is None:
            raise InputError(
                f"The layer {self.site.layer!r} has adapters, but no task was named. Call "
                "adapters(..., task=t), or use the model inside `with adapters.serving(t):`."
            )
        if mask.ndim != 2:
            return mask
        axis = self.batch_axis if x.ndim > 2 else 0
        if self.repeats_rows and x.ndim >= 2 and len(x) % len(mask) == 0:
            mask = mask.repeat_interleave(len(x) // len(mask), dim=0)
        if x.ndim < 2 or x.shape[axis] != len(mask):
            raise InputError(
                f"task has {len(mask)} entries, but the layer {self.site.layer!r} got an "
                f"input of shape {tuple(x.shape)}, whose axis {axis} must be the batch."
            )
        return mask.reshape(len(mask), *[1] * (x.ndim - 2 - axis), -1)
