"""Runs a trial's stages in order: first checks, tuning, controls, mechanism and ablations."""

from contextlib import suppress

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH
from fairtrial.experiment.ablations import with_ablations
from fairtrial.experiment.controls import Controls, runs_after_a_win
from fairtrial.experiment.equal_compute import with_equal_compute
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.mechanism import with_mechanism
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.quote import fitted_to, plan_sentence
from fairtrial.experiment.reference import with_reference
from fairtrial.experiment.runner import Runner
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.tuning.budget import Budget, BudgetSpent
from fairtrial.tuning.strategy import Strategy, tune_and_compare
from fairtrial.verdict.assess import Judgement, assess

# One run of each arm, which a budget always leaves for the result.
_PAIR = 2


def gather(setup: Setup, runner: Runner) -> Evidence:
    setup = fitted_to(setup, setup.budget.runs)
    runs, progress = TrialRuns(setup, runner), runner.progress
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
        progress.stage("Mechanism")
        return with_ablations(with_mechanism(with_reference(evidence)))


def _tune(runs: TrialRuns) -> tuple[Strategy, Judgement]:
    """Returns the strategy too, since a short time may change it."""
    setup, runner = runs.setup, runs.runner
    if runner.is_pace_needed:
        spaces = setup.strategy.searched(setup.contest_spaces)
        runs.run([(it, setup.strategy.first_run(spaces[it])) for it in BOTH], essential=True)
    strategy = fitted_to(setup, runs.runs_left + runs.count).strategy
    # Each control arm and each ablation costs about what one of these two arms does.
    left = (runs.runs_left - runs_after_a_win(setup)) * len(BOTH) / len(setup.jobs)
    reserve = 0.0 if setup.budget == Budget() else max(0.0, runs.runs_left - max(_PAIR, left))
    with runner.within(Budget(), reserve=reserve):
        if setup.budget != Budget():
            runner.progress.announce(plan_sentence(setup, runner.seconds / max(1, runner.runs)))
        return strategy, tune_and_compare(strategy, setup.contest_spaces, runs, setup.trial.guards)
