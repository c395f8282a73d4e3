"""`fairtrial check`: short runs that find the usual mistakes and estimate the trial's cost."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from statistics import fmean

import numpy as np

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import RunRecord
from fairtrial.core.space import Range, tunes_anything
from fairtrial.core.trial import Trial
from fairtrial.experiment.conclusion import idea_name
from fairtrial.experiment.controls import SEEDS_THAT_DIFFER, Controls
from fairtrial.experiment.guards import require_guarded_values
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import Setup, set_up
from fairtrial.experiment.quote import quote, recommended
from fairtrial.experiment.revisions.setups import checked_out
from fairtrial.experiment.runner import Runner
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.report.progress import Progress
from fairtrial.result.dry_run import DryRun, Mistake
from fairtrial.tuning.sweep import val_is_test
from fairtrial.verdict.assess import findings_in
from fairtrial.verdict.rules.work import sizes_of
from fairtrial.verdict.stats.power import fewest_pairs
from fairtrial.verdict.table import ArmRuns, RunTable

# The runs that a grid search typically has ready to batch together.
_FULL_PACK = 16
# Findings that are limits or hints, and no mistakes.
_NO_MISTAKES = (
    "own_track",
    "no_off_switch",
    "unused_setting",
    "unverified_mechanism",
)


def dry_run(trial: Trial, options: CheckedOptions, seconds_a_run: float | None = None) -> DryRun:
    """Runs are short where the space sets their length. Bad input raises, as in a trial.

    Given the seconds of a run, it only plans, and trains nothing.
    """
    setup = set_up(trial, options)
    others = []
    if options.protocol != "v1" and tunes_anything(setup.spaces):
        asked = [
            replace(options, tuning=design, all_seeds=False) for design in ("adaptive", "per-seed")
        ]
        others = [set_up(trial, each) for each in asked]
    mistakes, notes = list[Mistake](), ["Nothing was trained, so no mistake could be found."]
    paces = dict.fromkeys(
        (planned.strategy.name for planned in (setup, *others)), seconds_a_run or 0.0
    )
    if seconds_a_run is None:
        with (
            checked_out([setup, *others], None) as (setup, *others),
            Progress(shown=False) as progress,
            closing(Runner(progress)) as runner,
        ):
            checks = _Checks(runs := TrialRuns(setup, runner))
            setup, *others = (
                replace(planned, untuned=runs.setup.untuned) for planned in (setup, *others)
            )
            mistakes, notes = checks.mistakes(), checks.notes()
            for each in {planned.strategy.name: planned for planned in (*others, setup)}.values():
                paces[each.strategy.name] = checks.pace(each)
    cost = quote(setup, paces[setup.strategy.name])
    designs = {
        quoted.flags: quoted
        for quoted in (quote(each, paces[each.strategy.name]) for each in others)
    }
    return DryRun(
        name=idea_name(trial.idea),
        trained=seconds_a_run is None,
        mistakes=mistakes,
        notes=[*notes, *_too_many_ablations(setup, cost.seeds)],
        runs=cost.runs,
        most_runs=cost.most_runs,
        seconds=cost.seconds,
        designs=list(designs.values()),
        recommended=recommended(list(designs.values())),
    )


def _too_many_ablations(setup: Setup, seeds: int) -> Iterator[str]:
    count = len(setup.trial.ablations)
    needed = fewest_pairs(setup.criteria.alpha / max(1, count))
    if count > 1 and seeds < needed and setup.strategy.name != "adaptive":
        yield (
            f"With {count} ablations, {seeds} seeds cannot show that any part matters. "
            f"Use --seeds {needed} or more."
        )


class _Checks:
    """The checks that every trial starts with, and those that its own runs would show later."""

    def __init__(self, runs: TrialRuns) -> None:
        self._runs, self._controls = runs, Controls(runs, always_short=True)
        self._controls.before_search()
        for role, job in runs.setup.jobs.items():
            require_guarded_values(runs.setup.trial.guards, job, self._run(role))
        # Short runs say nothing about cost or collapse, so `records` stays empty.
        table = self._controls.described(RunTable(arms=dict.fromkeys(runs.setup.jobs, ArmRuns())))
        table = replace(
            table, arms={arm: self._describe(arm, table.arms[arm]) for arm in table.arms}
        )
        self._table, self._findings = table, findings_in(table, runs.setup.criteria)

    def mistakes(self) -> list[Mistake]:
        # `check` reports these findings under names of its own.
        codes = {"duplicate_runs": "seed_ignored"}
        if self._table.data.overlaps:
            codes["data_leak"] = "splits_overlap"
        found = [
            Mistake(code=codes.get(item.code, item.code), message=item.message)
            for item in self._findings
            if not (item.allowed or item.code in _NO_MISTAKES)
            and (item.code, item.severity) != ("inactive_idea", "warning")
        ]
        found += [
            Mistake(code="key_not_logged", message=reason) for reason in self._controls.unmeasured
        ]
        for role, job in self._runs.setup.jobs.items():
            space = job.arm.space or {}
            key = learning_rate_key(space)
            if key and isinstance(entry := space[key], Range):
                rate = self._controls.first_request(role).cfg[key]
                rates = [entry.clip(entry.moved(rate, steps)) for steps in (-2, 2)]
                if self._are_alike(
                    [self._run(role), *(self._run(role, **{key: rate}) for rate in rates)]
                ):
                    message = f'The {role} gives the same result at any {key}. Use cfg["{key}"].'
                    found.append(Mistake(code="rate_ignored", message=message))
        return found

    def notes(self) -> list[str]:
        setup, notes = self._runs.setup, []
        for role, job in setup.jobs.items():
            request = self._runs.shortened(self._controls.first_request(role))
            plan = self._runs.runner.backend(job).plan(request)
            if plan and plan.reason:
                notes.append(f"The {role} will run on the plain loop, because {plan.reason}.")
        # Only notes, since a short run may end before the code that reads a key.
        unused = (finding.message for finding in self._findings if finding.code == "unused_setting")
        notes += [f"unused_setting, in short runs: {message}" for message in unused]
        if self._table.lacks_off_switch:
            notes.append("The idea has no off switch, so one control cannot run.")
        if tunes_anything(setup.spaces) and any(self._run(job).single_score for job in setup.jobs):
            notes.append("An arm reports one score, so each choice will be scored on another seed.")
        return notes

    def pace(self, setup: Setup) -> float:
        """The seconds that a whole run takes under this setup's design, on average."""
        return fmean(self._seconds(setup, role) for role in setup.jobs)

    def _seconds(self, setup: Setup, role: str) -> float:
        """Extrapolated from two lengths, since setting a run up takes time too."""
        whole, first, key = (
            self._controls.first_request(role),
            self._run(role),
            setup.jobs[role].length_key,
        )
        times = whole.cfg[key] / self._runs.shortened(whole).cfg[key] if key in whole.cfg else 1
        if times <= 1 and first.engine == "external":
            return first.seconds or 0.0
        backend, timed = setup.backend(role), []
        for length in (1, 3):
            request = self._runs.shortened(whole, length)
            pack = backend.pack([replace(request, seed=seed) for seed in range(_FULL_PACK)])[0]
            if length == 1 and len(pack) > 1:
                backend.train(pack)  # loads each seed's data
            started = time.perf_counter()
            backend.train(pack)
            timed.append((time.perf_counter() - started) / len(pack))
        further = max(0.0, timed[1] - timed[0]) / max(1, min(3, times) - 1)
        return float(timed[0] + further * (times - 1))

    def _describe(self, role: str, arm: ArmRuns) -> ArmRuns:
        setup, request = self._runs.setup, self._controls.first_request(role)
        first = self._run(role)
        reseeded = [first]
        while len(reseeded) < SEEDS_THAT_DIFFER and (
            len(reseeded) < 2 or self._are_alike(reseeded)
        ):
            reseeded.append(
                self._controls.cheap(role, replace(request, seed=request.seed + len(reseeded)))
            )
        val, test = np.array([(record.val, record.test) for record in reseeded]).T
        leaks = setup.strategy.name == "per-seed" and tunes_anything({role: setup.spaces[role]})
        leaks = leaks and not first.single_score and val_is_test(val, test)
        return replace(
            arm,
            space=setup.spaces[role],
            cfg=request.cfg,
            sizes=sizes_of([first]),
            repeats=[first, self._controls.cheap(role, replace(request, repeat=2))],
            reseeded=reseeded,
            selected_by=[*arm.selected_by, "single score"] if leaks else arm.selected_by,
            unread=first.unread if first.status == "finished" else None,
        )

    def _run(self, role: str, **values: float) -> RunRecord:
        request = self._controls.first_request(role)
        return self._controls.cheap(role, replace(request, cfg={**request.cfg, **values}))

    @staticmethod
    def _are_alike(records: list[RunRecord]) -> bool:
        """Diverged runs all look alike, so they never count."""
        return len({move.digest for move in records}) == 1 and records[0].status == "finished"
