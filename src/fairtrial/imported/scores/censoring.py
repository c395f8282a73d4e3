"""Times to a target: runs that never reached it, and arms that looked for it less often."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH, other
from fairtrial.data.readers.cells import listed
from fairtrial.imported.scores.arm_scores import finished_scores
from fairtrial.imported.scores.contest import IdeaComparison
from fairtrial.imported.scores.curves import SAME_LENGTH
from fairtrial.imported.scores.layout import Layout
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding

_JUST_AFTER = 1.001


@dataclass(frozen=True)
class Censored:
    arm: str
    task: str
    watched_until: float
    """Where its curve ends. Infinite if that is unknown, or if the run diverged."""


def censor(layout: Layout) -> tuple[Layout, list[Censored]]:
    """Give each run that never got there the latest time seen on its task.

    That is blind to the arms, so the test stays valid.
    """
    table, (times, _) = layout.table, finished_scores(layout)
    arms, tasks = table.columns[layout.arm], layout.tasks
    if {time for time in times if time is not None and time < 0} == {-1} and not layout.curves:
        raise InputError(
            f"{table.places[times.index(-1)]}: -1 is no time. For a run that never reached the "
            "target, write inf."
        )
    never = [row for row, time in enumerate(times) if time == math.inf]
    latest: dict[str, float] = {}
    for task, time in zip(tasks, times, strict=True):
        if time is not None and math.isfinite(time):
            latest[task] = max(latest.get(task, 0.0), _JUST_AFTER * time, 1e-9)
    if never and not latest:
        raise InputError("No run reaches the target, so there are no times to compare.")
    unreached = sorted({tasks[row] for row in never} - latest.keys())
    censored = {
        row: Censored(arms[row], tasks[row], _watched_until(layout, row))
        for row in never
        if tasks[row] in latest
    }
    for run in censored.values():
        if math.isfinite(run.watched_until):
            latest[run.task] = max(latest[run.task], run.watched_until)
    cells = [
        repr(latest[tasks[row]]) if row in censored else cell
        for row, cell in enumerate(table.columns[layout.score])
    ]
    table = replace(table, columns=table.columns | {layout.score: cells})
    if unreached:
        table = table.noting(f"No run reaches the target on {listed(unreached)}: left out.")
    kept = [row for row, task in enumerate(tasks) if task not in unreached]
    return replace(layout, table=table).take(kept), list(censored.values())


def censoring_findings(censored: list[Censored], contest: IdeaComparison) -> Iterator[Finding]:
    matchups = {matchup.task: matchup for matchup in contest.matchups}
    runs = {
        side: [run for run in censored if run.arm == contest.names[side] and run.task in matchups]
        for side in BOTH
    }
    if any(runs.values()):
        counts = " and ".join(
            f"{len(runs[side])} of {contest.names[side]}" for side in BOTH if runs[side]
        )
        message = (
            f"Some runs never reached the target: {counts}. Each counts as the slowest run of its "
            "task, so the mean times are too low, and the arms cannot be shown equivalent."
        )
        yield finding("censored", message)
    for side in BOTH:
        for run in runs[side]:
            slowest = max(getattr(matchups[run.task].scores, other(side)))
            if run.watched_until < SAME_LENGTH * slowest:
                message = (
                    f"A run of {run.arm} ended at {run.watched_until:g}, short of the target, and "
                    f"one of {contest.names[other(side)]} went on to {slowest:g}. Run both as long."
                )
                yield finding("unequal_budget", message, bars=[other(side)])
                break


def evaluation_gaps(layout: Layout) -> dict[tuple[str, str], float]:
    """By arm and task, the mean time from the evaluation before the target to the one at it."""
    gaps: dict[tuple[str, str], list[float]] = {}
    keys = zip(layout.table.columns[layout.arm], layout.tasks, strict=True)
    for key, time, curve in zip(
        keys, layout.table.numbers(layout.score), layout.curves, strict=True
    ):
        if time is not None and time in curve.steps:
            before = max((step for step in curve.steps if step < time), default=0.0)
            gaps.setdefault(key, []).append(time - before)
    return {key: fmean(values) for key, values in gaps.items()}


def evaluation_findings(
    gaps: dict[tuple[str, str], float], contest: IdeaComparison, margin: float | None
) -> Iterator[Finding]:
    """Sparse evaluation hides a difference in times, and uneven evaluation makes one."""
    tasks = [
        (matchup.task, scale)
        for matchup, scale in zip(contest.matchups, contest.scales, strict=True)
        if all((arm, matchup.task) in gaps for arm in contest.names.values())
    ]
    if not tasks:
        return
    gap = {
        side: fmean(gaps[contest.names[side], task] / scale for task, scale in tasks)
        for side in BOTH
    }
    often, seldom = sorted(BOTH, key=gap.__getitem__)
    lead = abs(contest.scores.idea.mean() - contest.scores.baseline.mean())
    if lead <= (margin or 0) * abs(contest.scores.baseline.mean()) <= gap[seldom]:
        message = (
            "The arms reach the target at about the same evaluation, and a time is known no "
            "better than that, so they cannot be shown equivalent. Evaluate more often, or choose "
            "a harder target."
        )
        yield finding("censored", message)
    if gap[seldom] > 1.2 * gap[often] and gap[seldom] - gap[often] > lead / 4:
        message = (
            f"Near the target, {contest.names[often]} is evaluated every {gap[often]:.3g} and "
            f"{contest.names[seldom]} every {gap[seldom]:.3g}, which alone makes the former seem "
            "faster. Evaluate both at the same steps."
        )
        yield finding("mixed_settings", message, bars=[often])


def _watched_until(layout: Layout, row: int) -> float:
    if layout.curves and math.isfinite(layout.curves[row].scores[-1]):
        return layout.curves[row].steps[-1]
    return math.inf
