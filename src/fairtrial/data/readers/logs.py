"""Reading one run's log, in any format, as rows of named numbers."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import direction_of, plain
from fairtrial.data.readers.cells import is_missing, listed, quoted, to_number
from fairtrial.data.readers.header import is_unnamed
from fairtrial.data.readers.json_tables import flattened, json_grid, json_records
from fairtrial.data.readers.json_text import parse_json
from fairtrial.data.readers.load import is_binary_table, table_from_bytes, table_from_text
from fairtrial.data.readers.log_text import LogRow, matched_rows, printed_pairs, split_lines
from fairtrial.data.readers.table import Table, check_size
from fairtrial.data.readers.tensorboard_events import event_rows, is_event_file
from fairtrial.data.readers.text import decode, read_bytes

_DELIMITED_HEADER = re.compile(r"(?:\s*+#.*\n)*+\s*+[^\n:=,;\t]*[,;\t]")


@dataclass(frozen=True)
class Log:
    name: str
    rows: list[LogRow]
    """In the order logged. A number is a float; any other value stays as it was written."""
    planned: dict[str, float] = field(default_factory=dict)
    """The length that the log announces, as "epoch 3/10" does."""

    @cached_property
    def names(self) -> list[str]:
        """The names that have a number in some row."""
        pairs = (pair for row in self.rows for pair in row.items())
        return list(dict.fromkeys(key for key, value in pairs if isinstance(value, float)))

    def find(self, name: str) -> str | None:
        """The log's spelling of a name: `val_loss` also finds `val/loss` and `Val Loss`."""
        if name in self.names:
            return name
        matches = [key for key in self.names if plain(key) == plain(name)]
        return matches[0] if len(matches) == 1 else None

    def require(self, name: str) -> str:
        if (key := self.find(name)) is None:
            found = f"It has: {listed(self.names, 30)}." if self.names else "It has no scores."
            raise InputError(f"{self.name} has no {quoted(name)}. {found}")
        return key

    def values(self, name: str) -> dict[int, float]:
        """The values of one name, by row number. Text among them is an error."""
        key = self.require(name)
        values = {at: row[key] for at, row in enumerate(self.rows) if key in row}
        for value in values.values():
            if not isinstance(value, float):
                raise InputError(
                    f"{self.name}: {quoted(str(value))} is logged as {quoted(key)}, but is not a "
                    "plain number."
                )
        return values


def read_log(
    path: str | os.PathLike[str],
    *,
    wanted: Sequence[str] = (),
    pattern: str | None = None,
    encoding: str | None = None,
) -> Log:
    """Read a file as `parse_log` does, or a workbook, Parquet, or TensorBoard's file or folder."""
    name = os.fspath(path)
    if is_event_file(name) or os.path.isdir(name):
        return Log(name, event_rows(name))
    data = read_bytes(path)
    if is_binary_table(data):
        return _from_table(table_from_bytes(data, name))
    return parse_log(decode(data, name, encoding)[0], name, wanted=wanted, pattern=pattern)


def parse_log(
    text: str, name: str, *, wanted: Sequence[str] = (), pattern: str | None = None
) -> Log:
    """Read JSON, JSON lines among other output, a table, or `name: 1.23` in plain text.

    Text can be read in several of these ways. The first that gives one of the `wanted` names is
    taken, so that a stray line of text never overrides a JSON line. With `pattern`, each match is
    a row: a named group gives its name, and unnamed groups take the `wanted` names in order.
    """
    check_size(name, text.count(","), 1)
    lines = split_lines(text)
    text = "\n".join(lines)
    if pattern is not None:
        return Log(name, with_numbers(matched_rows(text, pattern, wanted)))

    def suffices(log: Log) -> bool:
        return any(log.find(key) or any(key in row for row in log.rows) for key in wanted)

    if (document := _from_json(text, name, wanted)) is not None:
        return document
    objects = {at: row for at, line in enumerate(lines) if (row := _json_line(line)) is not None}
    if objects and suffices(log := Log(name, with_numbers(objects.values()))):
        return log
    table, refusal = None, None
    if not objects and text.strip():
        try:
            table = _from_table(table_from_text(text, name))
        except InputError as error:
            refusal = error
    if table and table.names and suffices(table):
        return table
    rest = ["" if at in objects else line for at, line in enumerate(lines)]
    pairs, planned = printed_pairs(rest, wanted)
    in_order = (row for _, row in sorted((pairs | objects).items()))
    printed = Log(name, with_numbers(in_order), planned)
    if suffices(printed) or (printed.names and not _DELIMITED_HEADER.match(text)):
        return printed
    if refusal and _DELIMITED_HEADER.match(text) and (not wanted or _mentions(text, wanted)):
        raise refusal
    return table if table and table.names else printed


def _mentions(text: str, wanted: Sequence[str]) -> bool:
    return any(key in text for key in wanted)


def _from_json(text: str, name: str, wanted: Sequence[str]) -> Log | None:
    """The log, if the whole text is one JSON object or list."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        value = parse_json(text, name, repeated_keys=True)
    except InputError:
        return None
    if json_grid(value) is not None:
        return _from_table(table_from_text(text, name))
    if isinstance(value, list):
        return Log(
            name, with_numbers(flattened(cells, name) for cells in value if isinstance(cells, dict))
        )
    whole = flattened(value, name)
    final = {key: item for key, item in whole.items() if not isinstance(item, list)}
    if any(key in final for key in wanted):
        return Log(name, with_numbers([whole]))
    # Columns of one length are logged together. Keras's validation columns may be shorter.
    by_length: dict[int, dict[str, list[Any]]] = {}
    for key, item in value.items():
        if isinstance(item, list) and not any(isinstance(cell, list | dict) for cell in item):
            by_length.setdefault(len(item), {})[key] = item
    history = [
        dict(zip(columns, cells, strict=True))
        for columns in by_length.values()
        for cells in zip(*columns.values(), strict=True)
    ]
    rest = {key: item for key, item in value.items() if isinstance(item, dict | list)}
    rest = {key: item for key, item in rest.items() if key not in by_length.get(len(item), ())}
    nested = [row for row in json_records(rest, name) if not row.keys() <= final.keys()]
    return Log(name, with_numbers([*history, *nested, final]))


def _json_line(line: str) -> LogRow | None:
    if not line.lstrip().startswith("{"):
        return None
    try:
        value = parse_json(line, "", repeated_keys=True)  # loggers often repeat a key
        return flattened(value, "") if isinstance(value, dict) else None
    except InputError:
        # A whole line of hand-made JSON, as with a trailing comma, still holds its scores.
        is_whole = line.lstrip().startswith('{"') and line.rstrip(", ").endswith("}")
        return printed_pairs([line])[0].get(0) if is_whole else None


def _from_table(table: Table) -> Log:
    columns = {title: cells for title, cells in table.columns.items() if not is_unnamed(title)}
    written = [
        dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)
    ]
    rows: list[LogRow] = [{k: v for k, v in row.items() if not is_missing(v)} for row in written]
    _mark_stated_gaps(rows, written)
    rows = [row for row in rows if row]
    _mark_emptied(rows)
    label, value = table.find("tag") or table.find("metric"), table.find("value")
    for row in rows:  # one row for each metric
        if label in row and value in row:
            row[row.pop(label)] = row.pop(value)
    return Log(table.name, with_numbers(rows))


def _mark_stated_gaps(rows: list[LogRow], written: list[dict[str, str]]) -> None:
    """Make a null of each N/A among numbers. A row of another kind, as a test's is, has none."""
    filled = [dict(row) for row in rows]
    for key in {key for row in written for key, cell in row.items() if cell and is_missing(cell)}:
        scored = [row for row in filled if to_number(row.get(key, "")) is not None]
        beside = {name for row in scored for name in row if to_number(row[name]) is not None}
        for row, own, cells in zip(rows, filled, written, strict=True):
            is_alike = all(name in beside or to_number(own[name]) is None for name in own)
            if scored and cells[key] and is_alike:
                row.setdefault(key, None)


def _mark_emptied(rows: list[LogRow]) -> None:
    """pandas writes NaN as an empty cell, so a column that is full and then stops has diverged."""
    full = set(rows[0]) if rows else set()
    if len(rows) == 2:  # too short to tell a column that stops from a setting, but by its name
        full = {key for key in full if direction_of(key) or plain(key) in ("val", "test")}
    elif len(rows) < 2 or rows[1].keys() != full:
        return
    if all(after.keys() <= before.keys() for before, after in pairwise(rows)):
        numeric = [key for key in full if to_number(rows[0][key] or "") is not None]
        rows[-1] |= {key: None for key in numeric if key not in rows[-1]}


def with_numbers(given: Iterable[LogRow]) -> list[LogRow]:
    """The rows, with a float for each number and no nulls."""
    rows = [{key: _number(value) for key, value in row.items()} for row in given]
    numeric = {key for row in rows for key, value in row.items() if isinstance(value, float)}
    for row in rows:
        row |= {key: None for key in numeric & row.keys() if _is_stated_gap(row[key])}
    if _ends_with_closing_row(rows):
        rows[-1] = {key: value for key, value in rows[-1].items() if value is not None}
    for key in {key for row in rows for key, value in row.items() if value is None}:
        _resolve_nulls([row for row in rows if key in row], key)
    return [row for row in rows if row]


def _ends_with_closing_row(rows: list[LogRow]) -> bool:
    """Whether the last row has gaps because it only marks the end: its counters hardly moved."""
    if len(rows) < 3 or None not in rows[-1].values():
        return False
    for key, last in rows[-1].items():
        earlier: list[Any] = [row.get(key) for row in rows[:-1]]
        if all(isinstance(value, float) for value in (*earlier, last)) and not direction_of(key):
            stride = min(after - before for before, after in pairwise(earlier))
            if stride > 0 and last - earlier[-1] < stride / 2:
                return True
    return False


def _is_stated_gap(value: Any) -> bool:
    return isinstance(value, str) and is_missing(value.strip())


def _number(value: Any) -> Any:
    if isinstance(value, str | int):
        number = float(value) if isinstance(value, bool) else to_number(str(value))
        return value if number is None else number
    return value


def _resolve_nulls(rows: list[LogRow], key: str) -> None:
    """Strict JSON writes NaN as null, but other logs write null between evaluations.

    Nulls at the end are a divergence, unless the log has had as long a gap between two values.
    """
    filled = [at for at, row in enumerate(rows) if row[key] is not None]
    longest_gap = max((after - before - 1 for before, after in pairwise(filled)), default=0)
    end = filled[-1] + 1 if filled else 0
    for at, row in enumerate(rows):
        if row[key] is not None:
            continue
        if at >= end and len(rows) - end > longest_gap:
            row[key] = math.nan
        else:
            del row[key]
