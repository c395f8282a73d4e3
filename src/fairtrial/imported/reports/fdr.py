"""Controls the false-discovery rate over a folder of reports, where some win by luck."""

from dataclasses import replace

from fairtrial.core.vocabulary import BOTH
from fairtrial.imported.reports.examine import Tested
from fairtrial.verdict.codes import finding
from fairtrial.verdict.stats.multiplicity import q_values


def control_false_discoveries(reports: list[Tested], untested: int, rate: float) -> list[Tested]:
    """Benjamini-Hochberg, over wins and over losses apart, with copies counted once.

    Only a report that is a win on its own brings its p-value to the wins; any other counts as
    p = 1. Otherwise real losses and unfair gains would lower the bar for lucky wins.
    """
    controlled = list(reports)
    for outcome in ("better", "worse"):
        p_values = dict.fromkeys((report.scores for report in reports), 1.0)
        claims = [i for i, report in enumerate(reports) if report.judgement.outcome == outcome]
        for index in claims:
            p_values[reports[index].scores] = reports[index].judgement.comparison.p_value
        family = [*p_values.values(), *[1.0] * untested]
        adjusted = dict(zip(p_values, q_values(family), strict=False))
        for index in claims:
            q_value = adjusted[reports[index].scores]
            controlled[index] = _judged(reports[index], q_value, len(family), rate)
    return controlled


def _judged(report: Tested, q_value: float, experiments: int, rate: float) -> Tested:
    report = replace(report, q_value=q_value)
    if q_value <= rate:
        return report
    message = (
        f"On its own this report is {report.judgement.outcome} "
        f"(p = {report.judgement.comparison.p_value:.2g}), but among {experiments:,} experiments "
        f"luck could explain it: q = {q_value:.2g} is above the false-discovery rate of {rate:g}. "
        "Run it again on fresh seeds, and on more of them."
    )
    return report.with_findings([finding("multiple_testing", message, bars=BOTH)])
