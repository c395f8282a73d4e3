"""The pages of results made elsewhere: compared scores, and audited reports."""

from collections.abc import Sequence

from fairtrial.report.compared import evidence_sentences, tasks_table, verdicts_or_scores
from fairtrial.report.page import figures
from fairtrial.report.page.document import Page, Section, Table
from fairtrial.report.page.run_curves import run_curves
from fairtrial.report.prose import across_tasks_sentences, next_sentence, outcome_counts
from fairtrial.report.sentences import effect_sentence
from fairtrial.report.tables import AUDIT_HEADER, audit_cells
from fairtrial.result.audited import Audit
from fairtrial.result.compared import Compared
from fairtrial.result.comparison import Comparison

_MOST_IN_FULL = 50


def compared_page(result: Compared, command: str) -> Page:
    several = len(result.ideas) > 1
    sections = []
    if several:
        table = verdicts_or_scores("idea", [(idea.idea, idea) for idea in result.ideas])
        sections.append(Section(title="All ideas, with Holm's correction", table=table))
    for idea in result.ideas[:_MOST_IN_FULL]:
        evidence = "; ".join(evidence_sentences(idea))
        sections.append(
            Section(
                title=idea.idea if several else "Evidence",
                outcome=idea.outcome if several else None,
                paragraphs=[
                    *[idea.summary] * several,
                    *[f"{evidence}."] * bool(evidence),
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
