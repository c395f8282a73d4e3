"""The page of one trial, or of several."""

from collections.abc import Sequence
from dataclasses import replace

from fairtrial.report.across import across_table, change_sentences, summaries
from fairtrial.report.change import change_section
from fairtrial.report.console import Table
from fairtrial.report.page import figures
from fairtrial.report.page.document import Page, Section
from fairtrial.report.page.drawing import Figure
from fairtrial.report.prose import (
    design_sentences,
    effect_sentences,
    next_sentence,
    prediction_text,
    split_sentences,
    wins_text,
)
from fairtrial.report.tables import (
    ablations_table,
    arms_table,
    cost_table,
    guards_table,
    setup_table,
    study_table,
)
from fairtrial.result.across import Across
from fairtrial.result.result import ResultFields


def trials_page(results: Sequence[ResultFields]) -> Page:
    if len(results) == 1:
        return _trial_page(results[0])
    repeated = summaries(results)
    is_one_trial = len(repeated) == 1 and len(repeated[0][1].points) == len(results)
    sections = [_across(*each, with_verdict=not is_one_trial) for each in repeated]
    if not is_one_trial:
        sections.append(Section(title="All trials", table=study_table(results)))
    for result in results:
        report, title = result.bench_report, _title(result)
        sections += [
            Section(
                title=title,
                outcome=result.outcome,
                paragraphs=[
                    f"{result.verdict} {next_sentence(result.next)}".strip(),
                    *design_sentences(result),
                ],
                figures=[*_evidence(result).figures, *_training(result)],
                table=arms_table(report),
                findings=result.findings,
            ),
            *_if_any(f"{title}: guards", guards_table(report)),
            *_if_any(f"{title}: ablations", ablations_table(report)),
        ]
        if not is_one_trial or result is results[-1]:
            setup = _setup(result)
            sections.append(
                replace(setup, title=f"{title}: setup", paragraphs=split_sentences(report))
            )
    if is_one_trial:
        last, across = results[-1], repeated[0][1]
        return Page(
            title=f"{_subject(last)}, across {across.key}",
            outcome=None,
            verdict=across.verdict,
            sections=[*sections, _limits(last), _reproduction(last)],
        )
    sections.append(_reproduction(results[0]))
    return Page(
        title=f"{len(results)} trials", outcome=None, verdict=wins_text(results), sections=sections
    )


def _trial_page(result: ResultFields) -> Page:
    report = result.bench_report
    predictions = report.mechanism_signature.predictions
    sections = [
        _evidence(result),
        *([change_section(result.change)] if result.change else []),
        Section(
            title="Findings",
            findings=result.findings,
            paragraphs=[] if result.findings else ["Every check passed."],
        ),
        *_if_any("Guards", guards_table(report)),
        *_if_any("Ablations", ablations_table(report)),
        *(_across(*each) for each in summaries([result])),
        _setup(result),
    ]
    if training := _training(result):
        only_at_the_end = report.split_sizes and not result.validation_curves
        hint = ["For validation curves, give the track evaluations=N."] if only_at_the_end else []
        sections.append(Section(title="Tuning and training", figures=training, paragraphs=hint))
    if predictions:
        drawn = [figure for each in predictions for figure in figures.prediction(each)]
        rest = [prediction_text(each) for each in predictions if each.observed is None]
        sections.append(Section(title="Mechanism", figures=drawn, paragraphs=rest))
    sections += [
        Section(title="Cost", table=cost_table(report)),
        _limits(result),
        _reproduction(result),
    ]
    return Page(
        title=_title(result),
        outcome=result.outcome,
        verdict=result.verdict,
        next=next_sentence(result.next),
        sections=sections,
    )


def _subject(result: ResultFields) -> str:
    track = result.bench_report.track
    return result.name if track == "external" else f"{result.name} on {track}"


def _title(result: ResultFields) -> str:
    across = result.across
    return _subject(result) + (f" at {across.key}={across.value}" if across else "")


def _if_any(title: str, table: Table | None) -> list[Section]:
    return [Section(title=title, table=table)] if table else []


def _across(result: ResultFields, across: Across, *, with_verdict: bool = True) -> Section:
    return Section(
        title=f"{_subject(result)}, across {across.key}" if with_verdict else "Evidence",
        paragraphs=[across.verdict] * with_verdict + change_sentences(across),
        figures=figures.across_figures(across, result.bench_report.metric),
        table=across_table(across),
    )


def _setup(result: ResultFields) -> Section:
    report = result.bench_report
    paragraphs = [*design_sentences(result), *split_sentences(report)]
    return Section(
        title="Setup", paragraphs=paragraphs, table=setup_table(report), code=result.code_diff
    )


def _training(result: ResultFields) -> list[Figure]:
    return [
        *figures.tuning(result.bench_report),
        *figures.learning(result.validation_curves, "Validation curves"),
        *figures.learning(result.learning_curves),
    ]


def _limits(result: ResultFields) -> Section:
    choice = result.bench_report.track_choice
    reason = [f"Why this track: {choice}"] if choice else []
    return Section(title="Limits", paragraphs=[result.limitations, *reason])


def _evidence(result: ResultFields) -> Section:
    report = result.bench_report
    margin = (report.protocol_notes.margin or 0) * abs(report.arms["baseline"].mean or 0)
    is_lower = report.metric_direction == "lower is better"
    return Section(
        title="Evidence",
        paragraphs=effect_sentences(report),
        figures=[
            *figures.effect(
                report.comparison,
                "lower" if is_lower else "higher",
                margin,
                only_better=report.protocol_notes.only_better,
            ),
            *figures.paired_seeds(report),
        ],
        table=arms_table(report),
    )


def _reproduction(result: ResultFields) -> Section:
    versions = ", ".join(f"{name} {version}" for name, version in result.environment.items())
    return Section(title="To reproduce", paragraphs=[f"With {versions}:"], code=result.how_to_run)
