"""Two steps before an arm's runs, to find its mistakes early and to measure its memory."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fairtrial.core.errors import InputError
from fairtrial.core.records import RunRequest
from fairtrial.core.space import continuous_ranges
from fairtrial.data.objective import score
from fairtrial.data.problem import problem_for
from fairtrial.training.backend import Job
from fairtrial.training.loop.evaluation import predictions
from fairtrial.training.loop.state import Training
from fairtrial.training.loop.trainer import Loop

try:
    from fairtrial.training.loop.memory import MemoryMeter
except ImportError:  # its base class is documented, but lies in a private module of PyTorch's
    MemoryMeter = nullcontext  # type: ignore[assignment,misc]

_ONE_THREAD_BYTES = 32 << 20
_DIFFERENCES = frozenset(
    [
        "sub",
        "subtract",
        "__sub__",
        "__rsub__",
        "mse_loss",
        "l1_loss",
        "smooth_l1_loss",
        "huber_loss",
    ]
)


@dataclass(frozen=True)
class Preflight:
    peak_memory_bytes: int | None
    needs_closure: bool

    @property
    def threads(self) -> int:
        is_small = (self.peak_memory_bytes or 0) <= _ONE_THREAD_BYTES
        return 1 if is_small else torch.get_num_threads()


def run_preflight(job: Job, request: RunRequest) -> Preflight:
    """The answer holds for all runs that differ from `request` in seed and continuous values."""
    ranges = continuous_ranges(job.arm.space)
    # Low enough for a learning rate to be stable.
    lowest = {key: each.clip(each.moved(each.centre, -3)) for key, each in ranges.items()}
    low = RunRequest(cfg={**request.cfg, **lowest}, seed=request.seed)
    assert job.track is not None
    problem_for(job.track, request.seed)  # loaded here, so as not to count as the run's memory
    with MemoryMeter() as memory, NoBroadcast(training=True):
        # The meters cannot see into a compiled model.
        loop = Loop(replace(job, arm=replace(job.arm, compile=None)), low, validates=False)
        loop.step()
        loop.step()
    _try_metrics(loop.training)
    return Preflight(memory.peak if memory else None, loop.needs_closure)


def _try_metrics(training: Training) -> None:
    problem, metrics = training.problem, training.track.named_metrics
    training.model.eval()
    # A function needs the whole split. For a built-in metric, one batch shows a wrong shape.
    functions = {name: metric for name, metric in metrics.items() if callable(metric)}
    batches = predictions(training.run, problem, problem.val)
    tried = list(batches if functions else islice(batches, 1))
    if len(functions) < len(metrics):
        problem.objective.check_shape(*tried[0])
    with NoBroadcast(training=False):
        score(problem.objective, functions, tried)


class NoBroadcast(TorchFunctionMode):
    """In `training`, only outputs against data count, so pairwise losses stay legal."""

    def __init__(self, *, training: bool) -> None:
        super().__init__()
        self._training = training

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _DIFFERENCES and len(args) >= 2:
            first, second = args[:2]
            if isinstance(first, Tensor) and isinstance(second, Tensor):
                self._check(first, second)
        return func(*args, **(kwargs or {}))

    def _check(self, first: Tensor, second: Tensor) -> None:
        row, column = sorted((tuple(first.shape), tuple(second.shape)), key=len)
        if len(row) != 1 or row[0] == 1 or column != (row[0], 1):
            return
        if not self._training or first.requires_grad != second.requires_grad:
            raise InputError(
                f"The {'loss' if self._training else 'metric'} subtracts tensors of shapes "
                f"{tuple(first.shape)} and {tuple(second.shape)}, which would broadcast to "
                f"{(row[0], row[0])}. Outputs and targets both have one column per target."
            )
