"""A page as Markdown, for a pull request. Figures are left out, except the predictions' words."""

import re

from fairtrial.report.console import printable
from fairtrial.report.page.document import Page, Section, Table

# An underscore inside a word is no emphasis, and codes such as grid_edge read better bare.
_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")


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
            f"- **{_text(it.code)}** ({it.status}): {_text(it.message)}" for it in section.findings
        )
        blocks.append("\n".join(lines))
    if section.code:
        blocks.append("\n".join(f"    {line}" for line in printable(section.code).splitlines()))
    return blocks if len(blocks) > 1 or outcome else []  # it may have held only figures


def _table(table: Table) -> str:
    rows = [map(_text, table.header), ["---"] * len(table.header)]
    rows += [map(_text, row) for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _text(words: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", " ".join(printable(words).split()))
