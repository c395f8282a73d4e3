"""The mistakes that are made with clustered adapters, each with its message."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fairtrial.core.errors import InputError
from fairtrial.ideas.adapter_clustering.low_rank import LowRank, updates_on


def check_settings(margin: float, **counts: int) -> None:
    for name, value in counts.items():
        if type(value) is not int or value < 1:
            raise InputError(f"{name} must be a positive whole number, got {value!r}.")
    if counts["clusters"] > counts["tasks"]:
        raise InputError(f"{counts['tasks']} tasks cannot fill {counts['clusters']} clusters.")
    if not margin >= 0:
        raise InputError(f"margin must be at least 0, got {margin!r}.")


def checked_task(task: Any, tasks: int) -> Tensor:
    wanted = f"task must be a whole number from 0 to {tasks - 1}, or one for each row"
    try:
        index = torch.as_tensor(task)
    except (RuntimeError, TypeError, ValueError):
        raise InputError(f"{wanted}; got {task!r}.") from None
    is_whole = not index.is_floating_point() and index.dtype != torch.bool
    if index.ndim > 1 or not is_whole or ((index < 0) | (index >= tasks)).any():
        raise InputError(f"{wanted}; got {task!r}.")
    return index


def checked_residuals(given: Any, tasks: int) -> Tensor:
    residuals = torch.as_tensor(given)
    shape = tuple(residuals.shape)
    if len(shape) != 2 or shape[0] < 3 or shape[1] != tasks:
        raise InputError(
            f"The residuals need at least three rows and one column for each of the "
            f"{tasks} tasks, but have shape {shape}."
        )
    if not residuals.isfinite().all():
        raise InputError("The residuals hold NaN or an infinite value: training has diverged.")
    return residuals


def check_attached(model: nn.Module, updates: Sequence[LowRank]) -> None:
    attached = {update for layer in model.modules() for update in updates_on(layer).values()}
    if lost := [update.site.layer for update in updates if update not in attached]:
        raise InputError(f"The layer {lost[0]!r} was replaced after it got its adapter.")


def warn_if_idle(updates: Sequence[LowRank], *, ramp_is_waiting: bool) -> None:
    """Only adapters that have had a gradient show that training is under way."""
    if not any(update.up.grad is not None and update.up.grad.any() for update in updates):
        return
    if not any(update.up.any() for update in updates):
        warnings.warn(
            "The adapters get gradients, but have not changed. They are not among "
            "model.parameters(): give the optimiser adapters.parameters().",
            stacklevel=3,
        )
    elif ramp_is_waiting:
        warnings.warn(
            "The tasks still share all ranks, although they were routed. Call adapters.step() "
            "after each update.",
            stacklevel=3,
        )
