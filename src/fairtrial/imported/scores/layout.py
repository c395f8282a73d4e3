"""Gives each column of a table its role, and keeps the rows of the arms to compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import direction_of
from fairtrial.core.vocabulary import Direction
from fairtrial.data.readers.cells import listed, quoted, to_number
from fairtrial.data.readers.footer import names_a_statistic
from fairtrial.data.readers.header import is_unnamed
from fairtrial.data.readers.table import Table
from fairtrial.imported.scores import columns, names, shapes
from fairtrial.imported.scores.filters import (
    Condition,
    choose_arms,
    keep_rows,
    match_arm,
    parse_condition,
)
from fairtrial.imported.scores.request import Request
from fairtrial.imported.scores.run_names import with_name_parts


@dataclass(frozen=True)
class Curve:
    steps: list[float]
    scores: list[float]

    @property
    def last(self) -> float | None:
        return self.scores[-1] if self.scores else None


@dataclass(frozen=True, kw_only=True)
class Layout:
    """`arm`, `score`, `seed`, `task`, `study` and `chooser` are columns of `table`."""

    table: Table
    arm: str
    score: str
    seed: str | None
    task: str | None
    baseline: str
    ideas: list[str]
    metric: str | None
    """What the scores measure, if that is known."""
    study: str | None = None
    chooser: str | None = None
    """The metric that --select-on names."""
    curves: Sequence[Curve] = ()
    """Each row's curve, once histories are reduced to one row for each run."""
    curve_axes: tuple[str, str] = ("", "")

    @property
    def roles(self) -> set[str | None]:
        return {self.arm, self.score, self.seed, self.task, self.study, self.chooser}

    @property
    def tasks(self) -> list[str]:
        """Each row's task, which is "" where there is only one."""
        if self.task is None:
            return [""] * len(self.table)
        cells = columns.unified(self.table.columns[self.task])
        if "" in cells:
            place = self.table.places[cells.index("")]
            raise InputError(f"{place}: column {quoted(self.task)} names no task. Fill it in.")
        return cells

    def grouped(self, by: Sequence[str]) -> list[list[int]]:
        """The rows that share an arm, a task and the values of these columns."""
        keys = [columns.unified(self.table.columns[column]) for column in by]
        groups: dict[tuple[str, ...], list[int]] = {}
        for row, key in enumerate(
            zip(self.table.columns[self.arm], self.tasks, *keys, strict=True)
        ):
            groups.setdefault(key, []).append(row)
        return list(groups.values())

    def take(self, rows: Sequence[int]) -> "Layout":
        curves = [self.curves[row] for row in rows] if self.curves else ()
        return replace(self, table=self.table.take(rows), curves=curves)


def lay_out(table: Table, request: Request) -> tuple[Layout, list[str]]:
    """The layout, and the --where conditions that choose runs by their scores."""
    if request.arm_column != names.FILE:
        table, request = with_name_parts(table, request)
    conditions = [parse_condition(text, table) for text in request.where]
    for condition in conditions:
        table = keep_rows(table, condition) if condition.arm is None else table
    if tidy := shapes.one_metric(table, request):
        table, request = tidy[0], replace(request, metric=tidy[1])
    seed, task = columns.seed_column(table, request), columns.task_column(table, request)
    table = _without_summary_runs(table, seed)
    arm = columns.arm_column(table, request, {seed, task})
    if (arm is not None and arm in (seed, task)) or (seed is not None and seed == task):
        raise InputError("The arm, the seed and the task each need a column of their own.")
    if arm is None:
        layout = _wide(table, request, seed, task)
    else:
        layout = _long(table, request, conditions, arm, seed, task)
    if arm is None and any(condition.arm for condition in conditions):
        raise InputError("--where ARM:... needs a table that has one row per run.")
    if request.select_on is not None:
        is_judged = request.select_on in (request.metric, layout.metric)
        chooser = (
            layout.score if is_judged else columns.require_column(layout.table, request.select_on)
        )
        layout = replace(layout, chooser=chooser, study=columns.study_column(layout.table, request))
    return layout, _filtered_on_scores(conditions, layout)


def find_direction(layout: Layout, request: Request) -> tuple[Direction, list[str]]:
    """Which way is better, and notes on how that is known."""
    implied = direction_of(layout.metric) if layout.metric else None
    subject = quoted(layout.metric) if layout.metric else "these scores"
    if request.direction is not None:
        clash = f"--direction {request.direction} is used, though {subject} suggests {implied}."
        return request.direction, [clash] if implied not in (None, request.direction) else []
    if implied is None:
        raise InputError(
            f"Is lower or higher better for {subject}? "
            "Choose with --direction lower or --direction higher."
        )
    return implied, [f"{implied.capitalize()} is better, going by the name {subject}."]


def choosing_direction(layout: Layout, judged: Direction) -> Direction:
    """Which way is better for --select-on: as its name says, or else as for the judged metric."""
    chooser = layout.chooser or layout.score
    implied = direction_of(chooser)
    is_sibling = chooser == layout.score or (
        names.measure(chooser) == names.measure(layout.curve_axes[1] or layout.metric or "")
    )
    return judged if is_sibling or implied is None else implied


def _wide(table: Table, request: Request, seed: str | None, task: str | None) -> Layout:
    arms = shapes.arm_columns(table, request, {seed, task})
    if not request.ideas:
        shapes.refuse_mixed_metrics(arms)
    baseline, ideas = choose_arms(arms, request, first_is_baseline=False)
    metric = shapes.shared_metric(baseline, ideas)
    table = table.noting(
        f"Each arm is a column: {listed([baseline, *ideas])}.", *_left_out(arms, ideas)
    )
    if seed is None and request.paired:
        table, seed = _with_row_seeds(table, [""] * len(table))
    others = [column for column in table.columns if column not in arms]
    melted = shapes.melt(table, [baseline, *ideas], keep=others)
    return Layout(
        table=melted.table,
        arm=melted.label,
        score=melted.score,
        seed=seed,
        task=task,
        baseline=baseline,
        ideas=ideas,
        metric=request.metric or metric,
    )


def _long(
    table: Table,
    request: Request,
    conditions: list[Condition],
    arm: str,
    seed: str | None,
    task: str | None,
) -> Layout:
    table = _with_named_arms(table, arm)
    arms = columns.distinct(table.columns[arm])
    baseline, ideas = choose_arms(arms, request, first_is_baseline=arm == names.FILE)
    where = f"Column {quoted(arm)} names the arms."
    where = f"The arms are {listed(arms)}." if arm == names.FILE else where
    table = table.noting(where, *_left_out(arms, ideas))
    for condition in conditions:
        if condition.arm is not None:
            subject = match_arm(condition.arm, arms)
            table = keep_rows(table, condition, [cell == subject for cell in table.columns[arm]])
    chosen = {baseline, *ideas}
    table = table.take([row for row, cell in enumerate(table.columns[arm]) if cell in chosen])

    metric = request.metric
    if runs := shapes.run_columns(table, request):
        table, score, seed = _from_row_per_arm(table, runs, request.paired)
    elif _is_plain_lists(table, arm):
        score = next(column for column in table.columns if column != arm)
        metric = metric or (None if is_unnamed(score) or score == "value" else score)
        if request.paired:
            table, seed = _with_row_seeds(table, table.columns[arm])
    else:
        metric = score = columns.metric_column(table, request, arm, {arm, seed, task})
    return Layout(
        table=table,
        arm=arm,
        score=score,
        seed=seed,
        task=task,
        baseline=baseline,
        ideas=ideas,
        metric=metric,
    )


def _is_plain_lists(table: Table, arm: str) -> bool:
    return len(table.columns) == 2 and arm in (names.FILE, "key")


def _from_row_per_arm(
    table: Table, runs: list[str], paired: bool | None
) -> tuple[Table, str, str | None]:
    keep = [
        column
        for column in table.columns
        if column not in runs and not names_a_statistic(column, alone=False)
    ]
    melted = shapes.melt(table, runs, keep=keep)
    numbered = {run: names.numbered_run(run) or ("", "") for run in runs}
    long = dict(melted.table.columns)
    seeded = paired or all(kind in ("seed", "s", "fold") for kind, _ in numbered.values())
    title = ("fold" if numbered[runs[0]][0] == "fold" else "seed") if seeded else "run"
    long[title] = [numbered[run][1] for run in long.pop(melted.label)]
    note = f"Each row is an arm, and the columns {listed(runs, 3)} are its runs."
    return replace(melted.table, columns=long).noting(note), melted.score, title if seeded else None


def _with_row_seeds(table: Table, groups: list[str]) -> tuple[Table, str]:
    """Number the rows of each group, for someone who says that position pairs them."""
    counts: dict[str, int] = {}
    positions = []
    for group in groups:
        counts[group] = counts.get(group, 0) + 1
        positions.append(str(counts[group]))
    if len(set(counts.values())) > 1:
        lengths = listed(f"{group} has {count}" for group, count in counts.items())
        raise InputError(f"--paired needs lists of one length, or seeds: {lengths}.")
    note = "--paired matches scores by position, which is wrong if a list was sorted."
    return replace(table, columns={**table.columns, "position": positions}).noting(note), "position"


def _with_named_arms(table: Table, arm: str) -> Table:
    cells = columns.unified(table.columns[arm])
    if "" in cells:
        raise InputError(
            f"{table.places[cells.index('')]}: column {quoted(arm)} names no arm. "
            f'Fill it in, or leave such rows out with --where "{arm}!=".'
        )
    merged = sorted(set(table.columns[arm]) - set(cells))
    notes = [f"Other spellings of an arm count as that arm: {listed(merged)}."] if merged else []
    return replace(table, columns={**table.columns, arm: cells}).noting(*notes)


def _without_summary_runs(table: Table, seed: str | None) -> Table:
    """Drop rows whose seed is "mean" or the like, wherever they stand."""
    label = seed or next(filter(names.is_run_label, table.columns), None)
    if label is None:
        return table
    cells = table.columns[label]
    summaries = {
        cell for cell in set(cells) if to_number(cell) is None and names_a_statistic(cell)
    } | ({"all"} & set(cells))
    if not summaries:
        return table
    rows = [row for row, cell in enumerate(cells) if cell not in summaries]
    return table.take(rows).noting(f"Summary rows are left out ({listed(sorted(summaries))}).")


def _left_out(arms: list[str], ideas: list[str]) -> list[str]:
    if len(arms) == len(ideas) + 1:
        return []
    return [
        f"{len(arms) - len(ideas) - 1} other arm(s) are not compared. If you chose among them by "
        "their scores, leave out --idea, so that the test allows for that choice."
    ]


def _filtered_on_scores(conditions: list[Condition], layout: Layout) -> list[str]:
    judged = {layout.score} if layout.metric == layout.score else {layout.baseline, *layout.ideas}
    return [
        condition.text
        for condition in conditions
        if condition.column in judged | {layout.score} or _is_measured(condition.column, layout)
    ]


def _is_measured(column: str, layout: Layout) -> bool:
    """A sibling of the metric, such as the validation loss, picks the same lucky runs."""
    cells = layout.table.columns.get(column, [])
    is_measured = names.is_metric(column) and not names.is_bookkeeping(column)
    return is_measured and columns.is_numeric(cells)
