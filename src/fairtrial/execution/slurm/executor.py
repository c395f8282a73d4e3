"""Puts tasks in the queue, and keeps enough Slurm jobs running to work through it."""

import functools
import math
import os
import re
import threading
import time
import uuid
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fairtrial.core.errors import InputError, UserCodeError
from fairtrial.core.locks import Locks
from fairtrial.core.options import RunOptions
from fairtrial.execution import replies
from fairtrial.execution.interface import Executor, Reply, Task
from fairtrial.execution.slurm import commands, node, settings
from fairtrial.execution.slurm.queue import Queue, pause

_MOST_TASKS = 1000
_MOST_LOSSES = 5
_MOST_FALSE_STARTS = 3
_SECONDS_FOR_A_JOB = 30
"""A further job is requested only for this much waiting work."""
_PATIENCE_SECONDS, _RETRY_SECONDS = 600, 60
# Waiting cannot mend these.
_MISTAKE = re.compile(
    "invalid|unrecognized|not available|can ?not be satisfied|denied|not permitted|must|exceed",
    re.IGNORECASE,
)
_USUAL_REASONS = ("None", "Priority", "Resources", "JobArrayTaskLimit", "BeginTime")


@dataclass
class _Pending:
    task: Task
    future: "Future[Reply]" = field(default_factory=Future)
    losses: int = 0


class Slurm(Executor):
    is_remote = True

    def __init__(self, options: RunOptions) -> None:
        commands.require_slurm()
        self._options, self._files = options, ExitStack()
        setup = settings.setup_of(options)
        try:
            self._queue = Queue(self._own_folder(), setup)
            self._family = f"fairtrial-{settings.short_hash(str(self._queue.folder))}"
            self._name = f"{self._family}-{setup}"
            if options.fresh:
                self._cancel_jobs()
                self._queue.close(keep_replies=False)
            self._queue.open()
        except OSError as error:
            raise _unusable(error) from None
        # Claims are read first, since a job writes its reply before it gives up its claim.
        self._inherited = {claim.name for claim in self._queue.claims()} | self._queue.finished()
        """The tasks that an earlier trial's jobs hold or have finished."""
        self._pending: dict[str, _Pending] = {}
        self._shipped: set[str] = set()
        self._said: set[str] = set()
        self._failure: Reply | None = None
        self._jobs = self._false_starts = self._trained = 0
        self._seconds, self._most_at_once = 0.0, options.slurm_jobs
        self._opened = self._last_event = self._last_task = self._last_answer = time.monotonic()
        self._last_look = self._last_refusal = -math.inf
        self._lock, self._wake, self._is_closed = threading.RLock(), threading.Event(), False
        self._watcher = threading.Thread(target=self._watch, name="fairtrial-slurm", daemon=True)
        self._watcher.start()

    @classmethod
    def is_chosen(cls, options: RunOptions) -> bool:
        settings.check(options)
        return options.slurm is not None

    @classmethod
    def device(cls, options: RunOptions) -> str:
        return "cuda" if settings.has_gpus(options) and options.device != "cpu" else "cpu"

    @classmethod
    def most_threads(cls, options: RunOptions) -> int:
        return options.slurm_cpus

    @classmethod
    def start(cls, options: RunOptions) -> Self:
        return cls(options)

    def has_room(self, task: Task, running: list[Task]) -> bool:
        """Whole rounds are queued, so that the jobs go on if this process is killed."""
        return len(running) < _MOST_TASKS

    def submit(self, task: Task, shipment: bytes) -> "Future[Reply]":
        task = replace(task, reports_caches=task.identity is not None)
        pending = _Pending(task)
        with self._lock:
            if self._failure is not None:
                pending.future.set_result(self._failure)
                return pending.future
            if self._inherited:
                self._say("Found Slurm jobs of an interrupted trial. Their runs will be used.")
            name = self._name_for(task)
            try:
                if task.job not in self._shipped:
                    self._queue.put_shipment(task.job, shipment)
                    self._shipped.add(task.job)
                if name not in self._inherited:
                    self._queue.put(name, task)
            except OSError as error:
                raise _unusable(error) from None
            self._pending[name] = pending
            self._last_event = self._last_task = time.monotonic()
        self._wake.set()
        return pending.future

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        with self._files:
            try:
                self._watcher.join()  # it may be submitting jobs
            finally:
                self._cancel_jobs()
                self._queue.close(keep_replies=True)

    def _name_for(self, task: Task) -> str:
        """A name that a resumed trial would give it too, if there is one and it is free."""
        if (identity := task.identity) is None or identity.name in self._pending:
            return uuid.uuid4().hex
        is_taken = identity.name in self._inherited and not identity.may_resume
        return uuid.uuid4().hex if is_taken else identity.name

    def _own_folder(self) -> Path:
        """The first that no living trial has locked, since trials may share a store."""
        parent = Path(self._options.out or self._options.store or "runs").resolve()
        parent.mkdir(parents=True, exist_ok=True)
        number = self._files.enter_context(closing(Locks(parent / "slurm.locks"))).take_first_free()
        folder = parent / ("slurm" if number == 1 else f"slurm-{number}")
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def _cancel_jobs(self) -> None:
        for name in sorted({self._name, *(job.name for job in commands.jobs(self._family) or ())}):
            if not commands.cancel(name):
                self.announce(f"Slurm did not answer. Cancel the jobs with: scancel -n {name}")

    def _watch(self) -> None:
        try:
            while not self._is_closed:
                if self._pending:
                    self._collect()
                if self._pending and self._is_time_to_look():
                    self._look_after_jobs()
                self._wake.wait(pause(time.monotonic() - self._last_event))
                self._wake.clear()
        except Exception as error:
            with self._lock:
                self._failure = replies.failure(
                    _unusable(error) if isinstance(error, OSError) else error
                )
                for name in list(self._pending):
                    self._pending.pop(name).future.set_result(self._failure)

    def _collect(self) -> None:
        with self._lock:
            for name in self._queue.finished() & self._pending.keys():
                reply, pending = self._queue.take_reply(name), self._pending[name]
                if reply and name in self._inherited:
                    reply = replies.adopted(reply, pending.task.variables)
                self._inherited.discard(name)
                if not reply:
                    self._queue.put(name, pending.task, first=True)
                    continue
                if "records" in reply:
                    self._trained += 1
                    self._seconds += reply["seconds"]
                self._false_starts, self._last_event = 0, time.monotonic()
                self._pending.pop(name).future.set_result(reply)

    def _is_time_to_look(self) -> bool:
        """Ask Slurm less often as the trial goes on, since others share its controller."""
        now = time.monotonic()
        if now - self._last_task < 0.2 and len(self._pending) < self._options.slurm_jobs:
            return False  # a round is still being queued, and should be one array
        is_short = self._jobs < self._jobs_needed() and now - self._last_refusal > _RETRY_SECONDS
        interval = 1 if is_short else min(max((now - self._opened) / 20, 1), 30)
        return now - self._last_look > interval

    def _jobs_needed(self) -> int:
        """One for each task, unless the tasks have proved so short that they should share."""
        needed = min(len(self._pending), self._options.slurm_jobs)
        if self._trained and needed:
            seconds = len(self._pending) * self._seconds / self._trained
            return min(needed, max(1, math.ceil(seconds / _SECONDS_FOR_A_JOB)))
        return needed

    def _look_after_jobs(self) -> None:
        claims = self._queue.claims()  # before the jobs, so that a new job is not taken for lost
        jobs = commands.jobs(self._family)
        self._last_look = time.monotonic()
        if jobs is None:
            self._last_refusal = self._last_look
            if not self._jobs and self._last_look - self._last_answer > _PATIENCE_SECONDS:
                raise InputError("Slurm does not answer. Check that squeue works here.")
            self._say("Slurm does not answer. Waiting, and trying again.")
            return
        self._last_answer = self._last_look
        holders = {job.holder for job in jobs}
        for claim in claims:
            if claim.holder not in holders:
                self._queue.release(claim)
                self._try_again(claim.name)
        for job in jobs:
            if job.state == "PENDING" and job.reason not in _USUAL_REASONS:
                self._say(f"Slurm holds a job back, and gives the reason {job.reason}.")
        self._jobs = sum(job.name == self._name for job in jobs)
        self._collect()
        if (lacking := self._jobs_needed() - self._jobs) > 0 and not self._is_closed:
            self._request(min(lacking, self._most_at_once))

    def _try_again(self, name: str) -> None:
        """The job that held this task was pre-empted, cancelled, timed out or lost."""
        with self._lock:
            if name in self._queue.finished():
                return
            self._inherited.discard(name)
            if (pending := self._pending.get(name)) is None:
                return
            self._false_starts = 0
            pending.losses += 1
            if pending.losses < _MOST_LOSSES:
                self._queue.put(name, pending.task, first=True)
                return
            message = (
                f"{pending.task.where} lost its Slurm job {_MOST_LOSSES} times. It may need more "
                f"--slurm-time or --slurm-memory. {self._logs()}"
            )
            self._pending.pop(name).future.set_result(replies.failure(UserCodeError(message)))

    def _request(self, jobs: int) -> None:
        self._false_starts += not self._jobs
        if self._false_starts > _MOST_FALSE_STARTS:
            raise InputError(
                f"Slurm's jobs ended {_MOST_FALSE_STARTS} times without taking a run. The nodes "
                f"need this Python, and {self._queue.folder} at the same path. {self._logs()}"
            )
        serve = functools.partial(node.serve, self._queue, self._options.slurm_cpus)
        options = {**settings.sbatch_options(self._options), "job_name": self._name}
        try:
            commands.submit(serve, jobs, options, self._queue.folder / "logs")
        except InputError as refusal:
            if not self._jobs and _MISTAKE.search(str(refusal)):
                raise
            # Such as a limit on each user's jobs, or a busy controller. Fewer jobs may get through.
            self._false_starts -= not self._jobs
            self._last_refusal, self._most_at_once = time.monotonic(), max(1, jobs // 2)
            self._say(f"{refusal} Waiting, and trying again.")
        else:
            self._jobs += jobs

    def _logs(self) -> str:
        folder = self._queue.folder / "logs"
        newest = max(folder.glob("*.out"), key=os.path.getmtime, default=None)
        if newest is None:
            return f"No job wrote a log to {folder}."
        return f"{newest} ends:\n{newest.read_text(errors='replace')[-1000:].strip()}"

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self.announce(message)


def _unusable(error: OSError) -> InputError:
    return InputError(f"Cannot use {error.filename} for Slurm's queue: {error.strerror}.")
