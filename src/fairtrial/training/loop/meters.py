"""Counting what a run costs."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from operator import length_hint, sub
from typing import Any

import torch
from torch import Tensor, nn

from fairtrial.data.batches import tensors_in
from fairtrial.training.loop.optimizers import takes_step_hooks


class GradientMeter:
    """Counts samples times the backward passes through them, second derivatives included."""

    def __init__(
        self,
        model: nn.Module,
        *,
        backward: bool = True,
        rows: Callable[[], int] | None = None,
        compiled: bool = False,
    ) -> None:
        """Without `backward`, each forward pass is taken to have one backward pass.

        `rows` gives the examples in a pass, where the input's first dimension does not.
        """
        self.count, self._watches_backward, self._rows = 0, backward, rows

        own = id(model)

        # A closure, so that a copy of the model counts here too, unless it is a frozen teacher.
        def on_forward(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            if torch.is_grad_enabled() and (
                id(module) == own or any(each.requires_grad for each in tensors_in(output))
            ):
                self._watch(inputs, output)

        hook = torch.compiler.disable(on_forward) if compiled else on_forward
        self._handle = model.register_forward_hook(hook)

    def close(self) -> None:
        self._handle.remove()

    def _watch(self, inputs: tuple[Any, ...], output: Any) -> None:
        outputs = tensors_in(output)
        if self._rows:
            rows = self._rows()
        elif inputs and isinstance(inputs[0], Tensor) and inputs[0].ndim:  # the usual case, quickly
            rows = inputs[0].shape[0]
        else:
            rows = next((each.shape[0] for each in tensors_in(inputs) + outputs if each.ndim), 0)
        self.count += rows
        passes = 0

        def on_backward(_: Tensor) -> None:
            nonlocal passes
            passes += 1
            if passes > 1:
                self.count += rows

        for each in outputs if self._watches_backward else ():
            if each.requires_grad:
                each.register_hook(on_backward)
                break


class BackwardMeter:
    """Counts the backward passes that reach a model, for a step that goes round its forward."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        self._params, self._is_needed = params, False
        self._handles: list[Any] = []
        self._left: list[int] = []
        self._attach()

    def take(self) -> int:
        """The passes since the last call. After `skip`, the first call cannot know, and gives 0."""
        self._is_needed = True
        if not self._handles:
            self._attach()
        before, self._left = self._left, [*map(length_hint, self._countdowns)]
        return max(map(sub, before, self._left), default=0)

    def skip(self) -> None:
        """For a step that was counted otherwise. The hooks are slow, so they go if never needed."""
        if self._is_needed:
            self.take()
        elif self._handles:
            self.close()

    def close(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _attach(self) -> None:
        # A hook that runs no Python, since a small model's backward pass would feel it.
        params = [each for each in self._params if each.requires_grad]
        self._countdowns = [repeat(None, sys.maxsize) for _ in params]
        self._left = [sys.maxsize] * len(params)
        self._handles = [
            param.register_hook(partial(next, countdown))
            for param, countdown in zip(params, self._countdowns, strict=True)
        ]


class UpdateMeter:
    """Counts an optimiser's steps, since a hook may make several in one call."""

    def __init__(self, optimizers: Sequence[Any]) -> None:
        self._steps = steps = {
            id(optimizer): 0 for optimizer in optimizers if takes_step_hooks(optimizer)
        }
        is_stepping: set[int] = set()

        def count(optimizer: object, *_: object) -> None:
            if id(optimizer) in steps:  # a probe's copy shares these hooks
                steps[id(optimizer)] += 1

        # A subclass's step may call its parent's, and both call the hooks.
        def count_once(optimizer: object, *_: object) -> None:
            if id(optimizer) in is_stepping:
                is_stepping.remove(id(optimizer))
                count(optimizer)

        for optimizer in (optimizer for optimizer in optimizers if id(optimizer) in steps):
            if type(optimizer).__module__.startswith("torch.optim."):
                optimizer.register_step_post_hook(count)
            else:
                optimizer.register_step_pre_hook(lambda stepping, *_: is_stepping.add(id(stepping)))
                optimizer.register_step_post_hook(count_once)

    def take(self) -> int:
        """The steps since the last call."""
        most = 0
        for key, steps in self._steps.items():
            most, self._steps[key] = max(most, steps), 0
        return most
