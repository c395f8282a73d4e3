"""The results of `compare` and `audit` in a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from fairtrial.report.console import (
    OUTCOME_STYLES,
    Table,
    print_findings,
    print_table,
    print_verdict,
    printable,
    text,
)
from fairtrial.report.prose import across_tasks_sentences, means_text, next_sentence, outcome_counts
from fairtrial.report.sentences import effect_sentence, number
from fairtrial.report.tables import AUDIT_HEADER, audit_cells, verdicts_table
from fairtrial.result.comparison import Comparison
from fairtrial.result.imported import Audit, Compared, IdeaVerdict, Verdict


def print_compared(console: Console, result: Compared) -> None:
    for note in result.notes:
        console.print(text(note, "dim"))
    several = len(result.ideas) > 1
    if several:
        console.print()
        console.print(text(f"Against {result.baseline}, with Holm's correction:", "bold"))
        print_table(
            console, verdicts_or_scores("idea", [(idea.idea, idea) for idea in result.ideas])
        )
    common = [item for item in result.findings if all(item in i.findings for i in result.ideas)]
    for idea in result.ideas:
        console.print()
        _print_idea(console, idea, f"{result.metric or 'score'}, {result.direction} is better")
        print_findings(console, [item for item in idea.findings if item not in common])
    console.print()
    print_findings(console, common)


def evidence_sentences(idea: IdeaVerdict) -> list[str]:
    """The means and the test. One run of each arm has neither."""
    if _is_single(idea):
        return []
    sentences = [means_text(idea), effect_sentence(idea, idea.pairs)]
    if changed := idea.changed:
        for way, count, ids in (
            ("Better", changed.n_better, changed.better),
            ("Worse", changed.n_worse, changed.worse),
        ):
            shown = f": {', '.join(ids[:10])}{', ...' * (count > 10)}" * bool(ids)
            sentences.append(f"{way} on {count:,} of {changed.examples:,} examples{shown}")
    return sentences


def tasks_table(idea: IdeaVerdict) -> Table:
    return verdicts_or_scores("task", [(task.task, task) for task in idea.tasks])


def verdicts_or_scores(kind: str, verdicts: Sequence[tuple[str, Verdict]]) -> Table:
    """A table of verdicts or, with one run of each arm in every row, of the scores alone."""
    if not all(_is_single(verdict) for _, verdict in verdicts):
        return verdicts_table(kind, verdicts)
    rows = [
        [
            name,
            number(verdict.baseline_mean),
            number(verdict.idea_mean),
            number(verdict.delta_mean, signed=True),
        ]
        for name, verdict in verdicts
    ]
    return Table([kind, "baseline's score", "idea's score", "difference"], rows)


def _is_single(verdict: Verdict) -> bool:
    return verdict.n_baseline == verdict.n_idea == 1


def _print_idea(console: Console, idea: IdeaVerdict, measure: str) -> None:
    console.print(text(f"{idea.idea} against {idea.baseline} ({measure})", "bold"))
    if idea.tasks:
        print_table(console, tasks_table(idea))
    for line in (*across_tasks_sentences(idea.across_tasks), *evidence_sentences(idea)):
        console.print(text(line))
    print_verdict(console, idea.outcome, idea.summary)
    console.print(text(next_sentence(idea.next)))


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
    v1 = f"system_verdict: {audit.system_verdict}, practical_verdict: {audit.practical_verdict}"
    console.print(text(v1, "dim"))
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
