"""The default update: accumulate gradients, clip them, and step the optimisers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from fairtrial.core.arm import max_grad_norm
from fairtrial.core.errors import InputError
from fairtrial.data.batches import IGNORED, Batch
from fairtrial.training.loop.optimizers import takes_step_hooks
from fairtrial.training.loop.run import Run
from fairtrial.training.loop.sampler import required_arguments
from fairtrial.training.loop.state import Training


class Update:
    """Call it with the run. For an arm with its own `step`, it only adds the clipping."""

    def __init__(self, training: Training) -> None:
        arm, self._optimizers = training.job.arm, training.optimizers
        self._params, self._max_norm = training.params, max_grad_norm(arm, training.run.cfg)
        self._accumulates = (arm.accumulate or 1) > 1
        self._own_step = arm.step
        self._clipped_norm = math.nan
        self._scaler = None
        if arm.precision == "float16":
            self._scaler = torch.GradScaler(training.run.device.type)
        self.needs_closure = any(map(_needs_closure, self._optimizers))
        if self.needs_closure and len(self._optimizers) > 1 and not arm.step:
            raise InputError("To mix optimisers of which one needs a closure, write a step.")
        if self.needs_closure and self._scaler:
            raise InputError('An optimiser that needs a closure cannot use precision="float16".')
        for optimizer in self._optimizers if arm.step and self._max_norm < math.inf else ():
            if not takes_step_hooks(optimizer):
                raise InputError(
                    f"clip_grad_norm cannot reach {type(optimizer).__name__}, which is not set up "
                    "as a torch.optim.Optimizer. Clip in the step, with clip_grad_norm=math.inf."
                )
            optimizer.register_step_pre_hook(self._before_own_step)

    def __call__(self, run: Run) -> None:
        if self._own_step:
            self._own_step(run)
            return
        batches = self._take(run) if self._accumulates else [run.take()]

        def closure() -> Tensor:
            run.optimizer.zero_grad()
            loss = self._backward(run, batches)
            for optimizer in self._optimizers if self._scaler else ():
                self._scaler.unscale_(optimizer)  # type: ignore[union-attr]
            self._clip()
            return loss

        if self.needs_closure:
            run.optimizer.step(closure)
            return
        closure()
        if self._scaler is None:
            run.optimizer.step()
            return
        # All skip together: the clip has spread one optimiser's overflow to the others.
        if not self._has_overflowed():
            run.optimizer.step()
        self._scaler.update()

    def _has_overflowed(self) -> bool:
        gradients = (param.grad for param in self._params if param.grad is not None)
        return not all(gradient.sum().isfinite() for gradient in gradients)

    def _take(self, run: Run) -> list[Batch]:
        whole, rest = divmod(run._clock.next_batch, run._batch)
        return [run.take(size, exact=True) for size in [run._batch] * whole + [rest] * (rest > 0)]

    def _backward(self, run: Run, batches: Sequence[Batch]) -> Tensor:
        if len(batches) == 1:
            loss = run.loss(batches[0])
            (self._scaler.scale(loss) if self._scaler else loss).backward()
            return loss
        # Weighted by their targets, the batches' mean losses add up to that of one large batch.
        counts = [_target_count(batch.y) for batch in batches]
        is_first, total = run._first_loss is None, torch.zeros((), device=run.device)
        for batch, count in zip(batches, counts, strict=True):
            if count:
                loss = run.loss(batch) * (count / sum(counts))
                (self._scaler.scale(loss) if self._scaler else loss).backward()
                total += loss.detach().reshape(())
        if is_first:
            run._first_loss = total
        return total

    def _clip(self) -> None:
        if self._max_norm < math.inf:
            torch.nn.utils.clip_grad_norm_(self._params, self._max_norm)

    def _before_own_step(
        self, _: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._clipping(args[1]), *args[2:]), kwargs
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._clipping(kwargs["closure"])}
        self._clip_once()
        return args, kwargs

    def _clipping(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        def clipped() -> Any:
            loss = closure()
            self._clip_once()
            return loss

        return clipped

    def _clip_once(self) -> None:
        """Several optimisers may step on the same gradients, and a second clip changes bits."""
        gradients = [param.grad for param in self._params if param.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients)
        if float(norm) != self._clipped_norm:
            torch.nn.utils.clip_grads_with_norm_(self._params, self._max_norm, norm)
            self._clipped_norm = float(torch.nn.utils.get_total_norm(gradients))


def _target_count(targets: Tensor) -> int:
    return targets.numel() if targets.is_floating_point() else int((targets != IGNORED).sum())


def _needs_closure(optimizer: Optimizer) -> bool:
    # From the class, since a scheduler replaces the instance's `step`.
    return required_arguments(type(optimizer).step) > 1
