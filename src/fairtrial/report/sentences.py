"""A judgement in plain words."""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal

from fairtrial.core.vocabulary import BOTH, loss_sign
from fairtrial.result.comparison import Comparison, Finding
from fairtrial.verdict.assess import Judgement
from fairtrial.verdict.codes import code_of

_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60))


def duration(seconds: float) -> str:
    unit, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{max(2, round(seconds / size))} {unit}"


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "n/a"
    digits = ",.0f" if 1e4 <= abs(value) < 1e12 else ".4g"
    return format(value, "+" * signed + digits)


def pairs_name(comparison: Comparison, tasks: int) -> str:
    """What to call the pairs of a comparison over this many tasks."""
    if tasks < 2 or comparison.n_pairs is None:
        return "seeds"
    return "tasks" if comparison.n_pairs == tasks else "pairs"


def verdict_sentence(
    judgement: Judgement,
    *,
    metric: str,
    baseline: str = "the baseline",
    pairs: str = "seeds",
    tuning: str = "",
) -> str:
    """The outcome and its reason. `baseline` and `pairs` name the opponent and the pairs."""
    if judgement.outcome == "invalid":
        return invalid_sentence(judgement.findings)
    sentences = [_outcome_sentence(judgement, metric, baseline, pairs), tuning]
    if allowed := [item for item in judgement.findings if item.allowed]:
        sentences.append(f"You chose to accept that {_reasons(allowed)}.")
    if judgement.next in ("drop", "more_runs") and judgement.by_scores == "inconclusive":
        sentences.append(judgement.table.advice)
    return " ".join(filter(None, sentences))


def invalid_sentence(findings: Sequence[Finding]) -> str:
    reasons = _reasons([item for item in findings if item.severity == "invalid"])
    return f"This comparison is invalid, and says nothing about the idea: {reasons}."


def effect_sentence(comparison: Comparison, pairs: str = "seeds") -> str:
    """The difference, its interval and its test."""
    parts = [f"idea - baseline = {number(comparison.delta_mean, signed=True)}"]
    if comparison.ci is not None:
        low, high = (number(end, signed=True) for end in comparison.ci)
        kind = "t-interval" if comparison.ci_method == "t" else "interval"
        kind += " over seeds and examples" * bool(comparison.example_noise)
        parts.append(f"{100 * comparison.ci_level:.4g}% {kind} {low} to {high}")
    parts.append("stopped early" if comparison.stopped_early else f"p = {comparison.p_value:.2g}")
    if comparison.n_pairs is not None:
        parts.append(f"idea ahead on {comparison.idea_wins:,} of {comparison.n_pairs:,} {pairs}")
    return ", ".join(parts)


def _outcome_sentence(judgement: Judgement, metric: str, baseline: str, pairs: str) -> str:
    comparison, difference, outcome = judgement.comparison, judgement.difference, judgement.outcome
    delta, margin = comparison.delta_mean or 0.0, f"{100 * (judgement.criteria.margin or 0):.3g}%"
    effect = f"{metric} is {_size(judgement, delta)} {'lower' if delta < 0 else 'higher'}"
    tested = f"{effect} (p = {comparison.p_value:.2g})"
    if judgement.voiding:
        return f"No verdict: these scores cannot be trusted, since {_reasons(judgement.voiding)}."
    if judgement.table.tuning == "screen":
        runs = f"{comparison.n_pairs} runs" if comparison.n_pairs != 1 else "one run"
        return f"No gain worth a test. On {runs}, the idea's {effect} than the champion's."
    if outcome in ("better", "worse"):
        return f"The idea is {outcome} than {baseline}: {tested}."
    if difference.is_identical and outcome != "inconclusive":
        word = "no worse than" if outcome == "no_worse" else "equivalent to"
        return f"The idea is {word} {baseline}: they score the same."
    if outcome == "no_worse":
        return f"The idea is no worse than {baseline}, within the margin of {margin}: {tested}."
    if outcome == "equivalent":
        return f"The idea is equivalent to {baseline}, within the margin of {margin}."
    if (leader := difference.leader_as_trained) is None:
        return _undecided(judgement, baseline, pairs)
    reasons = _reasons(judgement.barring(leader)) or f"that is under the margin of {margin}"
    if leader == "baseline":
        return f"No gain. The idea's {effect}, though {reasons}."
    return f"No verdict. The idea's {effect}, but {reasons}."


def _undecided(judgement: Judgement, baseline: str, pairs: str) -> str:
    comparison, difference = judgement.comparison, judgement.difference
    is_no_worse = judgement.criteria.goal == "no-worse"
    unshown = f"The idea is not shown to {'be no worse than' if is_no_worse else 'beat'} {baseline}"
    # A guard bars a win, but casts no doubt on the comparison.
    if doubts := [
        finding for finding in judgement.barring(*BOTH) if finding.code != "guard_failed"
    ]:
        return f"No verdict: there is no significant difference, and {_reasons(doubts)}."
    if not difference.can_decide or comparison.ci is None:
        few = pairs if difference.is_over_examples else "runs"
        return f"No verdict: there are too few {few} to tell the idea from {baseline}."
    unshown += f" (p = {comparison.p_value:.2g})"
    if any(item.code == "censored" for item in judgement.findings):
        return f"{unshown}, but the times are not known well enough to rule out a gain."
    low, high = sorted(-loss_sign(judgement.criteria.direction) * end for end in comparison.ci)
    ruled_out = f"a gain over {_size(judgement, high)}" if high > 0 else "any gain"
    if is_no_worse:
        ruled_out = f"only a loss over {_size(judgement, low)}"
    sentence = f"{unshown}; {ruled_out} is ruled out."
    # More seeds alone may not settle it.
    if any(difference.allowances.values()) or difference.error > 1.1 * difference.seed_error:
        return sentence
    target = "the margin" if judgement.criteria.margin else "the observed size"
    if judgement.seeds_to_settle is None:
        return f"{sentence} An effect of {target} would take over 10,000 {pairs} to settle."
    seeds = max(judgement.seeds_to_settle, (comparison.n_pairs or 0) + 1)
    return f"{sentence} About {seeds:,} {pairs} would settle an effect of {target}."


def _reasons(findings: Sequence[Finding]) -> str:
    return ", and ".join(dict.fromkeys(code_of(item).reason for item in findings))


def _size(judgement: Judgement, amount: float) -> str:
    if not (scale := judgement.difference.baseline_mean):
        return number(abs(amount))
    percent = 100 * abs(amount / scale)
    return f"{percent:,.0f}%" if percent >= 10 else f"{Decimal(f'{percent:.2g}'):f}%"


_FEWEST_DIGITS, _MOST_DIGITS = 4, 10


def decimals_for(gaps: Iterable[float | None], scores: Iterable[float | None]) -> int:
    """The decimal places that show two digits of every gap, and at least four of the scores."""
    sizes = [abs(score) for score in scores if score]
    before_point = _digits_before_point(min(sizes, default=1.0))
    needed = [2 - _digits_before_point(abs(gap)) for gap in gaps if gap]
    return min(max([_FEWEST_DIGITS - before_point, *needed]), _MOST_DIGITS - before_point)


def with_decimals(value: float | None, decimals: int) -> str:
    """The value to this many decimal places, with an exponent if it is very small or large."""
    if not value:
        return number(value)
    digits = decimals + _digits_before_point(abs(value))
    if 1e-4 <= abs(value) < 1e12 and digits >= 1:
        return f"{value:,.{max(0, decimals)}f}"
    return f"{value:.{min(max(2, digits), _MOST_DIGITS) - 1}e}"


def _digits_before_point(size: float) -> int:
    """Negative where zeros follow the point: 0 for 0.5, and -1 for 0.05."""
    return math.floor(math.log10(size)) + 1
