"""Rules that read the scores, and who leads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.special import bdtrc

from fairtrial.core.records import RunRecord, never_acted
from fairtrial.core.vocabulary import BOTH, other
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.difference import Difference
from fairtrial.verdict.rules.controls import MOST_REPEATS, are_identical
from fairtrial.verdict.stats import power
from fairtrial.verdict.stats.permutation import SMALLEST_SAMPLED_P, Floats
from fairtrial.verdict.stats.student import FEWEST_PAIRS
from fairtrial.verdict.table import RunTable, cfg_text

_MOST_SHARED_FAILURES, _CHANCE_OF_EXCESS = 0.25, 0.2
# A repeat has drifted if it moves by this many standard deviations.
_DRIFT = 4


def diverged(table: RunTable, criteria: Criteria, difference: Difference) -> Iterator[Finding]:
    for side, scores, rivals in zip(BOTH, difference.raw, difference.raw[::-1], strict=True):
        if not len(failed := np.flatnonzero(~np.isfinite(scores))):
            continue
        where = "" if table.seeds is None else f" (seeds {_listed(table, failed.tolist())})"
        message = (
            f"{len(failed)} of the {side}'s {len(scores)} scores are not finite{where}. Each "
            "counts as the worst finite score seen"
        )
        if _fail_alike(scores, rivals):
            message += f". The {other(side)} fails about as often, so the {side} may still win."
            yield finding("diverged", message, mild=True)
            continue
        message += f", and the {side} cannot win. Make it stable, then run again."
        # With no score at all, any difference would be made of the other arm's scores.
        has_none = side == "baseline" and len(failed) == len(scores)
        yield finding("diverged", message, bars=BOTH if has_none else [side])


def _fail_alike(scores: Floats, rivals: Floats) -> bool:
    """Whether an arm's failures are few, and no more common than the other arm's, beyond chance."""
    own, theirs = (int((~np.isfinite(arm_scores)).sum()) for arm_scores in (scores, rivals))
    if not theirs or own > _MOST_SHARED_FAILURES * len(scores):
        return False
    share = len(scores) / (len(scores) + len(rivals))
    return bool(bdtrc(own - 1, own + theirs, share) > _CHANCE_OF_EXCESS)


def too_few_seeds(table: RunTable, criteria: Criteria, difference: Difference) -> Iterator[Finding]:
    test, level, (baseline, idea) = difference.test, difference.level, map(len, difference.raw)
    if difference.can_decide or not level:
        return
    have = f"{baseline} paired seeds" if baseline > 1 else "one paired seed"
    if difference.is_over_examples:
        message = f"With {baseline} examples or clusters, no result can be significant."
        yield finding("too_few_seeds", message)
        return
    if table.is_sequential or table.has_example_scores:
        have = have if difference.is_paired else f"{baseline} and {idea} runs"
        message = f"With {have}, no result can be significant. It takes {FEWEST_PAIRS}."
        if min(baseline, idea) >= FEWEST_PAIRS:
            message = f"No score varies over {have}, so nothing shows how large the noise is."
        yield finding("too_few_seeds", message)
        return
    if difference.is_paired:
        needed = power.fewest_pairs(level)
        advice = f"Run at least {needed - baseline} more, for {needed} in all."
    else:
        needed = next(n for n in count(2) if 2 / math.comb(2 * n, n) <= level)
        have, advice = f"{baseline} and {idea} unpaired runs", f"Run at least {needed} of each arm."
    if not test.exact or level < SMALLEST_SAMPLED_P:
        advice = "A sampled test cannot go that low: use a larger alpha."
    message = (
        f"With {have}, p cannot fall below {test.smallest_p:.3g}, so no result can be significant "
        f"at {level:.3g}, and any interval shown is a t-interval. {advice}"
    )
    yield finding("too_few_seeds", message)


def fixed_test_set(
    table: RunTable, criteria: Criteria, difference: Difference
) -> Iterator[Finding]:
    if (size := table.data.fixed_test_size) and not difference.example_noise:
        message = (
            f"Every seed is tested on the same {size:,} examples. The p-value covers the luck of "
            "training, but not that of drawing those examples, so a small difference may be "
            "theirs alone. To cover both, use a built-in metric that is a mean over examples, or "
            "let each seed draw its own test set."
        )
        yield finding("fixed_test_set", message)


def outlier_seeds(table: RunTable, criteria: Criteria, difference: Difference) -> Iterator[Finding]:
    if table.has_example_scores:
        return
    if not difference.is_paired or len(difference.idea) < power.fewest_pairs(criteria.alpha):
        return
    if far := power.outliers(difference.idea - difference.baseline):
        message = (
            f"The differences on seeds {_listed(table, far)} lie over five robust deviations from "
            "the median, and pull the mean with them. Look at those runs: an arm may fail now and "
            "then."
        )
        yield finding("outlier_seeds", message)


def unequal_spread(
    table: RunTable, criteria: Criteria, difference: Difference
) -> Iterator[Finding]:
    if difference.is_paired or not difference.leader or table.has_example_scores:
        return
    is_doubtful = abs(difference.gain - difference.bar) < difference.t_reach(difference.level)
    if is_doubtful and power.understates_error(difference.baseline, difference.idea):
        smaller = "idea" if len(difference.idea) < len(difference.baseline) else "baseline"
        message = (
            f"The {smaller} has fewer runs and a wider spread, which makes the permutation test's "
            "p-value too small; Welch's t-test finds no significant difference. "
            f"Run the {smaller} as often as the other arm."
        )
        yield finding("unequal_spread", message, bars=BOTH)


def lead_from_tuning(
    table: RunTable, criteria: Criteria, difference: Difference
) -> Iterator[Finding]:
    """A significant lead that finer, or luckier, tuning could explain."""
    if (leader := difference.leader_as_trained) is None or difference.is_identical:
        return
    behind, search = other(leader), table.arms[leader].search
    allowance = table.arms[behind].allowance
    if allowance and difference.p_beyond(allowance) > criteria.alpha:
        message = (
            f"The {leader} is ahead as the arms were trained, but finer tuning could improve the "
            f"{behind} by about {allowance:.3g}, and the lead is not significantly larger."
        )
        yield finding("within_tuning_noise", message, bars=[leader])
    if search and search.has_advantage:
        cause = f"while it has tried more configurations than the {behind}"
        if search.topped_up:
            cause = f"with the re-draws that match the {behind}'s extra configurations"
        message = f"The {leader} leads only {cause}. Take the arms as level."
        yield finding("unequal_tuning", message, bars=[leader])
    is_idle = never_acted(table.idea.records) or are_identical(table.switched_on)
    if is_idle and difference.leader and criteria.goal == "better":
        message = "The idea does not act, yet the scores differ. That is the luck of tuning."
        yield finding("inactive_idea", message)


def lost_rematch(table: RunTable, criteria: Criteria, difference: Difference) -> Iterator[Finding]:
    if loser := table.unprobed:
        message = f"The budget ended before the other settings of the {loser}'s recipe were probed."
        yield finding("budget_spent", message, bars=[other(loser)])
    for winner, settings, scores in table.rematches:
        again = rematched(table, scores, criteria)
        if again.leader == winner:
            continue
        means = f"{again.idea.mean():.4g} for the idea and {again.baseline_mean:.4g}"
        if settings is None:
            message = (
                "The trial changes the track's baseline, and the idea is not shown to beat the "
                f"standard recipe too: the test scores are {means} for that recipe."
            )
        else:
            message = (
                f"With {cfg_text(settings)}, the {other(winner)} does better, and the {winner}'s "
                f"lead is no longer significant: {means} for the baseline. Put these settings in "
                "the space, or ranges around them."
            )
        code = "untuned_baseline" if winner == "idea" else "within_tuning_noise"
        yield finding(code, message, bars=[winner])


def rematched(table: RunTable, scores: Mapping[str, Floats], criteria: Criteria) -> Difference:
    """A winner must pass both tests, so the second needs no correction."""
    return Difference(replace(table.with_arms(scores=scores), alpha_share=1.0), criteria)


def carried_state(table: RunTable, criteria: Criteria, difference: Difference) -> Iterator[Finding]:
    for role, arm in table.arms.items():
        if has_drifted(arm.repeats, difference):
            first, *later = arm.repeats
            message = (
                f"The {role}'s first run ({first.request.describe()}) scored {first.test:.6g}. "
                f"Trained again after the others, it scored "
                f"{', '.join(f'{run.test:.6g}' for run in later)}: far more of a change than "
                "seeds make. Runs carry state over, as when they resume from a checkpoint or "
                "share a cache. Give each run a folder of its own, as {out} does."
            )
            yield finding("carried_state", message, bars=BOTH)


def has_drifted(repeats: Sequence[RunRecord], difference: Difference) -> bool | None:
    """Whether a run, repeated after the trial, moved enough to explain the lead, and beyond noise.

    None asks for more repeats: a run far from the best configuration may be noisier than the rest.
    """
    scores = [repeat.test for repeat in repeats]
    if len(scores) < 2 or not np.isfinite(scores).all():
        return False
    first, *later = scores
    noise = difference.seed_error * math.sqrt(len(difference.idea))
    if len(later) > 1:
        noise = max(noise, float(np.std(later, ddof=1)))
    shift = min(abs(score - first) for score in later)
    if not shift > max(_DRIFT * noise, abs(difference.gain) / 2, difference.test.tolerance):
        return False
    return True if len(scores) >= MOST_REPEATS else None


def _listed(table: RunTable, positions: list[int]) -> str:
    shown = ", ".join(str(table.seeds[at] if table.seeds else at) for at in positions[:8])
    return shown + (", ..." if len(positions) > 8 else "")
