"""Terminal output in which the user's text stays text."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.measure import Measurement
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from fairtrial.core.vocabulary import Outcome
from fairtrial.result.comparison import Finding

OUTCOME_STYLES: dict[Outcome, str] = {
    "better": "bold green",
    "no_worse": "bold green",
    "worse": "bold red",
    "equivalent": "bold blue",
    "inconclusive": "bold yellow",
    "invalid": "bold magenta",
}
_SEVERITY_STYLES = {"invalid": "magenta", "blocks": "red", "warning": "yellow"}
# Control characters other than tab and newline, and the overrides of writing direction.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    """Printed under the table, to say what its numbers are."""


def make_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    """The value as text, with anything that would steer a terminal spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], str(value))


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style=style)


def table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> Grid:
    grid = Grid(box=None, pad_edge=False, header_style="dim")
    for title in header:
        grid.add_column(text(title), overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return grid


def print_table(console: Console, cells: Table) -> None:
    """A column called `outcome` is coloured."""
    styles: dict[str, str] = {str(outcome): style for outcome, style in OUTCOME_STYLES.items()}
    rows = [
        [
            text(cell, styles.get(cell, "") if title == "outcome" else "")
            for title, cell in zip(cells.header, row, strict=True)
        ]
        for row in cells.rows
    ]
    grid = table(cells.header, rows)
    whole = Measurement.get(console, console.options.update_width(sys.maxsize), grid).maximum
    if whole <= console.width or not console.is_terminal:
        grid.width = whole
        console.print(grid, crop=False)
    else:  # narrower columns would break numbers and names, so each row becomes a list
        for row in rows:
            pairs = [pair for pair in zip(cells.header[1:], row[1:], strict=True) if pair[1]]
            console.print(table([cells.header[0], row[0]], pairs), "")
    if cells.note:
        console.print(text(cells.note, "dim"))


def print_verdict(console: Console, outcome: Outcome, sentence: str) -> None:
    console.print(
        Text.assemble(
            (outcome.upper().replace("_", " "), OUTCOME_STYLES[outcome]), "  ", text(sentence)
        )
    )


def print_findings(console: Console, findings: Iterable[Finding]) -> None:
    for item in findings:
        console.print(text(f"{item.code} ({item.status})", _SEVERITY_STYLES[item.severity]))
        console.print(Padding(text(item.message), (0, 0, 0, 2), expand=False))
