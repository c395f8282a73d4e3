"""The confirmation stage: repeat a win on fresh seeds."""

from contextlib import suppress
from dataclasses import replace

from fairtrial.experiment.evidence import Evidence
from fairtrial.result.bench_report import Replication
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.strategy import Strategy, tune_and_compare
from fairtrial.verdict.assess import WINS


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
