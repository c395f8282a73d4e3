"""The ablation stage: switch each part of the idea off, tune again, and compare with the whole."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fairtrial.core.records import RunRecord
from fairtrial.core.trial import ablation_role
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.result.comparison import Comparison
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.strategy import Order, tune_and_compare
from fairtrial.verdict.assess import assess
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.stats.multiplicity import holm_adjusted, holm_thresholds
from fairtrial.verdict.table import RunTable

_PARTS = {"better": "helps", "worse": "hurts", "equivalent": "makes no difference"}


class Judged(NamedTuple):
    comparison: Comparison
    p_adjusted: float
    part: str
    held_back_by: list[str]


def with_ablations(evidence: Evidence) -> Evidence:
    """Adds the ablations, as far as the budget allows. They never change the trial's outcome."""
    for name in evidence.setup.trial.ablations:
        try:
            table = _against_the_whole(evidence, name)
        except BudgetSpent:
            unexplained = [*evidence.table.unexplained, f"the ablation {name!r}"]
            return evidence.with_table(unexplained=unexplained)
        evidence = replace(evidence, ablations={**evidence.ablations, name: table})
    return evidence


def judge_ablations(evidence: Evidence) -> dict[str, Judged]:
    """Holm's correction counts every ablation that was declared, even one that did not finish."""
    criteria = _criteria(evidence)
    p_values = [
        assess(ablation, criteria).difference.p_value for ablation in evidence.ablations.values()
    ]
    p_values += [1.0] * (len(evidence.setup.trial.ablations) - len(p_values))
    thresholds = holm_thresholds(p_values, criteria.alpha)
    corrected = zip(evidence.ablations.items(), thresholds, holm_adjusted(p_values), strict=False)
    judged = {}
    for (name, table), alpha, p_adjusted in corrected:
        judgement = assess(table, replace(criteria, alpha=alpha))
        leader = judgement.difference.leader_as_trained
        codes = {finding.code for finding in judgement.findings if finding.code == "too_few_seeds"}
        codes |= {finding.code for finding in judgement.barring(leader)} if leader else set()
        judged[name] = Judged(
            comparison=judgement.comparison,
            p_adjusted=p_adjusted,
            part=_PARTS.get(judgement.outcome, "not shown to matter"),
            held_back_by=sorted(codes),
        )
    return judged


def _criteria(evidence: Evidence) -> Criteria:
    return replace(evidence.setup.criteria, goal="better")


def _against_the_whole(evidence: Evidence, name: str) -> RunTable:
    """The ablated idea takes the baseline's place, so a part must win as an idea must."""
    setup, criteria = evidence.setup, _criteria(evidence)
    whole = setup.spaces["idea"]
    spaces = {"baseline": {**whole, **setup.trial.ablations[name]}, "idea": whole}
    strictest = replace(criteria, alpha=criteria.alpha / len(setup.trial.ablations))
    strategy = replace(evidence.strategy, criteria=strictest, baseline_tuned=False)
    table = tune_and_compare(
        strategy, spaces, _AsBaseline(evidence.runs, ablation_role(name))
    ).table
    if any(arm.search and arm.search.cut_short for arm in table.arms.values()):
        raise BudgetSpent
    return table


class _AsBaseline:
    """A trainer that runs another arm wherever the baseline is asked for."""

    def __init__(self, runs: TrialRuns, role: str) -> None:
        self._runs, self._roles = runs, {"baseline": role, "idea": "idea"}

    @property
    def runs_left(self) -> float:
        return self._runs.runs_left

    def run(
        self, orders: Sequence[Order], likely: Iterable[Order] = (), *, essential: bool = False
    ) -> list[RunRecord]:
        ahead = ((self._roles[role], request) for role, request in likely)
        return self._runs.run([(self._roles[role], order) for role, order in orders], ahead)
