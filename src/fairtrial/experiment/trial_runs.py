"""Gets one trial's runs from the runner, by the arm's role, and keeps them in order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.vocabulary import BOTH
from fairtrial.experiment.guards import require_guarded_values
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.runner import Runner, key_of
from fairtrial.result.bench_report import EngineUse
from fairtrial.training.backend import Job
from fairtrial.tuning.strategy import Order

_SHORT_LENGTHS = {"epochs": 1, "steps": 24}


class TrialRuns:
    """The `Trainer` of a real trial."""

    def __init__(self, setup: Setup, runner: Runner) -> None:
        self.setup, self.runner = setup, runner
        self.engines: dict[str, EngineUse] = {}
        self.history: dict[str, list[RunRecord]] = defaultdict(list)
        """Each arm's whole runs, in the order in which they were first asked for."""
        self._used: set[Hashable] = set()
        self._watched: set[str] = set()
        self._short: dict[str, RunRecord] = {}
        self._example: tuple[str, RunRecord] | None = None

    @property
    def count(self) -> int:
        """The runs that this trial uses, whichever trial first asked for them."""
        return len(self._used)

    @property
    def short_count(self) -> int:
        return len(self._short)

    @property
    def stored_count(self) -> int:
        return len(self._used & self.runner.stored)

    @property
    def kept_count(self) -> int:
        return len(self._used & self.runner.kept)

    @property
    def unchecked_count(self) -> int:
        return self.stored_count if self.runner.trusts_store else 0

    @property
    def runs_left(self) -> float:
        return self.runner.runs_left

    def run(
        self, orders: Sequence[Order], likely: Iterable[Order] = (), *, essential: bool = False
    ) -> list[RunRecord]:
        jobs = {role: self.runner.shared(job) for role, job in self.setup.jobs.items()}
        wanted = [(jobs[role], self._as_trained(jobs[role], order)) for role, order in orders]
        ahead = ((jobs[role], self._as_trained(jobs[role], request)) for role, request in likely)
        records = self.runner.fulfil(wanted, self._inspect, ahead, essential=essential)
        for (role, request), order, record in zip(orders, wanted, records, strict=True):
            if (key := key_of(*order)) in self._used:
                continue
            self._inspect(order[0], record)
            self._require_same_scores(role, record)
            self._used.add(key)
            self.history[role].append(record)
            # One run on the loop is enough to be worth explaining.
            is_typical = not (request.alone or record.out_of_memory)
            if is_typical and (role not in self.engines or record.not_batched_because):
                self.engines[role] = EngineUse(
                    engine=record.engine, reason=record.not_batched_because
                )
        return records

    def records(self, role: str, requests: Sequence[RunRequest]) -> list[RunRecord]:
        return self.run([(role, request) for request in requests])

    def watch(self, orders: Sequence[Order]) -> list[RunRecord]:
        """Train runs that a search will ask for too, and note the keys that their code reads."""
        self._watched |= {repr((role, replace(order, lane=0.0))) for role, order in orders}
        return self.run(orders)

    def short(self, role: str, request: RunRequest, times: int = 1) -> RunRecord:
        """The run, for one epoch or a few dozen steps. It is neither stored nor counted."""
        request = replace(self.shortened(request, times), alone=True, lane=0.0)
        if (key := repr((role, request))) not in self._short:
            self._short[key] = self.runner.try_out(
                self.runner.shared(self.setup.jobs[role]), request
            )
        return self._short[key]

    def shortened(self, request: RunRequest, times: int = 1) -> RunRequest:
        key, cfg = self.setup.jobs["baseline"].length_key, dict(request.cfg)
        if key in cfg:
            cfg[key] = min(times * _SHORT_LENGTHS[key], cfg[key])
        return replace(request, cfg=cfg)

    def expect_pace(self, role: str, whole: RunRequest, short: RunRecord) -> None:
        """Tell the runner how long a whole run will take, so that workers start with the first."""
        job = self.runner.shared(self.setup.jobs[role])
        if (key := job.length_key) in whole.cfg and short.seconds:
            self.runner.expect(job, short.seconds * whole.cfg[key] / short.cfg[key])

    def compute(self, role: str, function: Callable[..., Any], *args: Any) -> Any:
        """`function(job, *args)` for this arm's job. With a cluster, a node computes it."""
        job = self.runner.shared(self.setup.jobs[role])
        return self.runner.backend(job).run_check(function, *args)

    def _as_trained(self, job: Job, request: RunRequest) -> RunRequest:
        """Clears the fields that do not affect this run, so that equal runs are trained once.

        On the loop, the first seed's runs also describe their recipe, which saves control runs.
        """
        backend = self.runner.backend(job)
        probed = request.probed and any(each.probe for each in job.predictions)
        request = replace(request, probed=probed, alone=request.alone and backend.batches)
        if not request.alone and backend.placement(request).width > 1:
            return request
        request = replace(request, lane=0.0)
        is_first = job.track is not None and request.seed == self.setup.strategy.first_seed
        is_watched = is_first or repr((job.role, request)) in self._watched
        return replace(request, repeat=request.repeat or int(is_watched))

    def _inspect(self, job: Job, record: RunRecord) -> None:
        require_guarded_values(self.setup.trial.guards, job, record)

    def _require_same_scores(self, role: str, record: RunRecord) -> None:
        """Otherwise one run's validation score would be compared with another's test score."""
        if record.status != "finished" or role not in BOTH:
            return
        self._example = self._example or (role, record)
        if record.single_score != self._example[1].single_score:
            role, record = (role, record) if record.single_score else self._example
            raise InputError(
                f"The {role} arm ({record.request.describe()}) reported one score, where other "
                "runs reported a validation score and a test score. Make every run report both."
            )
