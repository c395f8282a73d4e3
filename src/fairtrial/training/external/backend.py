"""Backends for arms that do their own training."""

import inspect
import math
import os
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import chdir, suppress
from typing import Any

from fairtrial.core.errors import InputError, user_code
from fairtrial.core.records import CURVE_POINTS, RunRecord, RunRequest, Series
from fairtrial.core.seeding import run_seeded, stream_seed
from fairtrial.core.watched_cfg import copy_of, train_watched
from fairtrial.training.backend import Backend, Job, checkpoint_folder
from fairtrial.training.external.scores import HISTORY, JITTER, as_number
from fairtrial.training.inputs.watch import notes_inputs

_COSTS = ("parameters", "samples", "gradient_evaluations", "seconds", "peak_memory_bytes")


class ExternalBackend(Backend):
    """Calls the user's own training code once for each run, and reads the scores it reports."""

    watches_children = True

    def __init__(self, job: Job) -> None:
        if job.engine == "batched":
            raise InputError(f"The {job.role} arm does its own training, so it cannot be batched.")
        super().__init__(job)

    @abstractmethod
    def call(self, request: RunRequest) -> Any:
        """Train one run, and return what the user's code reported."""

    @notes_inputs
    def train(self, pack: Sequence[RunRequest], plan: None = None) -> list[RunRecord]:
        return [self._train_one(request) for request in pack]

    def _train_one(self, request: RunRequest) -> RunRecord:
        started = time.perf_counter()
        reported = self.call(request)
        return _record(request, reported, self._job.where(request), time.perf_counter() - started)


class FunctionBackend(ExternalBackend):
    """For `Arm(train=)`."""

    def _train_one(self, request: RunRequest) -> RunRecord:
        train = super()._train_one
        return train_watched(request, train) if request.repeat else train(request)

    def call(self, request: RunRequest) -> Any:
        train, where = self._job.arm.train, self._job.where(request)
        cfg = copy_of(request.cfg)
        cfg["draw"] = request.draw
        assert train is not None
        # The draw is left out of the seed, so that a function that ignores it can be detected.
        with (
            chdir(os.getcwd()),
            run_seeded(stream_seed(request.seed, "external")),
            user_code(where),
        ):
            if not self.keeps_checkpoint(None):
                return train(cfg, request.seed)
            with checkpoint_folder() as folder:
                return train(cfg, request.seed, checkpoint=folder)

    def keeps_checkpoint(self, plan: None) -> bool:
        """An argument with a default, such as `checkpoint="bert-base"`, means something else."""
        with suppress(KeyError, TypeError, ValueError):
            argument = inspect.signature(self._job.arm.train).parameters["checkpoint"]  # type: ignore[arg-type]
            return argument.default is argument.empty or argument.default is None
        return False


def _record(request: RunRequest, reported: Any, where: str, seconds: float) -> RunRecord:
    values = reported if isinstance(reported, Mapping) else {"val": reported}
    values = dict(values)
    history, noise = values.pop(HISTORY, []), values.pop(JITTER, None)
    numbers = {key: number for key in values if (number := as_number(values[key])) is not None}
    given = [key for key in ("val", "test") if key in values]
    if not given or any(key not in numbers for key in given):
        raise InputError(
            f'{where} must report numbers as {{"val": ..., "test": ...}}, '
            f"but gave {reported!r:.200}."
        )
    val, test = numbers[given[0]], numbers[given[-1]]
    logged = {key: Series() for key in numbers}
    for key, series in logged.items():
        series.add(numbers[key])
    costs: dict[str, Any] = {key: numbers[key] for key in _COSTS if key in numbers}
    return RunRecord(
        request=request,
        val=val,
        test=test,
        engine="external",
        single_score=len(given) == 1,
        digest=repr((val, test)),
        logged=logged,
        curve=_curve(values.get("curve")),
        history=tuple(history[place] for place in sorted(set(_even_places(len(history))))),
        jitter=noise,
        **{"seconds": seconds, **costs},
    )


def _curve(reported: Any) -> tuple[float, ...]:
    values = reported.tolist() if hasattr(reported, "tolist") else reported
    if not isinstance(values, list | tuple) or len(values) < 2:
        return ()
    numbers = (as_number(values[place]) for place in _even_places(len(values)))
    return tuple(math.nan if number is None else number for number in numbers)


def _even_places(length: int) -> list[int]:
    points = range(1, CURVE_POINTS + 1) if length else ()
    return [math.ceil(length * point / CURVE_POINTS) - 1 for point in points]
