"""What a page says, apart from its format. Every string here is plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

from fairtrial.core.vocabulary import Outcome
from fairtrial.report.page.chart import Chart
from fairtrial.result.comparison import Finding


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    """Printed under the table, to say what its numbers are."""


@dataclass(frozen=True)
class Figure:
    title: str
    chart: Chart
    caption: str
    gist: str | None = None
    """What a format without figures says instead, if the rest of the page does not."""


@dataclass(frozen=True, kw_only=True)
class Section:
    title: str
    outcome: Outcome | None = None
    paragraphs: Sequence[str] = ()
    figures: Sequence[Figure] = ()
    table: Table | None = None
    findings: Sequence[Finding] = ()
    code: str | None = None


@dataclass(frozen=True, kw_only=True)
class Page:
    title: str
    outcome: Outcome | None
    verdict: str
    next: str = ""
    """What to do, in one line under the verdict."""
    sections: Sequence[Section]
