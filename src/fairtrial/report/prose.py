"""The sentences of a result that are written from its measurements."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import get_args

from fairtrial.core.vocabulary import BOTH, Next, Outcome
from fairtrial.report.sentences import decimals_for, effect_sentence, number, with_decimals
from fairtrial.result.bench_report import BenchReport, Cfg, PredictionReport, ProtocolNotes, Scores
from fairtrial.result.imported import AcrossTasks, Audit, Estimate, Verdict
from fairtrial.result.result import ResultFields

_AS_CONFIGURED = "The arms were compared as configured, with no tuning."
_NEXT: dict[Next, str] = {
    "keep": "keep the idea",
    "drop": "drop the idea",
    "more_runs": "give it more runs",
    "fix": "fix what the findings name, then run it again",
}


def next_sentence(step: Next | None) -> str:
    """Empty for a result that was stored without `next`."""
    return f"Next: {_NEXT[step]}." if step else ""


def settings_text(cfg: Cfg) -> str:
    parts = [
        f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in cfg.items()
    ]
    return ", ".join(parts) or "nothing to tune"


def scores_texts(arms: Sequence[Scores]) -> list[str]:
    """Each arm's mean ± sample standard deviation, with enough digits to tell the means apart."""
    means = [arm.mean for arm in arms if arm.mean is not None]
    gaps = [first - second for first, second in combinations(means, 2)]
    # The stored deviation is divided by n.
    spreads = [
        arm.std * math.sqrt(arm.n / (arm.n - 1)) if arm.std is not None and arm.n > 1 else None
        for arm in arms
    ]
    decimals = decimals_for([*gaps, *spreads], means)
    return [
        f"diverged on {arm.per_seed.count(None)} of {arm.n}"
        if arm.mean is None
        else mean_text(arm.mean, spread, decimals)
        for arm, spread in zip(arms, spreads, strict=True)
    ]


def mean_text(mean: float | None, spread: float | None, decimals: int) -> str:
    text = with_decimals(mean, decimals)
    return text if spread is None else f"{text} ± {with_decimals(spread, decimals)}"


def track_label(result: ResultFields) -> str:
    """The track, with the trial's own value if it was one of several."""
    track, across = result.bench_report.track, result.across
    return f"{track}, {across.key}={across.value}" if across else track


def prediction_text(prediction: PredictionReport) -> str:
    measured = prediction.key
    if prediction.relative_to:
        measured += f" over the {prediction.relative_to}'s"
    if prediction.at:
        measured += f", with {settings_text(prediction.at)},"
    parts = [
        f"{measured} {prediction.bound.replace('_', ' ')} {number(prediction.threshold)}: "
        f"observed {number(prediction.observed)}"
    ]
    if prediction.interval:
        parts[0] += f" ({number(prediction.interval[0])} to {number(prediction.interval[1])})"
    if prediction.control:
        parts.append(f"{prediction.control} {number(prediction.control_value)}")
    status = (
        "Confirmed" if prediction.confirmed else "Not confirmed" if prediction.tested else "Open"
    )
    return f"{', '.join(parts)}. {status}: {prediction.reason}."


def effect_sentences(report: BenchReport) -> list[str]:
    sentences = [f"Effect: {effect_sentence(report.comparison)}."]
    if report.protocol_notes.protocol == "v1":
        sentences.append(f"By protocol v1's own rule: {report.comparison.verdict}.")
    if report.replication:
        sentences.append(f"On fresh seeds: {effect_sentence(report.replication.comparison)}.")
    return sentences


def design_sentences(result: ResultFields) -> list[str]:
    report, notes = result.bench_report, result.bench_report.protocol_notes
    where = f" on {report.track} ({report.model}, {notes.device})" * (report.track != "external")
    tuning = "no tuning"
    if notes.tuning != "none":
        tuning = f"{notes.tuning} tuning over {max(notes.trials.values())} configurations an arm"
    if len(set(notes.trials.values())) > 1 and notes.tuning == "adaptive":
        baseline, idea = notes.trials.values()
        tuning = f"adaptive tuning over {baseline} and {idea} configurations"
    topped = f", the {notes.topped_up}'s topped up with re-draws" if notes.topped_up else ""
    stored = f", {notes.stored_runs:,} of them from the store" if notes.stored_runs else ""
    sentences = [
        f"{result.name}{where}: {report.n_seeds} seeds, {tuning}{topped}; "
        f"{notes.runs:,} runs{stored}."
    ]
    if notes.kept_runs:
        sentences.append(
            f"{notes.kept_runs:,} stored runs were kept on purpose (--keep-runs), from before a "
            "change to their code or files."
        )
    if notes.unchecked_runs:
        sentences.append("No stored run was retrained as a check (--trust-store).")
    if reference := report.reference:
        sentences.append(
            f"For reference, {reference.name} scores {number(reference.score)} on the splits of "
            f"{len(reference.seeds)} of the seeds, where the baseline scores "
            f"{number(reference.baseline_score)}."
        )
    for side, values in report.logged.items():
        if values:
            means = ", ".join(f"{key} {number(value)}" for key, value in values.items())
            sentences.append(f"The {side} logged, on average: {means}.")
    return sentences + [
        f"The {role} arm ran on the plain loop, because {use.reason}."
        for role, use in notes.engines.items()
        if use.reason
    ]


def split_sentences(report: BenchReport) -> list[str]:
    if not (sizes := report.split_sizes):
        return []
    return [
        f"Each seed has {sizes['train']:,} training, {sizes['val']:,} validation and "
        f"{sizes['test']:,} test examples, as counted on the first."
    ]


def design_headline(notes: ProtocolNotes) -> str:
    """What was tuned, and anything else that a reader of the verdict alone must know."""
    sentences = [_what_was_tuned(notes)]
    if notes.recipe == "changed":
        sentences.append("The baseline is not the track's standard recipe.")
    if notes.mixed_seeds:
        sentences.append("Each run's seed was mixed into the script's own.")
    return " ".join(sentences)


def _what_was_tuned(notes: ProtocolNotes) -> str:
    baseline, idea = (", ".join(notes.tuned[side]) for side in BOTH)
    if notes.baseline_tuned:
        theirs = f"was tuned over {idea}" if idea else "ran as configured"
        if notes.recipe == "shipped":
            return f"The baseline is the track's tuned recipe, and the idea {theirs}."
        return f"You declared the baseline tuned, and the idea {theirs}."
    if baseline == idea:
        return f"Both arms were tuned over {idea}." if idea else _AS_CONFIGURED
    baseline, idea = baseline or "nothing", idea or "nothing"
    return f"The baseline was tuned over {baseline}, and the idea over {idea}."


def tuning_sentences(notes: ProtocolNotes) -> list[str]:
    """What was tuned, and what was left fixed."""
    if notes.recipe == "shipped" and notes.baseline_tuned:
        own = ", ".join(notes.tuned["idea"]) or "nothing"
        return [f"The idea tuned {own}. Its other settings were tuned for the baseline, or fixed."]
    texts = {
        side: f"tuned {', '.join(keys) or 'nothing'}"
        + (f" and left fixed {settings_text(fixed)}" if (fixed := notes.fixed[side]) else "")
        for side, keys in notes.tuned.items()
    }
    sentences = [f"The {side} {text}." for side, text in texts.items()]
    if len(set(texts.values())) == 1:
        sentences = [f"Both arms {texts['baseline']}."]
    if notes.frozen:
        sentences.append(f"A seed that does not score chose {settings_text(notes.frozen)}.")
    if texts:
        sentences.append("Whatever no space names, such as a schedule, was not tuned either.")
    return sentences


def wins_text(results: Sequence[ResultFields]) -> str:
    counts = Counter(result.outcome for result in results)
    found = ", ".join(f"{counts[arg]} {arg}" for arg in get_args(Outcome) if counts[arg])
    return f"Of {len(results)} trials: {found}. Each is judged at the threshold that it needs."


def outcome_counts(audits: Sequence[Audit]) -> str:
    counts = Counter(audit.outcome or "unreadable" for audit in audits)
    return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) + "."


def means_text(verdict: Verdict) -> str:
    return (
        f"Means: baseline {number(verdict.baseline_mean)} (n = {verdict.n_baseline}), "
        f"idea {number(verdict.idea_mean)} (n = {verdict.n_idea})"
    )


def across_tasks_sentences(across: AcrossTasks | None) -> list[str]:
    def estimate(it: Estimate) -> str:
        return number(it.value) + (f" ({number(it.ci[0])} to {number(it.ci[1])})" if it.ci else "")

    if across is None:
        return []
    return [
        f"Interquartile mean: baseline {estimate(across.baseline_iqm)}, "
        f"idea {estimate(across.idea_iqm)}",
        f"Probability of improvement: {estimate(across.probability_of_improvement)}",
    ]


def metrics(report: BenchReport) -> dict[str, str]:
    texts = scores_texts(list(report.arms.values()))
    found: dict[str, str] = {
        side: f"test {report.metric} {scores} over {report.n_seeds} seeds; "
        + settings_text(arm.best_cfg)
        for (side, arm), scores in zip(report.arms.items(), texts, strict=True)
    }
    found["paired_comparison"] = effect_sentence(report.comparison)
    if predictions := report.mechanism_signature.predictions:
        found["mechanism_signature"] = " ".join(map(prediction_text, predictions))
    return found


def limitations(report: BenchReport, track_notes: Sequence[str]) -> str:
    notes = report.protocol_notes
    sentences = [
        "The arms trained themselves, so their data, models and costs are taken on trust."
        if report.track == "external"
        else f"Only {report.track} was tested, with {report.model} as the baseline's model.",
        *tuning_sentences(notes),
        *track_notes,
        *filter(None, [notes.fallback]),
        f"{report.n_seeds} seeds could all miss a failure that strikes up to "
        f"{notes.unseen_failure_rate:.0%} of runs.",
    ]
    if notes.sealed is False:
        sentences.append(
            "Runs were not sealed, since bubblewrap cannot run here, so what compiled code wrote "
            "outside a run's own copy may have reached other runs."
        )
    if notes.resplit_ci:
        low, high = (number(end, signed=True) for end in notes.resplit_ci)
        sentences.append(
            "The seeds re-split one data set, so the result speaks of that data set; for the "
            f"population behind it, the interval widens to {low} to {high} (Nadeau-Bengio)."
        )
    if not report.mechanism_signature.predictions:
        sentences.append("No mechanism was tested.")
    return " ".join(sentences)
