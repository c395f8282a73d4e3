"""Trains a batch of runs in step."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairtrial.engine.batched.feed import feed
from fairtrial.engine.batched.joint_run import JointRun
from fairtrial.engine.batched.likeness import require_alike
from fairtrial.engine.batched.mapping import mapped_over
from fairtrial.engine.batched.noise import Noise
from fairtrial.engine.batched.refusal import Tripwire, Unbatchable
from fairtrial.engine.batched.shared_optimizer import SharedOptimizer
from fairtrial.engine.batched.stack import Slots, Stack
from fairtrial.engine.batched.substitutes import Substitutes
from fairtrial.engine.interface import Job
from fairtrial.engine.meters import GradientMeter
from fairtrial.engine.training import Training
from fairtrial.runs import RunRecord, RunRequest
from fairtrial.trial.hooks import Every
from fairtrial.trial.space import Log


@dataclass(frozen=True)
class Layout:
    width: int
    shared_optimizer: bool
    """One optimiser steps all runs. Otherwise each run's own steps its own tensors."""

    def slot(self, request: RunRequest) -> int:
        return (request.seed + int(request.lane * self.width)) % self.width


class BatchedTrainer:
    def __init__(self, job: Job, requests: Mapping[int, RunRequest], layout: Layout) -> None:
        """`requests` are keyed by slot."""
        self._job = job
        self._slots = Slots(list(requests), layout.width)
        first, *rest = requests.values()
        self._trainings = [Training(job, first)]
        self._clock = self._trainings[0].clock
        self._trainings += [Training(job, request, self._clock) for request in rest]
        self._models = [training.model for training in self._trainings]
        # Stacked first, since an optimiser may keep references to its parameters' memory.
        self._stack = Stack(self._models, self._slots)
        self._noise = Noise(job.device)
        for training in self._trainings:
            training.start()
            self._noise.add_run()
            _require_plain_backward(training)
        require_alike(self._models, "differs from run to run")

        runs = [training.run for training in self._trainings]
        self._shared = None
        if layout.shared_optimizer:
            optimizers = [training.optimizers for training in self._trainings]
            self._shared = SharedOptimizer(optimizers, self._stack, self._slots)
            for run in runs:
                run.optimizer = Tripwire("a hook uses run.optimizer")
        self._substitutes = Substitutes(runs, self._slots, self._noise)
        self._joint = JointRun(runs, self._substitutes)
        self._batches = feed(self._trainings, self._slots)
        self._ranged = self._ranged_values() if job.arm.loss else {}
        self._dead: set[int] = set()
        self._gradient_evaluations = [0] * len(runs)

    def run(self) -> list[RunRecord]:
        with self.stepping():
            while not self._clock.is_over:
                self.step()

        def finish(index: int) -> RunRecord:
            evaluations = self._gradient_evaluations[index]
            return self._trainings[index].finish("batched", evaluations, dead=index in self._dead)

        return self._noise.each(finish)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Steps go inside. On leaving, checks that nothing leaked from one run to another."""
        self._noise.begin()
        with sdpa_kernel(SDPBackend.MATH):  # vmap has no rule for fused attention
            yield
        self._noise.require_untouched()
        self._substitutes.require_tokens_unused()
        require_alike(self._models[:2], "changes during training")

    def step(self) -> Tensor:
        """One update of every run, and whatever is due after it. Returns the losses by slot."""
        stack, clock, first = self._stack, self._clock, self._trainings[0]
        progress = clock.progress
        losses = self._losses()
        trainable = [stack.tensors[index] for index in stack.trainable]
        found = torch.autograd.grad(losses, trainable, torch.ones_like(losses), allow_unused=True)
        gradients = dict(zip(stack.trainable, found, strict=True))
        if self._shared:
            self._shared.step(gradients)
        else:
            stack.share_gradients(gradients)
            self._noise.each(self._step_own_optimizers)
            stack.reclaim_data()
        clock.steps += 1
        if first.curve_points_due:
            by_slot = losses.flatten().tolist()
            for training, slot in zip(self._trainings, self._slots.used, strict=True):
                training.extend_curve(by_slot[slot])
        if first.schedulers:
            for training in self._trainings:
                training.follow_schedule()
            if self._shared:
                self._shared.read_settings()
        hooks, probes = first.due_hooks(progress), first.due_probes(progress)
        if self._shared and (hooks or probes):
            stack.share_gradients(gradients)
        if hooks:
            self._run_hooks(hooks)
        if probes:
            if self._shared:
                self._shared.share_state()
            for index, training in enumerate(self._trainings):
                with self._surviving(index):
                    training.probe(probes if index not in self._dead else [])
        return losses.detach()

    def _losses(self) -> Tensor:
        x, y = next(self._batches)
        rows, joint = x.shape[1], self._joint
        self._clock.consumed += rows
        meter = GradientMeter(self._models[0]) if self._job.arm.loss else None
        with mapped_over(self._slots.width) as mapped:
            self._substitutes.mapped = mapped
            ranged = {key: mapped.each(values) for key, values in self._ranged.items()}
            joint.entries, joint.cfg = [], {**self._trainings[0].run.cfg, **ranged}
            tensors = [mapped.each(tensor) for tensor in self._stack.tensors]
            with self._stack.lent(tensors), self._substitutes:
                loss = joint.loss((mapped.each(x), mapped.each(y)))
            losses = mapped.stacked(loss)
            logged = [(key, mapped.stacked(value)) for key, value in joint.entries]
        if meter:
            meter.close()
            rows = meter.count or rows
        self._gradient_evaluations = [count + rows for count in self._gradient_evaluations]
        for key, values in logged:
            by_slot = values.tolist()
            for training, slot in zip(self._trainings, self._slots.used, strict=True):
                training.run.log(**{key: by_slot[slot]})
        return losses

    def _ranged_values(self) -> dict[str, Tensor]:
        """To a loss, a value from a `log` range is a tensor, since each run has its own."""
        return {
            key: torch.tensor(
                self._slots.spread([training.request.cfg[key] for training in self._trainings]),
                device=self._job.device,
            )
            for key, entry in (self._job.arm.space or {}).items()
            if isinstance(entry, Log)
        }

    def _step_own_optimizers(self, index: int) -> None:
        if index not in self._dead:
            with self._surviving(index):
                self._trainings[index].run.optimizer.step()

    def _run_hooks(self, hooks: Sequence[Every]) -> None:
        def act(index: int) -> None:
            training = self._trainings[index]
            meter = GradientMeter(training.model)
            with self._surviving(index):
                for hook in hooks if index not in self._dead else ():
                    hook.action(training.run)
            meter.close()
            self._gradient_evaluations[index] += meter.count

        require_alike(self._models[:2], "changes during training")
        consumed = self._clock.consumed
        self._noise.each(act)
        if self._clock.consumed != consumed:
            raise Unbatchable("a hook takes training data")
        if any(training.run.cfg != training.request.cfg for training in self._trainings):
            raise Unbatchable("a hook changes run.cfg")
        self._stack.reclaim_all()
        require_alike(self._models, "is set by a hook")

    @contextmanager
    def _surviving(self, index: int) -> Iterator[None]:
        """Code that raises on one run's NaN ends that run, and no other."""
        try:
            yield
        except Exception:
            if not self._trainings[index].has_diverged():
                raise
            self._dead.add(index)


def _require_plain_backward(training: Training) -> None:
    """Gradients go to the stack, past anything that watches the run's own parameters."""
    if any(each._backward_hooks or each._post_accumulate_grad_hooks for each in training.params):
        raise Unbatchable("its parameters have gradient hooks")
    for optimizer in training.optimizers:
        if getattr(optimizer.zero_grad, "__func__", None) is not torch.optim.Optimizer.zero_grad:
            raise Unbatchable("its optimiser has its own zero_grad")
