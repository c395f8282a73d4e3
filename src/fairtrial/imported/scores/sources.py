"""Gathers files, folders and Python values into one table."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import fold, listed, quoted, to_number
from fairtrial.data.readers.evaluations import is_inspect_log
from fairtrial.data.readers.header import is_unnamed
from fairtrial.data.readers.json_tables import VALUE, table_from_value, table_of_records
from fairtrial.data.readers.json_text import MAX_DEPTH
from fairtrial.data.readers.load import (
    cleaned,
    gc_paused,
    is_binary_table,
    json_value,
    table_from_bytes,
    table_from_text,
)
from fairtrial.data.readers.logs import parse_log, read_log
from fairtrial.data.readers.table import ABSENT, Table, check_size
from fairtrial.data.readers.tensorboard_events import is_event_file
from fairtrial.data.readers.text import decode, read_bytes
from fairtrial.imported.logs.discovery import find_metric
from fairtrial.imported.logs.folders import read_folders, table_of_log, wanted_names
from fairtrial.imported.logs.mlflow import is_mlflow_store, read_mlflow
from fairtrial.imported.logs.samples import sample_files
from fairtrial.imported.scores import names
from fairtrial.imported.scores.columns import find_column
from fairtrial.imported.scores.exports import unpacked
from fairtrial.imported.scores.nested import metric_records
from fairtrial.imported.scores.request import Request


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


@gc_paused()
def gather(
    sources: Sequence[Any], labels: Sequence[str] | None, request: Request
) -> tuple[Table, Request]:
    """One table, and the request with what the sources imply.

    Where there are several sources, a `file` column holds each row's label.
    """
    folders = [Path(source) for source in sources if is_path(source) and os.path.isdir(source)]
    if folders and len(folders) < len(sources):
        for source in filter(is_path, sources):
            if not os.path.exists(source):
                raise InputError(f"{os.fspath(source)} does not exist.")
        raise InputError(f"{folders[0]} is a folder. Give a folder for each arm, or files alone.")
    if labels is None:
        labels = _file_labels(sources) if all(map(is_path, sources)) else arm_labels(len(sources))
    if len(sources) == 1 and is_path(sources[0]) and is_mlflow_store(Path(sources[0])):
        return read_mlflow(Path(sources[0]), request), replace(request, rows="steps")
    if folders and all(samples := [sample_files(folder, request) for folder in folders]):
        return _stack_samples(samples, labels, request), request
    if folders:
        found, request = read_folders(folders, labels, request)
        if isinstance(found, Table):
            return found, request
        sources = found
    tables = [
        _from_file(source, request) if is_path(source) else unpacked(_from_python(source, label))
        for source, label in zip(sources, labels, strict=True)
    ]
    request = replace(request, from_files=all(map(is_path, sources)))
    return tables[0] if len(tables) == 1 else _stack(_with_one_score_name(tables), labels), request


def _stack_samples(
    arms: list[dict[Path, dict[str, str]]], labels: Sequence[str], request: Request
) -> Table:
    tables, owners = [], []
    for label, files in zip(labels, arms, strict=True):
        for file, about in files.items():
            table = _from_file(file, request)
            known = {column: [cell] * len(table) for column, cell in about.items()}
            tables.append(replace(table, columns=known | table.columns))
            owners.append(label if len(arms) > 1 else about["folder"])
    return _stack(tables, owners)


def _from_file(path: str | os.PathLike[str], request: Request) -> Table:
    """The file as a table or, if the metric is no column of that, as a nested summary or a log."""
    name, metric = os.fspath(path), request.metric
    if is_event_file(name):
        log = read_log(name)
        if metric is None:
            raise InputError(f"Which metric? Choose with --metric: {listed(log.names, 30)}.")
        log.require(find_metric(log, metric) or metric)
        return table_of_log(log, request)
    data = read_bytes(path)
    if metric is None or is_binary_table(data):
        return unpacked(
            table_from_bytes(data, name, sheet=request.sheet, encoding=request.encoding)
        )
    text, notes = decode(data, name, request.encoding)
    if records := _nested_records(text, name, metric):
        return unpacked(cleaned(table_of_records(records, name), None)).noting(*notes)
    try:
        table = unpacked(table_from_text(text, name))
    except InputError:
        if name.endswith(".json") or (printed := _from_printed(text, name, request)) is None:
            raise
        return printed.noting(*notes)
    is_table = any(map(names.is_arm, table.columns)) or text.lstrip().startswith("{")
    if not is_table and find_column(table, metric) is None:
        table = _from_printed(text, name, request) or table
    return table.noting(*notes)


def _nested_records(text: str, name: str, metric: str) -> list[dict[str, Any]]:
    try:
        value = json_value(text, name)
    except InputError:  # it may be a printed log; if not, the next reader says what is wrong
        return []
    return [] if is_inspect_log(value) else metric_records(value, metric, name)


def _from_printed(text: str, name: str, request: Request) -> Table | None:
    log = parse_log(text, name, wanted=wanted_names(request))
    # A table with a bad line must not pass for one run's log.
    labels = {(key, str(row[key])) for row in log.rows for key in row if _labels_runs(key)}
    is_one_run = len(labels) == len(dict(labels))
    return (
        table_of_log(log, request)
        if is_one_run and find_metric(log, request.metric or "")
        else None
    )


def _labels_runs(column: str) -> bool:
    return names.is_arm(column) or names.is_example(column)


def arm_labels(count: int) -> list[str]:
    if count <= 2:
        return ["baseline", "idea"] if count == 2 else ["the table"]
    return ["baseline", *(f"idea {number}" for number in range(1, count))]


def _file_labels(sources: Sequence[Any]) -> list[str]:
    """The shortest part of each path that tells the files apart."""
    paths = [Path(os.path.abspath(source)) for source in sources]
    stems = [
        path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem for path in paths
    ]
    folders = [path.parent.name for path in paths]
    for labels in (stems, folders, [os.fspath(source) for source in sources]):
        if len(set(map(fold, labels))) == len(paths) == len(set(paths)):
            return labels
    raise InputError("The same file is given twice. Give each file once.")


def _from_python(source: Any, label: str) -> Table:
    parts = list(source.values()) if isinstance(source, Mapping) else [source]
    notes = []
    if any(_is_pandas(part) and part.isna().to_numpy().any() for part in parts):
        notes.append("pandas marks missing values with NaN, so each NaN is a missing run.")
    if isinstance(source, Mapping):
        source = {arm: _seeded(scores) for arm, scores in source.items()}
    value = _plain(source, 0)
    if not isinstance(value, list | dict) or not value:
        raise InputError(f"{label}: expected a path, scores or a table, got {quoted(str(value))}.")
    return table_from_value(value, label).noting(*notes)


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "to_dict") and hasattr(value, "isna")


def _seeded(scores: Any) -> Any:
    """Mark one arm's keys as seeds, since bare 0, 1, 2 could be row numbers."""
    if _is_pandas(scores) and scores.ndim == 1 and names.is_seed(str(scores.index.name)):
        if not scores.index.is_unique:
            raise InputError("A series repeats a seed. Give a frame with one row per run instead.")
        scores = _without_nan(scores).to_dict()
    if isinstance(scores, Mapping) and all(isinstance(seed, Integral) for seed in scores):
        return {f"seed {seed}": run for seed, run in scores.items()}
    return scores


def _without_nan(frame: Any) -> Any:
    return frame.astype(object).where(frame.notna(), None)


def _plain(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise InputError(f"The scores are nested deeper than the limit of {MAX_DEPTH} levels.")
    if _is_pandas(value):
        value = _without_nan(value.reset_index() if any(value.index.names) else value)
        return _plain(value.to_dict("list") if value.ndim == 2 else value.tolist(), depth + 1)
    if hasattr(value, "tolist"):  # arrays, tensors and their scalars
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item, depth + 1) for item in value]
    return value


def _score_columns(table: Table) -> list[str]:
    numeric = [
        column
        for column, cells in table.columns.items()
        if any(to_number(cell) is not None for cell in cells)
    ]
    named = [column for column in numeric if not names.is_bookkeeping(column)]
    # With no header, whole numbers beside fractions count the runs.
    fractions = [name for name in numeric if not all(map(str.isdecimal, table.columns[name]))]
    return named or fractions or numeric


def _with_one_score_name(tables: list[Table]) -> list[Table]:
    """Files with one column of scores each may name it after the arm, or not at all."""
    if any(map(names.is_example, tables[0].columns)):
        return tables
    scores = [_score_columns(table) for table in tables]
    if any(len(columns) != 1 for columns in scores):
        return tables
    titles = [columns[0] for columns in scores]
    measured = {names.metric_words(title) for title in titles} - {""}
    if len(measured) > 1:
        raise InputError(
            f"The files hold different metrics: {listed(titles)}. If they are one, name them alike."
        )
    common = next(iter(measured), VALUE)
    if len(set(map(fold, titles))) == 1 and not is_unnamed(titles[0]):
        common = titles[0]
    return [
        replace(
            table,
            columns={
                common if key == title else key: cells for key, cells in table.columns.items()
            },
        )
        for table, title in zip(tables, titles, strict=True)
    ]


def _stack(tables: list[Table], labels: Sequence[str]) -> Table:
    spellings: dict[str, str] = {}
    for table in tables:
        for column in table.columns:
            spellings.setdefault(fold(column), column)
    name = listed((table.name for table in tables), 3)
    check_size(name, sum(map(len, tables)), len(spellings))
    columns: dict[str, list[str]] = {names.FILE: []}
    for key, column in spellings.items():
        cells = columns[f"{column} name" if key == names.FILE else column] = []
        for table in tables:
            own = table.find(column)
            cells += [ABSENT] * len(table) if own is None else table.columns[own]
    for table, label in zip(tables, labels, strict=True):
        columns[names.FILE] += [label] * len(table)
    places = [place for table in tables for place in table.places]
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    return Table(name, columns, places, notes)
