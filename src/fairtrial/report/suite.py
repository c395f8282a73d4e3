"""A suite's one sentence and one table, for the terminal and for the page."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rich.console import Console

from fairtrial.core.vocabulary import Outcome
from fairtrial.report.console import Table, print_table, text
from fairtrial.report.page.document import Page, Section
from fairtrial.report.page.of_trials import trials_page
from fairtrial.report.sentences import number
from fairtrial.report.tables import difference_text
from fairtrial.result.result import ResultFields, SuiteSummary

_PHRASES: dict[Outcome, str] = {
    "no_worse": "is no worse on",
    "worse": "is worse on",
    "equivalent": "is equivalent on",
    "inconclusive": "is inconclusive on",
    "invalid": "has an invalid trial on",
}


def summarize(results: Sequence[ResultFields], skipped: Mapping[str, str]) -> SuiteSummary:
    def tracks(outcome: Outcome) -> list[str]:
        return [result.bench_report.track for result in results if result.outcome == outcome]

    wins = tracks("better")
    total = len(results) + len(skipped)
    parts = [f"beats the baseline on {len(wins)} of the {total} standard tracks"]
    parts[0] += f" ({', '.join(wins)})" if wins else ""
    parts += [
        f"{said} {_and(tracks(phrase))}" for phrase, said in _PHRASES.items() if tracks(phrase)
    ]
    parts += [f"was not run on {_and(list(skipped))}"] if skipped else []
    notes = results[0].bench_report.protocol_notes
    allowed = sorted(
        {finding.code for result in results for finding in result.findings if finding.allowed}
    )
    caveats = [f"with {_and(allowed)} allowed"] if allowed else []
    caveats += ["under protocol v1"] if notes.protocol == "v1" else []
    opening = ", ".join(["After correction for the tracks tested", *caveats])
    sentence = f"{opening}, {results[0].name} {_and(parts, ', and ')}."
    return SuiteSummary(verdict=sentence, skipped=dict(skipped))


def suite_table(results: Sequence[ResultFields]) -> Table:
    rows = []
    for result in results:
        report = result.bench_report
        grave = [
            finding
            for finding in result.findings
            if finding.severity != "warning" or finding.code == "weak_baseline"
        ]
        rows.append(
            [
                report.track,
                f"{report.metric} ({report.metric_direction.partition(' ')[0]})",
                str(report.n_seeds),
                number(report.arms["baseline"].mean),
                number(report.arms["idea"].mean),
                difference_text(report.comparison),
                f"{report.comparison.p_value:.2g}",
                f"{report.protocol_notes.alpha:.2g}",
                result.outcome,
                ", ".join({finding.code: None for finding in grave}),
            ]
        )
    scores = ["seeds", "baseline", "idea", "idea - baseline"]
    return Table(["track", "metric (better)", *scores, "p", "needs", "outcome", "findings"], rows)


def print_suite(console: Console, results: Sequence[ResultFields], summary: SuiteSummary) -> None:
    console.print(text(f"{summary.verdict}\n", "bold"))
    print_table(console, suite_table(results))
    for sentence in _notes(summary):
        console.print(text(f"\n{sentence}"))


def suite_page(results: Sequence[ResultFields], summary: SuiteSummary) -> Page:
    page = trials_page(results)
    overview = Section(title="All tracks", table=suite_table(results), paragraphs=_notes(summary))
    # A page of several trials opens with a table of its own.
    rest = page.sections[1:] if len(results) > 1 else page.sections
    title = f"{results[0].name} on the standard tracks"
    return replace(
        page, title=title, outcome=None, verdict=summary.verdict, sections=[overview, *rest]
    )


def _notes(summary: SuiteSummary) -> list[str]:
    return [f"Not run on {track}: {reason}" for track, reason in summary.skipped.items()]


def _and(names: Sequence[str], last: str = " and ") -> str:
    return last.join(filter(None, [", ".join(names[:-1]), names[-1]]))
