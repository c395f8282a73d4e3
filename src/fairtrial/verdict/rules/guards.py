"""Tests that a further metric is no worse with the idea."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairtrial.core.prediction import Guard
from fairtrial.core.records import RunRecord
from fairtrial.core.vocabulary import BOTH, loss_sign
from fairtrial.result.bench_report import GuardReport
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.difference import Difference
from fairtrial.verdict.table import ArmRuns, RunTable


def guard_reports(table: RunTable, criteria: Criteria) -> list[GuardReport]:
    """Each guard has a one-sided test on the scored runs, like that of a win.

    A win needs every guard to hold, so more guards cannot add false wins, and need no correction.
    """
    return [_test(guard, table, criteria.alpha) for guard in table.guards]


def _test(guard: Guard, table: RunTable, alpha: float) -> GuardReport:
    assert guard.direction is not None
    pairs = np.array(
        [[_value(guard, record) for record in table.arms[side].records] for side in BOTH]
    )
    # Only whole pairs are compared, so a value that the idea alone lacks has to fail the guard.
    is_lost = ~np.isfinite(pairs)
    only_the_idea_failed = (is_lost[1] & ~is_lost[0]).any()
    pairs = pairs[:, ~is_lost.any(axis=0)]
    described = {
        "metric": guard.metric,
        "direction": guard.direction,
        "margin": guard.margin,
        "missing": int(is_lost.any(axis=0).sum()),
    }
    if not pairs.size:
        return GuardReport.model_validate({**described, "status": "not shown"})
    arms: dict[str, ArmRuns] = {
        side: ArmRuns(scores=values) for side, values in zip(BOTH, pairs, strict=True)
    }
    criteria = Criteria(direction=guard.direction, alpha=alpha)
    difference = Difference(replace(table, arms=arms), criteria)
    tolerated = guard.margin * abs(difference.baseline_mean)
    low, high = -math.inf, math.inf
    if difference.can_decide:
        low, high = difference.interval(difference.level)
    elif table.is_sequential and not np.ptp(pairs, axis=1).any():  # such as a model's size
        low = high = difference.gain
    holds = (low >= -tolerated or np.array_equal(*pairs)) and not only_the_idea_failed
    return GuardReport.model_validate(
        {
            **described,
            "status": "holds" if holds else "worse" if high < -tolerated else "not shown",
            "baseline_mean": pairs[0].mean(),
            "idea_mean": pairs[1].mean(),
            "limit": loss_sign(guard.direction) * tolerated or 0.0,
            "comparison": difference.comparison(),
        }
    )


def _value(guard: Guard, record: RunRecord) -> float:
    if record.status == "diverged":
        return math.nan
    if record.engine == "external":
        return record.logged[guard.metric].last
    return record.metrics["test"][guard.metric]


def guard_findings(reports: Sequence[GuardReport]) -> list[Finding]:
    return [
        finding("guard_failed", _why(report), bars=["idea"])
        for report in reports
        if not report.holds
    ]


def _why(report: GuardReport) -> str:
    if report.comparison is None:
        return f"No seed gave a finite {report.metric} for both arms, so its guard cannot hold."
    values = (
        f"{report.metric} is {report.idea_mean:.4g} with the idea and {report.baseline_mean:.4g} "
        f"without, and {report.direction} is better."
    )
    margin = f"its guard's margin of {100 * report.margin:.3g}%"
    if report.status == "worse":
        return f"{values} That is significantly worse than {margin}."
    advice = "Run more seeds, or decide on a wider margin before the next trial."
    if report.missing:
        advice = f"It was not finite on {report.missing} of the seeds."
    return f"{values} It is not shown to stay within {margin}. {advice}"
