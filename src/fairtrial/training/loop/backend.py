"""What the backends that train on a track have in common: the plain loop, and batches of runs."""

import torch

from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.space import continuous_ranges
from fairtrial.core.watched_cfg import train_watched
from fairtrial.data.problem import problem_for
from fairtrial.training.backend import Backend, Job, fields_except
from fairtrial.training.loop.checkpoints import run_with_checkpoints
from fairtrial.training.loop.trainer import Loop
from fairtrial.training.numerics import hardware

# Raise it with any change to the record of a run on a track, to retire those that are stored.
_LOOP_VERSION = 2
# These reach a run through its configuration or its data, or not at all.
_NOT_TRACK_CODE = (
    "name",
    "domain",
    "notes",
    "space",
    "model",
    "recipe",
    "data",
    "options",
    "is_as_built",
    "resplits",
)


class TrackBackend(Backend):
    libraries = ("torch",)
    manages_device = True
    applies_draw = True
    can_probe = True
    counts_updates = True
    allows_fractional_epochs = True
    can_use_automatic_workers = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.track is not None
        self._track = job.track

    @property
    def batches(self) -> bool:
        return self._job.engine != "loop"

    def warm_up(self) -> None:
        torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports for seconds

    def code(self) -> list[tuple[str, object]]:
        return [*super().code(), *fields_except(self._track, _NOT_TRACK_CODE)]

    def data_source(self) -> object:
        return self._track.data

    def data(self, seed: int) -> tuple[object, ...]:
        problem = problem_for(self._track, seed)
        return problem.sources, problem.val, problem.test

    def environment(self) -> list[object]:
        job = self._job
        # A batched loss gets these hyperparameters as tensors, which round differently.
        as_tensors = sorted(continuous_ranges(job.arm.space))
        return [_LOOP_VERSION, job.device, hardware(job.device), job.engine, as_tensors]


def train_on_loop(job: Job, request: RunRequest) -> RunRecord:
    """A repeated run also finds the keys of its configuration that no code reads."""

    def train(request: RunRequest) -> RunRecord:
        return run_with_checkpoints(lambda: Loop(job, request))

    return train_watched(request, train) if request.repeat else train(request)
