"""Reading Excel workbooks, Parquet files, NumPy's arrays and Inspect's archives.

Their libraries are imported on first use.
"""

import io
import sys
import warnings
from pathlib import Path
from typing import Any

from fairtrial.core.errors import InputError, unknown
from fairtrial.core.param_names import direction_of
from fairtrial.data.readers.cells import as_cell, fold, listed
from fairtrial.data.readers.evaluations import inspect_table
from fairtrial.data.readers.json_tables import table_of_records
from fairtrial.data.readers.json_text import parse_json
from fairtrial.data.readers.number_forms import looks_numeric
from fairtrial.data.readers.table import Row, Table, check_size
from fairtrial.data.readers.text import MAX_BYTES

# Inspect compresses with Zstandard.
if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile


def archive_table(data: bytes, name: str) -> Table | None:
    """The table in a zip archive, or None if that is a workbook."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = dict.fromkeys(archive.namelist())  # a sample that was retried is there twice
            samples = [member for member in members if member.startswith("samples/")]
            if samples:
                header = archive.read("header.json") if "header.json" in members else b"{}"
                log = {"status": "started", **parse_json(header.decode(), name)}
                log["samples"] = (_read_member(archive, member, name) for member in samples)
                return inspect_table(log, name)
            _check_unpacked(sum(member.file_size for member in archive.infolist()), name)
    except InputError:
        raise
    except Exception as error:  # a damaged archive fails in any of several libraries
        raise InputError(f"{name} is not a readable workbook or archive: {error}.") from None
    if members and all(member.endswith(".npy") for member in members):
        return array_table(data, name)
    if "[Content_Types].xml" not in members:
        raise InputError(
            f"{name} is a zip archive of {listed(members, 3)}, which is not read. Unpack it, or "
            "save the scores as CSV or JSON."
        )
    return None


def _read_member(archive: zipfile.ZipFile, member: str, name: str) -> Any:
    _check_unpacked(archive.getinfo(member).file_size, name)
    return parse_json(archive.read(member).decode(), f"{name}, {member}")


def array_table(data: bytes, name: str) -> Table:
    """Each array is a column. Beside one, a grid gives its rows' means, as for episodes."""
    import numpy as np

    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        title = Path(name).stem if direction_of(Path(name).stem) else "score"
        arrays = {title: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, OSError) as error:
        raise InputError(
            f"{name} is damaged, or holds Python objects, which are never loaded ({error}). Save "
            "plain arrays of numbers."
        ) from None
    check_size(name, sum(array.size for array in arrays.values()), 1)
    lengths = {len(array) for array in arrays.values() if array.ndim}
    if len(lengths) != 1 or not any(array.ndim == 1 for array in arrays.values()):
        shapes = listed(f"{key} {array.shape}" for key, array in arrays.items())
        raise InputError(f"{name} holds {shapes}. Save one-dimensional arrays of one length.")
    columns, notes = {}, []
    for key, array in arrays.items():
        if array.ndim == 2 and array.dtype.kind in "biuf":
            array = array.mean(axis=1)
            notes.append(f"Each row of the array {key!r} counts at its mean.")
        if array.ndim <= 1:
            columns[key] = np.broadcast_to(array, min(lengths)).tolist()
    rows = zip(*columns.values(), strict=True)
    return table_of_records([dict(zip(columns, row, strict=True)) for row in rows], name).noting(
        *notes
    )


def workbook_rows(data: bytes, name: str, sheet: str | None) -> list[Row]:
    """The rows of the named sheet, or of the only visible sheet that holds a table."""
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            pages = [
                page
                for page in book.worksheets
                if (fold(page.title) == fold(sheet) if sheet else page.sheet_state == "visible")
            ]
            sheets = {page.title: _sheet_rows(page, name) for page in pages}
    except InputError:
        raise
    except Exception as error:  # a damaged archive fails in any of several libraries
        raise InputError(f"{name} is not a readable xlsx workbook: {error}.") from None
    if sheet and not sheets:
        raise unknown("sheet", sheet, book.sheetnames)
    tables = {title: rows for title, rows in sheets.items() if _holds_a_table(rows)}
    if len(tables) > 1:
        raise InputError(f"{name} has several sheets: {listed(tables)}. Choose one with --sheet.")
    return max((tables or sheets).values(), key=len, default=[])


def parquet_table(data: bytes, name: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        about = file.metadata
        check_size(name, about.num_rows, about.num_columns)
        groups = map(about.row_group, range(about.num_row_groups))
        _check_unpacked(sum(group.total_byte_size for group in groups), name)
        stored = file.read(use_threads=False)
        while any(pyarrow.types.is_struct(field.type) for field in stored.schema):
            stored = stored.flatten()
        columns = {
            as_cell(title): [as_cell(value) for value in column.to_pylist()]
            for title, column in zip(stored.column_names, stored.columns, strict=True)
        }
    except InputError:
        raise
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{name} is not a readable Parquet file: {error}") from None
    if len(columns) < stored.num_columns:
        raise InputError(f"{name} has two columns of one name. Rename them.")
    return Table(name, columns, [f"{name}, row {row + 1}" for row in range(stored.num_rows)])


def _check_unpacked(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name} unpacks to more than the limit of {MAX_BYTES // 2**20} MB.")


def _sheet_rows(page: Any, name: str) -> list[Row]:
    page.reset_dimensions()  # some writers record the wrong size
    rows, width = [], 0
    for number, values in enumerate(page.iter_rows(values_only=True), 1):
        cells = [as_cell(value) for value in values]
        if any(cells):
            rows.append((number, cells))
            width = max(width, len(cells))
        check_size(name, max(len(rows), number // max(width, 1)), max(width, 1))
    # A table need not start in column A.
    left = min((next(at for at, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return [(number, cells[left:] + [""] * (width - len(cells))) for number, cells in rows]


def _holds_a_table(rows: list[Row]) -> bool:
    return sum(any(map(looks_numeric, cells)) for _, cells in rows[:200]) > 1
