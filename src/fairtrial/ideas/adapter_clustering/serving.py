"""Which mask a layer uses now, also where activation checkpointing repeats a forward pass."""

import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointFunction

from fairtrial.core.errors import InputError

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
