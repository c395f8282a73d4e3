"""A page's content, in which every string is plain text, and its HTML and Markdown forms."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from fairtrial.core.param_names import words
from fairtrial.core.vocabulary import Outcome
from fairtrial.report.console import Table, printable
from fairtrial.report.page.drawing import Figure
from fairtrial.result.comparison import Finding

# An underscore inside a word is no emphasis, and codes such as grid_edge read better bare.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")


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
    refreshes: bool = False
    """A browser reloads it now and then, since it is rewritten while a loop runs."""

    @property
    def figures(self) -> dict[str, Figure]:
        """By a name that suits a file. A section with an outcome is one idea's of several."""
        figures = [
            (f"{section.title} {figure.title}" if section.outcome else figure.title, figure)
            for section in self.sections
            for figure in section.figures
        ]
        return {
            "-".join([f"{number:02}", *words(title)])[:60]: figure
            for number, (title, figure) in enumerate(figures, 1)
        }


def to_html(page: Page, *, whole: bool = True) -> str:
    """Unless `whole`, a fragment for a notebook, whose styles reach nothing outside it."""
    return _template().render(page=page, whole=whole)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("fairtrial.report.page", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    environment.filters["image"] = _image
    return environment.get_template("page.html")


def _image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(figure.saved("svg")).decode()


def to_markdown(page: Page) -> str:
    outcome = f"**{page.outcome.upper()}.** " if page.outcome else ""
    blocks = [f"## {_text(page.title)}", outcome + _text(page.verdict)]
    if page.next:
        blocks.append(_text(page.next))
    for section in page.sections:
        blocks += _section(section)
    return "\n\n".join(blocks) + "\n"


def _section(section: Section) -> list[str]:
    outcome = f": {section.outcome}" if section.outcome else ""
    blocks = [f"### {_text(section.title)}{outcome}", *map(_text, section.paragraphs)]
    blocks += [_text(figure.gist) for figure in section.figures if figure.gist]
    if section.table:
        blocks += filter(None, [_table(section.table), _text(section.table.note)])
    if section.findings:
        lines = (
            f"- **{_text(finding.code)}** ({finding.status}): {_text(finding.message)}"
            for finding in section.findings
        )
        blocks.append("\n".join(lines))
    if section.code:
        blocks.append("\n".join(f"    {line}" for line in printable(section.code).splitlines()))
    return blocks if len(blocks) > 1 or outcome else []  # it may have held only figures


def _table(table: Table) -> str:
    rows = [map(_text, table.header), ["---"] * len(table.header)]
    rows += [map(_text, row) for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _text(content: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", " ".join(printable(content).split()))
