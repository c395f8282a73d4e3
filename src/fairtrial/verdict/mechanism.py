"""Tests the predictions that an idea's claimed mechanism makes."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.core.prediction import Prediction
from fairtrial.core.records import RunRecord
from fairtrial.result.bench_report import PredictionReport
from fairtrial.verdict.stats.permutation import Floats, sign_flip_test
from fairtrial.verdict.stats.power import fewest_pairs

_RESAMPLES = 2000


def roles_of(prediction: Prediction) -> list[str]:
    """The arms that a prediction measures."""
    return [role for role in ("idea", prediction.control, prediction.relative_to) if role]


def judge_prediction(
    prediction: Prediction,
    records: Mapping[str, Sequence[RunRecord]],
    *,
    alpha: float,
    spoiled: Mapping[str, str],
) -> PredictionReport:
    """`spoiled` says which arms' measurements mean nothing, and why."""
    values = {role: _per_seed(prediction, role, records[role]) for role in roles_of(prediction)}
    seeds = len(values["idea"])
    everything = np.arange(seeds)
    observed = float(_summary(prediction, values, "idea", everything))
    resamples = np.random.default_rng(0).integers(0, seeds, (_RESAMPLES, seeds))
    resampled = _summary(prediction, values, "idea", resamples)
    interval = None
    if seeds > 1 and np.isfinite(resampled).all():
        low, high = np.quantile(resampled, [alpha / 2, 1 - alpha / 2])
        interval = (float(low), float(high))

    control, control_value, p_value = prediction.control, None, None
    if control is not None:
        control_value = float(_summary(prediction, values, control, everything))
        if np.isfinite(observed) and np.isfinite(control_value):
            p_value = _separation(values["idea"], values[control])
    objection = _objection(prediction, observed, control_value, spoiled)
    objection = objection or _reads_back_a_setting(prediction, records, values)
    is_open = objection is None and p_value is not None and seeds < fewest_pairs(alpha)
    objection = objection or _not_told_apart(p_value, seeds, alpha)
    return PredictionReport(
        name=prediction.name or prediction.key,
        key=prediction.key,
        bound="at_most" if prediction.at_most is not None else "at_least",
        threshold=prediction.threshold,
        relative_to=prediction.relative_to,
        observed=observed,
        interval=interval,
        control=control,
        control_value=control_value,
        p_value=p_value,
        confirmed=objection is None,
        tested=not is_open,
        reason=objection or "the idea meets the threshold, and the control does not",
    )


def why_unmeasured(prediction: Prediction, role: str, records: Sequence[RunRecord]) -> str | None:
    """None if some run logged the key, or if all diverged."""
    finished = [record for record in records if record.status == "finished"]
    if (
        prediction.key == "score"
        or not finished
        or any(prediction.key in record.logged for record in records)
    ):
        return None
    return (
        f"A prediction measures {prediction.key!r}, but no probe or log of the {role} arm gives "
        f"that. It has: {', '.join(['score', *finished[0].logged])}."
    )


def _objection(
    prediction: Prediction, observed: float, control_value: float | None, spoiled: Mapping[str, str]
) -> str | None:
    for role in ("idea", prediction.relative_to):
        if role and role in spoiled:
            return f"the {role} {spoiled[role]}"
    if not np.isfinite(observed):
        return "the idea's value is not finite"
    if not prediction.is_met_by(observed):
        return "the idea misses the threshold"
    if control_value is None:
        return "there is no control"
    if prediction.is_met_by(control_value):
        return "the control meets the threshold too"
    return None


def _reads_back_a_setting(
    prediction: Prediction, records: Mapping[str, Sequence[RunRecord]], values: Mapping[str, Floats]
) -> str | None:
    """A value that equals a setting in every run of every arm was configured, and not measured."""
    for key in records["idea"][0].cfg:
        if all(
            isinstance(setting := record.cfg.get(key, 0), Real) and value == setting
            for role in values
            for record, value in zip(records[role], values[role], strict=True)
        ):
            return f"{prediction.key!r} only reads back the setting {key!r}"
    return None


def _not_told_apart(p_value: float | None, seeds: int, alpha: float) -> str | None:
    if p_value is None:
        return "the control's value is not finite"
    if seeds < (needed := fewest_pairs(alpha)):
        return (
            f"only the idea meets the threshold, but too few seeds ran to tell it from the "
            f"control ({seeds} of the {needed} needed)"
        )
    if p_value > alpha:
        return f"the idea and the control differ by no more than chance (p = {p_value:.2g})"
    return None


def _separation(idea: Floats, control: Floats) -> float:
    """Pairs in which either value is not finite count as level."""
    finite = np.isfinite(idea) & np.isfinite(control)
    return sign_flip_test(np.where(finite, control, 0), np.where(finite, idea, 0)).p_value


def _summary(
    prediction: Prediction, values: Mapping[str, Floats], role: str, seeds: np.ndarray
) -> Floats:
    average = np.median if prediction.over_seeds == "median" else np.mean
    with np.errstate(all="ignore"):
        summary: Floats = average(values[role][seeds], axis=-1)
        if prediction.relative_to is None:
            return summary
        ratio: Floats = summary / average(values[prediction.relative_to][seeds], axis=-1)
        return ratio


def _per_seed(prediction: Prediction, role: str, records: Sequence[RunRecord]) -> Floats:
    if prediction.key == "score":
        return np.array([record.test for record in records])
    series = [record.logged.get(prediction.key) for record in records]
    if reason := why_unmeasured(prediction, role, records):
        raise InputError(reason)
    return np.array([getattr(each, prediction.over_time) if each else np.nan for each in series])
