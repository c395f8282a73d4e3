"""The trend and the speed-up of a trial that was repeated at several values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fairtrial.core.param_names import is_length
from fairtrial.core.vocabulary import BOTH, Side, loss_sign
from fairtrial.experiment.evidence import Evidence
from fairtrial.report.across import speedup_sentence, trend_sentence
from fairtrial.result.across import Across, AcrossPoint, Interval, Speedup
from fairtrial.verdict.assess import Judgement
from fairtrial.verdict.codes import code_of
from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.stats.power import fewest_pairs, paired_error, t_quantile
from fairtrial.verdict.stats.speedup import Match, matching_lengths
from fairtrial.verdict.trend import Trend, judge_trend

# These bar a win, but leave the scores as fair as they were.
_FAIR_SCORES = ("guard_failed", "within_tuning_noise", "not_replicated")


def summarize(key: str, values: Sequence[Any], gathered: Sequence[Evidence]) -> Across:
    setup, judgements = gathered[0].setup, [evidence.judgement for evidence in gathered]
    sign, alpha = loss_sign(setup.criteria.direction), setup.criteria.alpha
    seeds = min(len(evidence.table.idea.scores) for evidence in gathered)
    baseline, idea = (
        sign * np.array([evidence.table.arms[side].scores[:seeds] for evidence in gathered])
        for side in BOTH
    )
    leaders = {judgement.difference.leader for judgement in judgements}
    leader = next((side for side in BOTH[::-1] if side in leaders), None)
    across = Across(
        key=key,
        value=values[0],
        verdict="",
        trend="unclear",
        leader=leader,
        change=Interval(),
        relative_change=Interval(),
        ci_level=1 - alpha,
        n_seeds=seeds,
        speedup=None,
        points=[_point(*each) for each in zip(values, gathered, judgements, strict=True)],
    )
    obstacle = _unfair_scores(key, values, judgements)
    if not obstacle and not np.isfinite([baseline, idea]).all():
        obstacle = "some runs diverged"
    if not obstacle and (baseline == baseline[0]).all() and (idea == idea[0]).all():
        obstacle = f"every value gave the same scores, so check that the code reads {key}"
    if not obstacle and seeds < fewest_pairs(alpha):
        obstacle = f"it takes {fewest_pairs(alpha)} seeds at every value, and one has {seeds}"
    if obstacle:
        return across.model_copy(update={"verdict": f"No trend can be given: {obstacle}."})

    across = _with_trend(across, baseline, idea, alpha)
    sentences = [trend_sentence(across)]
    if (key == setup.track.length_key) if setup.track else is_length(key):
        if _improves(baseline, alpha):
            across = _with_speedups(across, gathered, baseline, idea, alpha)
            sentences.append(speedup_sentence(across))
        else:
            sentences.append(
                f"There is no speed-up, since the baseline is not shown to improve with more {key}."
            )
    return across.model_copy(update={"verdict": " ".join(sentences)})


def _unfair_scores(key: str, values: Sequence[Any], judgements: Sequence[Judgement]) -> str | None:
    """An arm that is badly tuned at one value would pass for a trend."""
    for value, judgement in zip(values, judgements, strict=True):
        for item in judgement.findings:
            if item.severity != "warning" and not item.allowed and item.code not in _FAIR_SCORES:
                return f"the trial at {key}={value} is in doubt, since {code_of(item).reason}"
    return None


def _point(value: Any, evidence: Evidence, judgement: Judgement) -> AcrossPoint:
    comparison, sign = judgement.comparison, loss_sign(judgement.criteria.direction)
    delta = math.nan if comparison.delta_mean is None else comparison.delta_mean
    low, high = sorted(-sign * end for end in comparison.ci or (math.nan, math.nan))
    with np.errstate(all="ignore"):
        baseline, idea = (evidence.table.arms[side].scores.mean() for side in BOTH)
    return AcrossPoint(
        value=value,
        outcome=judgement.outcome,
        baseline_mean=baseline,
        idea_mean=idea,
        gain=Interval(value=-sign * delta, low=low, high=high),
    )


def _with_trend(across: Across, baseline: Floats, idea: Floats, alpha: float) -> Across:
    def trend(leads: Floats) -> Trend:
        return judge_trend(leads, baseline.mean(axis=1), alpha)

    of_idea = trend(baseline - idea)
    of_leader = trend(idea - baseline) if across.leader == "baseline" else of_idea
    return across.model_copy(
        update={
            "trend": of_leader.kind if across.leader else "unclear",
            "change": of_idea.change,
            "relative_change": of_idea.relative_change,
        }
    )


def _improves(baseline: Floats, alpha: float) -> bool:
    """Whether some longer run is significantly better than the shortest."""
    return any(
        gains.mean() > t_quantile(1 - alpha / 2 / (len(baseline) - 1), degrees) * error
        for gains in baseline[0] - baseline[1:]
        for error, degrees in [paired_error(gains)]
    )


def _with_speedups(
    across: Across, gathered: Sequence[Evidence], baseline: Floats, idea: Floats, alpha: float
) -> Across:
    # The arms' lengths differ under equal compute.
    lengths = {
        side: [evidence.setup.spaces[side].get(across.key) for evidence in gathered]
        for side in BOTH
    }
    known = np.array(lengths["baseline"] if all(lengths["baseline"]) else lengths["idea"], float)
    seconds = _timings(gathered)
    speedups = []
    for at, match in enumerate(matching_lengths(known, baseline, idea, alpha)):
        length = float(lengths["idea"][at] or known[at])
        speedups.append(
            Speedup(
                length=length,
                measured=(known[0] / length, known[-1] / length),
                steps=_interval(np.array(match) / length),
                seconds=_in_seconds(match, known, seconds, at),
                extrapolated=not known[0] * (1 - 1e-9) <= match.length <= known[-1] * (1 + 1e-9),
            )
        )
    points = [
        point.model_copy(update={"speedup": speedup})
        for point, speedup in zip(across.points, speedups, strict=True)
    ]
    longest = next((speedup for speedup in reversed(speedups) if not speedup.extrapolated), None)
    return across.model_copy(update={"points": points, "speedup": longest})


def _timings(gathered: Sequence[Evidence]) -> Floats:
    """A typical, a fast and a slow run's seconds, for each arm at each length.

    Runs that shared a batch have no time of their own, which leaves one that was timed alone.
    """

    def spread(evidence: Evidence, side: Side) -> Floats:
        seconds = evidence.table.arms[side].seconds or [math.nan]
        return np.quantile(np.array(seconds, dtype=float), [0.5, 0.2, 0.8])

    times = [[spread(evidence, side) for evidence in gathered] for side in BOTH]
    return np.transpose(times, (0, 2, 1))


def _in_seconds(match: Match, known: Floats, seconds: Floats, at: int) -> Interval:
    """The baseline's time at the matching length, over the idea's.

    The machine's load may drift, so the interval also covers each length's ratio of their times.
    """
    if not (np.isfinite(seconds) & (seconds > 0)).all():
        return Interval()
    baseline, idea = seconds
    lengths = np.array(match)
    inside = np.clip(lengths, known[0], known[-1])
    typical, fast, slow = (np.interp(inside, known, curve) * lengths / inside for curve in baseline)
    drift = (baseline[0] / idea[0]) / (baseline[0, at] / idea[0, at])
    low, high = fast.min() / idea[2, at] * drift.min(), slow.max() / idea[1, at] * drift.max()
    return _interval(np.array([typical[0] / idea[0, at], low, high]))


def _interval(ratios: Floats) -> Interval:
    value, low, high = (float(ratio) or None for ratio in ratios)
    return Interval(value=value, low=low, high=high)
