"""Decides whether a table's rows are runs, or the steps of runs, and groups the steps by run."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.data.readers.cells import is_missing, quoted, to_number
from fairtrial.imported.scores import columns, names
from fairtrial.imported.scores.layout import Layout
from fairtrial.imported.scores.request import Request
from fairtrial.verdict.stats.permutation import Floats

Groups = list[list[int]]
Shape = Literal["curve", "sorted", "unordered"]
_FEWEST_ROWS = 4  # with fewer runs an arm, no result is significant
_LONGEST_SORTED_LIST = 9
_LOGGED_IN_TRAINING = re.compile("(?:train|training|val|valid|validation|dev|eval) .*")


@dataclass(frozen=True)
class Histories:
    runs: Groups
    """Each run's rows, in the order of training."""
    axis: str | None
    """The column that says how far a run has come. With None, its rows are counted."""
    steps: list[float]
    """For each row of the table."""
    note: str


def find_histories(
    layout: Layout, request: Request, direction: Direction
) -> tuple[Histories | None, list[str]]:
    """The histories, or None and some notes if each row is a run."""
    if request.rows == "runs":
        return None, []
    table = layout.table
    labels = _label_columns(layout)
    groups = layout.grouped(labels)
    if len(groups) == len(table) and request.rows is None:
        return None, []
    is_labelled = len(groups) > len(layout.grouped([]))
    axes = _axes(layout, request)
    for axis in axes:
        found = _along(layout, axis, labels, is_labelled or request.needs_curves)
        # A few runs with a second row were retried.
        if found and (request.needs_curves or 2 * len(found.runs) <= len(table)):
            return found, []
    if axes and request.needs_curves:
        return _resumed(layout, axes[0], groups), []
    for axis in axes:
        if found := _restarted(layout, axis, groups):
            return found, []
    if not request.needs_curves and not _training_loss_falls(layout, groups):
        is_bare_file = request.from_files and layout.arm == names.FILE and not is_labelled
        return None, _ask_if_like_curves(layout, groups, direction, is_bare_file)
    steps = [0.0] * len(table)
    for rows in groups:
        for position, row in enumerate(rows, 1):
            steps[row] = position
    reason = "" if request.needs_curves else ", as the training loss falls along them"
    return Histories(groups, None, steps, f"The rows are steps of training{reason}."), []


def _label_columns(layout: Layout) -> list[str]:
    """The columns that tell one run from another."""
    found = [column for column in (layout.seed, layout.study) if column]
    checks = (names.is_run_label, names.is_run_name, names.is_split, names.is_json_key)
    return found + [
        column
        for column in layout.table.columns
        if column not in (layout.arm, layout.score)
        and (
            column == names.FILE or names.is_fold(column) or any(check(column) for check in checks)
        )
    ]


def _axes(layout: Layout, request: Request) -> list[str]:
    if request.step_column is not None:
        column = columns.require_column(layout.table, request.step_column)
        if column in layout.roles:
            raise InputError(
                f"Column {quoted(column)} holds the scores or tells runs apart, so it cannot be "
                "--step-column."
            )
        layout.table.numbers(column)  # names a cell that is no number
        return [column]
    return [
        column
        for column in names.axes(layout.table.columns)
        if column not in layout.roles and columns.is_numeric(layout.table.columns[column])
    ]


def _steps(layout: Layout, axis: str, groups: Groups) -> list[float]:
    """A row with no step has that of the row above it."""
    cells, steps = layout.table.columns[axis], [0.0] * len(layout.table)
    for rows in groups:
        step = 0.0
        for row in rows:
            number = to_number(cells[row])
            steps[row] = step = number if number is not None and math.isfinite(number) else step
    return steps


def _along(layout: Layout, axis: str, labels: list[str], is_labelled: bool) -> Histories | None:
    """The runs, if the axis advances within each. Hyperparameters may tell them apart too."""
    groups = layout.grouped(labels)
    steps = _steps(layout, axis, groups)
    scored = [not is_missing(cell) for cell in layout.table.columns[layout.score]]

    def scored_steps(runs: Groups) -> Iterator[list[float]]:
        return ([steps[row] for row in rows if scored[row]] for rows in runs)

    def never_repeats(runs: Groups) -> bool:
        return all(len(set(each)) == len(each) for each in scored_steps(runs))

    runs = groups
    if not never_repeats(runs):
        settings = _settings(layout, labels, axis)
        # A scheduled learning rate changes within a run, and so does not tell runs apart.
        fixed = [
            setting
            for setting in settings
            if _is_fixed(layout.table.columns[setting], groups, steps)
        ]
        runs = layout.grouped(labels + fixed)
        finest = layout.grouped(labels + settings)
        if not never_repeats(runs):
            if never_repeats(finest) and len({steps[rows[0]] for rows in finest}) == 1:
                runs = finest
            elif not all(each == sorted(each) for each in scored_steps(runs)):
                return None
    series = [[steps[row] for row in rows] for rows in runs]
    if not _advances(axis, [each for each in series if len(set(each)) > 1], is_labelled):
        return None
    ordered = [sorted(rows, key=steps.__getitem__) for rows in runs]
    return Histories(ordered, axis, steps, f"Column {quoted(axis)} orders each run's rows.")


def _advances(axis: str, series: list[list[float]], is_labelled: bool) -> bool:
    """Whether these are the steps of runs, and not the lengths or durations of separate runs."""
    if not series:
        return False
    in_order = all(each in (sorted(each), sorted(each, reverse=True)) for each in series)
    if names.is_progress(axis):
        same_steps = len(series) > 1 and len({frozenset(each) for each in series}) == 1
        return is_labelled or in_order or same_steps
    if not (names.is_time(axis) or names.is_running_count(axis)):
        return True  # the user named it
    # A running total at least doubles. Sorted durations of like runs do not.
    return (
        in_order
        and max(map(len, series)) > 3
        and all(max(values) >= 2 * min(values) for values in series)
    )


def _settings(layout: Layout, labels: Sequence[str], axis: str) -> list[str]:
    table = layout.table
    taken = {*layout.roles, *labels, *filter(names.is_progress, table.columns), axis}
    return [
        column
        for column, cells in table.columns.items()
        if column not in taken and columns.may_be_setting(column, cells)
    ]


def _is_fixed(cells: list[str], groups: Groups, steps: list[float]) -> bool:
    pairs = (pair for rows in groups for pair in pairwise(rows))
    return all(cells[one] == cells[next_] for one, next_ in pairs if steps[next_] > steps[one])


def _restarted(layout: Layout, axis: str, groups: Groups) -> Histories | None:
    """Runs that follow one another with no label, each from the same first step."""
    steps = _steps(layout, axis, groups)
    runs: Groups = []
    for rows in groups:
        runs.append([rows[0]])
        for before, row in pairwise(rows):
            if steps[row] < steps[before]:
                runs.append([])
            runs[-1].append(row)
    if len({steps[rows[0]] for rows in runs}) > 1 or len(runs) == len(groups):
        return None
    if not all(steps[rows[-1]] > steps[rows[0]] for rows in runs):
        return None
    return Histories(runs, axis, steps, f"A new run starts wherever {quoted(axis)} starts again.")


def _resumed(layout: Layout, axis: str, groups: Groups) -> Histories:
    """Where a run goes back to an earlier step, as from a checkpoint, the later rows count."""
    steps = _steps(layout, axis, groups)
    runs: Groups = []
    for rows in groups:
        kept: list[int] = []
        for row in rows:
            while kept and steps[kept[-1]] > steps[row]:
                kept.pop()
            kept.append(row)
        runs.append(kept)
    note = f"Column {quoted(axis)} orders each run's rows."
    note += " Where it goes back, the later rows replace the earlier." * (runs != groups)
    return Histories(runs, axis, steps, note)


def _series(cells: list[str], groups: Groups, sign: int = 1) -> list[list[float]]:
    numbers = ([to_number(cells[row]) for row in rows] for rows in groups)
    return [[sign * number for number in each if number is not None] for each in numbers]


def _training_loss_falls(layout: Layout, groups: Groups) -> bool:
    """Whether the rows have training and validation scores, and the training loss is a curve."""
    table = layout.table
    if not any(map(names.is_held_out, table.columns)):
        return False
    for column in filter(names.is_training_loss, table.columns):
        losses = _series(table.columns[column], groups)
        falls = all(len(loss) > 3 and loss == sorted(set(loss), reverse=True) for loss in losses)
        if falls or shape_of(losses) == "curve":
            return True
    return False


def _ask_if_like_curves(
    layout: Layout, groups: Groups, direction: Direction, is_bare_file: bool
) -> list[str]:
    """`is_bare_file` says that each arm is one file, in which nothing labels the rows."""
    for column, cells in layout.table.columns.items():
        is_setting = names.is_setting(column) and not names.is_learning_rate_column(column)
        if is_setting and any(len({cells[row] for row in rows}) > 1 for rows in groups):
            return []  # a sweep
    losses = _series(layout.table.columns[layout.score], groups, loss_sign(direction))
    shape = shape_of(losses)
    if shape == "curve":
        raise InputError(
            "The scores follow the order of their rows, as the epochs of one run do. If they are "
            "one run's, use --rows steps. If each is from a run of its own, use --rows runs."
        )
    if (
        is_bare_file
        and min(map(len, losses)) >= _FEWEST_ROWS
        and (
            _LOGGED_IN_TRAINING.fullmatch(names.bare(layout.score))
            or all(len(set(each)) > 1 and _trend(np.array(each)) > 0.5 for each in losses)
        )
    ):
        raise InputError(
            "Nothing says what the rows of each file are. If they are the steps of one run, use "
            "--rows steps. If each is from a run of its own, use --rows runs."
        )
    note = "The scores are in sorted order. If they are the epochs of one run, use --rows steps."
    return [note] * (shape == "sorted")


def shape_of(losses: list[list[float]]) -> Shape:
    """`losses` has one list for each arm and task, in which lower is better."""
    series = [np.array([value for value in values if math.isfinite(value)]) for values in losses]
    series = [values for values in series if len(values) >= _FEWEST_ROWS and np.ptp(values)]
    if not series:
        return "unordered"
    shortest = min(map(len, series))
    if len(series) > 1 and all(map(_levels_off, series)):
        return "curve"
    falling = [bool((np.diff(values) <= 0).all()) for values in series]
    rising = [bool((np.diff(values) >= 0).all()) for values in series]
    if all(rising) or (all(falling) and shortest <= _LONGEST_SORTED_LIST):
        return "sorted"
    # The mean and not the sum, since arms that share seeds rise and fall together.
    evidence = np.mean([_dependence(values) for values in series])
    return "curve" if evidence >= np.clip(0.7 * math.sqrt(shortest), 2.3, 3.5) else "unordered"


def _levels_off(losses: Floats) -> bool:
    """Whether the losses fall on the whole, and much more early than late."""
    early, late = -np.diff(losses[: len(losses) // 2 + 1]), -np.diff(losses[len(losses) // 2 :])
    starts_worst = losses[0] == losses.max() and early[0] >= np.abs(late).max()
    return bool(starts_worst and early.mean() > 2 * abs(late.mean()) and _trend(losses) > 0.65)


def _ranks(losses: Floats) -> Floats:
    _, level, counts = np.unique(losses, return_inverse=True, return_counts=True)
    ranks: Floats = (counts.cumsum() - counts / 2)[level]
    return ranks


def _trend(losses: Floats) -> float:
    """Spearman's correlation with the order of the rows, positive where the losses fall."""
    return float(-np.corrcoef(np.arange(len(losses)), _ranks(losses))[0, 1])


def _dependence(losses: Floats) -> float:
    """The larger of two rank z-scores: for a downward trend, and for like neighbours."""
    ranks = _ranks(losses)
    smoothness = 1 - (np.diff(ranks) ** 2).sum() / (2 * len(ranks) * ranks.var())
    return float(max(_trend(losses), smoothness) * math.sqrt(len(ranks) - 1))
