"""A ledger's page: the progress over the attempts, and their table."""

from itertools import accumulate

from fairtrial.report.ledger import ledger_sentences, ledger_table
from fairtrial.report.page.chart import Axis, Chart
from fairtrial.report.page.document import Figure, Page, Section
from fairtrial.result.ledger import Ledger


def ledger_page(ledger: Ledger) -> Page:
    headline, *rest = ledger_sentences(ledger)
    where = "Each attempt's own report is in attempts/NUMBER/report.html, beside this page."
    sections = [
        Section(title="Progress", paragraphs=rest, figures=_progress(ledger)),
        Section(title="Attempts", paragraphs=[where], table=ledger_table(ledger)),
    ]
    return Page(title="Ledger", outcome=None, verdict=headline, sections=sections, refreshes=True)


def _progress(ledger: Ledger) -> list[Figure]:
    scored = [
        attempt
        for attempt in ledger.attempts
        if attempt.gain_pct is not None and not attempt.is_retest
    ]
    if not scored:
        return []
    totals = list(
        accumulate((record.is_kept * (record.gain_pct or 0) for record in scored), initial=0.0)
    )
    # An idea that failed badly would flatten the rest, so it is drawn at the bottom edge.
    lowest = -max(totals[-1], *(record.gain_pct or 0 for record in scored), 1.0)
    levels = [
        max(total + (record.gain_pct or 0), lowest)
        for total, record in zip(totals, scored, strict=False)
    ]
    chart = Chart(
        Axis.around("attempt", [0, scored[-1].number], whole=True),
        Axis.around("gain, %", [0, *levels]),
        legend={"idea": "kept", "baseline": "not kept"},
    )
    steps = [(record.number, y) for at, record in enumerate(scored) for y in totals[at : at + 2]]
    chart.line([(0, 0), *steps], "idea")
    for attempt, level in zip(scored, levels, strict=True):
        chart.dot(attempt.number, level, "idea" if attempt.is_kept else "baseline", 2.5)
    caption = (
        "The line adds up the gains of the wins, each measured on its fresh seeds, as if each was "
        "merged. A dot is one attempt's gain over that line. Only a retest measures the total."
    )
    return [Figure("Gain over the first baseline, %", chart, caption)]
