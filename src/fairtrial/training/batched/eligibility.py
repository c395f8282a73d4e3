"""Which runs can be batched, how many a batch holds, and how the engine declines the rest."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, NoReturn

from fairtrial.core.records import RunRequest
from fairtrial.core.space import continuous_ranges
from fairtrial.data.problem import Problem
from fairtrial.training.backend import Job
from fairtrial.training.loop.preflight import Preflight

# By the bytes of one run. Larger runs gain as much in a narrower batch, whose empty places cost
# less. Beyond the last, a run's own kernels keep a core busy, and a batch only spills the cache.
_CPU_WIDTHS = {1 << 20: 16, 2 << 20: 8, 3 << 20: 4}
_GPU_WIDTH, _GPU_BATCH_BYTES = 128, 4 << 30
# The fewest seeds at once for a batch of 4, and for a wider one. Empty places cost as much as runs,
# and the check costs about three runs, which a search over a range spreads over many more.
_FEWEST_SEEDS = {"with ranges": (4, 8), "without": (12, 12)}

_READS_VALUE = "it reads a tensor's value in Python, as with .item(), float() or .numpy()"
_OWN_FUNCTION = "it uses a torch.autograd.Function that does not support torch.vmap"
_KNOWN_FAILURES = {
    "data-dependent control flow": "it branches on a tensor's value (torch.where can be batched)",
    ".item()": _READS_VALUE,
    "doesn't have storage": _READS_VALUE,
    "dynamic shape": "it makes a tensor whose shape depends on values, as indexing by a mask does",
    "setup_context": _OWN_FUNCTION,
    "does not have vmap support": _OWN_FUNCTION,
    "There is a performance drop": "it uses an operation that PyTorch cannot batch",
    "Batching rule not implemented": "it uses an operation that PyTorch cannot batch",
    "does not require grad": "it computes gradients inside its loss or forward pass",
    "requires_grad_()": "it computes gradients inside its loss or forward pass",
    "inplace arithmetic": "it writes each run's values in place into a tensor that all would share",
}


def require_plain(job: Job, problem: Problem, preflight: Preflight) -> None:
    arm = job.arm
    obstacles = {
        "its optimiser needs a closure": preflight.needs_closure,
        "it has its own step": arm.step,
        "it accumulates gradients": (arm.accumulate or 1) > 1,
        f"it trains in {arm.precision}": arm.precision not in (None, "float32"),
        "its model is compiled": arm.compile,
        "its inputs are not one tensor of a fixed shape": not problem.is_plain,
    }
    for reason, applies in obstacles.items():
        if applies:
            raise Unbatchable(reason)


def batch_width(job: Job, run_bytes: int | None) -> int:
    if run_bytes is None:
        raise Unbatchable("its memory cannot be measured with this version of PyTorch")
    if job.widest == 1:
        raise Unbatchable("a batch of runs does not fit in the GPU's memory")
    if job.device == "cpu":
        width = next((width for most, width in _CPU_WIDTHS.items() if run_bytes <= most), 1)
    else:
        width = min(_GPU_WIDTH, 1 << max(0, (_GPU_BATCH_BYTES // run_bytes).bit_length() - 1))
    if width < 4 and job.engine == "auto":
        raise Unbatchable(
            f"one run is large enough ({run_bytes / 1e6:.1f} MB) that batching would be no faster"
        )
    if job.engine == "auto" and job.device == "cpu" and job.seeds_at_once is not None:
        narrow, wide = _FEWEST_SEEDS[
            "with ranges" if continuous_ranges(job.arm.space) else "without"
        ]
        if job.seeds_at_once < narrow:
            raise Unbatchable("too few runs train at once for batching to be faster")
        width = width if job.seeds_at_once >= wide else 4
    return max(4, min(width, job.widest or width))


@dataclass(frozen=True)
class BatchLayout:
    """How the runs of one kind are batched."""

    width: int
    stepping: Literal["shared", "separate"]
    """One stock optimiser steps for all runs, or each run's own steps in turn."""

    def slot(self, request: RunRequest) -> int:
        return (request.seed + int(request.lane * self.width)) % self.width


class Unbatchable(BaseException):
    """These runs need the loop. The message continues "it was not batched because ...".

    It is raised from inside users' hooks, so it is no `Exception`, which they might catch.
    """


class Tripwire:
    """Stands in for something that is not each run's own while they train together."""

    _reason: str

    def __init__(self, reason: str) -> None:
        object.__setattr__(self, "_reason", reason)

    def _trip(self, *_: object) -> NoReturn:
        raise Unbatchable(self._reason)

    __getattr__ = __setattr__ = __getitem__ = __setitem__ = __contains__ = _trip
    __iter__ = __len__ = __bool__ = _trip


@contextmanager
def refusing_on_error() -> Iterator[None]:
    """Any failure sends the runs to the loop, which gives the result or the true error."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", message="There is a performance drop")
            yield
    except Exception as error:
        raise refusal_for(error) from error


def refusal_for(error: Exception) -> Unbatchable:
    """Say what went wrong in the user's terms, where PyTorch's message is a known one."""
    message = str(error).strip()
    for sign, reason in _KNOWN_FAILURES.items():
        if sign in message:
            return Unbatchable(reason)
    detail = message.partition("\n")[0].partition(". ")[0][:160]
    return Unbatchable(f"its code fails when runs are batched ({type(error).__name__}: {detail})")
