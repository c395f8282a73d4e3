"""Audits in the terminal: one in full, or many as a table."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from fairtrial.report import v1
from fairtrial.report.console import OUTCOME_STYLES, print_findings, print_verdict, printable, text
from fairtrial.report.prose import next_sentence, outcome_counts
from fairtrial.report.sentences import effect_sentence
from fairtrial.report.tables import AUDIT_HEADER, audit_cells
from fairtrial.result.audited import Audit
from fairtrial.result.comparison import Comparison


def print_audit(console: Console, audit: Audit) -> None:
    console.print(text(_one_line(audit.file), "bold"), soft_wrap=True)
    if audit.outcome is None:
        console.print(Text.assemble(("UNREADABLE", "bold"), "  ", text(audit.error)))
        return
    print_verdict(console, audit.outcome, audit.verdict or "")
    if audit.next:
        console.print(text(next_sentence(audit.next)))
    if isinstance(audit.comparison, Comparison):
        console.print(text(effect_sentence(audit.comparison)))
    console.print(text(v1.summary_line(audit), "dim"))
    print_findings(console, audit.findings)
    for note in audit.notes:
        console.print(text(note, "dim"))


def print_ranking(console: Console, audits: Sequence[Audit], fdr: float) -> None:
    """Padded by hand: Rich's tables measure every cell, which is slow for thousands of rows."""
    width = min(max(len(_one_line(audit.file)) for audit in audits), 60)
    header = _row(width, *AUDIT_HEADER)
    console.print(header, style="dim", soft_wrap=True)
    for audit in audits:
        outcome, *rest = map(_one_line, audit_cells(audit))
        line = text(_row(width, outcome, *rest))
        line.stylize(OUTCOME_STYLES[audit.outcome] if audit.outcome else "bold", 0, len(outcome))
        console.print(line, soft_wrap=True)
    console.print(
        f"\n{outcome_counts(audits)} "
        f"Wins and losses are held to a false-discovery rate of {fdr:g}. "
        "Audit one file to see its evidence and warnings."
    )


def _row(width: int, *cells: str) -> str:
    outcome, gain, p_value, q_value, file, findings = cells
    return f"{outcome:12} {gain:>9} {p_value:>7} {q_value:>7}  {file:{width}}  {findings}".rstrip()


def _one_line(value: str) -> str:
    """A line break in a file's name must not pass for another row."""
    return printable(value).replace("\n", "\\n").replace("\t", "\\t")
