"""The difference between two arms' scores: its estimate, its interval and its one p-value."""

import math
from functools import cached_property

import numpy as np

from fairtrial.core.vocabulary import Direction, Side, loss_sign
from fairtrial.result.comparison import Comparison, ExampleNoise, v1_verdict
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.stats import power
from fairtrial.verdict.stats.examples import BothTests, McNemarTest, example_error, example_test
from fairtrial.verdict.stats.permutation import (
    Floats,
    PermutationTest,
    relabelling_test,
    sign_flip_test,
)
from fairtrial.verdict.stats.rounding import LARGEST_SCORE, tie_tolerance
from fairtrial.verdict.stats.student import StudentTest, student_test
from fairtrial.verdict.table import RunTable

# A screen's noise is known about as well as eight seeds would show it.
_SCREEN_DEGREES = 7


class Difference:
    """Tests the scores of a run table. A gain is positive where the idea is better.

    The interval is widened on each side by what more tuning could gain the arm on that side, and
    the p-value is that of the widened interval.
    """

    def __init__(self, table: RunTable, criteria: Criteria) -> None:
        self._table, self._criteria = table, criteria
        self._sign = -loss_sign(criteria.direction)
        self.raw = [
            np.where(np.abs(arm.scores) <= LARGEST_SCORE, arm.scores, np.nan)
            for arm in (table.baseline, table.idea)
        ]
        self.baseline, self.idea = with_worst_for_diverged(self.raw, criteria.direction)
        self.is_paired = table.seeds is not None
        self.baseline_mean = float(self.baseline.mean())
        self.gain = self._sign * float(self.idea.mean() - self.baseline_mean)
        self.bar = criteria.bar_for(self.baseline_mean)
        self.margin = criteria.margin_for(self.baseline_mean)
        self.level = criteria.alpha * table.alpha_share
        self.allowances: dict[Side, float] = {
            "baseline": table.baseline.allowance,
            "idea": table.idea.allowance,
        }
        if "within_tuning_noise" in criteria.allow:
            self.allowances = dict.fromkeys(self.allowances, 0.0)
        if self.is_paired:
            self.error, self.degrees = power.paired_error(self.idea - self.baseline)
        else:
            self.error, self.degrees = power.unpaired_error(self.baseline, self.idea)
        self.seed_error = self.error
        self.example_noise = table.example_noise or fixed_test_noise(table)
        if (noise := self.example_noise) and noise.error:
            self.error, self.degrees = power.joint_error(
                (self.error, self.degrees), (noise.error, noise.groups - 1)
            )

    @cached_property
    def test(self) -> PermutationTest | StudentTest | McNemarTest | BothTests:
        table, noise, scores = self._table, self.example_noise, (self.baseline, self.idea)
        if table.has_example_scores and not noise:
            return example_test(*scores)
        is_student = table.is_sequential or table.has_example_scores
        permutation_test = sign_flip_test if self.is_paired else relabelling_test
        if not (noise and (noise.error or table.has_example_scores)):
            return student_test(*scores) if is_student else permutation_test(*scores)
        tolerance = tie_tolerance(*scores, abs(self.gain))
        student = StudentTest(self._sign * self.gain, self.error, self.degrees, tolerance)
        return student if is_student else BothTests(permutation_test(*scores), student)

    @property
    def is_over_examples(self) -> bool:
        return self._table.has_example_scores and not self.example_noise

    @property
    def ahead(self) -> Side:
        """The arm that the estimate favours."""
        return "idea" if self.gain > self.bar else "baseline"

    @property
    def can_decide(self) -> bool:
        """Whether any scores of this many runs could be significant."""
        return self.test.smallest_p <= self.level

    @cached_property
    def p_value(self) -> float:
        return self.p_beyond(self.allowances["baseline" if self.ahead == "idea" else "idea"])

    @property
    def leader(self) -> Side | None:
        """The arm that is significantly ahead, whether or not it may win."""
        return self.ahead if self.p_value <= self._criteria.alpha else None

    @cached_property
    def leader_as_trained(self) -> Side | None:
        """The same for the configurations that ran, which more tuning might overturn."""
        return self.ahead if self.p_beyond(0.0) <= self._criteria.alpha else None

    def p_beyond(self, allowance: float) -> float:
        """The two-sided p-value of a lead larger than `allowance`, corrected for other looks."""
        lead = self.gain - self.bar
        if abs(lead) < allowance or not self._table.alpha_share:
            return 1.0
        p_value = self.test.p_at(self._sign * (self.bar + math.copysign(allowance, lead)))
        return min(1.0, p_value / self._table.alpha_share)

    def interval(self, level: float) -> tuple[float, float]:
        """Of the gain. It is a t-interval where there are too few runs to invert the test."""
        if self.test.smallest_p <= level or self._table.is_sequential:
            low, high = sorted(self._sign * end for end in self.test.interval(level))
        else:
            reach = self.t_reach(level)
            low, high = self.gain - reach, self.gain + reach
        return low - self.allowances["baseline"], high + self.allowances["idea"]

    @property
    def reported_interval(self) -> tuple[float, float]:
        """A screen makes no test, and its interval rests on the noise of earlier runs."""
        if self._table.known_deviation is None:
            return self.interval(self.level)
        error = self._table.known_deviation / math.sqrt(len(self.idea))
        reach = -power.t_quantile(self._criteria.alpha / 2, _SCREEN_DEGREES) * error
        return self.gain - reach, self.gain + reach

    def t_reach(self, level: float) -> float:
        return -power.t_quantile(level / 2, self.degrees) * self.error

    @cached_property
    def is_identical(self) -> bool:
        """Whether the arms score the same, on enough runs: a few ties are common."""
        first, second = self.raw if self.is_paired else map(np.sort, self.raw)
        if len(first) != len(second) or not np.abs(second - first).max() <= self.test.tolerance:
            return False
        if self._table.is_sequential:
            return len(first) >= power.fewest_pairs(self._criteria.alpha)
        return self.can_decide

    @cached_property
    def is_equivalent(self) -> bool:
        if not self._table.can_show_equivalence or not np.isfinite(np.hstack(self.raw)).all():
            return False
        if self.is_identical:
            return True
        if self._criteria.margin is None or self.test.smallest_p > 2 * self.level:
            return False
        low, high = self.interval(2 * self.level)  # two one-sided tests
        return -self.margin <= low and high <= self.margin

    def comparison(self) -> Comparison:
        table, criteria = self._table, self._criteria
        delta = self._sign * self.gain + 0.0
        differences = self.idea - self.baseline if self.is_paired else None
        low, high = sorted(self._sign * end + 0.0 for end in self.reported_interval)
        mde = power.detectable_effect(self.error, self.degrees, power=0.5)
        mde80 = power.detectable_effect(self.error, self.degrees, power=0.8)
        if differences is not None and len(differences) > 1 and not table.is_sequential:
            mde80 = self.error * math.sqrt(len(differences)) * power.paired_effect(len(differences))
        return Comparison(
            delta_mean=delta,
            idea_wins=None
            if differences is None
            else int((self._sign * differences > self.test.tolerance).sum()),
            n_pairs=None if differences is None else len(differences),
            per_seed_diffs=None
            if differences is None or self.is_over_examples
            else differences.tolist(),
            p_value=self.p_value,
            p_exact=self.test.exact,
            ci=(low, high) if math.isfinite(high - low) else None,
            ci_level=1 - criteria.alpha,
            stopped_early=table.known_deviation is not None,
            ci_method="screen"
            if table.known_deviation is not None
            else "examples"
            if table.has_example_scores
            else "sequential"
            if table.is_sequential
            else "permutation"
            if self.can_decide
            else "t",
            allowance={**self.allowances},
            alpha_share=table.alpha_share,
            example_noise=self.example_noise,
            mde=mde,
            mde80=mde80,
            mde_rel_pct=100 * mde / abs(self.baseline_mean) if self.baseline_mean else None,
            verdict=v1_verdict(self.ahead, self.p_value, criteria.goal),
        )


def fixed_test_noise(table: RunTable) -> ExampleNoise | None:
    """What the test set's own luck adds, where the runs share one and scored its parts."""
    pairs = [
        pair
        for pair in zip(table.baseline.records, table.idea.records, strict=False)
        if all(record.test_parts and record.status == "finished" for record in pair)
    ]
    test_sets = {(run.test_digest, len(run.test_parts)) for pair in pairs for run in pair}
    if len(pairs) < 2 or len(test_sets) > 1 or table.tuning == "v1":
        return None
    baseline, idea = np.array([[run.test_parts for run in pair] for pair in pairs]).swapaxes(0, 1)
    return ExampleNoise(error=example_error(baseline, idea, paired=True), groups=idea.shape[1])


def with_worst_for_diverged(arms: list[Floats], direction: Direction) -> list[Floats]:
    """A diverged run is never dropped: it counts as the worst finite score seen."""
    finite = np.concatenate([scores[np.isfinite(scores)] for scores in arms])
    sign = loss_sign(direction)
    worst = sign * (sign * finite).max() if len(finite) else 0.0
    return [np.where(np.isfinite(scores), scores, worst) for scores in arms]
