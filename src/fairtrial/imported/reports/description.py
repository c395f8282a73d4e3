"""The run table of a report."""

import math
from collections.abc import Iterator
from itertools import accumulate

from fairtrial.core.param_names import is_batch_size, is_length, learning_rate_key
from fairtrial.core.vocabulary import BOTH, Side, loss_sign
from fairtrial.imported.reports.arithmetic import FLOAT32_NOISE
from fairtrial.imported.reports.model import ArmReport, Cfg, Notes, Point, Report
from fairtrial.imported.reports.pairs import finite_scores, score_rounding
from fairtrial.result.comparison import ExampleNoise
from fairtrial.verdict.rules.work import larger_side
from fairtrial.verdict.table import ArmRuns, Hyperparameter, Offer, RunTable, Search

_TUNED_ONCE = "The report's tuning ran once", "`fairtrial run` tunes in a way that covers it."


def table_of(report: Report) -> RunTable:
    """All but the scores."""
    notes, stated = report.notes, report.statistics
    leaked = {side: _leaked_seeds(report, side) for side in BOTH}
    leaks = {side: bool(seeds) for side, seeds in leaked.items()}
    # A bench that chose the baseline on test scores did so for the idea, even with no sweep shown.
    leaks["idea"] |= leaks["baseline"] and not report.arms["idea"].sweep
    work = [arm.costs["gradient_evaluations"] for arm in report.arms.values()]
    arms = {
        str(side): ArmRuns(
            offers=dict(_offers(report, side)),
            declared_tuned=side == "baseline" and bool(notes and notes.baseline_tuned),
            search=_search(report, side, leaked[side]),
            cfg=arm.best_cfg,
            selected_by=["test score"] if leaks[side] else [],
            leaked_seeds=leaked[side],
            sizes={} if arm.parameters is None else {"trainable parameters": arm.parameters},
            costs={
                name.replace("_", " "): cost
                for name in ("gradient_evaluations", "samples")
                if (cost := arm.costs[name]) is not None
            },
            allowance=max(0.0, stated.allowance[side] or 0.0),
        )
        for side, arm in report.arms.items()
    }
    error, groups = (stated.example_noise[key] or 0.0 for key in ("error", "groups"))
    is_stated = 0 < error < math.inf and 2 <= groups < math.inf
    return RunTable(
        example_noise=ExampleNoise(error=error, groups=int(groups)) if is_stated else None,
        arms=arms,
        tuning_caveat=None if notes else _TUNED_ONCE,
        # A stored trial that was dropped early had no test, and so spent none of the error rate.
        alpha_share=0.0 if stated.stopped_early else min(1.0, max(0.0, stated.alpha_share or 1.0)),
        is_sequential=stated.ci_method == "sequential",
        can_show_equivalence=not (notes and notes.only_better),
        equal_compute=None not in work and larger_side(*work) is None,
    )


def _search(report: Report, side: Side, leaked_seeds: int) -> Search | None:
    arm, notes = report.arms[side], report.notes
    if side == "idea" and not (arm.sweep or notes):
        return None
    if notes and notes.tuning == "adaptive":  # only the run can tell where its search ended
        return None
    best, chosen = best_point(report, side), chosen_point(report, side)
    ran_best = best is None or (chosen is not None and (notes is not None or ties(chosen, best)))
    key = learning_rate_key(arm.best_cfg) or learning_rate_key(best.cfg if best else {})
    # Configurations that name no learning rate are taken to differ in it.
    tried = {point.cfg.get(key) if key and point.cfg else at for at, point in enumerate(arm.sweep)}
    has_none = notes is not None and key is None
    return Search(
        passed_over=best.cfg if best and not (ran_best or has_none) else None,
        configurations=(notes.trials[side] if notes else None) or len(arm.sweep),
        distinct_configurations=sum(not point.redraw for point in arm.sweep),
        seeds=len(notes.tuning_seeds[side]) if notes else leaked_seeds,
        hyperparameters=hyperparameters(report, side),
        learning_rates=None if has_none else len(tried) if best else 0,
    )


def _offers(report: Report, side: Side) -> Iterator[tuple[str, Offer]]:
    arm = report.arms[side]
    shown = [arm.best_cfg, *(point.cfg for point in arm.sweep)]
    chosen = (arm.per_seed_cfg if report.is_fair else None) or [arm.best_cfg]
    for key in dict.fromkeys(key for cfg in shown for key in cfg):
        values = frozenset(cfg[key] for cfg in shown if key in cfg)
        numbers = [value for value in values if isinstance(value, float)]
        used = [cfg[key] for cfg in chosen if key in cfg]
        # Where a fair run searched over it, only that run knew how far the search could go.
        is_range = report.is_fair and len(values) > 1
        if is_batch_size(key):
            yield key, Offer(kind="batch", used=used, values=None if is_range else values)
        elif is_length(key):
            yield (
                key,
                Offer(
                    kind="length",
                    used=[value for value in used if isinstance(value, float)],
                    values=None if is_range else values,
                    most=math.inf if is_range else max(numbers, default=math.inf),
                ),
            )


def _leaked_seeds(report: Report, side: Side) -> int:
    """How many of the arm's final scores also chose its configuration."""
    arm, notes = report.arms[side], report.notes
    if len(arm.sweep) < 2:
        return 0
    if notes and notes.selection == "test" and report.seeds:
        return len(set(notes.tuning_seeds[side]) & set(report.seeds.value))
    chosen, scores = chosen_point(report, side), finite_scores(arm)
    if chosen is None or chosen.mean is None or chosen.val_median is not None:
        return 0
    allowed = chosen.mean.rounding + FLOAT32_NOISE * abs(chosen.mean.value)
    if scores is None:
        count = report.n_seeds.value if report.n_seeds else 1
        same = arm.mean and abs(arm.mean.value - chosen.mean.value) <= allowed + arm.mean.rounding
        return count if same else 0
    # A sweep that reuses the first seeds shows their mean again.
    gap, count = min(
        (abs(total / count - chosen.mean.value), -count)
        for count, total in enumerate(accumulate(scores), start=1)
    )
    return -count if gap <= allowed + score_rounding(arm) else 0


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
    named = next((point for point in arm.sweep if _agree(point.cfg, arm.best_cfg)), None)
    # Each seed shifts the grid, and `best_cfg` is the best point as one of them ran it.
    return best if named is None and report.notes and report.notes.tuning == "per-seed" else named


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
    is_choice = key != learning_rate_key(chosen.cfg) and (notes.tuning == "once" or unshifted)
    return not doubles or repeats or is_choice


def _tried(arm: ArmReport, key: str) -> set[float]:
    return {value for point in arm.sweep if isinstance(value := point.cfg.get(key), float)}
