"""The interface of an executor, which trains packs of runs in other processes or on other machines.

New executors are registered in `execution/registry.py`.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from fairtrial.core.options import RunOptions

Reply = dict[str, Any]
"""Plain JSON; see `replies`."""


class Identity(NamedTuple):
    """Names a pack's runs from one trial to the next, by their keys in the store."""

    name: str
    folder: str
    """For its checkpoint."""
    may_resume: bool
    """False if what an earlier trial left is not to be trusted."""


class Call(NamedTuple):
    """Asks a worker for `function(job, *args)`. With no function, it only loads the job."""

    function: Callable[..., Any] | None
    args: tuple[Any, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Task:
    """A pack of runs or a `Call`, serialised. `WorkerProcess.train` turns it into a reply."""

    trial: str
    """New each time that a trial is started or resumed."""
    job: str
    """The name of the job's shipment, which a worker loads once."""
    pack: bytes
    identity: Identity | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    """A short hash of each environment variable of the trial's process."""
    reports_caches: bool = False
    """A later trial may read the reply, so it lists all that the run may have depended on."""
    where: str
    """Names the runs in error messages."""
    threads: int = 1
    needs_gpu: bool | None = False
    """None for an arm that trains itself, and so chooses its own device."""
    timeout: float | None = None


class Executor(ABC):
    is_remote: ClassVar[bool] = False
    """Whether tasks may run on other machines. Preflight checks then go there too."""
    announce: Callable[[str], None] = staticmethod(lambda _: None)
    """Tells the user something. It is set once the executor has started."""

    @classmethod
    def device(cls, options: RunOptions) -> str | None:
        """The device on its machines, or None if this machine's hardware decides."""
        return None

    @classmethod
    def most_threads(cls, options: RunOptions) -> int:
        """The threads that one run may use there."""
        return sys.maxsize

    @classmethod
    @abstractmethod
    def is_chosen(cls, options: RunOptions) -> bool:
        """Whether the options ask for this executor. Raises `InputError` if its own are wrong."""

    @classmethod
    @abstractmethod
    def start(cls, options: RunOptions) -> Self:
        """Make the executor. It is called when the first run has to be trained."""

    @abstractmethod
    def has_room(self, task: Task, running: list[Task]) -> bool:
        """Whether `task` may be submitted now. It must be true if nothing is running."""

    @abstractmethod
    def submit(self, task: Task, shipment: bytes) -> "Future[Reply]":
        """Start a task. If its process or node is lost, the executor tries it again."""

    @abstractmethod
    def close(self) -> None:
        """Cancel all tasks, and end every process that was started for them."""
