"""Building a track's data from a table file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Task, require_one_of
from fairtrial.data import table_columns, table_splits
from fairtrial.data.readers.cells import listed, quoted
from fairtrial.data.readers.dates import read_times
from fairtrial.data.readers.load import read_table
from fairtrial.data.readers.number_forms import looks_numeric
from fairtrial.data.readers.table import Table
from fairtrial.data.table_columns import (
    Categories,
    Feature,
    Numbers,
    as_categories,
    is_missing_number,
    likely_code,
)
from fairtrial.data.table_splits import FixedSplits, RandomSplits

MIN_ROWS = 10
MAX_INPUTS = 200_000_000
_MAX_OBVIOUS_CLASSES = 20


@dataclass(frozen=True, eq=False)
class TableData:
    """`seed -> (train, val, test)`, with preprocessing fitted on that seed's training rows."""

    features: Mapping[str, Feature]
    targets: NDArray[Any]
    splits: RandomSplits | FixedSplits

    def __call__(self, seed: int) -> tuple[tuple[NDArray[np.float32], NDArray[Any]], ...]:
        parts = self.splits(seed)
        inputs = np.hstack([feature.encode(parts[0]) for feature in self.features.values()])
        return tuple((inputs[rows], self.targets[rows]) for rows in parts)

    @property
    def input_names(self) -> list[str]:
        """The table's column behind each column of the inputs."""
        return [name for name, feature in self.features.items() for _ in range(feature.width)]


def of_file(
    path: str | os.PathLike[str],
    *,
    target: str,
    task: Task | None = None,
    group_column: str | None = None,
    time_column: str | None = None,
    drop: Sequence[str] = (),
    categorical: Sequence[str] = (),
    sheet: str | None = None,
    val_fraction: float = 0.2,
    test_fraction: float = 0.2,
) -> tuple[TableData, dict[str, Any]]:
    """Return a track's `data`, and the other `Track` fields inferred from the table."""
    if group_column is not None and time_column is not None:
        raise InputError("Split by group or by time, not both: a group may span the cut in time.")
    table = read_table(path, sheet=sheet)
    target = table.require(target)
    group, time = (
        None if name is None else table.require(name) for name in (group_column, time_column)
    )
    left_out = dict.fromkeys(_columns(table, drop), "dropped")
    left_out |= {name: "it sets the split" for name in (group, time) if name is not None}
    if target in left_out:
        raise InputError(f"{quoted(target)} is the target, so it cannot have another role.")
    table = _with_targets(table, target)
    targets, target_note = _targets(table, target, task)
    features, feature_notes = _features(table, target, left_out, _columns(table, categorical))

    classifies = targets.dtype.kind == "i"
    held_out = _held_out(len(table), val_fraction, test_fraction)
    splits: RandomSplits | FixedSplits
    if time is not None:
        splits = table_splits.by_time(np.array(read_times(table, time)), held_out)
        split_notes = [
            f"Every seed trains on the earliest rows by {quoted(time)} and is tested on the same "
            f"latest {len(splits.parts[2]):,}, so the result covers that period only."
        ]
    else:
        blocks, split_notes = _blocks(table, features, group)
        splits = RandomSplits(blocks, targets if classifies else np.zeros_like(blocks), held_out)
    notes = [*table.notes, target_note, *feature_notes, *_leaks(features, targets), *split_notes]
    notes += _missing_codes(table, target, features)
    implied: dict[str, Any] = {"domain": "tabular", "resplits": time is None, "notes": notes}
    if classifies:
        implied |= {"loss": "cross_entropy", "output_size": int(targets.max()) + 1}
    else:
        implied |= {"loss": "mse", "standardize_targets": True}
    return TableData(features, targets, splits), implied


def _columns(table: Table, names: Sequence[str]) -> list[str]:
    return [table.require(name) for name in ([names] if isinstance(names, str) else names)]


def _with_targets(table: Table, target: str) -> Table:
    cells = table.columns[target]
    missing = (
        is_missing_number
        if table_columns.holds_numbers(cells)
        else table_columns.is_missing_category
    )
    rows = [row for row, cell in enumerate(cells) if not missing(cell)]
    if len(rows) < MIN_ROWS:
        raise InputError(
            f"{table.name} has {len(rows)} row(s) with a value for {quoted(target)}. "
            f"At least {MIN_ROWS} are needed."
        )
    if len(rows) == len(table):
        return table
    note = f"{len(table) - len(rows):,} row(s) with no value for {quoted(target)} are left out."
    return table.take(rows).noting(note)


def _targets(table: Table, target: str, task: Task | None) -> tuple[NDArray[Any], str]:
    cells = table.columns[target]
    classes = as_categories(cells).values
    count = int(classes.max()) + 1
    if count < 2:
        raise InputError(f"{quoted(target)} has one value only, so there is nothing to learn.")
    if task is not None:
        require_one_of("task", task, Task)
    hint = ""
    if task == "regression" or (task is None and table_columns.holds_numbers(cells)):
        values = table_columns.as_numbers(table, target).values
        few = count <= min(_MAX_OBVIOUS_CLASSES, len(cells) / 2)
        if task == "regression" or not (few and (values == np.round(values)).all()):
            return values.astype(
                np.float32
            ), f"Regression on {quoted(target)}, {len(cells):,} rows."
        hint = " If they are amounts, use --task regression." * (count > 2)
    if 2 * count > len(cells):
        raise InputError(
            f"{quoted(target)} has {count:,} different values in {len(cells):,} rows, which is too "
            "many for classes. Choose another --target."
        )
    note = f"Classification of {quoted(target)} into {count} classes, {len(cells):,} rows.{hint}"
    return classes.astype(np.int64), note


def _features(
    table: Table, target: str, left_out: dict[str, str], categorical: list[str]
) -> tuple[dict[str, Feature], list[str]]:
    read = {
        column: left_out.get(column)
        or (as_categories(cells) if column in categorical else _read_feature(table, column))
        for column, cells in table.columns.items()
        if column != target
    }
    # Sorted by name, so that the order of columns does not change a result.
    features = {
        column: feature
        for column, feature in sorted(read.items(), key=lambda item: item[0].casefold())
        if not isinstance(feature, str)
    }
    unused = [f"{column} ({why})" for column, why in read.items() if isinstance(why, str)]
    if not features:
        raise InputError(
            f"{table.name} has no column to learn from. Left out: {listed(unused) or 'none'}."
        )
    if len(table) * sum(feature.width for feature in features.values()) > MAX_INPUTS:
        raise InputError(
            f"Once encoded, {table.name} has more than the limit of {MAX_INPUTS:,} inputs. "
            "Leave columns out with --drop."
        )
    categories = [name for name, feature in features.items() if isinstance(feature, Categories)]
    incomplete = [name for name, feature in features.items() if np.isnan(feature.values).any()]
    lists = {
        "Columns left out": unused,
        "Columns read as categories": categories,
        "Missing numbers take the training median, and are marked, in": incomplete,
    }
    return features, [f"{title}: {listed(names, 40)}." for title, names in lists.items() if names]


def _read_feature(table: Table, column: str) -> Feature | str:
    try:
        return table_columns.read_feature(table, column)
    except InputError as error:
        raise InputError(f"{error} Or use --drop or --categorical for this column.") from None


def _leaks(features: Mapping[str, Feature], targets: NDArray[Any]) -> list[str]:
    classes = np.unique(targets, return_inverse=True)[1]
    copies = []
    for name, feature in features.items():
        if targets.dtype.kind == "f":
            same = np.array_equal(feature.values.astype(np.float32), targets)
        else:
            codes = np.unique(feature.values, return_inverse=True)[1]
            count = classes.max() + 1
            same = codes.max() + 1 == count == len(np.unique(codes * count + classes))
        copies += [name] * bool(same)
    advice = "If it is a copy of the target, leave it out with --drop."
    return [f"Column {quoted(name)} gives the target away. {advice}" for name in copies]


def _missing_codes(table: Table, target: str, features: Mapping[str, Feature]) -> list[str]:
    numbers = {
        name: feature.values for name, feature in features.items() if isinstance(feature, Numbers)
    }
    if all(map(looks_numeric, set(table.columns[target]))):
        numbers = {target: np.array(table.numbers(target)), **numbers}
    codes = [
        f"{code:.15g} in {quoted(name)} ({(values == code).sum():,} of {len(values):,} rows)"
        for name, values in numbers.items()
        if (code := likely_code(values)) is not None
    ]
    advice = "They are used as numbers. If they mean missing, leave those cells empty."
    return [f"These look like codes for a missing value: {listed(codes)}. {advice}"] * bool(codes)


def _held_out(rows: int, val_fraction: float, test_fraction: float) -> tuple[int, int]:
    if not (val_fraction > 0 and test_fraction > 0 and val_fraction + test_fraction <= 0.9):
        raise InputError(
            "val_fraction and test_fraction must be positive and add up to 0.9 at most, "
            f"got {val_fraction!r} and {test_fraction!r}."
        )
    return max(1, round(rows * val_fraction)), max(1, round(rows * test_fraction))


def _blocks(
    table: Table, features: Mapping[str, Feature], group: str | None
) -> tuple[table_columns.Rows, list[str]]:
    """Number the blocks of rows that must stay in one split: duplicates and groups."""
    notes = []
    blocks = table_splits.duplicate_ids(features.values())
    if blocks is None:
        blocks = np.arange(len(table))
        notes.append("The columns allow so few different rows that repeats are split like any row.")
    elif repeats := len(table) - int(blocks.max()) - 1:
        notes.append(f"{repeats:,} duplicate row(s) stay in the same split as the row they repeat.")
    if group is not None:
        cells = table.columns[group]
        if blank := [place for place, cell in zip(table.places, cells, strict=True) if not cell]:
            raise InputError(
                f"{blank[0]}: column {quoted(group)} is empty. Every row needs a group."
            )
        blocks = table_splits.merge_blocks(blocks, as_categories(cells).values)
        notes.append(f"Rows that share {quoted(group)} stay in one split.")
    if blocks.max() < 2:
        raise InputError(
            f"Groups and duplicate rows join {table.name} into {blocks.max() + 1} block(s), "
            "but training, validation and testing need one each."
        )
    return blocks, notes
