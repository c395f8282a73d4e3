"""`fairtrial check`: short runs that find the usual mistakes and estimate the trial's cost."""

import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.space import centre_of, is_tuned
from fairtrial.core.trial import Trial
from fairtrial.experiment.conclusion import idea_name
from fairtrial.experiment.control_runs import ControlRuns
from fairtrial.experiment.data_checks import describe_data
from fairtrial.experiment.design_costs import cost_of, every_design, recommended
from fairtrial.experiment.guards import require_guarded_values
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import Setup, set_up
from fairtrial.experiment.revisions.setups import checked_out
from fairtrial.result.dry_run import DryRun, Mistake
from fairtrial.training.registry import make_backend
from fairtrial.tuning.design import Design
from fairtrial.verdict.codes import BOTH
from fairtrial.verdict.description import ArmDescription
from fairtrial.verdict.from_runs import sizes_of
from fairtrial.verdict.from_tuning import val_is_test
from fairtrial.verdict.judge import weigh
from fairtrial.verdict.rules import apply_rules, unused_setting
from fairtrial.verdict.stats.power import fewest_pairs

# The runs that a grid and an adaptive search typically have ready to batch together.
_FULL_PACK, _WAVE_PACK = 16, 4
_SHORT_LENGTHS = {"epochs": 1, "steps": 24}


def dry_run(trial: Trial, options: CheckedOptions) -> DryRun:
    """Runs are short where the space sets their length. Bad input raises, as in a trial."""
    with checked_out([set_up(trial, options)], None) as (setup,):
        return _dry_run(setup, options)


def _dry_run(setup: Setup, options: CheckedOptions) -> DryRun:
    trial = setup.trial
    runs = _ShortRuns(setup)
    typical = {role: runs.request(role) for role in setup.jobs}
    for role, job in setup.jobs.items():
        require_guarded_values(trial.guards, job, runs.one(role))
    controls = ControlRuns(setup, runs.records, typical, equal_compute=options.equal_compute)
    one_score = any(runs.one(role).single_score for role in setup.jobs)
    design = replace(setup.design(options), one_score=one_score)
    mistakes = _mistakes(setup, runs, controls, design)
    cost = cost_of(setup, design, runs.pace)
    designs = every_design(setup, options, one_score, runs.pace)
    notes = [
        f"The {role} will run on the plain loop, because {reason}."
        for role in setup.jobs
        if (reason := runs.why_not_batched(role))
    ]
    notes += _unused_settings(setup, runs, controls)
    if trial.idea.off is None and setup.change is None:
        notes.append("The idea has no off switch, so one control cannot run.")
    if one_score and design.needs_two_scores(setup.spaces):
        notes.append("An arm reports one score, so each choice will be scored on another seed.")
    notes += _too_many_ablations(len(trial.ablations), cost.seeds, setup.criteria.alpha)
    return DryRun(
        name=idea_name(trial.idea),
        mistakes=mistakes,
        notes=notes,
        runs=cost.runs,
        seconds=cost.seconds,
        designs=designs,
        recommended=recommended(designs, needs_equivalence=setup.criteria.margin is not None),
    )


def _too_many_ablations(count: int, seeds: int, alpha: float) -> list[str]:
    if count < 2 or seeds >= (needed := fewest_pairs(alpha / count)):
        return []
    return [
        f"With {count} ablations, {seeds} seeds cannot show that any part matters. "
        f"Use --seeds {needed} or more."
    ]


class _ShortRuns:
    """Trains each arm at the centre of its space, for one epoch or a few dozen steps."""

    def __init__(self, setup: Setup) -> None:
        self._centres = {role: centre_of(space) for role, space in setup.spaces.items()}
        self._engines = {role: make_backend(job) for role, job in setup.jobs.items()}
        self._key = setup.jobs["baseline"].length_key
        self._short = _SHORT_LENGTHS[self._key]
        self._records: dict[str, RunRecord] = {}
        self._setup = setup
        self._paces: dict[int, float] = {}

    def whole_length(self, role: str) -> float:
        length: float = self._centres[role].get(self._key, self._short)
        return length

    def request(self, role: str, times: int = 1) -> RunRequest:
        """A run of `times` the short length, but no longer than a whole run."""
        cfg = dict(self._centres[role])
        if self._key in cfg:
            cfg[self._key] = min(times * self._short, cfg[self._key])
        return RunRequest(cfg=cfg, seed=0, alone=True)

    def records(self, role: str, requests: Sequence[RunRequest]) -> list[RunRecord]:
        for request in requests:
            if (key := repr((role, request))) not in self._records:
                (self._records[key],) = self._engines[role].train([request])
        return [self._records[repr((role, request))] for request in requests]

    def one(self, role: str, seed: int = 0) -> RunRecord:
        return self.records(role, [replace(self.request(role), seed=seed)])[0]

    def why_not_batched(self, role: str) -> str | None:
        plan = self._engines[role].plan(replace(self.request(role), alone=False))
        return plan.reason if plan else None

    def pace(self, design: Design) -> float:
        """The seconds that a whole run takes, on average over the arms."""
        in_waves = design.strategy_for(self._setup.spaces).stops_early
        batches = any(self._setup.backend(role).batches for role in self._engines)
        size = _WAVE_PACK if in_waves and batches else _FULL_PACK
        if size not in self._paces:
            self._paces[size] = fmean(self._seconds(role, size) for role in self._engines)
        return self._paces[size]

    def _seconds(self, role: str, size: int) -> float:
        """Extrapolated from two lengths, since setting a run up takes time too."""
        engine, whole = self._engines[role], self.whole_length(role) / self._short
        if whole <= 1 and self.one(role).engine == "external":
            return self.one(role).seconds or 0.0
        timed = []
        for times in (1, 3):
            request = replace(self.request(role, times), alone=False)
            pack = engine.pack([replace(request, seed=seed) for seed in range(size)])[0]
            if times == 1 and len(pack) > 1:
                engine.train(pack)  # loads each seed's data
            started = time.perf_counter()
            engine.train(pack)
            timed.append((time.perf_counter() - started) / len(pack))
        further = max(0.0, timed[1] - timed[0]) / max(1, min(3, whole) - 1)
        return float(timed[0] + further * max(0, whole - 1))


def _mistakes(
    setup: Setup, runs: _ShortRuns, controls: ControlRuns, design: Design
) -> list[Mistake]:
    needs_two_scores = design.needs_two_scores(setup.spaces) and not design.one_score
    data = describe_data(setup, 0)
    # Short runs say nothing about cost or collapse, so `records` stays empty.
    arms = {
        role: ArmDescription(
            space=space,
            sizes=sizes_of(controls.repeats(role)),
            repeats=controls.repeats(role),
            selected_by="single score"
            if needs_two_scores
            and any(map(is_tuned, space.values()))
            and _val_is_test([runs.one(role, seed) for seed in (0, 1)])
            else None,
            ignores_seed=controls.ignores_seed(role, (1, 2)),
            ignores_learning_rate=controls.ignores_learning_rate(role),
            data=data,
        )
        for role, space in setup.spaces.items()
    }
    found = apply_rules(arms)
    if setup.jobs["idea"].arm.off is not None:
        # Shortening both arms to one length would hide that their whole lengths differ.
        shortest = min(map(runs.whole_length, BOTH))
        pair = (
            runs.request(side, 1 if runs.whole_length(side) == shortest else 2) for side in BOTH
        )
        found += controls.off_switch(*pair)
    # `check` reports these findings under names of its own.
    codes = {"duplicate_runs": "seed_ignored"}
    if data.overlaps:
        codes["data_leak"] = "splits_overlap"
    mistakes = [
        Mistake(code=codes.get(item.code, item.code), message=item.message)
        for item in weigh(found, setup.criteria)
        if not item.allowed and item.code != "fixed_test_set"  # a limit, and no mistake
    ]
    return mistakes + [
        Mistake(
            code="rate_ignored",
            message=f'The {role} gives the same result at any {key}. Use cfg["{key}"].',
        )
        for role, arm in arms.items()
        if arm.ignores_learning_rate and (key := learning_rate_key(setup.spaces[role]))
    ]


def _unused_settings(setup: Setup, runs: _ShortRuns, controls: ControlRuns) -> list[str]:
    """Only notes, since a short run may end before the code that reads a key."""
    arms = {
        role: ArmDescription(
            space=setup.spaces[role],
            cfg=runs.request(role).cfg,
            length_key=job.length_key if setup.backend(role).counts_updates else None,
            unread=controls.unread_keys(role),
        )
        for role, job in setup.jobs.items()
    }
    return [f"unused_setting, in short runs: {it.message}" for it in unused_setting.check(arms)]


def _val_is_test(records: Sequence[RunRecord]) -> bool:
    val, test = np.array([(record.val, record.test) for record in records]).T
    return val_is_test(val, test)
