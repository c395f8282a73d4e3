"""The sequential test and the widened interval, against SciPy."""

import numpy as np
import pytest
from run_tables import BASELINE, GAIN, LOSS, LOWER, arm, judge, raised
from scipy import stats

from fairtrial.verdict.criteria import Criteria


@pytest.mark.parametrize("seeds", [3, 4, 8])
@pytest.mark.parametrize("share", [1, 0.2])
def test_a_look_is_a_paired_t_test_at_its_share_of_the_error_rate(seeds, share):
    baseline, idea = BASELINE[:seeds], GAIN[:seeds]
    expected = stats.ttest_rel(idea, baseline)
    found = judge(baseline, idea, is_sequential=True, alpha_share=share).comparison
    assert found.p_value == pytest.approx(expected.pvalue / share)
    assert found.ci == pytest.approx(expected.confidence_interval(1 - 0.05 * share))
    assert (found.ci_method, found.ci_level, found.alpha_share) == ("sequential", 0.95, share)


@pytest.mark.parametrize(("direction", "sign"), [("lower", 1), ("higher", -1)])
@pytest.mark.parametrize(("idea", "nearest"), [(GAIN, -0.3), (LOSS, 0.1)])
def test_each_end_is_widened_by_what_that_arm_could_gain(direction, sign, idea, nearest):
    arms = arm(sign * BASELINE, allowance=0.3), arm(sign * idea, allowance=0.1)
    found = judge(*arms, Criteria(direction=direction), is_sequential=True).comparison
    low, high = stats.ttest_rel(idea, BASELINE).confidence_interval()
    assert found.ci == pytest.approx(sorted([sign * (low - 0.1), sign * (high + 0.3)]))
    expected = stats.ttest_1samp(idea - BASELINE, nearest).pvalue
    assert found.p_value == pytest.approx(expected, abs=0, rel=1e-6)


@pytest.mark.parametrize(
    "design",
    [{"is_sequential": True}, {"is_sequential": True, "alpha_share": 0.2}, {}, {"paired": False}],
    ids=str,
)
@pytest.mark.parametrize("goal", ["better", "no-worse"])
def test_the_p_value_and_the_interval_agree(design, goal):
    rng, decided = np.random.default_rng(0), []
    criteria = Criteria(direction="lower", goal=goal, margin=0.1 if goal == "no-worse" else None)
    for _ in range(60):
        baseline, idea = rng.normal([[10], [rng.uniform(7, 13)]], 1, (2, 7))
        arms = (arm(it, allowance=rng.uniform(0, 0.5)) for it in (baseline, idea))
        found = judge(*arms, criteria, **design).comparison
        bar = (criteria.margin or 0) * baseline.mean()
        decided.append(found.p_value <= 0.05)
        assert decided[-1] != (found.ci[0] <= bar <= found.ci[1])
    assert 5 < sum(decided) < 55


@pytest.mark.parametrize("is_sequential", [True, False])
def test_a_lead_within_the_allowance_of_the_arm_behind_is_no_win(is_sequential):
    def judged(ours, theirs, criteria=LOWER):
        arms = arm(BASELINE, allowance=ours), arm(GAIN, allowance=theirs)
        return judge(*arms, criteria, is_sequential=is_sequential)

    within = judged(1.1, 0)
    assert (within.outcome, within.comparison.p_value) == ("inconclusive", 1)
    assert raised(within) == [("within_tuning_noise", "idea")]
    assert (judged(0.5, 5).outcome, raised(judged(0.5, 5))) == ("better", [])
    accepting = Criteria(direction="lower", allow=["within_tuning_noise"])
    assert judged(1.1, 0, accepting).outcome == "better"


def test_an_allowance_must_fit_in_the_margin_too():
    criteria = Criteria(direction="lower", margin=0.05)
    for allowance, outcome in [(0.4, "equivalent"), (0.5, "inconclusive")]:
        idea = arm(GAIN + 1, allowance=allowance)
        assert judge(BASELINE, idea, criteria, is_sequential=True).outcome == outcome


@pytest.mark.parametrize(
    ("baseline", "idea"), [(BASELINE[:1], GAIN[:1]), (BASELINE[:2], GAIN[:2]), ([2] * 4, [1] * 4)]
)
def test_no_look_decides_without_three_seeds_and_some_noise(baseline, idea):
    found = judge(baseline, idea, is_sequential=True)
    assert (found.outcome, found.comparison.p_value) == ("inconclusive", 1)
    assert raised(found) == [("too_few_seeds",)]


def test_accuracies_that_differ_alike_by_chance_are_not_certain():
    baseline = np.array([0.90, 0.93, 0.91])
    found = judge(baseline, baseline - 0.01, is_sequential=True)
    assert found.outcome == "inconclusive"
    assert found.comparison.p_value == pytest.approx(2 * stats.t.sf(0.01 / stats.sem(baseline), 2))


@pytest.mark.parametrize(("seeds", "outcome"), [(3, "inconclusive"), (6, "equivalent")])
def test_a_few_ties_are_not_identity(seeds, outcome):
    assert judge(BASELINE[:seeds], BASELINE[:seeds], is_sequential=True).outcome == outcome
