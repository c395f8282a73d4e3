"""Reduces each run's history to one score: its last, its best, or its time to a target."""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from fairtrial.core.curves import averaged, is_mostly_jitter, jitter
from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.data.readers.cells import quoted
from fairtrial.imported.scores import names
from fairtrial.imported.scores.histories import Histories
from fairtrial.imported.scores.layout import Curve, Layout, choosing_direction
from fairtrial.imported.scores.request import Request
from fairtrial.result.imported import Curves, RunCurve

CUT_SHORT = "cut short"
SAME_LENGTH = 0.95
"""A run that has this share of another's length counts as equally long."""
_MOST_RUNS = 20
_MOST_POINTS = 200


def one_row_per_run(
    layout: Layout, histories: Histories, request: Request, direction: Direction
) -> Layout:
    table = layout.table
    curves = _curves(layout, layout.score, histories)
    choosing = _curves(layout, layout.chooser, histories) if layout.chooser else curves
    unit = histories.axis or "row"
    columns = _run_columns(layout, histories)
    places = [table.places[rows[-1]] for rows in histories.runs]
    metric, subject = layout.metric, layout.metric or "score"
    if request.reach is not None:
        scores = [_time_to(request.reach, curve, direction) for curve in curves]
        choices = [curve.last for curve in choosing]
        metric = f"{'steps' if unit == 'row' else unit} to {subject} {request.reach:g}"
        note = (
            f"Each run's score is the first {quoted(unit)} at which it reaches {request.reach:g}."
        )
    elif request.pick == "best":
        sign = loss_sign(choosing_direction(layout, direction))
        picked = [_at_best(*run, sign) for run in zip(curves, choosing, places, strict=True)]
        scores, choices = [pair[0] for pair in picked], [pair[1] for pair in picked]
        note = f"Each run's score is taken at its best {quoted(layout.chooser or subject)}."
    elif request.pick != "last":
        scores, choices = (
            [
                averaged(request.pick, curve.steps, curve.scores) if curve.steps else None
                for curve in each
            ]
            for each in (curves, choosing)
        )
        note = f"Each run's score is the average that --pick {request.pick} gives."
    else:
        scores, choices = [curve.last for curve in curves], [curve.last for curve in choosing]
        note = "Each run's score is its last."
        if is_mostly_jitter([jitter(curve.scores) for curve in curves], scores):
            note += " That is much noisier than its neighbours' mean: try --pick mean:20."
    for column, values in ((layout.chooser, choices), (layout.score, scores)):
        if column:
            columns[column] = ["" if value is None else repr(value) for value in values]
    runs = replace(
        layout,
        table=replace(table, columns=columns, places=places).noting(histories.note, note),
        metric=metric,
        curves=curves,
        curve_axes=(unit, subject),
    )
    return _with_lengths(runs, request)


def _curves(layout: Layout, column: str, histories: Histories) -> list[Curve]:
    values = layout.table.numbers(column)
    curves = []
    for rows in histories.runs:
        points = [
            (histories.steps[row], value) for row in rows if (value := values[row]) is not None
        ]
        curves.append(Curve([step for step, _ in points], [value for _, value in points]))
    return curves


def _run_columns(layout: Layout, histories: Histories) -> dict[str, list[str]]:
    """The columns that describe whole runs: those that stay the same, and the final status."""
    kept = {}
    for column, cells in layout.table.columns.items():
        if column == histories.axis or (names.is_progress(column) and column not in layout.roles):
            continue
        final = []
        for rows in histories.runs:
            filled = [cells[row] for row in rows if cells[row]]
            if len(set(filled)) > 1 and not (names.is_status(column) or column in layout.roles):
                break
            final.append(filled[-1] if filled else "")
        else:
            kept[column] = final
    return kept


def _time_to(target: float, curve: Curve, direction: Direction) -> float | None:
    sign = loss_sign(direction)
    points = zip(curve.steps, curve.scores, strict=True)
    reached = (
        step for step, point in points if math.isfinite(point) and sign * point <= sign * target
    )
    return next(reached, math.inf if curve.steps else None)


def _at_best(
    curve: Curve, choosing: Curve, place: str, sign: int
) -> tuple[float | None, float | None]:
    """The score and the choosing metric at the step where the latter is best."""
    if curve.last is None or choosing.last is None:
        return None, None
    if not (math.isfinite(curve.last) and math.isfinite(choosing.last)):
        return math.nan, math.nan
    points = zip(choosing.scores, choosing.steps, strict=True)
    loss, step = min((sign * point, step) for point, step in points if math.isfinite(point))
    if choosing == curve:
        return sign * loss, sign * loss
    scores = dict(zip(curve.steps, curve.scores, strict=True))
    if step not in scores:
        raise InputError(
            f"{place}: --select-on is best at step {step:g}, where the run logged no score to "
            "judge. Log both at the same steps, or leave out --pick best."
        )
    return scores[step], sign * loss


def _with_lengths(layout: Layout, request: Request) -> Layout:
    """Mark the runs that were cut short, and record each arm's length for the fairness rules."""
    if request.early_stopping:
        return layout
    table, unit = layout.table, layout.curve_axes[0]
    scores = table.numbers(layout.score)
    statuses, lengths = [""] * len(table), [""] * len(table)
    planned = [
        column
        for column in table.columns
        if names.is_budget(column) or names.is_batch(column) or column == "folder"
    ]
    for rows in layout.grouped(planned):
        curves = {row: layout.curves[row] for row in rows if layout.curves[row].steps}
        for row in _short(curves, names.is_time(unit)):
            # With a target, a run may stop once it is there.
            failed = not math.isfinite(curves[row].scores[-1])
            if not failed and (request.reach is None or scores[row] == math.inf):
                statuses[row] = CUT_SHORT
        longest = max((curve.steps[-1] for curve in curves.values()), default=0)
        for row in rows:
            lengths[row] = f"{longest:.12g}"
    added = {names.unused("status", table.columns): statuses}
    if request.reach is None and not names.is_time(unit):
        added[names.unused("steps", table.columns)] = lengths
    return replace(layout, table=replace(table, columns=table.columns | added))


def _short(curves: dict[int, Curve], in_seconds: bool) -> list[int]:
    """The runs that end before the arm's others."""
    if not curves:
        return []
    ends = Counter(curve.steps[-1] for curve in curves.values())
    longest, most_rows = max(ends), max(len(curve.steps) for curve in curves.values())
    enough = SAME_LENGTH * longest
    schedule = max(curves.values(), key=lambda curve: curve.steps[-1]).steps
    if 2 * ends[longest] > len(curves):  # most runs end on one step, so no shortfall is chance
        enough = longest
    elif any(curve.steps != schedule[: len(curve.steps)] for curve in curves.values()):
        # Each run logs at steps of its own, such as the ends of episodes.
        gaps = (
            after - before for curve in curves.values() for before, after in pairwise(curve.steps)
        )
        enough = min(enough, longest - 2 * max(gaps, default=0))
    return [
        row
        for row, curve in curves.items()
        if curve.steps[-1] < enough
        and not (in_seconds and len(curve.steps) >= SAME_LENGTH * most_rows)
    ]


def drawn_curves(layout: Layout, target: float | None) -> Curves | None:
    arms, tasks, runs = layout.table.columns[layout.arm], layout.tasks, []
    for rows in layout.grouped([]) if layout.curves else ():
        for row in rows[:_MOST_RUNS]:
            curve = layout.curves[row]
            points = [
                point
                for point in zip(curve.steps, curve.scores, strict=True)
                if math.isfinite(point[1])
            ]
            if len(points) > 1:
                stride = math.ceil(len(points) / _MOST_POINTS)
                thinned = [*points[:-1:stride], points[-1]]
                runs.append(RunCurve(arm=arms[row], task=tasks[row], points=thinned))
    step, metric = layout.curve_axes
    return Curves(step=step, metric=metric, target=target, runs=runs) if runs else None
