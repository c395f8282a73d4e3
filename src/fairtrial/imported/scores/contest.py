"""One idea against the baseline, on one task or over several."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, Side
from fairtrial.data.readers.cells import listed, quoted
from fairtrial.imported.scores.arm_scores import Runs
from fairtrial.imported.scores.layout import Layout
from fairtrial.imported.scores.matchup import Matchup, Scores, share_seeds
from fairtrial.verdict.stats.permutation import Floats

# Beyond this ratio of sizes, the largest task would decide alone.
_COMPARABLE = 5.0


@dataclass(frozen=True, kw_only=True)
class IdeaComparison:
    names: dict[Side, str]
    matchups: list[Matchup]
    one_sided_tasks: list[str]
    """Tasks that only one of the arms has scores for."""
    task_means: bool = False
    """The test pairs the arms' means on each task."""
    may_tie: bool = False
    """Equal scores are no sign of copied runs."""

    @cached_property
    def scales(self) -> list[float]:
        return task_scales([matchup.scores for matchup in self.matchups])

    @cached_property
    def by_task(self) -> list[Scores]:
        return rescaled([matchup.scores for matchup in self.matchups], self.scales)

    @cached_property
    def scores(self) -> Scores:
        return self._pooled(self.by_task)

    def scores_against(self, leader: Side) -> Scores:
        tasks = [matchup.scores_against(leader) for matchup in self.matchups]
        return self._pooled(rescaled(tasks, self.scales))

    def each_task(self) -> list["IdeaComparison"]:
        return [
            replace(self, matchups=[matchup], one_sided_tasks=[], task_means=False)
            for matchup in self.matchups
        ]

    def _pooled(self, tasks: list[Scores]) -> Scores:
        combine = task_means if self.task_means else pool
        return combine(tasks, [matchup.task for matchup in self.matchups])


def set_up(
    layout: Layout, runs: Runs, idea: str, direction: Direction, paired: bool | None
) -> IdeaComparison:
    first, second = (
        {task: group for task, group in runs[arm].items() if group.present()}
        for arm in (layout.baseline, idea)
    )
    tasks = sorted(first.keys() & second.keys())
    arms = f"{quoted(layout.baseline)} and {quoted(idea)}"
    if not tasks:
        raise InputError(f"{arms} have no task in common: {listed(first)}; {listed(second)}.")
    pairable = all(share_seeds(first[task], second[task]) for task in tasks)
    if paired and not pairable:
        if layout.seed is not None:
            raise InputError(f"--paired cannot be used: {arms} have no seed in common.")
        raise InputError(
            "--paired needs a column that says which runs belong together, since the order of "
            f"rows does not. Choose with --seed-column: {listed(layout.table.columns)}."
        )
    matchups = [
        Matchup(
            task=task,
            arms={"baseline": first[task], "idea": second[task]},
            paired=pairable and paired is not False,
            direction=direction,
        )
        for task in tasks
    ]
    return IdeaComparison(
        names={"baseline": layout.baseline, "idea": idea},
        matchups=matchups,
        one_sided_tasks=sorted(first.keys() ^ second.keys()),
    )


def task_scales(tasks: list[Scores]) -> list[float]:
    """What to divide each task's scores by. It is blind to the arms, so the test stays valid."""
    sizes = [_finite_mean(np.abs(np.concatenate([task.baseline, task.idea]))) for task in tasks]
    known = [size for size in sizes if size]
    if not known or max(known) <= _COMPARABLE * min(known):
        return [1.0] * len(tasks)
    return [size or 1.0 for size in sizes]


def rescaled(tasks: list[Scores], scales: list[float]) -> list[Scores]:
    return [
        Scores(task.baseline / scale, task.idea / scale, task.labels)
        for task, scale in zip(tasks, scales, strict=True)
    ]


def pool(tasks: list[Scores], names: list[str]) -> Scores:
    if len(tasks) == 1:
        return tasks[0]
    first = np.concatenate([task.baseline for task in tasks])
    second = np.concatenate([task.idea for task in tasks])
    if all(task.labels is not None for task in tasks):
        pairs = zip(names, tasks, strict=True)
        return Scores(
            first,
            second,
            [f"{seed} of {name}" for name, task in pairs for seed in task.labels or ()],
        )
    if len(first) == len(second) == len(tasks):  # one run of each arm: the task is the pair
        return Scores(first, second, names)
    return _without_task_effects(tasks, _finite_mean(np.concatenate([first, second])))


def task_means(tasks: list[Scores], names: list[str]) -> Scores:
    """One pair for each task. A mean over a diverged run is not finite either."""
    with np.errstate(invalid="ignore"):
        first = np.array([task.baseline.mean() for task in tasks])
        return Scores(first, np.array([task.idea.mean() for task in tasks]), names)


def _without_task_effects(tasks: list[Scores], level: float) -> Scores:
    """Centre each task on one level, so that an easy task cannot favour the arm run more on it."""
    centres = [_finite_mean(np.concatenate([task.baseline, task.idea])) - level for task in tasks]
    first = np.concatenate([task.baseline - at for task, at in zip(tasks, centres, strict=True)])
    second = np.concatenate([task.idea - at for task, at in zip(tasks, centres, strict=True)])
    # Each centre takes a degree of freedom out of the spread. Unless it is put back, p is too low.
    runs = len(first) + len(second)
    widening = math.sqrt((runs - 2) / (runs - len(tasks) - 1))
    first, second = (
        _finite_mean(arm) + widening * (arm - _finite_mean(arm)) for arm in (first, second)
    )
    return Scores(first, second, None)


def _finite_mean(values: Floats) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.mean()) if len(finite) else 0.0
