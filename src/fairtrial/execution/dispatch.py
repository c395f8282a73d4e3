"""Trains each pack of runs here or on an executor, and yields outcomes as they finish."""

import functools
import re
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from typing import Any, NamedTuple

from fairtrial.core.errors import UserCodeError
from fairtrial.core.options import RunOptions
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.execution import replies
from fairtrial.execution.checkpoints import train_resumably, variable_hashes
from fairtrial.execution.codec import decode
from fairtrial.execution.interface import Call, Executor, Identity, Reply, Task
from fairtrial.execution.local import LocalWorkers
from fairtrial.execution.registry import chosen_executor
from fairtrial.execution.replies import Outcome, Unshippable
from fairtrial.execution.shipping import Shipper
from fairtrial.execution.worker_count import (
    START_SECONDS,
    WorkerEstimate,
    cores,
    most_workers,
    state_of,
)
from fairtrial.training.backend import Backend, Job
from fairtrial.training.device_memory import OutOfDeviceMemory
from fairtrial.training.inputs.hook import unwatched
from fairtrial.training.inputs.watch import EVER_READ

_SLOW_SECONDS = 10


class Work(NamedTuple):
    job: Job
    backend: Backend
    pack: Sequence[RunRequest]
    identity: Identity | None = None
    """None if the runs are not stored."""


Running = dict["Future[Reply]", tuple[Work, Task]]


class Dispatcher:
    def __init__(self, options: RunOptions, announce: Callable[[str], None]) -> None:
        self._options, self._announce = options, announce
        self._chosen = chosen_executor(options)
        """If the user chose none, local workers may be started automatically."""
        self._executor: Executor | None = None
        self._trial, self._variables = uuid.uuid4().hex, variable_hashes()
        EVER_READ.clear()
        self._shipper, self._estimate = Shipper(), WorkerEstimate()
        self._shipments: dict[Job, tuple[str, bytes]] = {}
        self._warming: list[Future[Reply]] = []
        self._width = 1
        """How many automatic workers may be busy at once."""
        self._may_leave: dict[Job, bool] = {}
        """For automatic workers: whether one of the job's packs showed that it is safe to send."""
        self._should_suggest_workers = options.workers is None

    def close(self) -> None:
        executor, self._executor = self._executor, None
        self._warming, self._width = [], 1
        if executor is not None:
            executor.close()

    @property
    def width(self) -> int:
        """How many packs train at once on this machine."""
        return self._options.workers or self._width

    def shares_gpus(self, job: Job) -> bool:
        """Whether other workers may be holding the memory that one of the job's runs lacks."""
        return job.device != "cpu" and self.width > 1

    def expect(self, job: Job, seconds: float) -> None:
        """An estimate from a short run is rough, so only a slow job's counts."""
        if seconds > 2 * START_SECONDS:
            self._estimate.note(job, seconds)

    def admit(self, job: Job, backend: Backend) -> None:
        """Call it before the backend is asked anything, since it may then train a few steps."""
        if self._chosen is None:
            return
        if self._chosen.is_remote:
            backend.run_check = functools.partial(self._call, job, backend)
            backend.most_threads = self._chosen.most_threads(self._options)
        elif job.device != "cpu":  # or this process would keep memory on the first worker's GPU
            backend.run_check = functools.partial(self._call, job, backend)
        elif backend.libraries:  # the workers import them while this process runs the preflight
            self._warm_up(job, backend, min(self._options.workers or 1, cores()))

    def train(self, works: Iterable[Work]) -> Iterator[tuple[Work, Outcome]]:
        """Yield each pack and its outcome, in any order. If you stop early, call `close`."""
        waiting = deque(works)
        left = Counter(work.job for work in waiting if self._is_movable(work))
        running: Running = {}
        while waiting or running:
            if (work := _take_next(waiting, running)) is None:
                yield from self._finished(running, waiting)
                continue
            if self._is_movable(work):
                self._add_workers(work, left)
                left[work.job] -= 1
                self._estimate.note_start(work.job)
            if (task := self._task(work)) is not None:
                while not self._has_room(task, running):
                    yield from self._finished(running, waiting)
                running[self._submit(work.job, task)] = work, task
            elif self._is_movable(work) and self._is_time_to_check(work.job):
                yield work, self._check_workers(work, waiting, running, left)
            else:
                yield work, self._train_here(work)

    def _has_room(self, task: Task, running: Running) -> bool:
        if not self._chosen and len(running) >= self._width:
            return False
        return self._started().has_room(task, [each for _, each in running.values()])

    def _started(self) -> Executor:
        if self._executor is None:
            if self._chosen:
                self._executor = self._chosen.start(self._options)
            else:
                self._executor = LocalWorkers(most_workers(), cores())
            self._executor.announce = self._announce
        return self._executor

    def _submit(self, job: Job, task: Task) -> "Future[Reply]":
        return self._started().submit(task, self._shipments[job][1])

    def _finished(self, running: Running, waiting: deque[Work]) -> Iterator[tuple[Work, Outcome]]:
        done, _ = wait(running, return_when=FIRST_COMPLETED)
        # Finished runs first, so that they are kept even if another ends the trial.
        for future in sorted(done, key=lambda each: "records" not in each.result()):
            work, _ = running.pop(future)
            try:
                outcome = replies.opened(future.result(), work.pack)
            except Unshippable:
                if self._chosen:
                    raise
                self._may_leave[work.job] = False
                waiting.appendleft(work)
            else:
                yield work, outcome

    def _train_here(self, work: Work) -> Outcome:
        cpu, wall = time.process_time(), time.monotonic()
        try:
            records = train_resumably(work.backend, work.pack, None, work.identity, self._variables)
        except (UserCodeError, OutOfDeviceMemory) as error:
            return error
        if self._is_movable(work):
            self._estimate.note(work.job, time.process_time() - cpu)
        elif self._should_suggest_workers and time.monotonic() - wall > _SLOW_SECONDS:
            self._suggest_workers(work)
        return records

    def _suggest_workers(self, work: Work) -> None:
        if not work.backend.can_use_automatic_workers or work.job.device != "cpu":
            self._should_suggest_workers = False
            self._announce(
                f"The {work.job.role} arm trains one run at a time. If its runs can share this "
                "machine, --workers N trains N at once, and shares the GPUs among them."
            )

    # Workers that the user did not ask for

    def _is_movable(self, work: Work) -> bool:
        """Whether the pack may go to automatic workers."""
        job, first = work.job, work.pack[0]
        if self._chosen or self._options.workers is not None or job.device != "cpu":
            return False
        if not work.backend.can_use_automatic_workers:
            return False
        # Timed runs stay where nothing competes, and probed ones call code that was not watched.
        if first.alone or first.probed or not self._may_leave.get(job, True):
            return False
        return work.backend.placement(first).threads == 1

    def _add_workers(self, work: Work, left: Counter[Job]) -> None:
        self._width = max(self._width, self._estimate.workers(left))
        if self._width > 1:
            try:
                self._warm_up(work.job, work.backend, min(self._width, left.total()))
            except Unshippable:
                self._may_leave[work.job] = False

    def _is_time_to_check(self, job: Job) -> bool:
        """Short packs go on here until a worker has started, so that nothing waits for it."""
        is_warm = any(future.done() for future in self._warming)
        return bool(self._warming) and (is_warm or self._estimate.is_slow(job))

    def _check_workers(
        self, work: Work, waiting: deque[Work], running: Running, left: Counter[Job]
    ) -> Outcome:
        """Train a pack both here and on a worker. The job may leave if both give the same bits.

        That catches what is not sent, such as a patched library. Meanwhile the other workers start
        on the job's next packs, whose results are dropped if the check fails.
        """
        job = work.job
        before = state_of(job, work.backend)
        self._may_leave[job] = before is not None
        if (task := self._task(work._replace(identity=None))) is None:
            return self._train_here(work)
        copy, early = self._submit(job, task), {}
        alike = (each for each in waiting if each.job is job and self._is_movable(each))
        for each in islice(alike, max(0, self._width - 2 - len(running))):
            if (task := self._task(each._replace(identity=None))) is not None:  # no checkpoints yet
                early[self._submit(job, task)] = each, task
        outcome = self._train_here(work)
        self._may_leave[job] &= before == state_of(job, work.backend) and _agree(copy, outcome)
        if self._may_leave[job]:
            running.update(early)
            sent = {id(each) for each, _ in early.values()}
            for _ in range(len(waiting)):
                if id(each := waiting.popleft()) not in sent:
                    waiting.append(each)
            left[job] -= len(sent)
        return outcome

    # Tasks

    def _task(self, work: Work) -> Task | None:
        """The work as a task for the executor, or None if it trains in this process."""
        job, backend, pack = work.job, work.backend, work.pack
        if not self._chosen and not (self._may_leave.get(job) and self._is_movable(work)):
            return None
        try:
            name = self._shipped(job, backend)
            contents = self._shipper.value((pack, backend.plan(pack[0])), job.role)
        except Unshippable:
            if self._chosen:
                raise
            self._may_leave[job] = False
            return None
        placement, timeout = backend.placement(pack[0]), self._options.timeout
        others = f", in a batch of {len(pack)} runs," if len(pack) > 1 else ""
        return Task(
            trial=self._trial,
            job=name,
            pack=contents,
            identity=work.identity,
            variables=self._variables,
            where=job.where(pack[0]) + others,
            threads=placement.threads,
            needs_gpu=job.device != "cpu" if backend.manages_device else None,
            timeout=timeout and timeout * placement.width,
        )

    def _warm_up(self, job: Job, backend: Backend, workers: int) -> None:
        """Start this many workers in all, without waiting for them."""
        while len(self._warming) < workers:
            self._warming.append(self._submit_call(job, backend, Call(None)))

    def _call(self, job: Job, backend: Backend, function: Callable[..., Any], *args: Any) -> Any:
        """`function(job, *args)`, computed by the executor."""
        with unwatched():  # the executor's own files are no inputs of the arm
            return replies.value_of(self._submit_call(job, backend, Call(function, args)).result())

    def _submit_call(self, job: Job, backend: Backend, call: Call) -> "Future[Reply]":
        task = Task(
            trial=self._trial,
            job=self._shipped(job, backend),
            pack=self._shipper.value(call, job.role),
            where=f"The {job.role} arm's preflight",
            needs_gpu=job.device != "cpu",
        )
        return self._submit(job, task)

    def _shipped(self, job: Job, backend: Backend) -> str:
        """The name of the job's shipment."""
        if job not in self._shipments:
            is_remote = bool(self._chosen and self._chosen.is_remote)
            shipment = self._shipper.job(job, backend, check_scripts=is_remote)
            self._shipments[job] = f"{self._trial}-{len(self._shipments)}", shipment
        return self._shipments[job][0]


def _take_next(waiting: deque[Work], running: Running) -> Work | None:
    """The first pack that does not write its scores to the same file as a running one."""
    taken = None
    for at, work in enumerate(waiting):
        if (file := _score_file(work)) is not None:
            taken = taken or {_score_file(each) for each, _ in running.values()}
        if file is None or file not in (taken or ()):
            del waiting[at]
            return work
    return None


def _score_file(work: Work) -> str | None:
    """None if there is none, or if it is in the run's own folder."""
    template, request = work.backend.output_file(), work.pack[0]
    if template is None or "{out}" in template or "{checkpoint}/" in template:
        return None
    values = {**request.cfg, "seed": request.seed, "draw": request.draw}
    return re.sub(r"\{([\w.]+)\}", lambda match: str(values.get(match[1])), template)


def _agree(copy: "Future[Reply]", outcome: Outcome) -> bool:
    if not isinstance(outcome, list) or "records" not in (reply := copy.result()):
        return False
    requests = [record.request for record in outcome]
    return _bits(map(decode, reply["records"], requests)) == _bits(outcome)


def _bits(records: Iterable[RunRecord]) -> str:
    return repr([(each.val, each.test, each.digest, each.logged) for each in records])
