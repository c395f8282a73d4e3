"""The plain PyTorch loop, which runs anything."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from fairtrial.core.errors import InputError
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.training.backend import Job
from fairtrial.training.loop.divergence import DivergenceWatch
from fairtrial.training.loop.evaluation import digest_of
from fairtrial.training.loop.meters import BackwardMeter, UpdateMeter
from fairtrial.training.loop.recipe_text import RecipeText
from fairtrial.training.loop.state import Training
from fairtrial.training.loop.update import Update

_MOST_IDLE_STEPS = 1000
_STEPS_BETWEEN_LOOKS = 16


class Loop:
    def __init__(self, job: Job, request: RunRequest, *, validates: bool = True) -> None:
        """Without `validates`, no validation scores are taken during training."""
        self._validates = validates
        self.training = Training(job, request)
        self.training.start()
        self._update = Update(self.training)
        self.needs_closure = self._update.needs_closure
        if backend := job.arm.compile:
            self.training.model.compile(backend="inductor" if backend is True else backend)
        is_plain = not (job.arm.step or job.arm.loss or job.arm.hooks or self.needs_closure)
        self._meter = None if is_plain else self.training.gradient_meter()
        self._passes = BackwardMeter(self.training.params if job.arm.step else ())
        self._update_meter = UpdateMeter(self.training.optimizers if not is_plain else ())
        self._updates = 0
        self._gradient_evaluations = 0
        self._counted_samples = 0
        """The training samples of the steps that the two counts above cover."""
        self._idle_steps = 0
        self._recipe = RecipeText(self.training) if request.repeat else None
        self._divergence = DivergenceWatch(self.training)

    def step(self) -> Tensor | None:
        """One update, and whatever is due after it. Returns the first loss that it computed."""
        training, meter = self.training, self._meter
        run, clock = training.run, training.clock
        progress, consumed, counted = clock.progress, clock.consumed, meter.count if meter else 0
        run._first_loss = None
        self._update(run)
        loss: Tensor | None = run._first_loss
        if loss is not None and (due := clock.curve_points - len(training.curve)):
            # A loss left over from one of torch.func's transforms cannot be read.
            with suppress(RuntimeError):
                training.curve += [float(loss)] * due
        taken = clock.consumed - consumed
        self._note_idleness(taken)
        clock.steps += 1
        training.follow_schedule()
        for hook in training.due_hooks(progress):
            hook.action(run)
        if meter is None:
            self._gradient_evaluations += taken
        elif meter.count > counted:
            self._gradient_evaluations += meter.count - counted
            self._passes.skip()
        else:  # the code goes round the model's forward, so each pass is taken to cover all samples
            self._gradient_evaluations += max(1, self._passes.take()) * taken
        self._updates += max(1, self._update_meter.take())
        self._counted_samples = clock.consumed
        training.probe(training.due_probes(progress))
        if self._validates and training.is_validation_due(progress):
            training.validate()
        return loss

    def run(self, between_steps: Callable[[], None] = lambda: None) -> RunRecord:
        start_digest = digest_of(self.training.params)
        recipe = self._recipe
        started, dead = time.perf_counter(), False
        try:
            while not (dead or self.training.clock.is_over):
                if recipe:
                    recipe.note_learning_rate()
                dead = self._is_hopeless(self.step())
                if not dead:
                    between_steps()
        except Exception:
            # Code such as an SVD raises on NaN. That is a diverged run, and no bug of the user's.
            dead = self.training.has_diverged()
            if not dead:
                raise
        if self.training.job.device != "cpu":
            torch.cuda.synchronize()
        seconds = (time.perf_counter() - started) / (self.training.clock.progress or 1)
        record = replace(self.finish(dead=dead), seconds=seconds, start_digest=start_digest)
        return replace(record, recipe=recipe.parts()) if recipe else record

    def finish(self, *, dead: bool = False) -> RunRecord:
        self._passes.close()
        if self._meter:
            self._meter.close()
        clock = self.training.clock
        evaluations = clock.for_whole_run(self._gradient_evaluations, self._counted_samples)
        record = self.training.finish("loop", evaluations, dead=dead)
        # With one update to a step, the record already has the whole run's count.
        per_step = self._updates / max(1, clock.steps)
        return replace(record, updates=round((record.updates or 0) * per_step))

    def _is_hopeless(self, loss: Tensor | None) -> bool:
        training = self.training
        is_periodic_look = training.clock.steps % _STEPS_BETWEEN_LOOKS == 0
        # Reading a loss makes a GPU wait, and a step of the user's may compute none that is seen.
        if loss is not None and (loss.is_cpu or is_periodic_look):
            with suppress(RuntimeError):  # it is left over from one of torch.func's transforms
                if math.isfinite(loss.item()):
                    return False
        elif not (is_periodic_look and training.has_diverged()):
            return False
        return self._divergence.is_due() and self._divergence.is_hopeless()

    def _note_idleness(self, taken: int) -> None:
        self._idle_steps = 0 if taken else self._idle_steps + 1
        if self._idle_steps >= _MOST_IDLE_STEPS:
            raise InputError(
                f"The arm's step took no training data in {_MOST_IDLE_STEPS} calls, so training "
                "would never end. Get each batch from run.take()."
            )
