"""Results for a paper, and for a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from fairtrial.report.console import Table, printable
from fairtrial.result.result import ResultFields

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, these would be read as an argument of the line break before it.
    **{character: f"{{{character}}}" for character in "[]*"},
}
_MINUS = re.compile(r"(?<![^ (])-(?=\d)")
_FORMULA = re.compile(r"\s*[=+\-@]")


def to_latex(table: Table) -> str:
    """A `tabular`, with its note as the last row. It needs no package."""
    width = len(table.header)
    header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in (table.header, *table.rows))
    note = rf"\multicolumn{{{width}}}{{p{{0.9\linewidth}}}}{{\footnotesize {_latex(table.note)}}}"
    lines = [r"\hline", header, r"\hline", *rows, r"\hline", note]
    return "\n".join([rf"\begin{{tabular}}{{{'l' * width}}}", *lines, r"\end{tabular}", ""])


def to_csv(results: Sequence[ResultFields]) -> str:
    """The scored runs."""
    return rows_to_csv([row for result in results for row in result.scored_runs()])


def rows_to_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    columns = list({key: None for row in rows for key in row})
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(key, "")) for key in columns] for row in rows)
    return out.getvalue()


def _latex(words: str) -> str:
    text = "".join(_LATEX.get(char, char) for char in " ".join(printable(words).split()))
    return _MINUS.sub("$-$", text)


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    words = printable(value)
    return f"'{words}" if _FORMULA.match(words) else words
