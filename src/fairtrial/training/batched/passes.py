"""The forward and backward pass of all the runs in a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairtrial.core.space import continuous_ranges
from fairtrial.data.batches import Batch
from fairtrial.training.backend import Job
from fairtrial.training.batched import detections
from fairtrial.training.batched.eligibility import Tripwire, Unbatchable
from fairtrial.training.batched.randomness import Draws, Noise
from fairtrial.training.batched.stack import Gradients, Mapped, Slots, Stack, mapped_over
from fairtrial.training.batched.substitutes import Substitutes, as_setting
from fairtrial.training.loop.meters import GradientMeter
from fairtrial.training.loop.run import Run

Logged = list[tuple[str, Tensor]]


class JointRun(Run):
    """What an arm's `loss` sees under vmap: one run that stands for all."""

    def __init__(self, runs: Sequence[Run], slots: Slots, substitutes: Substitutes) -> None:
        vars(self).update(vars(runs[0]))
        self._runs, self._slots, self._substitutes = runs, slots, substitutes
        self._first_loss = torch.empty(0)  # so that the first step is like any other
        vars(self)["state"] = Tripwire("its loss uses run.state")
        self.optimizer = Tripwire("its loss uses run.optimizer")
        self.entries: Logged = []
        """What was logged in this step."""

    def __hash__(self) -> int:
        raise Unbatchable("its loss uses the run as a key, and in a batch one run stands for all")

    def rng(self, name: str) -> torch.Generator:
        return self._substitutes.draws.token(name)

    def take(self, n: int | None = None, source: str = "train", *, exact: bool = False) -> Batch:
        if source == "train":
            raise Unbatchable("its loss takes more training data")
        with self._substitutes.suspended():
            batches = [run.take(n, source, exact=exact) for run in self._runs]
        stacks = map(self._slots.stack, zip(*batches, strict=True))
        return Batch(*map(self._substitutes.mapped.each, stacks))

    def log(self, **values: Any) -> None:
        for key, value in values.items():
            tensor = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.double)
            self.entries.append((key, tensor.detach().reshape(())))


class Step(NamedTuple):
    """Each tensor has a row for each slot."""

    losses: Tensor
    gradients: Gradients
    logged: Logged
    rows_seen: int
    """By the model, where the arm has its own loss; otherwise 0."""


class Passes:
    def __init__(
        self, job: Job, runs: Sequence[Run], stack: Stack, slots: Slots, noise: Noise
    ) -> None:
        self._stack, self._width, self._first = stack, slots.width, runs[0]
        self._has_own_loss = job.arm.loss is not None
        self.draws = Draws(runs, slots, noise)
        own = (tensors[index] for tensors in stack.own for index in stack.trainable)
        self.substitutes = Substitutes(self.draws, runs[0].device.type, own)
        self._joint = JointRun(runs, slots, self.substitutes)
        # To a loss, a value from a `log` range is a tensor, since each run has its own.
        space = job.arm.space or {} if self._has_own_loss else {}
        self._ranged = {
            key: torch.tensor(slots.spread([run.cfg[key] for run in runs]), device=job.device)
            for key in continuous_ranges(space)
        }

    def step(self, batch: Batch) -> Step:
        with mapped_over(self._width) as mapped:
            self.substitutes.mapped = mapped
            loss, rows_seen = self._forward(mapped, batch)
            losses = mapped.stacked(loss)
            logged = [(key, mapped.stacked(value)) for key, value in self._joint.entries]
        stack = self._stack
        trainable = [stack.tensors[index] for index in stack.trainable]
        found = torch.autograd.grad(losses, trainable, torch.ones_like(losses), allow_unused=True)
        # Fused Adam misreads a transposed gradient.
        gradients = [None if each is None else each.contiguous() for each in found]
        by_index = dict(zip(stack.trainable, gradients, strict=True))
        return Step(losses.detach(), by_index, logged, rows_seen)

    def _forward(self, mapped: Mapped, batch: Batch) -> tuple[Tensor, int]:
        """Run the user's code once, on tensors that stand for every run's."""
        joint = self._joint
        ranged = {key: as_setting(mapped.each(values)) for key, values in self._ranged.items()}
        joint.entries, joint.cfg = [], {**self._first.cfg, **ranged}
        meter = GradientMeter(joint.model, backward=False) if self._has_own_loss else None
        attributes = dict(vars(joint))
        x, y = (mapped.each(part.contiguous()) for part in batch)
        with self._stack.lent([*map(mapped.each, self._stack.tensors)]), self.substitutes:
            loss = joint.loss((x, y))
        if meter is None:
            return loss, 0
        meter.close()
        detections.require_same_attributes(attributes, joint, allow_new=False)
        return loss, meter.count
