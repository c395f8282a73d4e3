"""Reading a file as a table. The format is detected from the content, not the extension."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.data.readers.binary_tables import (
    archive_table,
    array_table,
    parquet_table,
    workbook_rows,
)
from fairtrial.data.readers.cells import as_cell
from fairtrial.data.readers.delimited import split_rows
from fairtrial.data.readers.evaluations import inspect_table, is_inspect_log
from fairtrial.data.readers.footer import without_footnotes, without_summaries
from fairtrial.data.readers.header import is_unnamed, split_header
from fairtrial.data.readers.json_tables import json_grid, table_from_value
from fairtrial.data.readers.json_text import parse_json
from fairtrial.data.readers.number_forms import looks_numeric, plain_numbers
from fairtrial.data.readers.table import Row, Table, check_size
from fairtrial.data.readers.text import decode, read_bytes

_ARRAY = b"\x93NUMPY"
_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:\s*+(?://|#).*\n)++")
_JSON_START = re.compile(
    r'\s*(\{|\[\s*([\[\]{"]|-?[\d.]+(?:[eE][-+]?\d+)?\s*[,\]]|null|NaN|-?Inf|$))'
)


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which otherwise takes a third of the time of a large read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_table(
    path: str | os.PathLike[str], *, sheet: str | None = None, encoding: str | None = None
) -> Table:
    """Read CSV, TSV, a list of numbers, JSON, JSON Lines, xlsx, Parquet or NumPy."""
    return table_from_bytes(read_bytes(path), os.fspath(path), sheet=sheet, encoding=encoding)


@gc_paused()
def table_from_bytes(
    data: bytes, name: str, *, sheet: str | None = None, encoding: str | None = None
) -> Table:
    if not is_binary_table(data):
        text, notes = decode(data, name, encoding)
        return table_from_text(text, name).noting(*notes)
    if data.startswith(b"PAR1"):
        return cleaned(parquet_table(data, name), None)
    table = (array_table if data.startswith(_ARRAY) else archive_table)(data, name)
    if table is not None:
        return cleaned(table, None)
    return _from_rows(workbook_rows(data, name, sheet), name, None)


def is_binary_table(data: bytes) -> bool:
    """Whether the bytes are a zip archive, such as a workbook, or Parquet or a NumPy array."""
    return data.startswith((b"PK\x03\x04", _ARRAY)) or (data.startswith(b"PAR1") and b"\0" in data)


@gc_paused()
def table_from_text(text: str, name: str) -> Table:
    if (value := json_value(text, name)) is None:
        rows, separator = split_rows(_inside_fence(text, name), name)
        return _from_rows(rows, name, separator)
    if is_inspect_log(value):
        return cleaned(inspect_table(value, name), None)
    if (grid := json_grid(value)) is not None:
        rows = [(number, list(map(as_cell, row))) for number, row in enumerate(grid, 1)]
        return _from_rows([row for row in rows if any(row[1])], name, None)
    return cleaned(table_from_value(value, name), None)


def json_value(text: str, name: str) -> Any:
    """The JSON in a text, inside any code fence and below any comments. None if there is none."""
    text = _inside_fence(text, name)
    comments = _LEADING_COMMENTS.match(text)
    start = comments.end() if comments else 0
    if not _JSON_START.match(text, start):
        return None
    check_size(name, text.count(","), 1)  # before parsing takes the time and the memory
    return parse_json("\n" * text.count("\n", 0, start) + text[start:], name)


def _inside_fence(text: str, name: str) -> str:
    fences = list(_FENCE.finditer(text)) if "```" in text else []
    if len(fences) < 2 or '"' in text[: fences[0].start()]:  # a quoted cell may hold a fence
        return text
    if len(fences) > 2:
        raise InputError(f"{name} holds several code blocks. Keep the one with the table.")
    start, end = fences[0].end(), fences[1].start()
    return "\n" * text.count("\n", 0, start) + text[start:end]


def _from_rows(rows: list[Row], name: str, separator: str | None) -> Table:
    if not rows:
        raise InputError(f"{name} is empty.")
    check_size(name, len(rows), max(len(cells) for _, cells in rows))
    unit = "line" if separator else "row"
    if len(rows) == 1 and all(map(looks_numeric, filter(None, rows[0][1]))):  # a list on one line
        cells = filter(None, rows[0][1])
        rows, unit = [(number, [cell]) for number, cell in enumerate(cells, 1)], "value"
    header = split_header(rows, name)
    body, notes = without_footnotes(header.body, name)
    places = [f"{name}, {unit} {number}" for number, _ in body]
    grid = _pad_rows([cells for _, cells in body], header.names, places)
    columns = {
        title: list(cells)
        for title, cells in zip(header.names, zip(*grid, strict=True), strict=False)
        if any(cells) or not is_unnamed(title)
    }
    return cleaned(Table(name, columns, places, header.notes + notes), separator)


def _pad_rows(grid: list[list[str]], names: list[str], places: list[str]) -> list[list[str]]:
    """Pad rows to the header's width. Refuse a row whose values may be in the wrong columns."""
    width = len(names)
    named = max((at for at, title in enumerate(names, 1) if not is_unnamed(title)), default=width)
    for row, cells in enumerate(grid):
        if len(cells) == width:
            continue
        if any(cells[width:]) or len(cells) < named:
            advice = "Quote values that hold the separator"
            if len(cells) < named:
                advice = "Is the line cut short? An empty cell needs its separator too"
            raise InputError(
                f"{places[row]} has {len(cells)} cell(s), but the table has {named} column(s). "
                f"{advice}."
            )
        grid[row] = (cells + [""] * width)[:width]
    return grid


def cleaned(table: Table, separator: str | None) -> Table:
    if not len(table) or not table.columns:
        raise InputError(f"{table.name} has no rows of data.")
    notes = plain_numbers(table.columns, separator)
    return without_summaries(table.noting(*notes))
