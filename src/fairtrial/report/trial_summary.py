"""A trial's result in the terminal: the verdict first, then the evidence."""

from collections.abc import Sequence

from rich.console import Console

from fairtrial.report.across import across_table, change_sentences, summaries
from fairtrial.report.change import change_text
from fairtrial.report.console import print_findings, print_table, print_verdict, text
from fairtrial.report.prose import (
    design_sentences,
    effect_sentences,
    next_sentence,
    prediction_text,
    wins_text,
)
from fairtrial.report.tables import (
    ablations_table,
    arms_table,
    cost_table,
    guards_table,
    study_table,
)
from fairtrial.result.result import Result


def print_results(console: Console, results: Sequence[Result]) -> None:
    if len(results) == 1:
        _print_result(console, results[0])
    else:
        console.print(text(f"{wins_text(results)}\n"))
        print_table(console, study_table(results))
    for result, across in summaries(results):
        lines = [f"{result.name}: {across.verdict}", *change_sentences(across), ""]
        _print_paragraph(console, lines)
        print_table(console, across_table(across))


def _print_result(console: Console, result: Result) -> None:
    report = result.bench_report
    print_verdict(console, result.outcome, result.verdict)
    if result.next:
        console.print(text(next_sentence(result.next)))
    if result.change:
        _print_paragraph(console, [f"Compared {change_text(result.change)}."])
    _print_paragraph(console, effect_sentences(report))
    tables = (arms_table, guards_table, ablations_table, cost_table)
    for table in filter(None, (make(report) for make in tables)):
        console.print()
        print_table(console, table)
    _print_paragraph(console, design_sentences(result))
    predictions = [
        f"Prediction{'' if it.name == it.key else f' {it.name!r}'}: {prediction_text(it)}"
        for it in report.mechanism_signature.predictions
    ]
    _print_paragraph(console, predictions)
    if result.findings:
        console.print()
        print_findings(console, result.findings)
    console.print(text(f"\n{result.limitations}", "dim"))


def _print_paragraph(console: Console, lines: Sequence[str]) -> None:
    if lines:
        console.print(text("\n" + "\n".join(lines)))
