"""Runs a trial's stages in order: first checks, tuning, controls, mechanism and ablations."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from fairtrial.core.errors import InputError, UserCodeError
from fairtrial.core.records import RunRequest
from fairtrial.core.space import centre_of, is_tuned
from fairtrial.core.vocabulary import BOTH, other
from fairtrial.experiment.ablations import with_ablations
from fairtrial.experiment.controls import Controls, runs_after_a_win
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.mechanism import with_mechanism
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.quote import fitted_to, plan_sentence
from fairtrial.experiment.recipe_checks import with_recipe_checks
from fairtrial.experiment.runner import Runner
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.result.bench_report import Reference, Replication
from fairtrial.training.backend import Job
from fairtrial.tuning.budget import Budget, BudgetSpent
from fairtrial.tuning.strategy import Strategy, tune_and_compare
from fairtrial.verdict.assess import WINS, Judgement, assess
from fairtrial.verdict.rules.work import larger_side

if TYPE_CHECKING:
    from fairtrial.data.track import Track

# One run of each arm, which a budget always leaves for the result.
_PAIR = 2


def gather(setup: Setup, runner: Runner, earlier: TrialRuns | None = None) -> Evidence:
    """`earlier` has the runs of a screen, which count as the trial's."""
    setup = fitted_to(setup, setup.budget.runs)
    runs, progress = earlier or TrialRuns(setup, runner), runner.progress
    runs.setup = setup
    with runner.within(setup.budget):
        if setup.equal_compute:
            progress.stage("Measuring costs")
            runs.setup = with_equal_compute(runs, progress.announce)
        progress.stage("Checking")
        controls = Controls(runs)
        with runner.within(Budget(), reserve=_PAIR), suppress(BudgetSpent):
            controls.before_search()
        if controls.unmeasured:
            raise InputError(controls.unmeasured[0])
        if controls.found_a_mistake:
            return Evidence(runs=runs, strategy=setup.strategy, table=controls.without_search())
        progress.stage("Tuning")
        strategy, judgement = _tune(runs)
        progress.stage("Controls")
        # Holm's correction may yet relax the threshold, so whatever could win gets the controls.
        table = controls.after_search(assess(judgement.table, setup.criteria))
        evidence = Evidence(runs=runs, strategy=strategy, table=table, timed=controls.timed)
        evidence = with_recipe_checks(evidence)
        progress.stage("Mechanism")
        return with_ablations(with_mechanism(with_reference(evidence)))


def _tune(runs: TrialRuns) -> tuple[Strategy, Judgement]:
    """Returns the strategy too, since a short time may change it."""
    setup, runner = runs.setup, runs.runner
    if runner.is_pace_needed:
        spaces = setup.strategy.searched(setup.contest_spaces)
        runs.run([(side, setup.strategy.first_run(spaces[side])) for side in BOTH], essential=True)
    strategy = fitted_to(setup, runs.runs_left + runs.count).strategy
    # Each control arm and each ablation costs about what one of these two arms does.
    left = (runs.runs_left - runs_after_a_win(setup)) * len(BOTH) / len(setup.jobs)
    reserve = 0.0 if setup.budget == Budget() else max(0.0, runs.runs_left - max(_PAIR, left))
    with runner.within(Budget(), reserve=reserve):
        if setup.budget != Budget():
            runner.progress.announce(plan_sentence(setup, runner.seconds / max(1, runner.runs)))
        return strategy, tune_and_compare(strategy, setup.contest_spaces, runs, setup.trial.guards)


def with_equal_compute(runs: TrialRuns, announce: Callable[[str], None]) -> Setup:
    """The setup with the cheaper arm's length raised. One run of each arm measures its cost."""
    setup, spaces = runs.setup, runs.setup.spaces
    key, seed = setup.jobs["baseline"].length_key, setup.strategy.first_seed
    if any(key not in spaces[side] or is_tuned(spaces[side][key]) for side in BOTH):
        raise InputError(f"Equal compute sets the {key}, so both arms need a fixed number of them.")
    records = runs.run(
        [(side, RunRequest(cfg=centre_of(spaces[side]), seed=seed, alone=True)) for side in BOTH],
        essential=True,
    )
    work = [record.gradient_evaluations or record.samples or record.cfg[key] for record in records]
    if (costlier := larger_side(*work)) is None:
        return setup
    cheaper = other(costlier)
    length = round(centre_of(spaces[cheaper])[key] * max(work) / min(work), 6)
    may_be_fractional = key == "epochs" and setup.backend(cheaper).allows_fractional_epochs
    if not may_be_fractional or length.is_integer():
        length = math.ceil(length)
    announce(f"For equal compute, the {cheaper} trains for {length:,g} {key}.")
    return setup.with_space(cheaper, {key: length})


def with_reference(evidence: Evidence) -> Evidence:
    records = evidence.table.baseline.records
    scores = {record.seed: record.test for record in records if record.status == "finished"}
    if evidence.setup.track is None or not scores:
        return evidence
    if (reference := evidence.runs.compute("baseline", _fit_for, list(scores))) is None:
        return evidence
    baseline = fmean(scores[seed] for seed in reference.seeds)
    return evidence.with_table(reference=reference.model_copy(update={"baseline_score": baseline}))


def _fit_for(job: Job, seeds: Sequence[int]) -> Reference | None:
    return fit_reference(job.track, seeds) if job.track else None


def fit_reference(track: "Track", seeds: Sequence[int]) -> Reference | None:
    """The track's classical model on the first of these seeds, or None where none applies."""
    from fairtrial.builtin.named_tracks import has_shipped_recipe
    from fairtrial.data.problem import problem_for
    from fairtrial.data.references import BOOSTING, linear_model, trigram_model, tuned_score
    from fairtrial.training.numerics import training_conditions

    first = problem_for(track, seeds[0])
    # Boosting takes seconds, which only a standard track's whole runs dwarf.
    is_regression = has_shipped_recipe(track) and track.name == "regression"
    model = BOOSTING if is_regression else trigram_model(first) or linear_model(first)
    if model is None:
        return None
    seeds = list(seeds[: model.most_seeds])
    try:
        with training_conditions():
            score = fmean(tuned_score(model, problem_for(track, seed), seed) for seed in seeds)
    except UserCodeError:  # a metric of the user's may need outputs that only their model gives
        return None
    return Reference(name=model.name, score=score, seeds=seeds) if np.isfinite(score) else None


def replicated(evidence: Evidence) -> Evidence:
    """Repeats a win by the same design, tuning included."""
    if evidence.judgement.outcome not in WINS:
        return evidence
    setup, seeds = evidence.setup, evidence.table.seeds
    assert seeds
    strategy = replace(evidence.strategy, criteria=setup.criteria, first_seed=seeds[-1] + 1)
    with suppress(BudgetSpent), evidence.runs.runner.within(setup.budget):
        return repeated(evidence, strategy)
    return evidence.with_table(unfinished=["the win could be repeated"])


def repeated(evidence: Evidence, strategy: Strategy) -> Evidence:
    """The evidence of a win, with its test on the seeds of `strategy`."""
    runs, setup = evidence.runs, evidence.setup
    runs.runner.progress.stage("Confirming")
    again = tune_and_compare(strategy, setup.contest_spaces, runs, setup.trial.guards)
    if any(item.code == "budget_spent" for item in again.barring("idea")):
        raise BudgetSpent
    replication = Replication(
        seeds=list(again.table.seeds or ()),
        comparison=again.comparison,
        replicated=again.outcome in WINS,
        held_back_by=[item.message for item in again.barring("idea")],
    )
    return evidence.with_table(replication=replication)
