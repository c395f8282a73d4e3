"""The interface of a backend, which turns requests for runs into their records."""

import os
import platform
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from fairtrial.core.arm import Arm
from fairtrial.core.checkout import Checkout
from fairtrial.core.prediction import Prediction
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.vocabulary import Direction, EngineName

if TYPE_CHECKING:
    from fairtrial.data.track import Track

# These reach a run through its configuration or its command, or not at all.
_NOT_ARM_CODE = (
    "name",
    "space",
    "off",
    "command",
    "output",
    "inputs",
    "cwd",
    "ref",
    "writable",
    "sealed",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """What all the runs of one arm have in common."""

    role: str
    """What messages call the arm: `baseline`, `idea` or a control's name."""
    arm: Arm
    """With everything inherited filled in."""
    track: "Track | None"
    direction: Direction
    predictions: Sequence[Prediction] = ()
    engine: EngineName = "auto"
    device: str = "cpu"
    widest: int | None = None
    """The most runs to train at once, after a GPU ran out of memory."""
    seeds_at_once: int | None = None
    """How many seeds the trial's design trains together, if known. Too few are not batched."""
    is_stored: bool = False
    """Its runs go to a store, so their records list the files that they read."""
    checkout: Checkout | None = None
    """The copy of the arm's git revision."""
    logs: str | None = None
    """The folder for the output of a command's runs."""

    @property
    def length_key(self) -> str:
        """The key of the configuration that says how long a run trains."""
        return self.track.length_key if self.track else "epochs"

    def where(self, request: RunRequest) -> str:
        return f"The {self.role} arm ({request.describe()})"


class Placement(NamedTuple):
    """The details of batching and threading that decide a run's rounding."""

    width: int = 1
    slot: int = 0
    stepping: str = "separate"
    threads: int = 1


class Backend(ABC):
    """Trains the runs of one job. `training/registry.py` chooses the subclass.

    The defaults describe a backend that calls the user's own training code once for each run.
    """

    libraries: ClassVar[tuple[str, ...]] = ()
    """What it trains with, apart from NumPy. Stored runs and workers must have the same builds."""
    manages_device: ClassVar[bool] = False
    """It trains on `job.device`, and can start again with less when a GPU runs out of memory."""
    applies_draw: ClassVar[bool] = False
    """It reseeds the batch order from a request's `draw`. Otherwise the user's code has to."""
    can_probe: ClassVar[bool] = False
    """It can call a prediction's probe during training."""
    counts_updates: ClassVar[bool] = False
    """Its records have the number of optimiser updates."""
    allows_fractional_epochs: ClassVar[bool] = False
    can_use_automatic_workers: ClassVar[bool] = False
    """Its runs may go to workers that the user did not ask for. The user's own training code may
    not, since it may hold a GPU or write files."""
    has_fixed_folder: ClassVar[bool] = False
    """Nothing can change the files in `folder` while it trains."""
    watches_children: ClassVar[bool] = False
    """The files that its runs' Python subprocesses read are noted too."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.run_check: Callable[..., Any] = lambda function, *args: function(job, *args)
        """Any training outside `train` goes through this, which a cluster sends to its nodes."""
        self.most_threads = sys.maxsize

    @property
    def batches(self) -> bool:
        """Whether it may train several runs at once."""
        return False

    @classmethod  # noqa: B027
    def check(cls, arm: Arm, role: str) -> None:
        """Raise `InputError` for an arm that cannot work, before anything is trained."""

    def warm_up(self) -> None:  # noqa: B027
        """Do slow imports now, so that they do not count against a run's timeout."""

    # Training

    def pack(self, requests: Sequence[RunRequest]) -> list[list[RunRequest]]:
        """Group requests into packs, which train together. No result depends on the grouping."""
        return [[request] for request in requests]

    def keeps_checkpoint(self, plan: Any) -> bool:
        """Whether a run with this plan uses `CHECKPOINT_FOLDER`."""
        return False

    def plan(self, request: RunRequest) -> Any:
        """What another process must pass to `train`, to train this request's pack the same way."""
        return None

    @abstractmethod
    def train(self, pack: Sequence[RunRequest], plan: Any = None) -> list[RunRecord]:
        """One record for each request of a pack, in order. Decorate it with `notes_inputs`."""

    # What a run's cache key depends on, apart from its request

    @property
    def is_stored(self) -> bool:
        return self._job.is_stored

    def code(self) -> list[tuple[str, object]]:
        """The functions and values that every run uses, by name."""
        return fields_except(self._job.arm, _NOT_ARM_CODE)

    def data_source(self) -> object:
        """The user's code that makes the data, which a worker needs too."""
        return None

    def data(self, seed: int) -> tuple[object, ...]:
        """The examples that a run on this seed sees, as far as they are known."""
        return ()

    def command(self) -> list[str]:
        """The arguments of the program that each run starts, with their placeholders."""
        return []

    def output_file(self) -> str | None:
        """A file that runs write, so that it is not taken for an input."""
        return None

    def folder(self) -> str:
        """The working directory of its runs. A command is keyed on the git tree around it."""
        return os.getcwd()

    def scripts(self) -> list[str]:
        """The Python files that a command names, which must be the same on another machine."""
        paths = (
            os.path.join(self.folder(), part) for part in self.command() if part.endswith(".py")
        )
        return list(filter(os.path.isfile, paths))

    def named_paths(self, request: RunRequest) -> list[str]:
        """The values given to a run that may be paths. Those that exist count as its inputs."""
        values = (value for value in request.cfg.values() if isinstance(value, str | os.PathLike))
        return [os.path.join(self.folder(), value) for value in values if os.fspath(value)]

    def environment(self) -> list[object]:
        """The hardware and the settings that decide rounding."""
        return [platform.machine()]

    def placement(self, request: RunRequest) -> Placement:
        """Where the run trains. It depends on the request alone, never on the rest of its pack."""
        return Placement()


def fields_except(owner: Any, left_out: Sequence[str]) -> list[tuple[str, object]]:
    return [
        (field.name, getattr(owner, field.name))
        for field in fields(owner)
        if field.name not in left_out
    ]


def probes_of(job: Job) -> list[tuple[object, float | None]]:
    return [(each.probe, each.every) for each in job.predictions if each.probe]


SCRATCH_VARIABLE = "FAIRTRIAL_TMPDIR"
"""Where a worker's runs get temporary folders. It is removed even if the worker is killed."""

CHECKPOINT_FOLDER: ContextVar[Path | None] = ContextVar("checkpoint_folder", default=None)
"""It survives an interruption, and is empty unless the run resumes. None if it is not stored."""


@contextmanager
def checkpoint_folder() -> Iterator[Path]:
    """The run's folder, or a temporary one if the run is not stored."""
    with tempfile.TemporaryDirectory(prefix="fairtrial-", dir=os.getenv(SCRATCH_VARIABLE)) as spare:
        yield CHECKPOINT_FOLDER.get() or Path(spare)
