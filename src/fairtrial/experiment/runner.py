"""Returns a record for each request, training only the runs that are not cached."""

import math
import time
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest

from fairtrial.core.errors import InputError, UserCodeError, users_traceback
from fairtrial.core.options import RunOptions
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.execution.dispatch import Dispatcher, Work
from fairtrial.execution.store.keys import disagreement
from fairtrial.execution.store.store import Store, Stored
from fairtrial.report.progress import Progress
from fairtrial.training.backend import Backend, Job
from fairtrial.training.device_memory import OutOfDeviceMemory, is_out_of_memory
from fairtrial.training.registry import make_backend
from fairtrial.tuning.budget import Budget, BudgetSpent

Order = tuple[Job, RunRequest]
Inspect = Callable[[Job, RunRecord], None]

_POLL_SECONDS = 0.2
# An arm that fails this often in a row has a bug, so the trial stops.
_MOST_IN_A_ROW = 3


class Runner:
    def __init__(
        self, progress: Progress, store: Store | None = None, options: RunOptions | None = None
    ) -> None:
        """By default, every run trains in this process, and none is kept."""
        self.progress = progress
        self.runs = 0
        self.seconds = 0.0
        self._records: dict[Hashable, RunRecord] = {}
        self._backends: dict[Job, Backend] = {}
        self._last_run = self._deadline = math.inf
        self._reserve, self._has_waited = 0.0, False
        self._trains_ahead = True
        self._fitting: set[tuple[Job, str]] = set()
        self.stored: set[Hashable] = set()
        """The keys of the runs that came from the store."""
        self.kept: set[Hashable] = set()
        """Those of them that are outdated, and were kept on purpose."""
        self.trusts_store = bool(options and options.trust_store)
        self._store, self._seconds_saved = store, 0.0
        self._dispatcher = Dispatcher(options or RunOptions(workers=1), progress.announce)

    def close(self) -> None:
        """Stop the workers. A later run would start new ones."""
        self._dispatcher.close()

    def backend(self, job: Job) -> Backend:
        """The backend that trains this job's runs. It is made on first use."""
        if job not in self._backends:
            self._backends[job] = make_backend(job)
            self._dispatcher.admit(job, self._backends[job])
        return self._backends[job]

    def shared(self, job: Job) -> Job:
        """An equal job that has already run, such as another idea's baseline, or else `job`."""
        return next((known for known in self._backends if vars(known) == vars(job)), job)

    @contextmanager
    def within(self, budget: Budget, *, reserve: float = 0) -> Iterator[None]:
        """Apply a budget: `fulfil` raises `BudgetSpent` rather than leave under `reserve` runs."""
        outer = self._last_run, self._deadline, self._reserve
        self._last_run, self._reserve = min(self._last_run, self.runs + budget.runs), reserve
        self._deadline = min(self._deadline, self._now() + budget.seconds)
        try:
            yield
        finally:
            self._last_run, self._deadline, self._reserve = outer

    @property
    def is_pace_needed(self) -> bool:
        """Whether there is a time budget, but no finished run to estimate the speed from."""
        return not self.runs and math.isfinite(self._deadline)

    @property
    def runs_left(self) -> float:
        """The runs that the budget still allows. A time is converted at the speed so far."""
        seconds = self._deadline - self._now()
        by_time = seconds * self.runs / self.seconds if self.runs else math.inf
        return min(self._last_run - self.runs, by_time) - self._reserve

    def fulfil(
        self,
        orders: Sequence[Order],
        inspect: Inspect,
        likely: Iterable[Order] = (),
        *,
        essential: bool = False,
    ) -> list[RunRecord]:
        """One record for each order. `inspect` sees each new record at once, and may raise.

        `essential` runs may pass a limit of time. Without a budget, `likely` runs fill idle
        workers and empty places in a batch.
        """
        missing = self._missing(orders)
        left = self._last_run - self.runs if essential else self.runs_left
        if sum(map(len, missing.values())) > max(0, left):
            raise BudgetSpent
        try:
            if missing and self._trains_ahead and self.runs_left == math.inf == self._deadline:
                self._train_with_likely(missing, likely, inspect)
            self._obtain(self._missing(orders), inspect)
        except BaseException:
            self.close()
            raise
        finally:
            if self._store:
                self._store.release_claims()
        return [self._records[key_of(*order)] for order in orders]

    def try_out(self, job: Job, request: RunRequest) -> RunRecord:
        """Train a run that is neither stored nor counted."""
        if self._store:
            self._store.admit(job)
        ((_, outcome),) = self._dispatcher.train([Work(job, self.backend(job), [request])])
        if not isinstance(outcome, list):
            raise outcome
        if self._store:
            self._store.note_inputs(job, outcome[0])
        return outcome[0]

    def expect(self, job: Job, seconds: float) -> None:
        """Say how long the job's runs will take, before any has been timed."""
        self._dispatcher.expect(job, seconds)

    def _missing(self, orders: Iterable[Order]) -> dict[Job, list[RunRequest]]:
        by_job: dict[Job, list[RunRequest]] = {}
        for key, (job, request) in {key_of(*order): order for order in orders}.items():
            if key not in self._records:
                self.backend(job)
                by_job.setdefault(job, []).append(request)
        # In order of seeds, so that a seed's data are made once.
        return {
            job: sorted(wanted_runs, key=lambda each: each.seed)
            for job, wanted_runs in by_job.items()
        }

    def _train_with_likely(
        self, wanted: dict[Job, list[RunRequest]], likely: Iterable[Order], inspect: Inspect
    ) -> None:
        """Train one wave with likely runs in its spare places.

        A likely run may never be ordered, so its failure only ends the training ahead. `_obtain`
        then trains whatever wanted runs were lost with it.
        """
        orders = [
            (job, record) for job in wanted for record in self._load(job, wanted[job], inspect)
        ]
        try:
            spare = self._fitting_beside(orders, likely)
        except (InputError, UserCodeError):  # from the preflight of a likely configuration
            self._trains_ahead = False
            return
        if not spare:
            return
        try:
            works = self._claimed_works(self._missing([*orders, *spare]), inspect)
            self._train(works, inspect, {key_of(*order) for order in spare})
        except InputError:  # it does not say which run it came from
            self._trains_ahead = False
            self.close()
        if self._store:
            self._store.release_claims()

    def _fitting_beside(self, orders: list[Order], likely: Iterable[Order]) -> list[Order]:
        """The likely runs that can join the wave without making it take longer."""

        def rounds(wave: list[Order]) -> int:
            packs = (
                self._backends[job].pack(missing) for job, missing in self._missing(wave).items()
            )
            return math.ceil(sum(map(len, packs)) / self._dispatcher.width)

        if not orders or not (candidates := list(likely)):
            return []
        most, keys = rounds(orders), {key_of(*order) for order in orders}
        spare: list[Order] = []
        for order in candidates:
            is_new = (key := key_of(*order)) not in keys and key not in self._records
            if is_new and rounds([*orders, *spare, order]) <= most:
                spare.append(order)
        return spare

    def _obtain(self, wanted: dict[Job, list[RunRequest]], inspect: Inspect) -> None:
        """Load the stored runs, train the rest, and wait for those that another trial trains."""
        while any(wanted.values()):
            works = self._claimed_works(wanted, inspect)
            self._train(works, inspect)
            if any(wanted.values()) and not works:
                if not self._has_waited:
                    self.progress.announce("Waiting for runs that another trial is training.")
                self._has_waited = True
                with self._off_the_clock():
                    time.sleep(_POLL_SECONDS)

    def _claimed_works(self, wanted: dict[Job, list[RunRequest]], inspect: Inspect) -> list[Work]:
        """The packs that this trial is to train. What another has claimed stays in `wanted`."""
        queues = []
        for job, requests in wanted.items():
            own, wanted[job] = self._claim(job, self._load(job, requests, inspect))
            own = self._load(job, own, inspect)  # another trial may have just finished them
            queues.append([self._work(job, pack) for pack in self._backends[job].pack(own)])
        # The arms take turns, so that a bug in the last does not wait for all of the first.
        return list(filter(None, chain.from_iterable(zip_longest(*queues))))

    def _work(self, job: Job, pack: Sequence[RunRequest]) -> Work:
        backend = self._backends[job]
        identity = self._store.identity(job, backend, pack) if self._store else None
        return Work(job, backend, pack, identity)

    def _claim(
        self, job: Job, requests: list[RunRequest]
    ) -> tuple[list[RunRequest], list[RunRequest]]:
        """The requests that this trial is to train, and those that another trial has claimed."""
        own: list[RunRequest] = []
        others: list[RunRequest] = []
        for request in requests:
            (own if not self._store or self._store.claim(job, request) else others).append(request)
        return own, others

    def _load(self, job: Job, requests: list[RunRequest], inspect: Inspect) -> list[RunRequest]:
        """Accept the stored runs, which still count against a budget, and return the rest."""
        if not (store := self._store) or not requests:
            return requests
        while True:
            found = store.find(job, self._backends[job], requests)
            unchecked = [
                stored_run
                for stored_run in found
                if stored_run and not store.is_checked(job, stored_run)
            ]
            if not unchecked:
                break
            # A diverged run would diverge again after most edits.
            self._check(
                store,
                job,
                min(unchecked, key=lambda stored_run: stored_run.record.status == "diverged"),
            )
        for request, stored in zip(requests, found, strict=True):
            if stored:
                store.use(job, stored)
                self._seconds_saved += stored.row.seconds
                self.stored.add(key_of(job, request))
                if stored.is_outdated:
                    self.kept.add(key_of(job, request))
                self._accept(job, [request], [stored.record], stored.row.seconds, inspect)
        return [request for request, stored in zip(requests, found, strict=True) if not stored]

    def _check(self, store: Store, job: Job, stored: Stored) -> None:
        """Retrain a stored run, to catch a change that neither its key nor its inputs show."""
        request = stored.record.request
        retrain = partial(self.try_out, job, request)
        try:
            with self._off_the_clock():
                retrained = None if self.trusts_store else disagreement(stored.record, retrain)
        except UserCodeError as error:
            raise UserCodeError(
                f"{error}\nThis run had finished before, and was retrained to check the store."
            ) from error.__cause__
        if retrained is None:
            store.trust(job, stored)
            return
        store.distrust(job, stored)
        self.progress.announce(
            f"The {job.role} arm's stored runs are not reused, because one came out differently "
            f"when retrained ({request.describe()}): its test score was {stored.record.test!r}, "
            f"and is now {retrained.test!r}. If it reads files that Python does not open, name "
            "them in Arm(inputs=)."
        )

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """Time spent inside does not count against a budget, so a resumed trial spends alike."""
        started = time.monotonic()
        try:
            yield
        finally:
            self._seconds_saved -= time.monotonic() - started

    def _train(
        self, works: Iterable[Work], inspect: Inspect, spare: Container[Hashable] = ()
    ) -> None:
        failures, store, started = Failures(), self._store, time.monotonic()
        for (job, backend, pack, _), outcome in self._dispatcher.train(works):
            now = time.monotonic()
            seconds, started = now - started, now
            if isinstance(outcome, list):
                if store:
                    store.put(job, backend, pack, outcome, seconds)
                    outcome = [replace(record, inputs={}, outputs=()) for record in outcome]
                failures.note_success(job)
                self._accept(job, pack, outcome, seconds, inspect)
                continue
            if self._is_too_large(job, pack, outcome):
                self._accept(job, pack, [_out_of_memory(pack[0])], seconds, inspect)
                continue
            if isinstance(outcome, OutOfDeviceMemory):
                raise outcome
            if any(key_of(job, request) in spare for request in pack):
                self._trains_ahead = False
                continue
            if not (store and store.keeps(job)):  # going on would leave nothing to resume
                raise outcome
            store.put_failure(job, backend, pack, str(outcome), users_traceback(outcome.__cause__))
            failures.note(job, len(pack), outcome)
            if failures.is_hopeless(job):
                break
        failures.raise_any(store and store.path)

    def _is_too_large(self, job: Job, pack: Sequence[RunRequest], error: BaseException) -> bool:
        """Whether one configuration does not fit in memory, where others of the arm's do."""
        is_crowded = getattr(error, "width", 1) > 1 or self._dispatcher.shares_gpus(job)
        fitting = {cfg for owner, cfg in self._fitting if owner is job}
        is_own_fault = bool(fitting) and repr(pack[0].cfg) not in fitting
        return len(pack) == 1 and is_own_fault and is_out_of_memory(error) and not is_crowded

    def _accept(
        self,
        job: Job,
        pack: Sequence[RunRequest],
        records: Sequence[RunRecord],
        seconds: float,
        inspect: Inspect,
    ) -> None:
        self.seconds += seconds
        self.runs += len(pack)
        for request, record in zip(pack, records, strict=True):
            self._records[key_of(job, request)] = record
            if not record.out_of_memory:
                self._fitting.add((job, repr(request.cfg)))
            inspect(job, record)
        self.progress.advance(len(pack), stored=key_of(job, pack[0]) in self.stored)

    def _now(self) -> float:
        return time.monotonic() + self._seconds_saved


def _out_of_memory(request: RunRequest) -> RunRecord:
    """It counts as a run that diverged, and is not stored, since another machine may fit it."""
    return RunRecord(
        request=request, val=math.nan, test=math.nan, engine="loop", out_of_memory=True
    )


def key_of(job: Job, request: RunRequest) -> Hashable:
    return job, repr(request)


class Failures:
    def __init__(self) -> None:
        self._first: UserCodeError | None = None
        self._runs = 0
        self._in_a_row: Counter[Job] = Counter()

    def note_success(self, job: Job) -> None:
        self._in_a_row[job] = 0

    def note(self, job: Job, runs: int, error: UserCodeError) -> None:
        self._first = self._first or error
        self._runs += runs
        self._in_a_row[job] += 1

    def is_hopeless(self, job: Job) -> bool:
        return self._in_a_row[job] >= _MOST_IN_A_ROW

    def raise_any(self, store: object) -> None:
        if self._first is not None:
            raise UserCodeError(
                f"{self._first}\n{self._runs} run(s) failed, so there is no verdict. They are "
                f"listed in {store}, with the runs that finished. Running again tries them again. "
                "If you change the code, --keep-runs keeps the runs that finished."
            ) from self._first.__cause__
