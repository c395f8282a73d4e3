"""From two arms' scores, and what is known against them, to an outcome."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from fairtrial.checks.codes import BOTH, finding
from fairtrial.errors import InputError
from fairtrial.result.comparison import Comparison, Finding, V1Verdict
from fairtrial.stats import power
from fairtrial.stats.permutation import Floats, PermutationTest, relabelling_test, sign_flip_test
from fairtrial.vocabulary import Direction, Outcome, Side, loss_sign

V1_ALPHA = 0.05


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What was decided before the scores were seen."""

    direction: Direction
    alpha: float = 0.05
    margin: float | None = None
    """The smallest effect that matters, as a fraction of the baseline's mean."""
    allow: Collection[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 0.5):
            raise InputError(f"alpha must lie between 0 and 0.5, got {self.alpha!r}.")
        margin = self.margin
        if margin is not None and not (isinstance(margin, Real) and 0 <= margin < 1):
            raise InputError(
                f"margin is a fraction of the baseline's mean, such as 0.05 for 5%; got {margin!r}."
            )


@dataclass(frozen=True, kw_only=True)
class Judgement:
    outcome: Outcome
    comparison: Comparison
    findings: list[Finding]
    """Those given and those that the scores themselves raise, the gravest first."""
    rules: Rules
    baseline_mean: float
    leader: Side | None
    """The arm that is significantly ahead, whether or not it may win."""
    seeds_to_settle: int | None
    """Seeds that would find the margin, or else the observed effect, with 80% power."""


def judge(
    baseline: ArrayLike,
    idea: ArrayLike,
    rules: Rules,
    *,
    paired: bool = True,
    findings: Sequence[Finding] = (),
    seeds: Sequence[object] | None = None,
) -> Judgement:
    """Test the difference and decide. A non-finite score is a diverged run, and is never dropped.

    `seeds` only names the pairs in messages.
    """
    raw = [np.asarray(scores, dtype=np.float64) for scores in (baseline, idea)]
    labels = (seeds if seeds is not None else range(len(raw[0]))) if paired else None
    first, second = _with_worst_for_diverged(raw, rules.direction)
    test = sign_flip_test(first, second) if paired else relabelling_test(first, second)
    error, degrees = (
        power.paired_error(second - first) if paired else power.unpaired_error(first, second)
    )
    comparison = _describe(first, second, test, error, degrees, rules, paired)

    found = [*findings, *_diverged(raw, labels), *_too_few(test, first, second, rules, paired)]
    if labels is not None and test.smallest_p <= rules.alpha:
        found += _outlying(second - first, labels)
    found = sorted((_apply_allowance(item, rules) for item in found), key=_gravity)

    delta, baseline_mean = float(second.mean() - first.mean()), float(first.mean())
    margin = None if rules.margin is None else rules.margin * abs(baseline_mean)
    leader = _leader(delta, rules.direction) if test.p_value <= rules.alpha else None
    barred = {side for item in found if not item.allowed for side in item.bars}
    outcome: Outcome = "inconclusive"
    if any(item.severity == "invalid" for item in found):
        outcome = "invalid"
    elif leader and leader not in barred and abs(delta) >= (margin or 0):
        outcome = "better" if leader == "idea" else "worse"
    elif _equivalent(raw, test, margin, rules.alpha, paired):
        outcome = "equivalent"

    deviation = error * math.sqrt(min(len(first), len(second)))
    return Judgement(
        outcome=outcome,
        comparison=comparison.model_copy(update={"system_worked": outcome == "better"}),
        findings=found,
        rules=rules,
        baseline_mean=baseline_mean,
        leader=leader,
        seeds_to_settle=power.seeds_to_detect(margin or delta, deviation, rules.alpha),
    )


def v1_verdict(delta: float, p_value: float, direction: Direction) -> V1Verdict:
    if p_value > V1_ALPHA:
        return "no measurable effect"
    if _leader(delta, direction) == "idea":
        return "idea better (significant)"
    return "idea worse (significant)"


def _leader(delta: float, direction: Direction) -> Side:
    return "idea" if loss_sign(direction) * delta < 0 else "baseline"


def _with_worst_for_diverged(arms: list[Floats], direction: Direction) -> list[Floats]:
    finite = np.concatenate([scores[np.isfinite(scores)] for scores in arms])
    sign = loss_sign(direction)
    worst = sign * (sign * finite).max() if len(finite) else 0.0
    return [np.where(np.isfinite(scores), scores, worst) for scores in arms]


def _describe(
    first: Floats,
    second: Floats,
    test: PermutationTest,
    error: float,
    degrees: float,
    rules: Rules,
    paired: bool,
) -> Comparison:
    delta = float(second.mean() - first.mean())
    invertible = test.smallest_p <= rules.alpha
    reach = power.t_quantile(1 - rules.alpha / 2, degrees) * error
    low, high = test.interval(rules.alpha) if invertible else (delta - reach, delta + reach)
    mde = power.detectable_effect(error, degrees, power=0.5)
    return Comparison(
        delta_mean=delta,
        idea_wins=int((loss_sign(rules.direction) * (second - first) < 0).sum())
        if paired
        else None,
        n_pairs=len(first) if paired else None,
        per_seed_diffs=(second - first).tolist() if paired else None,
        p_value=test.p_value,
        p_exact=test.exact,
        ci=(low, high) if math.isfinite(high - low) else None,
        ci_level=1 - rules.alpha,
        ci_method="permutation" if invertible else "t",
        mde=mde,
        mde80=power.detectable_effect(error, degrees, power=0.8),
        mde_rel_pct=100 * mde / abs(first.mean()) if first.mean() else None,
        verdict=v1_verdict(delta, test.p_value, rules.direction),
    )


def _equivalent(
    raw: list[Floats], test: PermutationTest, margin: float | None, alpha: float, paired: bool
) -> bool:
    if not all(np.isfinite(scores).all() for scores in raw):
        return False
    if np.array_equal(*(raw if paired else map(np.sort, raw))):
        return True
    low, high = test.interval(2 * alpha)  # two one-sided tests, each at alpha
    return margin is not None and -margin <= low and high <= margin


def _diverged(raw: list[Floats], labels: Sequence[object] | None) -> list[Finding]:
    found = []
    for side, scores in zip(BOTH, raw, strict=True):
        failed = np.flatnonzero(~np.isfinite(scores))
        if len(failed):
            where = "" if labels is None else f" (seeds {_listed(labels, failed.tolist())})"
            message = (
                f"{len(failed)} of the {side}'s {len(scores)} scores are not finite{where}. Each "
                f"counts as the worst finite score seen, and the {side} cannot win. "
                "Make it stable, then run again."
            )
            found.append(finding("diverged", message, bars=[side]))
    return found


def _too_few(
    test: PermutationTest, first: Floats, second: Floats, rules: Rules, paired: bool
) -> list[Finding]:
    if test.smallest_p <= rules.alpha:
        return []
    if paired:
        needed = power.fewest_pairs(rules.alpha)
        have = f"{len(first)} paired seeds" if len(first) > 1 else "one paired seed"
        advice = f"Run at least {needed - len(first)} more, for {needed} in all."
        if needed <= len(first):
            advice = "This is the limit of the sampled test: use a larger alpha."
    else:
        needed = next(n for n in range(2, 99) if 2 / math.comb(2 * n, n) <= rules.alpha)
        have = f"{len(first)} and {len(second)} unpaired runs"
        advice = f"Run at least {needed} of each arm."
    message = (
        f"With {have}, p cannot fall below {test.smallest_p:.3g}, so no result can be significant "
        f"at {rules.alpha:.3g}, and any interval shown is a t-interval. {advice}"
    )
    return [finding("too_few_seeds", message)]


def _outlying(differences: Floats, labels: Sequence[object]) -> list[Finding]:
    far = power.outliers(differences)
    if not far:
        return []
    message = (
        f"The differences on seeds {_listed(labels, far)} lie over five robust deviations from "
        "the median, and pull the mean with them. Look at those runs: an arm may fail now and then."
    )
    return [finding("outlier_seeds", message)]


def _listed(labels: Sequence[object], positions: list[int]) -> str:
    shown = ", ".join(str(labels[position]) for position in positions[:8])
    return shown + (", ..." if len(positions) > 8 else "")


def _apply_allowance(item: Finding, rules: Rules) -> Finding:
    allowed = item.severity == "blocks" and item.code in rules.allow
    return item.model_copy(update={"allowed": allowed})


def _gravity(item: Finding) -> int:
    return ("invalid", "blocks", "warning").index(item.severity)
