"""Reads the arm and the seed inside a run's name or path, such as `mixup_seed3`."""

import os
import re
from dataclasses import replace
from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import identity, quoted
from fairtrial.data.readers.table import Table
from fairtrial.imported.scores import columns, names
from fairtrial.imported.scores.request import Request

_NUMBER = r"[ _=:-]?(?P<number>\d+)(?!\d|\.\d)"
_SEED = re.compile(r"(?P<kind>seed)[ _=:-]?(?P<number>-?\d+)(?!\d|\.\d)", re.IGNORECASE)
_FOLD = re.compile(rf"(?<![a-z])(?P<kind>fold){_NUMBER}", re.IGNORECASE)
_SHORT_SEED = re.compile(r"(?<![^\W_])(?P<kind>s)(?P<number>\d+)(?![^\W_]|\.\d)")
_COUNTER = re.compile(rf"(?<![a-z])(?P<kind>run|rep|repeat|trial){_NUMBER}", re.IGNORECASE)
_BARE_COUNTER = re.compile(r"(?P<kind>[ _#/-])(?P<number>\d+)$")
_SEPARATORS = " _-,./\\"


class Numbered(NamedTuple):
    rest: str
    kind: str
    """`seed` or `fold`, which pair runs, or `run`, which only counts them."""
    number: str


def split_seed(name: str) -> Numbered | None:
    return _split(name, {_SEED: "seed", _FOLD: "fold", _SHORT_SEED: "seed"})


def with_name_parts(table: Table, request: Request) -> tuple[Table, Request]:
    """Add the arm or the seed as a column, where the table has it only inside the runs' names."""
    seed = columns.seed_column(table, request)
    given = request.arm_column and columns.find_column(table, request.arm_column)
    for column, cells in table.columns.items():
        is_name = names.is_run_name(column)
        if not (is_name or names.is_arm(column) or column in (names.FILE, given)):
            continue
        parts = _parts(cells, bare_numbers=is_name)
        if not parts or (seed and not columns.determines(cells, table.columns[seed])):
            continue
        added = {}
        (kind,) = {part.kind for part in parts.values()}
        if given in (None, column) and (arms := _arms(table, column, parts, request)):
            added[title := names.unused("arm", table.columns)] = [arms[cell] for cell in cells]
            request = replace(request, arm_column=title)
        if (kind != "run" and seed is None) or (added and kind == "run"):
            added[names.unused(kind, table.columns)] = [parts[cell].number for cell in cells]
        if added:
            note = f"The {' and the '.join(added)} are read from column {quoted(column)}."
            note = note if len(added) > 1 else note.replace(" are ", " is ", 1)
            kept = {title: cells for title, cells in table.columns.items() if title != column}
            run_name = {names.unused("run name", table.columns): cells}
            return replace(table, columns=kept | run_name | added).noting(note), request
    _refuse_stray_name(table, request)
    return table, request


def _refuse_stray_name(table: Table, request: Request) -> None:
    """Explain why an arm that most names hold is not found."""
    for column in filter(names.is_run_name, table.columns):
        parts = {cell: split_seed(cell) for cell in table.columns[column]}
        inside = {part.rest for part in parts.values() if part}.intersection(request.named_arms)
        stray = [cell for cell, part in parts.items() if part is None]
        if stray and any(not _is_named(table, arm) for arm in inside):
            raise InputError(
                f"The names in column {quoted(column)} hold an arm and a seed, but "
                f"{quoted(stray[0])} does not. Rename that run, or remove its rows."
            )


def _is_named(table: Table, arm: str) -> bool:
    """Whether the table has this arm as a column or as a cell."""
    cells = (cell for column in table.columns.values() for cell in set(column))
    return table.find(arm) is not None or identity(arm) in map(identity, cells)


def _split(name: str, patterns: dict[re.Pattern[str], str]) -> Numbered | None:
    for pattern, kind in patterns.items():
        if matches := list(pattern.finditer(name)):
            match = matches[-1]
            before, after = name[: match.start()], name[match.end() :]
            rest = (before.rstrip(" _-,.") + after).strip(_SEPARATORS).replace("//", "/")
            return Numbered(rest, kind, match["number"])
    return None


def _parts(cells: list[str], *, bare_numbers: bool) -> dict[str, Numbered]:
    """Each name's parts, or nothing unless all are numbered in one way."""
    counters = {_COUNTER: "run"} | ({_BARE_COUNTER: "run"} if bare_numbers else {})
    parts = {}
    for cell in dict.fromkeys(cells):
        if (part := split_seed(cell) or _split(cell, counters)) is None:
            return {}
        parts[cell] = part
    return parts if len({part.kind for part in parts.values()}) == 1 else {}


def _arms(
    table: Table, column: str, parts: dict[str, Numbered], request: Request
) -> dict[str, str]:
    """The arm of each name, or nothing if the names do not hold the arms."""
    arms = _without_shared_folders({cell: part.rest for cell, part in parts.items()})
    if "" in arms.values() or not 1 < len(set(arms.values())) < len(arms):
        return {}
    if request.named_arms:
        return {} if all(_is_named(table, arm) for arm in request.named_arms) else arms
    has_arm_column = any(
        title != column and names.is_arm(title) and not names.is_run_name(title)
        for title, cells in table.columns.items()
        if columns.is_category(cells)
    )
    return {} if has_arm_column and request.arm_column is None else arms


def _without_shared_folders(paths: dict[str, str]) -> dict[str, str]:
    split = {key: path.replace(os.sep, "/").split("/") for key, path in paths.items()}
    shared = set.intersection(*map(set, split.values()))
    return {
        key: "/".join(part for part in parts if part not in shared) for key, parts in split.items()
    }
