"""A trial's result in the terminal: the verdict first, then the evidence."""

from collections.abc import Sequence

from rich.console import Console

from fairtrial.report.console import OUTCOME_STYLES, print_findings, print_verdict, table, text
from fairtrial.report.prose import prediction_text, scores_text, settings_text
from fairtrial.report.sentences import effect_sentence, number
from fairtrial.result.bench_report import BenchReport, Cost
from fairtrial.result.result import Result


def print_result(console: Console, result: Result) -> None:
    report = result.bench_report
    print_verdict(console, result.outcome, result.verdict)
    console.print(text(f"\nEffect: {effect_sentence(report.comparison)}."))
    if report.protocol_notes.protocol == "v1":
        console.print(text(f"By protocol v1's own rule: {report.comparison.verdict}."))
    if report.replication:
        console.print(text(f"On fresh seeds: {effect_sentence(report.replication.comparison)}."))
    console.print()
    _print_arms(console, result)
    if report.mechanism_signature.predictions:
        console.print()
    for prediction in report.mechanism_signature.predictions:
        title = "" if prediction.name == prediction.key else f" {prediction.name!r}"
        console.print(text(f"Prediction{title}: {prediction_text(prediction)}"))
    if result.findings:
        console.print()
        print_findings(console, result.findings)
    console.print(text(f"\n{result.limitations}", "dim"))


def print_study(console: Console, results: Sequence[Result]) -> None:
    rows = []
    for result in results:
        report = result.bench_report
        interval = " to ".join(number(end, signed=True) for end in report.comparison.ci or ())
        codes = {it.code: None for it in result.findings if it.severity != "warning"}
        rows.append(
            [
                result.name,
                report.track,
                text(result.outcome, OUTCOME_STYLES[result.outcome]),
                f"{number(report.comparison.delta_mean, signed=True)} ({interval or 'n/a'})",
                f"{report.comparison.p_value:.2g}",
                f"{report.protocol_notes.alpha:.2g}",
                ", ".join(codes),
            ]
        )
    wins = sum(result.outcome == "better" for result in results)
    console.print(
        text(f"{wins} of {len(results)} trials are wins, after correcting for their number.\n")
    )
    header = ["idea", "track", "outcome", "idea - baseline", "p", "needs", "held back by"]
    console.print(table(header, rows))


def _print_arms(console: Console, result: Result) -> None:
    report, notes = result.bench_report, result.bench_report.protocol_notes
    arms = {"baseline": (report.baseline.full, report.baseline.best_cfg)}
    arms |= {"idea": (report.idea, report.idea.best_cfg)}
    arms |= {name: (control, control.best_cfg) for name, control in report.controls.items()}
    rows = [[role, scores_text(scores), settings_text(cfg)] for role, (scores, cfg) in arms.items()]
    better = report.metric_direction.partition(" ")[0]
    console.print(table(["arm", f"test {report.metric} ({better} wins)", "best settings"], rows))
    console.print()
    costs = [[side, *_cost_cells(cost)] for side, cost in report.cost.items()]
    header = ["per run", "parameters", "samples", "gradients", "seconds", "samples/s", "peak MB"]
    known = [at for at in range(len(header)) if any(row[at] != "n/a" for row in costs)]
    console.print(table([header[at] for at in known], [[row[at] for at in known] for row in costs]))
    console.print(text(f"\n{_design_text(result.name, report)}"))
    for side, values in report.logged.items():
        if values:
            means = ", ".join(f"{key} {number(value)}" for key, value in values.items())
            console.print(text(f"The {side} logged, on average: {means}."))
    for role, use in notes.engines.items():
        if use.reason:
            console.print(text(f"The {role} ran on the plain loop, because {use.reason}."))


def _cost_cells(cost: Cost) -> list[str]:
    counts = (cost.parameters, cost.samples, cost.gradient_evaluations)
    megabytes = None if cost.peak_memory_bytes is None else cost.peak_memory_bytes / 1e6
    cells = [(it, ",.0f") for it in counts]
    cells += [(cost.seconds, ".3g"), (cost.samples_per_second, ",.0f"), (megabytes, ",.2f")]
    return ["n/a" if value is None else format(value, form) for value, form in cells]


def _design_text(name: str, report: BenchReport) -> str:
    notes = report.protocol_notes
    where = (
        "" if report.track == "external" else f" on {report.track} ({report.model}, {notes.device})"
    )
    tuning = "no tuning"
    if notes.tuning != "none":
        tuning = f"{notes.tuning} tuning over {max(notes.trials.values())} settings an arm"
    topped = f", the {notes.topped_up}'s topped up with re-draws" if notes.topped_up else ""
    return f"{name}{where}: {report.n_seeds} seeds, {tuning}{topped}; {notes.runs:,} runs."
