"""Judges one report: repeats its test, checks its numbers, and applies the fairness rules."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fairtrial.core.vocabulary import BOTH, loss_sign
from fairtrial.imported.reports import arithmetic, verdicts
from fairtrial.imported.reports.description import table_of
from fairtrial.imported.reports.model import Report
from fairtrial.imported.reports.pairs import Pairs, duplicates, missing, pair_up, unpaired
from fairtrial.report.sentences import invalid_sentence, verdict_sentence
from fairtrial.result.comparison import V1_ALPHA, Finding
from fairtrial.result.imported import Audit, UntestedComparison
from fairtrial.verdict import v1
from fairtrial.verdict.assess import Judgement, assess, findings_in
from fairtrial.verdict.codes import CODES, finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.table import ArmRuns, RunTable


@dataclass(frozen=True, kw_only=True)
class Tested:
    """A report whose test was repeated. Others in its folder may yet change its outcome."""

    file: str
    judgement: Judgement
    metric: str
    protocol: str
    mechanism_confirmed: bool
    scores: bytes
    """The same in every copy of one experiment."""
    q_value: float | None = None
    notes: tuple[str, ...] = ()

    def with_findings(self, findings: list[Finding]) -> "Tested":
        return replace(self, judgement=self.judgement.with_findings(findings))

    def to_audit(self) -> Audit:
        judgement, comparison = self.judgement, self.judgement.comparison
        keys = v1.keys(judgement, self.protocol, self.mechanism_confirmed)
        return Audit(
            file=self.file,
            outcome=judgement.outcome,
            next=judgement.next,
            verdict=verdict_sentence(judgement, metric=self.metric),
            findings=judgement.findings,
            comparison=comparison.model_copy(update={"system_worked": keys["worked"]}),
            gain_pct=_gain_pct(
                comparison.delta_mean, judgement.difference.baseline_mean, judgement.criteria
            ),
            q_value=self.q_value,
            notes=list(self.notes),
            system_verdict=keys["system_verdict"],
            practical_verdict=keys["practical_verdict"],
        )


def examine(file: str, report: Report) -> Tested | Audit:
    criteria, pairs = _criteria(report), pair_up(report)
    if pairs is None:
        return _untested(file, report, criteria)
    table = replace(table_of(report), seeds=pairs.seeds)
    table = table.with_arms(scores={"baseline": pairs.baseline, "idea": pairs.idea})
    # First as the report's own run judged it: by the scores and the findings that it stored.
    judgement = assess(table, criteria)
    of_design = findings_in(table, criteria)
    judgement = replace(
        judgement, findings=[finding for finding in judgement.findings if finding not in of_design]
    )
    if report.notes and report.notes.only_better:
        message = "The idea was searched less than the baseline, so it cannot be called worse."
        less = finding("unequal_tuning", message, bars=["baseline"])
        judgement = judgement.with_findings([less] * (judgement.difference.leader == "baseline"))
    raised = [(item.code, item.bars) for item in judgement.findings]
    stored = [item for item in report.findings if (item.code, item.bars) not in raised]
    as_run = judgement.with_findings(stored) if stored else judgement
    found = [
        *_disagreement(_contradictions(report, pairs, as_run)),
        *missing(pairs),
        *_rounded_into_significance(report, pairs, as_run),
        *duplicates(pairs, criteria.alpha, by_score=report.notes is None),
        *_design_findings(report),
    ]
    return Tested(
        file=file,
        judgement=as_run.with_findings([item for item in found if _adds_to_stored(item, report)]),
        metric=report.metric or "mean score",
        protocol=report.notes.protocol if report.notes else "v1",
        mechanism_confirmed=verdicts.mechanism_confirmed(report),
        scores=pairs.baseline.tobytes() + pairs.idea.tobytes(),
    )


def _criteria(report: Report) -> Criteria:
    notes = report.notes
    if notes is None:
        return Criteria(direction=report.direction)
    return Criteria(
        direction=report.direction,
        alpha=V1_ALPHA if notes.alpha is None else notes.alpha,
        margin=notes.margin,
        goal="no-worse" if notes.goal == "no-worse" else "better",
        equal="time" if notes.equal == "time" else "steps",
        # multiple_testing is about the whole folder, so no single report can allow it.
        allow=[
            code
            for code in notes.allow
            if code in CODES and CODES[code].severity == "blocks" and code != "multiple_testing"
        ],
    )


def _contradictions(report: Report, pairs: Pairs, as_run: Judgement) -> Iterator[str]:
    yield from arithmetic.check_arms(report)
    yield from verdicts.check_mechanism(report)
    complete = not pairs.left_out and np.isfinite([pairs.baseline, pairs.idea]).all()
    if not complete and report.notes is None:
        return  # other benches treat missing and diverged runs differently
    comparison = as_run.comparison
    yield from arithmetic.check_comparison(report, pairs, comparison)

    def check(p_range: tuple[float, float]) -> list[str]:
        fitting = verdicts.fitting_verdicts(report, comparison.delta_mean or 0.0, p_range)
        both = [comparison.verdict, *fitting]
        backed = v1.scores_can_win(as_run)
        return list(verdicts.check_verdicts(report, both, backed=backed, as_run=as_run))

    # The range costs a second test, which most reports do not need.
    if check((comparison.p_value, comparison.p_value)):
        yield from check(arithmetic.p_range(pairs, np.array(comparison.per_seed_diffs)))


def _disagreement(contradictions: Iterable[str]) -> list[Finding]:
    evidence = "; ".join(dict.fromkeys(contradictions))
    message = f"{evidence}. Write the report again from the runs' own scores."
    return [finding("numbers_disagree", message)] if evidence else []


def _rounded_into_significance(report: Report, pairs: Pairs, as_run: Judgement) -> list[Finding]:
    if as_run.difference.leader is None or report.notes is not None:
        return []
    differences = np.array(as_run.comparison.per_seed_diffs)
    stated, alpha = report.statistics.p_value, as_run.criteria.alpha
    if stated is None or stated.value <= alpha or not pairs.rounding:
        return []
    if arithmetic.p_range(pairs, differences)[1] <= alpha:
        return []
    message = (
        f"The scores as written give p = {as_run.comparison.p_value:.2g} and the report says "
        f"{stated.value:.2g}; they are rounded too coarsely to tell. Give them with more digits."
    )
    return [finding("missing_scores", message, bars=BOTH)]


def _design_findings(report: Report) -> Iterator[Finding]:
    yield from findings_in(table_of(report), _criteria(report))
    if report.replicated is False:
        message = "The win did not repeat on fresh seeds. Treat it as luck."
        yield finding("not_replicated", message, bars=["idea"])
    predictions = report.mechanism.predictions
    verifiable = all(one.threshold is not None and one.has_control for one in predictions)
    if not verifiable and (report.mechanism.claimed or verdicts.mechanism_confirmed(report)):
        message = (
            "The mechanism is claimed without both a numeric threshold and a control arm that "
            "should fail it, so nothing could have refuted it. Declare both before the run."
        )
        yield finding("unverified_mechanism", message)


def _adds_to_stored(item: Finding, report: Report) -> bool:
    """Whether to keep a finding of ours beside the report's own findings.

    The run knew more than its report shows, so its finding of the same code replaces ours, unless
    only ours keeps the idea from winning.
    """
    told = [stored for stored in report.findings if stored.code == item.code]
    if item.severity == "invalid" or not told:
        return True
    return "idea" in item.bars and not any("idea" in stored.bars for stored in told)


def _untested(file: str, report: Report, criteria: Criteria) -> Audit:
    baseline, idea = map(arithmetic.mean_of, report.arms.values())
    stated = report.statistics.delta_mean
    delta = idea.value - baseline.value if baseline and idea else None
    contradictions = [
        *arithmetic.check_arms(report),
        *arithmetic.check_summaries(report),
        *verdicts.check_mechanism(report),
    ]
    claimed_delta = stated.value if stated and not delta else delta
    fitting = verdicts.fitting_verdicts(report, claimed_delta, None) if claimed_delta else []
    if fitting:
        contradictions += verdicts.check_verdicts(report, fitting, backed=False, as_run=None)
    found = [*_disagreement(contradictions), unpaired(report), *_design_findings(report)]
    table = RunTable(
        arms=dict.fromkeys(BOTH, ArmRuns()),
        findings=[*report.findings, *(f for f in found if _adds_to_stored(f, report))],
    )
    found = findings_in(table, criteria)
    invalid = any(item.severity == "invalid" for item in found)
    return Audit(
        file=file,
        outcome="invalid" if invalid else "inconclusive",
        next="fix",
        verdict=invalid_sentence(found)
        if invalid
        else "No verdict: without both arms' per-seed scores, the test cannot be repeated.",
        findings=found,
        comparison=UntestedComparison(delta_mean=delta),
        gain_pct=_gain_pct(delta, baseline.value if baseline else 0.0, criteria),
        system_verdict=v1.system_verdict(False, verdicts.mechanism_confirmed(report)),
        practical_verdict=v1.practical_verdict(False, fitting[-1]) if fitting else "no_effect",
    )


def _gain_pct(delta: float | None, baseline_mean: float, criteria: Criteria) -> float | None:
    if delta is None or not baseline_mean:
        return None
    return 0.0 - 100 * loss_sign(criteria.direction) * delta / abs(baseline_mean)
