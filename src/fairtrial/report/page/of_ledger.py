"""A ledger's page: the progress over the attempts, and their table."""

from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from fairtrial.report.ledger import ledger_sentences, ledger_table
from fairtrial.report.page.document import Page, Section
from fairtrial.report.page.drawing import BLUE, ORANGE, Figure, count_along_x, legend, set_axis
from fairtrial.result.ledger import Ledger

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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

    def draw(axes: "Axes") -> None:
        count_along_x(axes, "attempt")
        set_axis(axes, "y", "gain, %")
        numbers, heights = np.array([record.number for record in scored]), np.array(levels)
        kept = np.array([record.is_kept for record in scored])
        axes.step([0, *numbers], totals, where="post", color=ORANGE)
        axes.plot(numbers[~kept], heights[~kept], "s", color=BLUE, ms=3)
        axes.plot(numbers[kept], heights[kept], "o", color=ORANGE)
        legend(axes, {"idea": "kept", "baseline": "not kept"})

    caption = (
        "The line adds up the gains of the wins, each measured on its fresh seeds, as if each was "
        "merged. A dot is one attempt's gain over that line. Only a retest measures the total."
    )
    return [Figure("Gain over the first baseline, %", draw, caption)]
