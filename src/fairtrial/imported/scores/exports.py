"""Unpacks cells and columns that hold several things, as in trackers' exports and papers."""

import ast
import re
import warnings
from dataclasses import replace

from fairtrial.data.readers.cells import as_cell, is_missing
from fairtrial.data.readers.table import Table, check_size
from fairtrial.imported.scores import names

_WITH_SPREAD = re.compile(r"\**([-+]?[\d.]+(?:e[-+]?\d+)?%?)\**\s*(?:±|\+/?-|\$?\\pm\$?)\s*[\d.].*")
_CHART_SERIES = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?")


def unpacked(table: Table) -> Table:
    return _from_chart(_without_spreads(_with_dicts_expanded(table)))


def _without_spreads(table: Table) -> Table:
    means = {
        title: [match[1] if (match := _WITH_SPREAD.fullmatch(cell)) else cell for cell in cells]
        for title, cells in table.columns.items()
        if any(map(_WITH_SPREAD.fullmatch, cells[:100]))
    }
    note = (
        "Each cell such as 4.1 ± 0.2 counts as one score, 4.1. Give the runs to use their spread."
    )
    return replace(table, columns=table.columns | means).noting(note) if means else table


def _with_dicts_expanded(table: Table) -> Table:
    """Weights & Biases' API gives `summary` and `config` as dicts, which pandas saves as text."""
    columns = {}
    for title, cells in table.columns.items():
        if not (records := _records(title, cells)):
            columns[title] = cells
            continue
        keys = dict.fromkeys(key for record in records for key in record)
        check_size(table.name, len(table), len(columns) + len(keys))
        columns |= {f"{title}.{key}": [record.get(key, "") for record in records] for key in keys}
    return replace(table, columns=columns)


def _records(title: str, cells: list[str]) -> list[dict[str, str]]:
    if names.is_bookkeeping(title) or not all(
        cell[:1] == "{" or is_missing(cell) for cell in cells
    ):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes in strings
            records = [
                {} if is_missing(cell) else _members(ast.parse(cell, mode="eval").body)
                for cell in cells
            ]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return records if any(records) else []


def _members(node: ast.expr) -> dict[str, str]:
    """A dict's values as text, under dotted keys. Nothing is evaluated, and `nan` is allowed."""
    if not isinstance(node, ast.Dict):
        raise ValueError("not a dict")
    members: dict[str, str] = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if isinstance(key, ast.Constant) and isinstance(value, ast.Dict):
            members |= {f"{key.value!s}.{part}": cell for part, cell in _members(value).items()}
        elif isinstance(key, ast.Constant):
            plain = value.value if isinstance(value, ast.Constant) else ast.unparse(value)
            members[as_cell(key.value)] = as_cell(plain)
    return members


def _from_chart(table: Table) -> Table:
    """A chart's export has the step first, and then columns such as `run-1 - val_loss`."""
    step, *others = table.columns or [""]
    series = [match for title in others if (match := _CHART_SERIES.fullmatch(title))]
    if len(series) < max(2, len(others)) or not (
        names.is_progress(step) or names.is_time(step) or any(values[3] for values in series)
    ):
        return table
    plotted = [values for values in series if not values[3] and not names.is_progress(values[2])]
    runs = list(dict.fromkeys(match[1] for match in plotted))
    cells = {(match[1], match[2]): table.columns[match[0]] for match in plotted}
    columns = {
        "run name": [run for run in runs for _ in range(len(table))],
        step: table.columns[step] * len(runs),
    }
    for metric in dict.fromkeys(match[2] for match in plotted):
        columns[metric] = [
            cell for run in runs for cell in cells.get((run, metric), [""] * len(table))
        ]
    long = replace(table, columns=columns, places=table.places * len(runs))
    return long.noting("Each column of the chart is one run's curve.")
