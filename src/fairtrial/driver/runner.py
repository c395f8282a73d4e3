"""Gets records for requests, training only those that it has not seen."""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from fairtrial.engine.interface import Engine, Job, make_engine
from fairtrial.protocol.budget import Budget
from fairtrial.protocol.sweep import BudgetSpent
from fairtrial.report.progress import Progress
from fairtrial.runs import RunRecord, RunRequest

Order = tuple[Job, RunRequest]


class Runner:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.runs = 0
        self.seconds = 0.0
        self._records: dict[Hashable, RunRecord] = {}
        self._engines: dict[Job, Engine] = {}
        self._last_run = self._deadline = math.inf
        self._reserve = 0

    def shared(self, job: Job) -> Job:
        """An earlier job that is the same, such as the baseline of another idea."""
        return next((known for known in self._engines if vars(known) == vars(job)), job)

    @contextmanager
    def within(self, budget: Budget, *, reserve: int = 0) -> Iterator[None]:
        """Inside, `fulfil` raises `BudgetSpent` rather than leave fewer than `reserve` runs."""
        outer = self._last_run, self._deadline, self._reserve
        self._last_run, self._reserve = self.runs + budget.runs, reserve
        self._deadline = time.monotonic() + budget.seconds
        try:
            yield
        finally:
            self._last_run, self._deadline, self._reserve = outer

    @property
    def spent(self) -> Budget:
        """Only the difference between two readings means anything."""
        return Budget(self.runs, time.monotonic())

    @property
    def is_pace_needed(self) -> bool:
        """There is a time budget, and no run yet by which to measure it."""
        return not self.runs and math.isfinite(self._deadline)

    @property
    def runs_left(self) -> float:
        """For a time budget, at the pace so far."""
        seconds = self._deadline - time.monotonic()
        by_time = seconds * self.runs / self.seconds if self.runs else math.inf
        return min(self._last_run - self.runs, by_time) - self._reserve

    def fulfil(
        self, orders: Sequence[Order], inspect: Callable[[Job, RunRecord], None]
    ) -> list[RunRecord]:
        """`inspect` sees each new record at once, so that it can stop a trial that cannot work."""
        keys = [key_of(*order) for order in orders]
        missing = {
            key: it for key, it in zip(keys, orders, strict=True) if key not in self._records
        }
        if len(missing) > max(0, self.runs_left):
            raise BudgetSpent
        self.progress.expect(len(missing))
        for job in dict.fromkeys(job for job, _ in missing.values()):
            if job not in self._engines:
                self._engines[job] = make_engine(job)
            engine = self._engines[job]
            for pack in engine.pack([request for it, request in missing.values() if it is job]):
                started = time.monotonic()
                records = engine.train(pack)
                self.seconds += time.monotonic() - started
                self.runs += len(pack)
                for request, record in zip(pack, records, strict=True):
                    self._records[key_of(job, request)] = record
                    inspect(job, record)
                self.progress.advance(len(pack))
        return [self._records[key] for key in keys]


def key_of(job: Job, request: RunRequest) -> Hashable:
    return job, repr(request)
