"""The pages of results made elsewhere: compared scores, and audited reports."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from fairtrial.report.console import Table
from fairtrial.report.imported import evidence_sentences, tasks_table, verdicts_or_scores
from fairtrial.report.page import figures
from fairtrial.report.page.document import Page, Section
from fairtrial.report.page.drawing import (
    BLACK,
    COLORS,
    LINES,
    Figure,
    count_along_x,
    legend,
    set_axis,
)
from fairtrial.report.prose import across_tasks_sentences, next_sentence, outcome_counts
from fairtrial.report.sentences import effect_sentence
from fairtrial.report.tables import AUDIT_HEADER, audit_cells
from fairtrial.result.comparison import Comparison
from fairtrial.result.imported import Audit, Compared, Curves, IdeaVerdict, RunCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_IN_FULL = 50
_MOST_TASKS = 12


def compared_page(result: Compared, command: str) -> Page:
    several = len(result.ideas) > 1
    sections = []
    if several:
        table = verdicts_or_scores("idea", [(idea.idea, idea) for idea in result.ideas])
        sections.append(Section(title="All ideas, with Holm's correction", table=table))
    for idea in result.ideas[:_MOST_IN_FULL]:
        sections.append(
            Section(
                title=idea.idea if several else "Evidence",
                outcome=idea.outcome if several else None,
                paragraphs=[
                    *[idea.summary] * several,
                    *evidence_sentences(idea),
                    *across_tasks_sentences(idea.across_tasks),
                ],
                figures=[*figures.effect(idea, result.direction), *run_curves(result.curves, idea)],
                table=tasks_table(idea) if idea.tasks else None,
                findings=idea.findings,
            )
        )
    sections.append(Section(title="To reproduce", paragraphs=result.notes, code=command))
    wins = sum(idea.outcome == "better" for idea in result.ideas)
    return Page(
        title=f"{'Ideas' if several else result.idea} against {result.baseline}",
        outcome=None if several else result.outcome,
        verdict=f"{wins} of {len(result.ideas)} ideas are wins." if several else result.summary,
        next="" if several else next_sentence(result.next),
        sections=sections,
    )


def audits_page(audits: Sequence[Audit], command: str) -> Page:
    several = len(audits) > 1
    sections = [_audit_section(audit, titled=several) for audit in audits[:_MOST_IN_FULL]]
    sections.append(Section(title="To reproduce", code=command))
    if not several:
        (only,) = audits
        return Page(
            title=f"Audit of {only.file}",
            outcome=only.outcome,
            verdict=only.verdict or "",
            next=next_sentence(only.next),
            sections=sections,
        )
    shown = [f"The first {_MOST_IN_FULL} follow in full."] * (len(audits) > _MOST_IN_FULL)
    table = Table(AUDIT_HEADER, list(map(audit_cells, audits)))
    return Page(
        title=f"Audit of {len(audits):,} reports",
        outcome=None,
        verdict=outcome_counts(audits),
        sections=[Section(title="All reports", paragraphs=shown, table=table), *sections],
    )


def _audit_section(audit: Audit, *, titled: bool) -> Section:
    tested = audit.comparison if isinstance(audit.comparison, Comparison) else None
    verdict = [audit.error or audit.verdict or ""] * titled
    return Section(
        title=audit.file if titled else "Evidence",
        outcome=audit.outcome if titled else None,
        paragraphs=verdict + ([f"Recomputed: {effect_sentence(tested)}."] if tested else []),
        figures=figures.effect(tested, None) if tested else [],
        findings=audit.findings,
    )


def run_curves(curves: Curves | None, idea: IdeaVerdict) -> list[Figure]:
    """For each task, the whole of training and then its second half, where arms are told apart."""
    if curves is None:
        return []
    sides = {idea.baseline: "baseline", idea.idea: "idea"}
    tasks: dict[str, list[RunCurve]] = {}
    for run in curves.runs:
        if run.arm in sides:
            tasks.setdefault(run.task, []).append(run)
    figures = []
    for task, runs in list(tasks.items())[:_MOST_TASKS]:
        title = curves.metric + (f" on {task}" if task else "")
        caption = "Each line is a run, for up to 20 of each arm."
        caption += " The level line is the target." * (curves.target is not None)
        lines = [(sides[run.arm], run.points) for run in runs]
        figures.append(Figure(title, partial(_draw_runs, lines, curves, sides), caption))
        half = max(run.points[-1][0] for run in runs) / 2
        late = [(side, [point for point in points if point[0] >= half]) for side, points in lines]
        if len(tasks) == 1 and curves.target is None and all(len(points) > 2 for _, points in late):
            figures.append(
                Figure(f"{title}, second half", partial(_draw_runs, late, curves, sides), caption)
            )
    return figures


def _draw_runs(
    lines: list[tuple[str, list[tuple[float, float]]]],
    curves: Curves,
    sides: dict[str, str],
    axes: "Axes",
) -> None:
    count_along_x(axes, curves.step)
    set_axis(axes, "y", curves.metric, (score for _, points in lines for _, score in points))
    if curves.target is not None:
        axes.axhline(curves.target, color=BLACK, lw=1)
    # The baseline is dashed and on top, so that it shows where the arms coincide.
    for side, points in sorted(lines, key=lambda line: line[0] == "baseline"):
        steps, scores = zip(*points, strict=True)
        axes.plot(steps, scores, LINES[side], color=COLORS[side], lw=0.9)
    legend(axes, {side: arm for arm, side in sides.items()})
