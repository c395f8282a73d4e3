"""`ft.compare`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, Equal, Goal, loss_sign
from fairtrial.data.readers.cells import quoted
from fairtrial.imported.scores import names
from fairtrial.imported.scores.assessment import Assessment
from fairtrial.imported.scores.contest import IdeaComparison, set_up
from fairtrial.imported.scores.curves import drawn_curves
from fairtrial.imported.scores.example_verdicts import judge_examples
from fairtrial.imported.scores.examples import arrange, example_column_of
from fairtrial.imported.scores.layout import Layout, find_direction
from fairtrial.imported.scores.request import Request, Rows
from fairtrial.imported.scores.sources import arm_labels, gather
from fairtrial.imported.scores.verdicts import judge_ideas
from fairtrial.report.result import ComparedResult
from fairtrial.result.imported import IdeaVerdict
from fairtrial.verdict.criteria import Criteria


def compare(
    *sources: Any,
    baseline: Any = None,
    idea: Any = None,
    arm_column: str | None = None,
    seed_column: str | None = None,
    task_column: str | None = None,
    example_column: str | None = None,
    cluster_column: str | None = None,
    metric: str | None = None,
    direction: Direction | None = None,
    paired: bool | None = None,
    where: str | Sequence[str] | Mapping[str, object] = (),
    pick: str = "last",
    reach: float | None = None,
    step_column: str | None = None,
    rows: Rows | None = None,
    early_stopping: bool = False,
    select_on: str | None = None,
    study_column: str | None = None,
    task_means: bool = False,
    log_name: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    margin: float | None = None,
    goal: Goal = "better",
    equal: Equal = "steps",
    alpha: float = 0.05,
    allow: Collection[str] = (),
) -> ComparedResult:
    """Judge runs that were made elsewhere, from their scores or their logs.

    Args:
        sources: One table, or one source per arm with the baseline first. A source is a file, a
            folder of run logs, a list or array of scores, a mapping from seed to score, a list of
            records, a mapping of columns, or a pandas frame.
        baseline: The baseline's name or, with no `sources`, its scores.
        idea: An idea's name, or several; by default, every other arm. With no `sources`, its
            scores. Naming the idea that scored best escapes the correction for trying many.
        arm_column: The column that names each row's arm.
        seed_column: The column whose values pair the runs.
        task_column: The column that names each row's task.
        example_column: The column that names each row's example, which pairs the arms' scores.
            A name such as `doc_id` is found by itself.
        cluster_column: The column that groups related examples, such as questions on one passage.
        metric: The column of scores.
        direction: Whether "lower" or "higher" is better, where the metric's name does not say.
        paired: By default, runs are paired where they have seeds in common. True also pairs plain
            lists by position.
        where: Conditions on rows, such as "split=test", or "adam:lr=0.01" for one arm.
        pick: Take each curve's "last" score, or the one at its "best" step by `select_on`.
        reach: Compare the steps that runs take to reach this score.
        step_column: The column that orders a curve and that `reach` counts, such as "seconds".
        rows: Whether the rows are separate "runs" or the "steps" of runs, where that is unclear.
        early_stopping: Count a run that ends before the others as finished, not as cut short.
        select_on: The metric that chooses each arm's configuration within each seed or study.
        study_column: The column that groups a sweep's runs, if the seed does not.
        task_means: Test the arms' means on each task as pairs, in place of their runs.
        log_name: In folders, read only the files that match this pattern, such as "*.csv".
        encoding: The encoding of text files. By default it is detected.
        sheet: The sheet of a workbook that has several.
        margin: The smallest effect that matters, as a fraction of the baseline's mean.
        goal: "no-worse" asks only that the idea lose less than the margin.
        equal: Whether the arms must have equal "steps", or equal "time".
        alpha: The two-sided threshold, which several ideas share by Holm's correction.
        allow: Codes of blocking findings to accept on purpose.

    Example:
        >>> adam = {0: 0.61, 1: 0.58, 2: 0.66, 3: 0.60, 4: 0.63, 5: 0.59}
        >>> nadam = {0: 0.57, 1: 0.55, 2: 0.61, 3: 0.58, 4: 0.57, 5: 0.58}
        >>> result = ft.compare(adam, nadam, direction="lower")
        >>> result.outcome, result.p_value
        ('better', 0.03125)
    """
    allowed = [allow] if isinstance(allow, str) else list(allow)
    labels = None
    if not sources:
        if baseline is None or idea is None:
            raise InputError("Give a table or files to compare, or both baseline= and idea=.")
        sources, labels, baseline, idea = (baseline, idea), arm_labels(2), None, None
    request = Request(
        baseline=None if baseline is None else str(baseline),
        ideas=[] if idea is None else _as_texts(idea),
        arm_column=arm_column,
        seed_column=seed_column,
        task_column=task_column,
        example_column=example_column,
        cluster_column=cluster_column,
        metric=metric,
        direction=direction,
        paired=paired,
        where=_as_texts(where),
        pick=pick,
        reach=reach,
        step_column=step_column,
        rows=rows,
        early_stopping=early_stopping or equal == "time",
        select_on=select_on,
        study_column=study_column,
        log_name=log_name,
        encoding=encoding,
        sheet=sheet,
    )
    table, request = gather(sources, labels, request)
    criteria = partial(Criteria, alpha=alpha, margin=margin, goal=goal, equal=equal, allow=allowed)
    if column := example_column_of(table, request):
        grids = arrange(table, column, request)
        layout, (direction, notes) = grids.layout, find_direction(grids.layout, request)
        verdicts = judge_examples(grids, criteria(direction=direction), paired)
        notes = [
            *layout.table.notes,
            *grids.notes,
            *notes,
            f"Examples are paired by {quoted(column)}.",
        ]
    else:
        assessed = Assessment(table, request)
        layout, direction = assessed.layout, assessed.direction
        verdicts, notes = _judge_runs(assessed, criteria(direction=direction), paired, task_means)
    verdicts.sort(key=lambda verdict: _rank(verdict, loss_sign(direction)))
    if baseline is None and not names.is_baseline(layout.baseline):
        notes.append(f"{quoted(layout.baseline)} is taken as the baseline; see --baseline.")
    return ComparedResult(
        **dict(verdicts[0]),
        metric=layout.metric,
        direction=direction,
        notes=notes,
        ideas=verdicts,
        curves=drawn_curves(layout, reach),
    )


def _judge_runs(
    assessed: Assessment, criteria: Criteria, paired: bool | None, task_means: bool
) -> tuple[list[IdeaVerdict], list[str]]:
    layout, notes, may_tie = assessed.layout, assessed.notes, assessed.may_tie
    contests = [
        replace(
            set_up(layout, assessed.runs, name, criteria.direction, paired),
            task_means=task_means,
            may_tie=may_tie,
        )
        for name in layout.ideas
    ]
    if task_means and any(len(contest.matchups) == 1 for contest in contests):
        raise InputError("--task-means needs several tasks. Name their column with --task-column.")
    table_of = partial(assessed.table, margin=criteria.margin)
    verdicts = judge_ideas(contests, table_of, criteria, layout.metric or "the score")
    if len(verdicts) > 1 and layout.curves and all(verdict.n_idea == 1 for verdict in verdicts):
        notes.append("Each arm has one run. To group runs, give a folder of them for each arm.")
    notes += [*_pairing(layout, contests, paired), *_few_runs_a_task(contests, criteria.alpha)]
    return verdicts, notes


def _as_texts(given: Any) -> list[str]:
    if isinstance(given, Mapping):
        return [f"{column}={value}" for column, value in given.items()]
    return list(map(str, given)) if isinstance(given, list | tuple) else [str(given)]


def _rank(verdict: IdeaVerdict, sign: int) -> tuple[bool, float]:
    return verdict.next != "keep", sign * (verdict.delta_mean or 0.0)


def _few_runs_a_task(contests: list[IdeaComparison], alpha: float) -> list[str]:
    tasks = [
        matchup for contest in contests if len(contest.matchups) > 1 for matchup in contest.matchups
    ]
    smallest = min((matchup.smallest_p for matchup in tasks), default=1.0)
    if smallest == 1 or smallest <= alpha / len(tasks):
        return []
    note = (
        f"No single task can be significant: its p cannot fall below {smallest:.2g}, and Holm's "
        f"correction asks for {alpha / len(tasks):.2g}."
    )
    if not contests[0].task_means and 0.5 ** (len(contests[0].matchups) - 1) <= alpha:
        note += " To ask whether the idea wins on tasks like these, use --task-means."
    return [note]


def _pairing(layout: Layout, contests: list[IdeaComparison], paired: bool | None) -> list[str]:
    notes = []
    if layout.task is not None:
        notes.append(f"Column {quoted(layout.task)} names the tasks; runs meet within a task.")
    if any(scale != 1 for contest in contests for scale in contest.scales):
        notes.append("The tasks differ in scale, so each is divided by its mean absolute score.")
    for contest in contests:
        if contest.task_means:
            notes.append("The test pairs the arms' means on each task.")
        elif len(contest.scores.baseline) == len(contest.scores.idea) == 1:
            continue
        elif contest.matchups[0].paired and layout.seed is not None:
            notes.append(f"Runs are paired by {quoted(layout.seed)}.")
        elif contest.scores.labels is not None:
            notes.append("Runs are paired by task.")
        elif layout.seed is None and paired is None:
            notes.append(
                "Runs are unpaired, as no seed was found. If a column has it, use --seed-column. "
                "If the rows are examples, use --example-column."
            )
        elif paired is None:
            notes.append(f"{quoted(contest.names['idea'])} is unpaired: its seeds do not match.")
    return list(dict.fromkeys(notes))
