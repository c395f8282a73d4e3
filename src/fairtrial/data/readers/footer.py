"""Dropping summary rows and footnotes below a table."""

import math
import re

from fairtrial.core.param_names import words
from fairtrial.data.readers.cells import is_missing, listed, to_number
from fairtrial.data.readers.number_forms import looks_numeric
from fairtrial.data.readers.table import Row, Table

_MAX_ROWS_BELOW = 200
_STATISTIC = (
    r"mean|average|avg|median|std|stdev|stddev|sd|sem|se|stderr|standard (deviation|error)|var|"
    r"variance|min|minimum|max|maximum|sum|total|totals|subtotal|count|overall|summary|iqm|ci"
)
_ONLY_STATISTICS = re.compile(rf"(grand |95 )?({_STATISTIC})( ({_STATISTIC}|dev|err))*")
_HAS_STATISTIC = re.compile(rf"\b({_STATISTIC})\b")


def names_a_statistic(cell: str, *, alone: bool = True) -> bool:
    pattern = _ONLY_STATISTICS.fullmatch if alone else _HAS_STATISTIC.search
    return len(cell) < 60 and pattern(" ".join(words(cell))) is not None


def without_footnotes(body: list[Row], name: str) -> tuple[list[Row], list[str]]:
    """Drop comment lines, and lines of prose that end a table of several columns."""
    kept = [row for row in body if not _is_comment(row[1])]
    while len(kept) > 1 and _is_footnote(kept[-1][1], kept[0][1]):
        kept.pop()
    dropped = len(body) - len(kept)
    return kept, [f"{name}: {dropped} line(s) of comment are left out."] if dropped else []


def without_summaries(table: Table) -> Table:
    """Drop the means and totals at the bottom."""
    end, labels = len(table), []
    while end > max(1, len(table) - _MAX_ROWS_BELOW) and (label := _label(table, end - 1)):
        end -= 1
        labels.append(label)
    for row in range(max(3, end - 4), end):
        if _is_unlabelled_summary(table, row):
            labels += ["unlabelled"] * (end - row)
            end = row
            break
    if not labels:
        return table
    note = f"{table.name}: summary rows at the bottom are left out ({listed(reversed(labels))})."
    return table.take(range(end)).noting(note)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") and not any(map(looks_numeric, cells[1:]))


def _is_footnote(cells: list[str], first: list[str]) -> bool:
    if len(first) == 1 or any(cells[1:]):
        return False
    return len(cells[0].split()) > 2 or cells[0].startswith("*") or ": " in cells[0]


def _label(table: Table, row: int) -> str | None:
    """The row's label if it names a statistic. An arm that is named "max" does not count."""
    has_gaps = not all(cells[row] for cells in table.columns.values())
    for cells in table.columns.values():
        cell = cells[row]
        if not names_a_statistic(cell, alone=False):
            continue
        above = [other for other in cells[: min(row, 200)] if not is_missing(other)]
        if above and 2 * sum(map(looks_numeric, above)) > len(above):
            return cell
        if cells.count(cell) == 1 and (has_gaps or names_a_statistic(cell)):
            return cell
    return None


def _is_unlabelled_summary(table: Table, row: int) -> bool:
    """Whether an unlabelled row holds each column's mean or sum, as from a formula."""
    filled = [cells for cells in table.columns.values() if cells[row]]
    # A real score can equal the mean of those above it, but has no more digits than they do.
    if len(filled) == len(table.columns) and all(
        len(cells[row]) <= max(map(len, cells[:row])) for cells in filled
    ):
        return False
    for cells in filled:
        value = to_number(cells[row])
        if value is None:
            return False
        above = [number for cell in cells[:row] if (number := to_number(cell)) is not None]
        total = sum(above)
        if len(set(above)) < 3 or not any(
            math.isclose(value, summary, rel_tol=1e-6) for summary in (total, total / len(above))
        ):
            return False
    return bool(filled)
