"""What `check` found, in the terminal."""

from rich.console import Console
from rich.padding import Padding

from fairtrial.report.console import table, text
from fairtrial.report.sentences import duration
from fairtrial.result.dry_run import DesignCost, DryRun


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
            [it.flags, it.seeds, f"{it.runs:,}", duration(it.seconds), _remark(it)]
            for it in report.designs
        ]
        console.line()
        console.print(table(["design", "most seeds", "runs", "time", ""], rows))
        console.print(text(f"Recommended: {report.recommended}"))


def _remark(design: DesignCost) -> str:
    if not design.calibrated:
        return "may sample its grid, which bars a win"
    return "" if design.most_runs is None else f"at most {design.most_runs:,} runs"
