"""Trains a batch of runs in step."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fairtrial.core.arm import Every, max_grad_norm
from fairtrial.core.prediction import Probe
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.data.batches import Batch
from fairtrial.data.problem import problem_for
from fairtrial.data.splits import TensorSplit
from fairtrial.training.backend import Job
from fairtrial.training.batched import detections
from fairtrial.training.batched import torch_internals as internals
from fairtrial.training.batched.detections import require_alike
from fairtrial.training.batched.eligibility import BatchLayout, Tripwire, Unbatchable
from fairtrial.training.batched.optimizers import (
    SharedOptimizer,
    clipped,
    only_groups_of,
    step_directly,
)
from fairtrial.training.batched.passes import Passes
from fairtrial.training.batched.randomness import Noise
from fairtrial.training.batched.stack import Gradients, Slots, Stack
from fairtrial.training.loop.clock import Clock
from fairtrial.training.loop.divergence import DivergenceWatch
from fairtrial.training.loop.meters import GradientMeter
from fairtrial.training.loop.state import Training

_CHUNK_BYTES = 16 << 20
# Reading a loss makes a GPU wait.
_STEPS_BETWEEN_GPU_READS = 32


class BatchedTrainer:
    def __init__(self, job: Job, requests: Mapping[int, RunRequest], layout: BatchLayout) -> None:
        """`requests` are keyed by slot."""
        self._job = job
        self._slots = Slots(list(requests), layout.width)
        first, *rest = requests.values()
        assert job.track is not None
        for request in requests.values():
            problem_for(job.track, request.seed)  # loading data may change outside state
        self._outside = detections.outside_state(job, first.cfg)
        self.trainings = [Training(job, first)]
        self._clock = self.trainings[0].clock
        self.trainings += [Training(job, request, self._clock) for request in rest]
        self._models = [training.model for training in self.trainings]
        self._noise = Noise(job.device)
        for training in self.trainings:
            training.start()
            self._noise.add_run()
            _require_plain_backward(training)
        self._stack = Stack(self._models, self._slots)
        detections.require_unchanged(self._outside)
        require_alike(self._models, "differs from run to run")

        runs = [training.run for training in self.trainings]
        self._joint = None
        if layout.stepping == "shared":
            optimizers = [training.optimizers for training in self.trainings]
            self._joint = SharedOptimizer(optimizers, self._stack, self._slots)
            for run in runs:
                run.optimizer = Tripwire("a hook uses run.optimizer")
        self._passes = Passes(job, runs, self._stack, self._slots, self._noise)
        self._batches = stacked_batches(self.trainings, self._slots)
        self._curves: list[list[float]] = []
        self._max_norm, *other_norms = {max_grad_norm(job.arm, run.cfg) for run in runs}
        if other_norms:
            raise Unbatchable("its runs are clipped to different norms")
        self._dead: set[int] = set()
        self._divergence = [DivergenceWatch(training) for training in self.trainings]
        self._hook_calls = 0
        self._joint_evaluations = 0
        self._own_evaluations = [0] * len(runs)

    def run(self) -> list[RunRecord]:
        with self._stepping():
            while not self._clock.is_over and len(self._dead) < len(self.trainings):
                self._step()
        return self._noise.each(self._finish)

    def run_watched(
        self, index: int, watch: Callable[[int, float, Sequence[Tensor]], None]
    ) -> RunRecord:
        """Train, and score one run. After each update, `watch` is given the number of updates, and
        that run's loss and tensors, which it may overwrite."""
        slot = self._slots.used[index]
        tensors = [each.detach()[slot] for each in self._stack.tensors]
        with self._stepping():
            while not self._clock.is_over:
                losses = self._step()
                try:
                    watch(self._clock.steps, float(losses[slot]), tensors)
                except Unbatchable:
                    self._require_no_leak()  # which names the cause, if it is a known one
                    raise
        return self._noise.one(index, self._finish)

    def _finish(self, index: int) -> RunRecord:
        training, slot = self.trainings[index], self._slots.used[index]
        training.curve = [losses[slot] for losses in self._curves]
        evaluations = self._joint_evaluations + self._own_evaluations[index]
        evaluations = self._clock.for_whole_run(evaluations, self._clock.consumed)
        return training.finish("batched", evaluations, dead=index in self._dead)

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """Steps go inside. On leaving, checks that nothing leaked from one run to another."""
        self._noise.begin()
        with sdpa_kernel(SDPBackend.MATH):  # vmap has no rule for fused attention
            yield
        self._stack.hand_out()
        self._require_no_leak()

    def _require_no_leak(self) -> None:
        self._noise.require_untouched()
        self._passes.draws.require_tokens_unused()
        detections.require_unchanged(self._outside)
        require_alike(self._models[:2], "changes during training")

    def _step(self) -> Tensor:
        """Update every run, do whatever is due after that, and return the losses."""
        clock, first = self._clock, self.trainings[0]
        progress = clock.progress
        losses, gradients = self._update()
        clock.steps += 1
        hooks, probes = first.due_hooks(progress), first.due_probes(progress)
        validates = first.is_validation_due(progress)
        if first.schedulers:
            self._follow_schedules()
        if self._joint and (hooks or probes or validates):
            self._stack.hand_out()
            self._stack.share_gradients(gradients)
        if hooks:
            self._run_hooks(hooks)
        if probes:
            self._run_probes(probes)
        if validates:
            self._noise.each(self._validate)
        return losses

    def _follow_schedules(self) -> None:
        optimizers = [each for training in self.trainings for each in training.optimizers]
        with only_groups_of(optimizers) if self._joint else nullcontext():
            for training in self.trainings:
                training.follow_schedule()
        if self._joint:
            self._joint.read_settings()
        else:
            self._stack.take_back()

    def _update(self) -> tuple[Tensor, Gradients]:
        batch, clock = next(self._batches), self._clock
        rows = batch.x.shape[1]
        clock.consumed += rows
        step = self._passes.step(batch)
        self._joint_evaluations += step.rows_seen or rows
        for key, values in step.logged:
            by_slot = values.tolist()
            for index, slot in enumerate(self._slots.used):
                if index not in self._dead:
                    self.trainings[index].run.log(**{key: by_slot[slot]})
        if due := clock.curve_points - len(self._curves):
            self._curves += [step.losses.flatten().tolist()] * due
        gradients = clipped(step.gradients, self._max_norm)
        if self._joint:
            self._joint.step(gradients)
        else:
            self._stack.hand_out()
            self._stack.share_gradients(gradients)
            self._noise.each(self._step_own_optimizers)
            self._stack.take_back()
        if step.losses.is_cpu or clock.steps % _STEPS_BETWEEN_GPU_READS == 0:
            self._end_hopeless_runs(step.losses.flatten().tolist())
        return step.losses, gradients

    def _end_hopeless_runs(self, losses: list[float]) -> None:
        if math.isfinite(sum(losses)):
            return
        due = [
            index
            for index, slot in enumerate(self._slots.used)
            if not (index in self._dead or math.isfinite(losses[slot]))
            and self._divergence[index].is_due()
        ]
        if due:
            self._stack.hand_out()
        for index in due:
            with self._surviving(index):
                if self._divergence[index].is_hopeless():
                    self._dead.add(index)

    def _step_own_optimizers(self, index: int) -> None:
        if index not in self._dead:
            with self._surviving(index):
                step_directly(self.trainings[index].run.optimizer)

    def _run_hooks(self, hooks: Sequence[Every]) -> None:
        job = self._job

        def act(index: int) -> None:
            training = self.trainings[index]
            meter, attributes = GradientMeter(training.model), dict(vars(training.run))
            with self._surviving(index):
                for hook in hooks if index not in self._dead else ():
                    hook.action(training.run)
            meter.close()
            detections.require_same_attributes(attributes, training.run, allow_new=not job.arm.loss)
            self._own_evaluations[index] += meter.count

        require_alike(self._models[:2], "changes during training")
        consumed = self._clock.consumed
        self._noise.each(act)
        self._hook_calls += 1
        if self._hook_calls.bit_count() == 1:  # the 1st, 2nd, 4th and so on, to stay cheap
            detections.require_unchanged(self._outside)
        if self._clock.consumed != consumed:
            raise Unbatchable("a hook takes training data")
        if any(training.run.cfg != training.request.cfg for training in self.trainings):
            raise Unbatchable("a hook changes run.cfg")
        self._stack.take_back_after_hooks()
        for training in self.trainings:
            _require_plain_backward(training)
        require_alike(self._models, "is set by a hook")

    def _run_probes(self, probes: list[Probe]) -> None:
        if self._joint:
            self._joint.share_state()
        for index, training in enumerate(self.trainings):
            with self._surviving(index):
                training.probe(probes if index not in self._dead else [])

    def _validate(self, index: int) -> None:
        if index not in self._dead:
            with self._surviving(index):
                self.trainings[index].validate()

    @contextmanager
    def _surviving(self, index: int) -> Iterator[None]:
        """Code that raises on one run's NaN ends that run, and no other."""
        try:
            yield
        except Exception:
            if not self.trainings[index].has_diverged():
                raise
            self._dead.add(index)


def _require_plain_backward(training: Training) -> None:
    """Gradients go to the stack, past anything that watches the run's own parameters."""
    if any(map(internals.has_gradient_hooks, training.params)):
        raise Unbatchable("its parameters have gradient hooks")
    for optimizer in training.optimizers:
        if getattr(optimizer.zero_grad, "__func__", None) is not torch.optim.Optimizer.zero_grad:
            raise Unbatchable("its optimiser has its own zero_grad")


def stacked_batches(trainings: Sequence[Training], slots: Slots) -> Iterator[Batch]:
    """Every run's next training batch, with a row for each slot."""
    first = trainings[0]
    splits = [training.problem.sources["train"] for training in trainings]
    if len({len(split) for split in splits}) > 1:
        raise Unbatchable("its seeds have training sets of different sizes")
    # Runs of one seed and draw see the same batches, so these are made once.
    orders = [(training.request.seed, training.request.draw) for training in trainings]
    runs = {order: training.run for order, training in zip(orders, trainings, strict=True)}
    clock, rows_held = first.clock, 0
    plain = [split for split in splits if isinstance(split, TensorSplit)]
    if len(plain) == len(splits) and first.run._sampler("train").is_plain:
        rows_held = _CHUNK_BYTES // (plain[0].x[0].nbytes * slots.width)
    for sizes in _chunks(clock, rows_held):
        taken = {order: run._sampler("train").take(sum(sizes)) for order, run in runs.items()}
        x, y = (
            slots.stack(part).to(first.job.device)
            for part in zip(*(taken[order] for order in orders), strict=True)
        )
        yield from map(Batch, x.split(sizes, dim=1), y.split(sizes, dim=1))


def _chunks(clock: Clock, most_rows: int) -> Iterator[list[int]]:
    """The sizes of the default step's batches, grouped so that each group is fetched at once."""
    sizes: list[int] = []
    taken = held = 0
    while taken < clock.budget:
        size = min(clock.batch, clock.epoch_size - taken % clock.epoch_size)
        if sizes and held + size > most_rows:
            yield sizes
            sizes, held = [], 0
        sizes.append(size)
        taken, held = taken + size, held + size
    yield sizes
