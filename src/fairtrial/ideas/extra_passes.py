"""Helpers for ideas that make forward and backward passes of their own through a user's model."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_forward_pre_hook

from fairtrial.core.errors import InputError


@contextmanager
def buffers_preserved(*, freeze_batch_norm: bool = False) -> Iterator[None]:
    """Modules that are called inside work on copies of their buffers.

    An optimiser is not given the model, so a global hook finds the modules. With
    `freeze_batch_norm`, batch norm uses its running statistics.
    """
    originals: dict[nn.Module, dict[str, Tensor | None]] = {}
    frozen: list[nn.Module] = []
    thread = threading.get_ident()

    def copy_buffers(called: nn.Module, _: object) -> None:
        if called in originals or threading.get_ident() != thread:
            return
        for module in called.modules():
            if module not in originals:
                originals[module] = dict(module._buffers)
                for name, buffer in originals[module].items():
                    module._buffers[name] = None if buffer is None else buffer.clone()
                if freeze_batch_norm and isinstance(module, _BatchNorm) and module.training:
                    frozen.append(module.eval())

    # Activation checkpointing calls modules during backward, which must stay in this thread.
    with (
        register_module_forward_pre_hook(copy_buffers),
        torch.autograd.set_multithreading_enabled(False),
    ):
        try:
            yield
        finally:
            for module, buffers in originals.items():
                module._buffers.update(buffers)
            for module in frozen:
                module.train()


def refuse_reentrant_checkpoints(loss: Tensor) -> None:
    """`torch.autograd.grad` does not see the parameters inside one, and may not say so."""
    if any(node.name() == "CheckpointFunctionBackward" for node in nodes_of(loss)):
        raise InputError(
            "Reentrant activation checkpointing hides parameters from torch.autograd.grad. "
            "Pass use_reentrant=False to checkpoint()."
        )


def nodes_of(loss: Tensor) -> Iterator[Any]:
    """Each node of its autograd graph, once."""
    pending: list[Any] = [loss.grad_fn]
    seen: set[Any] = {None}
    while pending:
        if (node := pending.pop()) in seen:
            continue
        yield node
        seen.add(node)
        pending += [parent for parent, _ in node.next_functions]
