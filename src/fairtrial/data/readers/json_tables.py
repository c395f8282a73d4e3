"""Converting parsed JSON to a table: records, columns, lists of scores, or dicts of those."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import as_cell, quoted
from fairtrial.data.readers.json_text import MAX_DEPTH, TOO_DEEP
from fairtrial.data.readers.table import Table, check_size

VALUE = "value"
"""The name of the column for unnamed numbers."""

Record = dict[str, Any]
_SEED_KEY = re.compile(r"(seed[ _=-]?)?\d+", re.IGNORECASE)
_LISTS_OF_RUNS = {"seeds", "scores", "values"}


def table_from_value(value: Any, name: str) -> Table:
    """Flatten JSON. Nested objects become dotted columns, and group names `key` columns."""
    return table_of_records(json_records(value, name), name)


def table_of_records(records: list[Record], name: str) -> Table:
    keys = dict.fromkeys(chain.from_iterable(records))
    spellings = {key: as_cell(key) or VALUE for key in keys}
    if len(set(spellings.values())) < len(spellings):
        records = [{spellings[key]: cell for key, cell in record.items()} for record in records]
        spellings = {column: column for column in spellings.values()}
    check_size(name, len(records), len(spellings))
    columns = {
        column: [as_cell(record.get(key)) for record in records]
        for key, column in spellings.items()
    }
    return Table(name, columns, [f"{name}, record {row + 1}" for row in range(len(records))])


def json_grid(value: Any) -> list[list[Any]] | None:
    """The rows, if the JSON holds them as lists, as pandas' "split" and W&B tables do."""
    if isinstance(value, dict) and isinstance(value.get("data"), list) and "columns" in value:
        value = [value["columns"], *value["data"]]
    if isinstance(value, list) and value and all(isinstance(row, list) for row in value):
        return value
    return None


def json_records(value: Any, name: str) -> list[Record]:
    return list(_records(value, name, depth=0, level=1))


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, list | dict)


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_scalar, value))


def is_by_seed(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(map(_SEED_KEY.fullmatch, value))


def _records(value: Any, name: str, depth: int, level: int) -> Iterator[Record]:
    if depth > MAX_DEPTH:
        raise InputError(f"{name} cannot be read. {TOO_DEEP}")
    if isinstance(value, dict):
        yield from _from_mapping(value, name, depth, level)
    elif not isinstance(value, list):
        yield {VALUE: value}
    else:
        for item in value:
            if isinstance(item, list):
                raise InputError(f"{name} holds lists within lists. Give each list a name.")
            keys = _LISTS_OF_RUNS & item.keys() if isinstance(item, dict) else ()
            if keys and any(_is_column(item[key]) for key in keys):
                yield from _from_columns(item, level, keep_numbers=True)
            else:
                yield flattened(item, name, depth) if isinstance(item, dict) else {VALUE: item}


def _from_mapping(mapping: Record, name: str, depth: int, level: int) -> Iterator[Record]:
    lists = {key: item for key, item in mapping.items() if isinstance(item, list) and item}
    of_records = {key: item for key, item in lists.items() if not _is_column(item)}
    nested = {key: item for key, item in mapping.items() if isinstance(item, dict)}
    by_seed = {key: item for key, item in nested.items() if is_by_seed(item)}
    if is_by_seed(mapping) and not lists:
        for seed, item in mapping.items():
            for record in _records(item, name, depth + 1, level):
                yield {"seed": seed} | record
    elif lists and not of_records and not by_seed and not _holds_lists(nested):
        yield from _from_columns(mapping, level, keep_numbers=False)
    elif by_seed and all(_is_scalar(cell) for item in by_seed.values() for cell in item.values()):
        yield from _from_keyed_columns(by_seed)
    elif of_records or (nested and (lists or by_seed or _is_grouping(mapping, nested))):
        groups = of_records or by_seed or nested
        for key, item in groups.items():
            label = {key_column(level): key} if len(groups) > 1 else {}
            for record in _records(item, name, depth + 1, level + len(label)):
                yield label | record
    else:
        yield flattened(mapping, name, depth)


def _holds_lists(nested: dict[str, Record]) -> bool:
    """Whether several nested dicts hold lists, in which case those lists are the runs."""
    return (
        sum(any(isinstance(cell, list) for cell in item.values()) for item in nested.values()) > 1
    )


def _is_grouping(mapping: Record, nested: dict[str, Record]) -> bool:
    """Whether the mapping holds groups of runs, and is not one run with nested settings."""
    if any(isinstance(item, float) or key == "seed" for key, item in mapping.items()):
        return _holds_lists(nested)
    return any(not _is_scalar(cell) for item in nested.values() for cell in item.values())


def key_column(level: int) -> str:
    return "key" if level == 1 else f"key {level}"


def _from_columns(mapping: Record, level: int, *, keep_numbers: bool) -> Iterator[Record]:
    columns = {key: item for key, item in mapping.items() if _is_column(item)}
    shared = {
        key: item
        for key, item in mapping.items()
        if isinstance(item, str) or (keep_numbers and _is_scalar(item))
    }
    if len({len(column) for column in columns.values()}) == 1:
        for row in zip(*columns.values(), strict=True):
            yield shared | dict(zip(columns, row, strict=True))
    elif seeds := next((key for key in columns if key.casefold() in ("seed", "seeds")), None):
        lengths = ", ".join(f"{quoted(key)} has {len(item)}" for key, item in columns.items())
        raise InputError(f"The lists beside {seeds!r} differ in length: {lengths}.")
    else:
        for key, column in columns.items():
            yield from (shared | {key_column(level): key, VALUE: item} for item in column)


def _from_keyed_columns(columns: dict[str, Record]) -> Iterator[Record]:
    keys = list(dict.fromkeys(key for column in columns.values() for key in column))
    # pandas writes its row numbers this way, and those are not seeds.
    counted = [str(row) for row in range(len(keys))]
    is_index = "seed" in map(str.casefold, columns) or all(
        list(column) == counted for column in columns.values()
    )
    for key in keys:
        cells = {name: column.get(key) for name, column in columns.items()}
        yield {"index" if is_index else "seed": key} | cells


def flattened(record: Record, name: str, depth: int = 0) -> Record:
    """Turn nested objects into dotted keys."""
    if depth > MAX_DEPTH:
        raise InputError(f"{name} cannot be read. {TOO_DEEP}")
    flat: Record = {}
    for key, value in record.items():
        if isinstance(value, dict):
            inner = flattened(value, name, depth + 1)
            flat |= {f"{key}.{part}": cell for part, cell in inner.items()}
        else:
            flat[key] = value
    return flat
