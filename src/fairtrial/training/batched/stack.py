"""The runs' tensors, stacked, and mapped over with vmap.

vmap is entered directly: its handling of nested arguments costs more than a small model's forward
pass, and it hides the stacked tensors from code that could use them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fairtrial.training.batched import torch_internals as internals
from fairtrial.training.batched.eligibility import Unbatchable

T = TypeVar("T")
Gradients = Mapping[int, Tensor | None]
"""Keyed by the place of their parameter in the stack."""
Place = tuple[dict[str, Any], str]


class Slots:
    """Which places of a batch hold a run. Empty ones repeat the first run, and are never read."""

    def __init__(self, used: Sequence[int], width: int) -> None:
        self.used, self.width = list(used), width
        run_at = {slot: index for index, slot in enumerate(used)}
        self._runs = [run_at.get(slot, 0) for slot in range(width)]

    def spread(self, per_run: Sequence[T]) -> list[T]:
        return [per_run[index] for index in self._runs]

    def stack(self, per_run: Sequence[Tensor]) -> Tensor:
        return torch.stack(self.spread(per_run))


class Stack:
    def __init__(self, models: Sequence[nn.Module], slots: Slots) -> None:
        self._slots = slots
        self._models = models
        for module in (module for model in models for module in model.modules()):
            if isinstance(module, nn.RNNBase):  # on a GPU, it would try to move the lent weights
                vars(module)["flatten_parameters"] = _stay
        found = [_places(model) for model in models]
        self._places = [[places for _, places in each] for each in found]
        self._outline = _outline(found[0])
        if any(_outline(each) != self._outline for each in found):
            raise Unbatchable("its models differ in shape from run to run")
        self.own = [[_made_own(*item) for item in each] for each in found]
        """For each run, its distinct parameters and buffers."""
        with torch.no_grad():
            self.tensors = [slots.stack(column) for column in zip(*self.own, strict=True)]
        for stacked, first in zip(self.tensors, self.own[0], strict=True):
            stacked.requires_grad_(first.requires_grad)
        self.trainable = [index for index, each in enumerate(self.tensors) if each.requires_grad]
        by_slot = list(zip(*(each.detach().unbind() for each in self.tensors), strict=True))
        self._rows = [row for slot in slots.used for row in by_slot[slot]]
        addresses = [each.data_ptr() for each in self.own[0] if each.numel()]
        if len(set(addresses)) < len(addresses):
            raise Unbatchable("two of its parameters share their memory")

    @contextmanager
    def lent(self, tensors: Sequence[Tensor]) -> Iterator[None]:
        """Inside, the first run's module computes with `tensors`."""
        for tensor, own in zip(tensors, self.own[0], strict=True):
            # So that `isinstance(w, nn.Parameter)`, and a tag such as `w.no_decay`, still hold.
            vars(tensor).update(vars(own))
            vars(tensor)[internals.PARAMETER_MARK] = isinstance(own, nn.Parameter)
        self._install(tensors)
        try:
            yield
            for places, tensor in zip(self._places[0], tensors, strict=True):
                if any(table.get(key) is not tensor for table, key in places):
                    raise Unbatchable(f"the model replaces {places[0][1]!r} in its forward pass")
        finally:
            self._install(self.own[0])

    @torch.no_grad()
    def hand_out(self) -> None:
        """Copies, and no views: code may keep `p.data` and rebind it, as it would on the loop."""
        internals.foreach_copy_([each for tensors in self.own for each in tensors], self._rows)

    @torch.no_grad()
    def take_back(self) -> None:
        internals.foreach_copy_(self._rows, [each for tensors in self.own for each in tensors])

    def share_gradients(self, gradients: Gradients) -> None:
        for index, gradient in gradients.items():
            # A copy, since autograd may give two parameters one tensor, which code may change.
            rows = None if gradient is None else gradient.clone().unbind()
            for tensors, slot in zip(self.own, self._slots.used, strict=True):
                tensors[index].grad = None if rows is None else rows[slot]

    def take_back_after_hooks(self) -> None:
        """They may also have replaced buffers, or changed a model."""
        for model, tensors in zip(self._models, self.own, strict=True):
            found = _places(model)
            if _outline(found) != self._outline:
                raise Unbatchable(
                    "a hook adds, removes, freezes or unfreezes a parameter or buffer"
                )
            for index, (tensor, places) in enumerate(found):
                if tensor is not tensors[index]:
                    if isinstance(tensor, nn.Parameter):
                        raise Unbatchable("a hook replaces a parameter")
                    tensors[index] = _made_own(tensor, places)
        self.take_back()

    def _install(self, tensors: Sequence[Tensor]) -> None:
        for places, tensor in zip(self._places[0], tensors, strict=True):
            for table, key in places:
                table[key] = tensor


def tensors_of(model: nn.Module) -> list[Tensor]:
    """Its distinct parameters and buffers, in the order of a stack."""
    return [tensor for tensor, _ in _places(model)]


def _stay() -> None:
    pass


def _places(model: nn.Module) -> list[tuple[Tensor, list[Place]]]:
    """Each distinct tensor, with every place that holds it: tied weights have several."""
    found: dict[int, tuple[Tensor, list[Place]]] = {}
    for module in model.modules():
        for table in internals.tensor_tables(module):
            for key, tensor in table.items():
                if tensor is not None:
                    found.setdefault(id(tensor), (tensor, []))[1].append((table, key))
    return list(found.values())


def _outline(found: list[tuple[Tensor, list[Place]]]) -> list[object]:
    return [
        (tensor.shape, tensor.dtype, tensor.requires_grad, [key for _, key in places])
        for tensor, places in found
    ]


def _made_own(tensor: Tensor, places: list[Place]) -> Tensor:
    """A buffer may be one of the user's global tensors, which must not be written to."""
    if not isinstance(tensor, nn.Parameter):
        tags, tensor = vars(tensor), tensor.detach().clone()
        vars(tensor).update(tags)
        for table, key in places:
            table[key] = tensor
    return tensor


@dataclass(frozen=True)
class Mapped:
    """Converts between a stack with a row for each run, and one tensor that stands for each."""

    width: int
    level: int

    def each(self, stacked: Tensor) -> Tensor:
        return internals.add_batch_dim(stacked, 0, self.level)

    def stacked(self, tensor: Tensor) -> Tensor:
        return internals.remove_batch_dim(tensor, self.level, self.width, 0)

    def on_stacks(self, rule: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """Calls `rule` outside vmap, with the stack of each tensor among `arguments`."""
        stacks = [
            self.stacked(argument) if isinstance(argument, Tensor) else argument
            for argument in arguments
        ]
        with self.outside():
            result = rule(*stacks)
        return self.each(result)

    @staticmethod
    def outside() -> AbstractContextManager[object]:
        """Inside vmap, CUDA's dropout draws its mask in another way than it does alone."""
        return internals.temporarily_clear_interpreter_stack()

    def is_innermost(self) -> bool:
        """False inside a transform of the user's own, such as `torch.func.grad`."""
        return internals.current_level() == self.level


def unwrapped(tensor: Tensor) -> Tensor:
    return internals.get_unwrapped(tensor) if internals.is_batched(tensor) else tensor


@contextmanager
def mapped_over(width: int) -> Iterator[Mapped]:
    internals.lazy_load_decompositions()
    # "same" lets the substitutes draw for each run. The trainer checks that nothing else drew.
    with internals.vmap_increment_nesting(width, "same") as level:
        yield Mapped(width, level)
