"""A trial's result, and what `check` found, in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding

from fairtrial.report.across import across_table, change_sentences, summaries
from fairtrial.report.change import change_text
from fairtrial.report.console import print_findings, print_table, print_verdict, table, text
from fairtrial.report.prose import (
    design_sentences,
    effect_sentences,
    next_sentence,
    prediction_text,
    wins_text,
)
from fairtrial.report.sentences import duration
from fairtrial.report.tables import (
    ablations_table,
    arms_table,
    cost_table,
    guards_table,
    study_table,
)
from fairtrial.result.dry_run import DesignCost, DryRun
from fairtrial.result.result import ResultFields


def print_results(console: Console, results: Sequence[ResultFields]) -> None:
    if len(results) == 1:
        _print_result(console, results[0])
    else:
        console.print(text(f"{wins_text(results)}\n"))
        print_table(console, study_table(results))
    for result, across in summaries(results):
        lines = [f"{result.name}: {across.verdict}", *change_sentences(across), ""]
        _print_paragraph(console, lines)
        print_table(console, across_table(across))


def _print_result(console: Console, result: ResultFields) -> None:
    report = result.bench_report
    print_verdict(console, result.outcome, result.verdict)
    if result.next:
        console.print(text(next_sentence(result.next)))
    if result.change:
        _print_paragraph(console, [f"Compared {change_text(result.change)}."])
    _print_paragraph(console, effect_sentences(report))
    tables = (arms_table, guards_table, ablations_table, cost_table)
    for cells in filter(None, (make(report) for make in tables)):
        console.print()
        print_table(console, cells)
    _print_paragraph(console, design_sentences(result))
    predictions = [
        f"Prediction{'' if each.name == each.key else f' {each.name!r}'}: {prediction_text(each)}"
        for each in report.mechanism_signature.predictions
    ]
    _print_paragraph(console, predictions)
    if result.findings:
        console.print()
        print_findings(console, result.findings)
    console.print(text(f"\n{result.limitations}", "dim"))


def _print_paragraph(console: Console, lines: Sequence[str]) -> None:
    if lines:
        console.print(text("\n" + "\n".join(lines)))


def print_dry_run(console: Console, report: DryRun) -> None:
    if not report.mistakes and report.trained:
        console.print(text(f"{report.name}: no mistakes found.", "bold green"))
    for mistake in report.mistakes:
        console.print(text(f"{report.name}: {mistake.code}", "bold red"))
        console.print(Padding(text(mistake.message), (0, 0, 0, 2), expand=False))
    for note in report.notes:
        console.print(text(note))
    most = "more if the best configuration lies far from where the search starts"
    if report.most_runs is not None:
        most = f"it stops at {report.most_runs:,} runs at the latest"
    console.print(
        f"A typical win will take about {report.runs:,} runs and {duration(report.seconds)} in "
        f"one process; {most}."
    )
    if report.designs:
        rows = [
            [
                design.flags,
                design.seeds,
                f"{design.runs:,}",
                duration(design.seconds),
                _remark(design),
            ]
            for design in report.designs
        ]
        console.line()
        console.print(table(["design", "most seeds", "runs", "time", ""], rows))
        console.print(text(f"Recommended: {report.recommended}"))


def _remark(design: DesignCost) -> str:
    if not design.calibrated:
        return "may sample its grid, which bars a win"
    return "" if design.most_runs is None else f"at most {design.most_runs:,} runs"
