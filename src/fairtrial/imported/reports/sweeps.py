"""Reads a report's sweeps: the best configuration, the chosen one, and the values tried."""

import math

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.vocabulary import Side, loss_sign
from fairtrial.imported.reports.model import ArmReport, Cfg, Notes, Point, Report
from fairtrial.verdict.table import Hyperparameter


def best_point(report: Report, side: Side) -> Point | None:
    """The sweep's best point, by the score that chose it."""
    points = [point for point in report.arms[side].sweep if not point.redraw]
    validated = any(point.val_median is not None for point in points)

    def loss(point: Point) -> float:
        score = point.val_median if validated else point.mean.value if point.mean else None
        return math.inf if score is None or math.isnan(score) else sign * score

    sign = loss_sign(report.direction)
    best = min(points, key=loss, default=None)
    return best if best and math.isfinite(loss(best)) else None


def chosen_point(report: Report, side: Side) -> Point | None:
    """The sweep's point that `best_cfg` names or, if it names none, the best."""
    arm, best = report.arms[side], best_point(report, side)
    if not arm.best_cfg or (best and _agree(best.cfg, arm.best_cfg)):
        return best
    return next((point for point in arm.sweep if _agree(point.cfg, arm.best_cfg)), None)


def hyperparameters(report: Report, side: Side) -> list[Hyperparameter]:
    """The numeric keys of the chosen configuration, with the values that the sweep tried."""
    arm, chosen = report.arms[side], chosen_point(report, side) or best_point(report, side)
    if chosen is None:
        return [
            Hyperparameter(name=key, best=min(tried), tried=sorted(tried), open_ends=())
            for key in dict.fromkeys(key for point in arm.sweep for key in point.cfg)
            if (tried := _tried(arm, key))
        ]
    if not chosen.cfg:
        return [_position(arm, chosen)]
    return [
        Hyperparameter(
            name=key,
            best=value,
            tried=sorted(_tried(arm, key)),
            open_ends=() if _is_closed(report.notes, arm, chosen, key) else None,
        )
        for key, value in chosen.cfg.items()
        if isinstance(value, float)
    ]


def _position(arm: ArmReport, chosen: Point) -> Hyperparameter:
    """Where a sweep lists only scores, the position in the list stands for the value."""
    ends = {"lowest": arm.sweep[0], "highest": arm.sweep[-1]} if len(arm.sweep) > 1 else {}
    return Hyperparameter(
        name="position in the sweep",
        best=arm.sweep.index(chosen) + 1,
        tried=range(1, len(arm.sweep) + 1),
        open_ends=[end for end, point in ends.items() if point is chosen or ties(point, chosen)],
    )


def _agree(first: Cfg, second: Cfg) -> bool:
    return all(second.get(key, value) == value for key, value in first.items())


def ties(first: Point, second: Point) -> bool:
    return bool(first.mean and second.mean and first.mean.value == second.mean.value)


def _is_closed(notes: Notes | None, arm: ArmReport, chosen: Point, key: str) -> bool:
    """Whether the end value is a hard limit or one of a `choice`, so that nothing lies beyond it.

    The fair protocol doubles a value from point to point until a limit clips it, and shifts it
    by seed unless it tunes once.
    """
    if notes is None or notes.protocol != "fair":
        return False
    value, tried = float(chosen.cfg[key]), _tried(arm, key)
    doubles = any(math.isclose(value * factor, one) for factor in (0.5, 2) for one in tried)
    repeats = sum(point.cfg == chosen.cfg and not point.redraw for point in arm.sweep) > 1
    unshifted = any(cfg.get(key) == value for cfg in arm.per_seed_cfg)
    is_choice = key != learning_rate_key(chosen.cfg) if notes.tuning == "once" else unshifted
    return not doubles or repeats or is_choice


def _tried(arm: ArmReport, key: str) -> set[float]:
    return {value for point in arm.sweep if isinstance(value := point.cfg.get(key), float)}
