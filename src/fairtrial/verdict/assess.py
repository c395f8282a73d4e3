"""`assess`: applies every rule to a run table, tests its scores, and decides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fairtrial.core.vocabulary import BOTH, Next, Outcome, Side
from fairtrial.result.bench_report import GuardReport
from fairtrial.result.comparison import Comparison, Finding
from fairtrial.verdict.codes import code_of
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.difference import Difference
from fairtrial.verdict.rules import RULES, SCORE_RULES
from fairtrial.verdict.rules.guards import guard_findings, guard_reports
from fairtrial.verdict.stats import power
from fairtrial.verdict.table import RunTable

WINS = ("better", "no_worse")


@dataclass(frozen=True, kw_only=True)
class Judgement:
    table: RunTable
    criteria: Criteria
    difference: Difference
    guards: Sequence[GuardReport]
    findings: list[Finding]
    """The gravest first."""

    @cached_property
    def by_scores(self) -> Outcome:
        """The outcome if there were no findings."""
        difference, leader = self.difference, self.difference.leader
        if self.criteria.goal == "no-worse":
            if leader == "idea" or (difference.is_identical and difference.is_equivalent):
                return "no_worse"
            return "worse" if leader else "inconclusive"
        if leader and abs(difference.gain) >= difference.margin:
            return "better" if leader == "idea" else "worse"
        return "equivalent" if difference.is_equivalent else "inconclusive"

    @cached_property
    def outcome(self) -> Outcome:
        if any(item.severity == "invalid" for item in self.findings):
            return "invalid"
        if self.voiding:
            return "inconclusive"
        winner: Side = "idea" if self.by_scores in WINS else "baseline"
        if self.by_scores == "equivalent" or not self.barring(winner):
            return self.by_scores
        is_level = self.criteria.goal == "better" and self.difference.is_equivalent
        return "equivalent" if is_level else "inconclusive"

    @cached_property
    def next(self) -> Next:
        """What a program should do with the idea."""
        if self.outcome != "inconclusive":
            return (
                "keep" if self.outcome in WINS else "fix" if self.outcome == "invalid" else "drop"
            )
        difference = self.difference
        remedies = {code_of(item).next for item in self.barring(difference.ahead)}
        if any(guard.status == "not shown" for guard in self.guards) and "drop" in remedies:
            remedies = remedies - {"drop"} | {"more_runs"}
        order: tuple[Next, ...] = ("fix", "drop", "more_runs")
        if remedy := next((remedy for remedy in order if remedy in remedies), None):
            return remedy
        is_open = difference.gain - difference.bar > difference.error
        return "more_runs" if is_open or not difference.can_decide else "drop"

    @cached_property
    def comparison(self) -> Comparison:
        worked = self.outcome == "better"
        return self.difference.comparison().model_copy(update={"system_worked": worked})

    @property
    def is_settled(self) -> bool:
        """Whether more seeds would change nothing."""
        if self.by_scores in WINS:
            return all(guard.status != "not shown" or guard.missing for guard in self.guards)
        return self.by_scores != "inconclusive"

    @property
    def voiding(self) -> list[Finding]:
        """The findings that rule out a win, a loss and equivalence alike."""
        return [item for item in self.barring(*BOTH) if code_of(item).voids]

    @property
    def seeds_to_settle(self) -> int | None:
        """The seeds that would find the margin, or else the observed effect, with 80% power."""
        difference = self.difference
        deviation = difference.seed_error * min(map(len, difference.raw)) ** 0.5
        lead = abs(difference.gain - difference.bar)
        effect = lead if self.criteria.goal == "no-worse" else difference.margin or lead
        return power.seeds_to_detect(effect, deviation, self.criteria.alpha)

    def barring(self, *sides: Side) -> list[Finding]:
        """The findings that keep any of these arms from winning."""
        return [
            finding
            for finding in self.findings
            if not finding.allowed and set(sides) & set(finding.bars)
        ]

    def with_findings(self, findings: Sequence[Finding]) -> "Judgement":
        """Decide again with more findings, without repeating the test."""
        return replace(self, findings=_weighed([*findings, *self.findings], self.criteria))


def assess(table: RunTable, criteria: Criteria) -> Judgement:
    difference, guards = Difference(table, criteria), guard_reports(table, criteria)
    found = findings_in(table, criteria)
    found += [item for rule in SCORE_RULES for item in rule(table, criteria, difference)]
    if difference.ahead == "idea":
        found += guard_findings(guards)
    return Judgement(
        table=table,
        criteria=criteria,
        difference=difference,
        guards=guards,
        findings=_weighed(found, criteria),
    )


def findings_in(table: RunTable, criteria: Criteria) -> list[Finding]:
    """The findings that need no test, for tables that may have no scores to compare."""
    found = [item for rule in RULES for item in rule(table, criteria)]
    return _weighed([*table.findings, *found], criteria)


def _weighed(findings: Sequence[Finding], criteria: Criteria) -> list[Finding]:
    """The findings, gravest first, with those that the user allows marked so."""

    def marked(item: Finding) -> Finding:
        allowed = item.severity == "blocks" and item.code in criteria.allow
        return item if allowed == item.allowed else item.model_copy(update={"allowed": allowed})

    gravity = ("invalid", "blocks", "warning")
    return sorted(map(marked, findings), key=lambda item: gravity.index(item.severity))
