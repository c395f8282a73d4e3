"""Unpacks nested records: trackers' exports, and a metric deep in a JSON summary."""

import ast
import re
import warnings
from dataclasses import replace
from typing import Any

from fairtrial.data.readers.cells import as_cell, fold, is_missing
from fairtrial.data.readers.json_tables import Record, json_records, key_column
from fairtrial.data.readers.json_text import MAX_DEPTH
from fairtrial.data.readers.table import Table, check_size
from fairtrial.imported.scores import names

_CHART_SERIES = re.compile(r"(.+) - (.+?)(__MIN|__MAX)?")


def unpacked(table: Table) -> Table:
    return _from_chart(_with_dicts_expanded(table))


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


def metric_records(value: Any, metric: str, name: str) -> list[Record]:
    """The records that hold the metric, labelled with the keys above it that tell them apart.

    Empty unless there are such keys.
    """
    branches: list[tuple[Record, Record]] = [({}, value)] if _leads_to(value, metric) else []
    level = 0
    while branches and not any(_holds(node, metric) for _, node in branches):
        keys = {key for _, node in branches for key in node if _leads_to(node[key], metric)}
        level += len(keys) > 1
        branches = [
            (labels | ({key_column(level): key} if len(keys) > 1 else {}), child)
            for labels, node in branches
            for key, child in node.items()
            if isinstance(child, dict) and (len(keys) > 1 or key in keys)
        ]
    if not level:
        return []
    return [labels | record for labels, node in branches for record in json_records(node, name)]


def _holds(node: Record, metric: str) -> bool:
    return any(fold(key) == fold(metric) and not isinstance(node[key], dict) for key in node)


def _leads_to(node: Any, metric: str, depth: int = 0) -> bool:
    if not isinstance(node, dict) or depth > MAX_DEPTH:
        return False
    return _holds(node, metric) or any(
        _leads_to(child, metric, depth + 1) for child in node.values()
    )
