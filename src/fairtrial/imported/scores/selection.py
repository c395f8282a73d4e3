"""`--select-on`: chooses each arm's configuration within each seed or study."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from statistics import fmean, median_low

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.data.readers.cells import identity, listed, quoted, to_number
from fairtrial.imported.scores import columns, names
from fairtrial.imported.scores.arm_scores import finished_scores
from fairtrial.imported.scores.layout import Layout, choosing_direction
from fairtrial.verdict.table import Hyperparameter, Search


@dataclass(frozen=True)
class Study:
    """One arm's sweep, on one task and for one seed or study."""

    arm: str
    task: str
    configurations: int
    tried: dict[str, list[float]]
    """The values of each numeric hyperparameter."""
    best: dict[str, float]
    """Empty if no run had a finite value to choose by."""


def select(layout: Layout, direction: Direction) -> tuple[Layout, list[Study]]:
    """Keep the best run of each study. There are no studies where nothing was swept."""
    assert layout.chooser is not None
    table, unit = layout.table, layout.study or layout.seed
    if unit and "" in table.columns[unit]:
        place = table.places[table.columns[unit].index("")]
        raise InputError(f"{place}: column {quoted(unit)} is empty, so --select-on cannot use it.")
    groups = layout.grouped([unit] if unit else [])
    if len(groups) == len(table):
        return layout, []
    sign = loss_sign(choosing_direction(layout, direction))
    values, _ = finished_scores(replace(layout, score=layout.chooser))
    logged = table.numbers(layout.chooser)

    def loss(row: int) -> tuple[bool, float]:
        value = values[row]
        return value is None, sign * value if value is not None and math.isfinite(
            value
        ) else math.inf

    chosen = [min(rows, key=loss) for rows in groups]
    varying = [
        column
        for column, cells in table.columns.items()
        if any(len({cells[row] for row in rows}) > 1 for rows in groups)
    ]
    numeric = [
        column
        for column in table.columns
        if column not in layout.roles and _is_hyperparameter(column)
    ]
    tasks, studies = layout.tasks, []
    for rows, best in zip(groups, chosen, strict=True):
        tried = {column: _numbers(table.columns[column], rows) for column in numeric}
        found = {column: to_number(table.columns[column][best]) for column in numeric}
        studies.append(
            Study(
                arm=table.columns[layout.arm][best],
                task=tasks[best],
                configurations=sum(logged[row] is not None for row in rows),
                tried={column: numbers for column, numbers in tried.items() if numbers},
                best={
                    column: number
                    for column, number in found.items()
                    if number in tried[column] and number is not None and loss(best)[1] < math.inf
                },
            )
        )
    swept = [
        column
        for column in varying
        if column not in layout.roles and not names.is_bookkeeping(column)
        if names.is_setting(column) or not columns.is_numeric(table.columns[column])
    ]
    # With --reach, the metric's column holds times.
    subject = layout.metric if layout.chooser == layout.score else None
    note = (
        f"Within each {quoted(unit) if unit else 'arm'}, the run with the "
        f"{'lowest' if sign > 0 else 'highest'} "
        f"{quoted(subject or layout.chooser)} counts."
    )
    note += f" That chooses among values of {listed(swept, 6)}." if swept else ""
    note += "" if unit else " If the sweep was repeated, use --seed-column or --study-column."
    layout = replace(layout, table=table.noting(note))
    return _chosen_runs(layout, chosen, varying, unit), studies


def describe_search(studies: list[Study], arm: str, tasks: Collection[str]) -> Search:
    """An arm's sweeps on these tasks, as the fairness rules read them."""
    own = [study for study in studies if study.arm == arm and study.task in tasks]
    count = max(1, round(fmean(study.configurations for study in own)))
    rates = [
        len(tried_values)
        for s in own
        for name, tried_values in s.tried.items()
        if names.is_learning_rate_column(name)
    ]
    searched = dict.fromkeys(name for study in own for name in study.best)
    return Search(
        configurations=count,
        distinct_configurations=count,
        hyperparameters=[found for name in searched if (found := _hyperparameter(name, own))],
        learning_rates=max(rates, default=None),
    )


def _hyperparameter(name: str, studies: list[Study]) -> Hyperparameter | None:
    """An end of the range is open if most studies chose it."""
    # Two values of anything but the learning rate are a choice, not a range.
    fewest = 2 if names.is_learning_rate_column(name) else 3
    ranges = [
        (study.best[name], study.tried[name])
        for study in studies
        if name in study.best and len(study.tried[name]) >= fewest
    ]
    if not ranges:
        return None
    at_ends = {
        "lowest": sum(best == tried[0] != 0 for best, tried in ranges),
        "highest": sum(best == tried[-1] for best, tried in ranges),
    }
    return Hyperparameter(
        name=name,
        best=median_low(best for best, _ in ranges),
        tried=sorted({value for _, tried in ranges for value in tried}),
        open_ends=[end for end, count in at_ends.items() if 2 * count > len(ranges)],
    )


def _is_hyperparameter(column: str) -> bool:
    others = (names.is_arm, names.is_budget, names.is_batch, names.is_size)
    return names.is_setting(column) and not any(check(column) for check in others)


def _numbers(cells: list[str], rows: list[int]) -> list[float]:
    numbers = (to_number(cells[row]) for row in rows)
    return sorted({number for number in numbers if number is not None and math.isfinite(number)})


def _chosen_runs(layout: Layout, chosen: list[int], varying: list[str], unit: str | None) -> Layout:
    """In a swept column, each run shows what its arm was offered, so that arms can be compared."""
    table = layout.table
    kept = {}
    for column, cells in table.columns.items():
        if column in layout.roles or names.is_status(column):
            kept[column] = cells
        elif column not in varying:
            kept |= {} if names.is_run_label(column) else {column: cells}
        elif names.is_budget(column) or names.is_size(column) or names.is_batch(column):
            kept[column] = _offered(layout, column)
        elif names.is_split(column) or (names.is_fold(column) and layout.study is None):
            raise InputError(
                f"Column {quoted(column)} is no hyperparameter, so --select-on must not choose "
                f"among its values ({listed(columns.distinct(cells))}). Keep one with --where."
            )
    seed = layout.seed
    if seed is not None and seed in varying:  # the chosen run's seed pairs nothing
        del kept[seed]
        seed = None
    if seed is None and unit:
        kept[names.unused("run", kept)] = table.columns[unit]
    return replace(layout, table=replace(table, columns=kept), seed=seed).take(chosen)


def _offered(layout: Layout, column: str) -> list[str]:
    cells, offered = layout.table.columns[column], [""] * len(layout.table)
    for rows in layout.grouped([]):
        values = sorted(
            {identity(cells[row]) for row in rows}, key=lambda value: (to_number(value) or 0, value)
        )
        for row in rows:
            offered[row] = "|".join(values) if names.is_batch(column) else values[-1]
    return offered
