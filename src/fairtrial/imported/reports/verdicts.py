"""Checks a report's verdicts against its numbers. Each check yields the contradictions."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from fairtrial.core.vocabulary import Side, loss_sign
from fairtrial.data.readers.cells import quoted
from fairtrial.imported.reports.arithmetic import p_fits
from fairtrial.imported.reports.fields import Stated
from fairtrial.imported.reports.model import Prediction, Report
from fairtrial.result.comparison import GAIN, V1_ALPHA, V1Verdict, v1_verdict
from fairtrial.verdict import v1
from fairtrial.verdict.assess import Judgement

T = TypeVar("T", str, bool)


def mechanism_confirmed(report: Report) -> bool:
    stated = report.mechanism.confirmed or report.mechanism_ok
    return stated is not None and stated.value


def fitting_verdicts(
    report: Report, delta: float, p_range: tuple[float, float] | None
) -> list[V1Verdict]:
    """The test's verdict; near the threshold, a sampled or rounded p-value allows two."""
    stated = report.statistics
    if stated.p_value is None or (p_range and not p_fits(stated, *p_range)):
        p_values = list(p_range or (0.0, 1.0))
    else:
        p_values = [stated.p_value.value]
        if stated.p_value.value == V1_ALPHA:  # it may have been rounded down
            p_values.append(1.0)
    ahead: Side = "idea" if loss_sign(report.direction) * delta < 0 else "baseline"
    return [v1_verdict(ahead, p_value) for p_value in p_values]


def check_verdicts(
    report: Report, verdicts: list[V1Verdict], *, backed: bool, as_run: Judgement | None
) -> Iterator[str]:
    """`verdicts` are those that fit the numbers, and `backed` says that scores could back a win.

    `as_run` is what the scores and the stored findings give.
    """
    stated, confirmed = report.statistics, mechanism_confirmed(report)
    outcome = as_run and as_run.outcome
    if report.is_fair and outcome:
        claims = wins = [outcome == "better"]
    else:
        claims = [verdict == GAIN for verdict in verdicts]
        wins = [claim and backed for claim in claims]
    yield from _among(stated.verdict, verdicts)
    yield from _among(stated.system_worked, [*wins, *claims])
    yield from _among(report.worked, wins)
    yield from _among(report.system_verdict, [v1.system_verdict(win, confirmed) for win in wins])
    practical = [v1.practical_verdict(win, verdict) for win in wins for verdict in verdicts]
    if as_run and report.is_fair:
        practical.append(v1.keys(as_run, "fair", confirmed)["practical_verdict"] or "no_effect")
    yield from _among(report.practical_verdict, practical)
    if outcome:
        yield from _among(report.outcome, [outcome], "the scores and findings give")


def check_mechanism(report: Report) -> Iterator[str]:
    mechanism = report.mechanism
    yield from _among(report.mechanism_ok, [mechanism_confirmed(report)], "the signature says")
    for prediction in mechanism.predictions:
        if _meets(prediction, prediction.observed) is False:
            yield from _among(prediction.confirmed, [False], "the observed value gives")
        if prediction.confirmed and not prediction.confirmed.value:
            yield from _among(mechanism.confirmed, [False], "the predictions give")


def _meets(prediction: Prediction, value: float | None) -> bool | None:
    if value is None or prediction.threshold is None:
        return None
    meets = {"at_most": value <= prediction.threshold, "at_least": value >= prediction.threshold}
    return meets.get(prediction.bound or "")


def _among(
    stated: Stated[T] | None, fitting: Sequence[T], source: str = "the numbers give"
) -> Iterator[str]:
    if stated is not None and _bare(stated.value) not in map(_bare, fitting):
        yield f"{stated.field} is {_shown(stated.value)}, but {source} {_shown(fitting[0])}"


def _bare(value: str | bool) -> str:
    return str(value).replace("_", " ").removesuffix(" (significant)")


def _shown(value: str | bool) -> str:
    return quoted(value) if isinstance(value, str) else str(value).lower()
