"""Results for a paper, and for a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping, Sequence

from fairtrial.report.console import printable
from fairtrial.report.prose import scores_texts, track_label
from fairtrial.report.tables import difference_text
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
_LATEX_NOTE = "% Test scores: the mean and the population standard deviation over seeds."
_FORMULA = re.compile(r"\s*[=+\-@]")


def to_latex(results: Sequence[ResultFields]) -> str:
    """A `tabular` with a row for each trial. It needs no package."""
    header = ["Idea", "Track", "Metric", "Baseline", "With the idea", "Difference", "p", "Outcome"]
    rows = [
        [
            result.name,
            track_label(result),
            f"{report.metric} ({report.metric_direction})",
            *scores_texts(list(report.arms.values())),
            difference_text(report.comparison),
            f"{report.comparison.p_value:.2g}",
            result.outcome
            + "".join(
                f", {finding.code} allowed" for finding in result.findings if finding.allowed
            ),
        ]
        for result in results
        for report in [result.bench_report]
    ]
    first, *rest = (" & ".join(map(_latex, row)) + r" \\" for row in (header, *rows))
    lines = [r"\begin{tabular}{lllrrrrl}", r"\hline", first, r"\hline", *rest, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", _LATEX_NOTE, ""])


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
    return "".join(_LATEX.get(char, char) for char in " ".join(printable(words).split()))


def _cell(value: object) -> object:
    if isinstance(value, int | float):
        return value
    words = printable(value)
    return f"'{words}" if _FORMULA.match(words) else words
