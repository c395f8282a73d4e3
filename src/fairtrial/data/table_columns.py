"""Converting a table's columns to features, with preprocessing fitted on the training rows."""

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import words
from fairtrial.data.readers.cells import identity, is_missing, quoted
from fairtrial.data.readers.dates import looks_like_date
from fairtrial.data.readers.header import is_unnamed
from fairtrial.data.readers.number_forms import looks_numeric
from fairtrial.data.readers.table import Table

Rows = NDArray[np.intp]

MAX_CATEGORIES = 100
_FEW = 10
_ID_NAME = re.compile(
    r"(.* )?(id|uuid|guid|identifier)|id .*|index|idx|row|level 0|index level 0|"
    r"(sample|row|record|case|serial|subject|patient|customer|order) (number|no|nr|num)"
)
_PROSE_NAME = re.compile(r"(.* )?(comments?|notes?|remarks?|description)")
_CODE = re.compile(r"-1|-?9{2,}(\.9+)?|-9")
# With fewer other values, the column is a scale such as -1, 0, 1.
_FEWEST_OTHERS = 5


@dataclass(frozen=True, eq=False)
class Numbers:
    values: NDArray[np.float64]
    """NaN where a value is missing."""

    @property
    def width(self) -> int:
        return 1 + bool(np.isnan(self.values).any())

    def encode(self, train: Rows) -> NDArray[np.float32]:
        """Standardize. A missing value takes the median, and is flagged in a second column."""
        missing = np.isnan(self.values)
        seen = self.values[train][~missing[train]]
        if len(seen) and seen.min() < seen.max():
            filled = np.where(missing, np.median(seen), self.values)
            scores = (filled - filled[train].mean()) / filled[train].std()
        else:
            scores = np.zeros(len(missing))
        return np.stack([scores, missing][: self.width], axis=1).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Categories:
    values: NDArray[np.intp]
    """Each row's category, numbered in alphabetical order. Missing is a category too."""

    @property
    def width(self) -> int:
        return min(int(self.values.max()) + 1, MAX_CATEGORIES)

    def encode(self, train: Rows) -> NDArray[np.float32]:
        """One-hot encode the training rows' commonest categories. Any other is all zeros."""
        counts = np.bincount(self.values[train])
        commonest = np.argsort(-counts, kind="stable")[: self.width]
        slots = np.full(self.width, -1)
        known = np.sort(commonest[counts[commonest] > 0])
        slots[: len(known)] = known
        encoded: NDArray[np.float32] = (self.values[:, None] == slots).astype(np.float32)
        return encoded


Feature = Numbers | Categories


def is_missing_number(cell: str) -> bool:
    return is_missing(cell) or cell.lower() == "nan"


def as_categories(cells: list[str]) -> Categories:
    # "NA" and a blank both mean missing, but "None" and "-" often name a category.
    keys = {cell: "" if is_missing_category(cell) else identity(cell) for cell in set(cells)}
    numbers = {key: number for number, key in enumerate(sorted(set(keys.values())))}
    return Categories(np.array([numbers[keys[cell]] for cell in cells]))


def as_numbers(table: Table, column: str) -> Numbers:
    values = np.array(table.numbers(column), dtype=np.float64)
    if (huge := np.abs(values) > 1e30).any():
        row = int(huge.argmax())
        raise InputError(
            f"{table.places[row]}: {quoted(table.columns[column][row])} in column {quoted(column)} "
            "is too large to train on. Correct it, or leave the cell empty."
        )
    return Numbers(values)


def holds_numbers(cells: list[str]) -> bool:
    """Whether the column is numeric. "0, 1, 2, 3+" is not; a long one with a typo is."""
    values = [cell for cell in set(cells) if not is_missing_number(cell)]
    numeric = sum(map(looks_numeric, values))
    return numeric == len(values) or (numeric > _FEW and numeric >= 0.8 * len(values))


def read_feature(table: Table, column: str) -> Feature | str:
    """The column as a feature, or the reason to leave it out."""
    cells, name = table.columns[column], " ".join(words(column))
    values = [cell for cell in set(cells) if not is_missing_number(cell)]
    if not values:
        return "empty"
    if _ID_NAME.fullmatch(name) and len(values) > min(2 * _FEW, len(cells) / 2):
        return "an ID"
    feature: Feature
    if holds_numbers(cells) and not _ID_NAME.fullmatch(name):
        feature = as_numbers(table, column)
        if _is_row_counter(feature.values, is_unnamed(column)):
            return "an ID"
    elif reason := _unusable_text(name, values, sum(not is_missing_number(cell) for cell in cells)):
        return reason
    else:
        feature = as_categories(cells)
    return feature if len(np.unique(feature.values)) > 1 else "constant"


def is_missing_category(cell: str) -> bool:
    return is_missing_number(cell) and cell.lower() not in ("none", "-")


def _is_row_counter(values: NDArray[np.float64], unnamed: bool) -> bool:
    steps = np.diff(np.sort(values) if unnamed else values)
    is_whole = bool((values == np.round(values)).all())
    return is_whole and len(values) > _FEW and bool((steps >= 1 if unnamed else steps == 1).all())


def _unusable_text(name: str, values: list[str], filled: int) -> str | None:
    if 2 * sum(map(looks_like_date, values)) > len(values):
        return "dates"
    length = math.fsum(len(value.split()) for value in values) / len(values)
    if _PROSE_NAME.fullmatch(name) or (length >= 5 and len(values) > 2 * _FEW):
        return "free text"
    if len(values) > max(_FEW, filled / 2):
        return "free text" if length > 1.5 else "an ID"
    return None


def likely_code(values: NDArray[np.float64]) -> float | None:
    """A usual code that stands apart: the only negative value, or far outside all the others."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 3:
        return None
    for code, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        is_far = np.abs(others - code).min() > np.ptp(others)
        is_lone_negative = code < 0 <= others[0] and len(others) >= _FEWEST_OTHERS
        if _CODE.fullmatch(f"{code:.15g}") and (is_far or is_lone_negative):
            return float(code)
    return None
