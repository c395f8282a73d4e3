"""One run's model, optimisers and scores. The loop and the batched engine both build on it."""

import math
from collections.abc import Iterable
from typing import Literal

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from fairtrial.builtin.models import build_model
from fairtrial.core.arm import Arm, Every
from fairtrial.core.errors import InputError
from fairtrial.core.prediction import Probe
from fairtrial.core.records import CURVE_POINTS, Cfg, RunRecord, RunRequest
from fairtrial.core.seeding import seed_globals, stream_seed
from fairtrial.core.watched_cfg import copy_of
from fairtrial.data.batches import check_calls
from fairtrial.data.objective import score
from fairtrial.data.problem import Spec, problem_for
from fairtrial.training.backend import Job
from fairtrial.training.loop.clock import Clock
from fairtrial.training.loop.evaluation import (
    GroupScores,
    OutputSummary,
    digest_of,
    parameters_in_prediction,
    paused_for_evaluation,
    predictions,
    run_probe,
    sees_later_tokens,
)
from fairtrial.training.loop.meters import GradientMeter
from fairtrial.training.loop.optimizers import (
    Params,
    Several,
    build_optimizers,
    build_schedulers,
    set_mode,
)
from fairtrial.training.loop.run import Run

_parameters_in_use = WeakIdKeyDictionary()


class Training:
    def __init__(self, job: Job, request: RunRequest, clock: Clock | None = None) -> None:
        """Builds the model. Runs that move in step may share a `clock`."""
        assert job.track is not None
        self.job, self.request, self.track = job, request, job.track
        self.problem = problem_for(job.track, request.seed)
        self.clock = clock or Clock.start(job, request.cfg, len(self.problem.sources["train"]))
        seed_globals(stream_seed(request.seed, "init"))
        self.model = fresh_model(job.arm, self.problem.spec, request.cfg).to(job.device)
        if isinstance(job.track.loss, nn.Module):  # which may hold class weights
            job.track.loss.to(job.device)
        self.params = _claim(Params(self.model))
        self._frozen = {_summary(p) for p in self._frozen_of(self.model.parameters())}
        self.run = Run(
            model=self.model,
            spec=self.problem.spec,
            request=request,
            clock=self.clock,
            objective=self.problem.objective,
            sources=self.problem.sources,
            arm=job.arm,
            device=job.device,
        )
        self._probes: dict[Probe, list[Every]] = {}
        for each in job.predictions if request.probed else ():
            if each.probe is not None:
                periods = self._probes.setdefault(each.probe, [])
                periods += [Every(each.every, each.probe)] if each.every else []
        self._scheduled = 0
        self._evaluations = job.track.evaluation_count
        self._history: list[tuple[int, float]] = []
        self.curve: list[float] = []

    def start(self) -> None:
        """Builds the optimisers, and seeds the generators that dropout and the like draw from."""
        arm, cfg = self.job.arm, self.run.cfg
        self.optimizers = build_optimizers(arm, self.params, cfg)
        self.schedulers = build_schedulers(arm, self.optimizers, cfg, self.clock.total_steps)
        only_one = len(self.optimizers) == 1
        self.run.optimizer = self.optimizers[0] if only_one else Several(self.optimizers)
        set_mode(self.model, self.optimizers, training=True)
        seed_globals(self.run._stream_seed("noise"))

    def follow_schedule(self) -> None:
        while self.schedulers and self._scheduled < self.clock.steps_due:
            self._scheduled += 1
            for scheduler in self.schedulers:
                scheduler.step()

    def due_hooks(self, progress_before: float) -> list[Every]:
        return [hook for hook in self.job.arm.hooks or () if self._is_due(hook, progress_before)]

    def due_probes(self, progress_before: float) -> list[Probe]:
        """Every probe is due once training is over."""
        return [
            probe
            for probe, periods in self._probes.items()
            if self.clock.is_over or any(self._is_due(each, progress_before) for each in periods)
        ]

    def probe(self, probes: list[Probe]) -> None:
        for probe in probes:
            run_probe(probe, self.run, self.optimizers, self.problem.val)

    def is_validation_due(self, progress_before: float) -> bool:
        """Whether the history needs a score now. `finish` adds the last one."""
        if self._evaluations == 1 or self.clock.is_over:
            return False
        before, now = (
            share * self._evaluations + 1e-9 for share in (progress_before, self.clock.progress)
        )
        return int(now) > int(before)

    def validate(self) -> None:
        problem = self.problem
        with paused_for_evaluation(self.model, self.optimizers):
            batches = predictions(self.run, problem, problem.val)
            (value,) = score(problem.objective, self.track.main_metric, batches).values()
        self._history.append((self.clock.steps, value))

    def gradient_meter(self) -> GradientMeter:
        # Only a plain input has a row for each example: a graph's rows are its nodes.
        rows = None if self.problem.is_plain else lambda: self.run._last_taken
        return GradientMeter(self.model, rows=rows, compiled=bool(self.job.arm.compile))

    def has_diverged(self) -> bool:
        tensors = [each for param in self.params for each in (param, param.grad)]
        return any(
            each is not None and not each.is_sparse and not each.isfinite().all()
            for each in tensors
        )

    def finish(
        self, engine: Literal["batched", "loop"], gradient_evaluations: int, *, dead: bool = False
    ) -> RunRecord:
        """Scores the model. A `dead` run stopped early, on numbers that were not finite."""
        problem, run, metrics = self.problem, self.run, self.track.named_metrics
        on_val = on_test = dict.fromkeys(metrics, math.nan)
        outputs, groups = OutputSummary(), GroupScores(problem)
        if not dead:
            set_mode(self.model, self.optimizers, training=False)
            watched = outputs.watching(predictions(run, problem, problem.val), problem)
            on_val = score(problem.objective, metrics, watched)
            watched = groups.watching(predictions(run, problem, problem.test))
            on_test = score(problem.objective, metrics, watched)
        val, test = on_val[self.track.metric_name], on_test[self.track.metric_name]
        is_finite, noisy = math.isfinite(val), False
        if is_checked := is_finite and bool(self.request.repeat):
            again = predictions(run, problem, problem.val)
            noisy = digest_of(batch.outputs for batch in again) != outputs.digest
        clock, curve = self.clock, self.curve
        updates = clock.steps
        if dead:
            updates = round(updates * clock.total_steps / max(1, clock.steps_due))
            curve = [*curve, *[math.nan] * (CURVE_POINTS - len(curve))]
        return RunRecord(
            request=self.request,
            val=val,
            test=test,
            metrics={"val": on_val, "test": on_test},
            test_parts=groups.scores if problem.test_digest and math.isfinite(test) else (),
            test_digest=problem.test_digest,
            history=(*self._history, (updates, val)),
            engine=engine,
            digest=outputs.digest if is_finite else "diverged",
            constant_test=problem.constant_test,
            predicts_constant=is_finite and outputs.is_constant(problem),
            noisy_evaluation=noisy,
            sees_later_tokens=is_checked and not noisy and sees_later_tokens(run, problem),
            updates=updates,
            parameters=self._parameter_count(is_finite),
            samples=clock.for_whole_run(clock.consumed + run._side_samples, clock.consumed),
            gradient_evaluations=gradient_evaluations,
            logged=run._logged,
            curve=tuple(curve) if len(curve) == CURVE_POINTS else (),
        )

    def _parameter_count(self, can_predict: bool) -> int:
        """The trainable parameters or, if more, those that training set and predictions use.

        Frozen snapshots in an ensemble count. A pretrained backbone that never changes does not.
        """
        trainable = sum(param.numel() for param in self.params)
        if not (can_predict and self._may_copy_weights):
            return trainable
        used = parameters_in_prediction(self.run, self.problem)
        unchanged = {p for p in self._frozen_of(used) if _summary(p) in self._frozen}
        return max(trainable, sum(param.numel() for param in used - unchanged))

    @property
    def _may_copy_weights(self) -> bool:
        arm = self.job.arm
        return bool(arm.hooks or arm.step or arm.loss) and not arm.compile

    def _frozen_of(self, params: Iterable[nn.Parameter]) -> list[nn.Parameter]:
        return [param for param in params if self._may_copy_weights and not param.requires_grad]

    def _is_due(self, every: Every, progress_before: float) -> bool:
        return every.is_due(self.clock.steps, progress_before, self.clock.progress)


def fresh_model(arm: Arm, spec: Spec, cfg: Cfg) -> nn.Module:
    assert arm.model is not None
    if isinstance(arm.model, str):
        return build_model(arm.model, spec, cfg)
    model = arm.model(spec, copy_of(cfg))
    if not isinstance(model, nn.Module):
        raise InputError(
            f"An arm's model function must return an nn.Module, got a {type(model).__name__}."
        )
    check_calls(model)
    return model


def _claim(params: Params) -> Params:
    if not params:
        raise InputError("The model has no trainable parameters.")
    for name, param in params.named.items():
        if param in _parameters_in_use:
            raise InputError(
                f"The model's parameter {name!r} was already trained by another run. The model "
                "function must build a fresh model each time; use copy.deepcopy for a stored one."
            )
        _parameters_in_use[param] = True
    return params


def _summary(param: nn.Parameter) -> tuple[int, float]:
    """Enough to tell whether it changed, without keeping a copy."""
    return param.numel(), float(param.abs().sum())
