import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from run_tables import BASELINE, GAIN, LOSS, LOWER, NOISE, SAME, arm, judge
from scipy import stats

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.rules.work import larger_side

REPORTS = Path(__file__).parents[3] / "shared" / "reference-reports"
NO_WORSE = {"goal": "no-worse", "margin": 0.05}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def codes(judgement):
    return [item.code for item in judgement.findings]


def barring(*sides):
    return [finding("grid_edge", "", bars=sides)]


def with_first(scores, value):
    return np.array([value, *scores[1:]])


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(
    ("idea", "criteria", "findings", "outcome"),
    [
        (GAIN, {}, [], "better"),
        (LOSS, {}, [], "worse"),
        (GAIN, {"direction": "higher"}, [], "worse"),
        (LOSS, {"direction": "higher"}, [], "better"),
        (SAME, {}, [], "inconclusive"),
        (BASELINE, {}, [], "equivalent"),
        (GAIN, {"alpha": 1e-4}, [], "inconclusive"),
        (GAIN, {"margin": 0.05}, [], "better"),
        (GAIN, {"margin": 0.1001}, [], "inconclusive"),
        (GAIN, {"margin": 0.2}, [], "equivalent"),
        (SAME, {"margin": 0.05}, [], "equivalent"),
        (SAME, {"margin": 0.001}, [], "inconclusive"),
        (GAIN, NO_WORSE, [], "no_worse"),
        (SAME, NO_WORSE, [], "no_worse"),
        (BASELINE, NO_WORSE, [], "no_worse"),
        (SAME + 0.1, NO_WORSE, [], "no_worse"),
        (SAME + 0.5, NO_WORSE, [], "inconclusive"),
        (LOSS, NO_WORSE, [], "worse"),
        (GAIN, {**NO_WORSE, "direction": "higher"}, [], "worse"),
        (SAME, NO_WORSE, barring("idea"), "inconclusive"),
        (SAME, NO_WORSE, barring("baseline"), "no_worse"),
        (GAIN, {}, barring("idea"), "inconclusive"),
        (GAIN, {}, barring("baseline"), "better"),
        (LOSS, {}, barring("idea"), "worse"),
        (LOSS, {}, barring(*BOTH), "inconclusive"),
        (GAIN, {"allow": ["grid_edge"]}, barring("idea"), "better"),
        (GAIN, {"allow": ["collapsed"]}, barring("idea"), "inconclusive"),
        (GAIN, {}, [finding("grid_edge", "", bars=BOTH, mild=True)], "better"),
        (GAIN, {}, [finding("off_switch_differs", "")], "invalid"),
        (BASELINE, {}, [finding("numbers_disagree", "")], "invalid"),
    ],
)
def test_outcome(idea, criteria, findings, outcome, paired):
    criteria = Criteria(**{"direction": "lower", **criteria})
    judgement = judge(BASELINE, idea, criteria, paired=paired, findings=findings)
    assert judgement.outcome == outcome
    assert judgement.comparison.system_worked == (outcome == "better")
    raised = ["too_few_seeds"] if criteria.alpha < 0.05 else []
    assert codes(judgement) == [item.code for item in findings] + raised
    later = judge(BASELINE, idea, criteria, paired=paired).with_findings(findings)
    assert (later.outcome, later.comparison) == (outcome, judgement.comparison)


@pytest.mark.parametrize(
    ("idea", "criteria", "findings", "advice"),
    [
        (GAIN, {}, [], "keep"),
        (SAME, NO_WORSE, [], "keep"),
        (LOSS, {}, [], "drop"),
        (SAME, {"margin": 0.05}, [], "drop"),
        (SAME, {}, [], "drop"),
        (SAME + 0.02, {}, [], "drop"),
        (SAME - 0.02, {}, [], "more_runs"),
        (SAME - 0.02, {"margin": 0.003}, [], "more_runs"),
        (SAME + 0.48, NO_WORSE, [], "more_runs"),
        (SAME + 0.51, NO_WORSE, [], "drop"),
        (GAIN[:4], {}, [], "more_runs"),
        (GAIN, {}, [finding("off_switch_differs", "")], "fix"),
        (GAIN, {}, barring("idea"), "fix"),
        (GAIN, {}, [finding("budget_spent", "", bars=["idea"])], "more_runs"),
        (GAIN, {}, [finding("budget_spent", "", bars=["idea"]), *barring("idea")], "fix"),
        (GAIN, {}, [finding("not_replicated", "", bars=["idea"])], "drop"),
        (LOSS, {}, [finding("data_leak", "", bars=BOTH)], "fix"),
    ],
)
def test_next(idea, criteria, findings, advice):
    criteria = Criteria(direction="lower", **criteria)
    assert judge(BASELINE[: len(idea)], idea, criteria, findings=findings).next == advice


def test_statistics_match_closed_forms():
    comparison = judge(BASELINE, GAIN, LOWER).comparison
    t_interval = stats.ttest_rel(GAIN, BASELINE).confidence_interval()
    assert comparison.delta_mean == pytest.approx(-1 + NOISE.mean())
    assert (comparison.idea_wins, comparison.n_pairs, comparison.p_value) == (8, 8, 2 / 256)
    assert comparison.mde == pytest.approx((t_interval.high - t_interval.low) / 2)
    assert comparison.mde80 == pytest.approx(1.19 * np.std(GAIN - BASELINE, ddof=1), rel=0.005)
    assert comparison.mde_rel_pct == pytest.approx(10 * comparison.mde)
    assert comparison.ci == pytest.approx(t_interval, abs=0.005)
    assert comparison.verdict == "idea better (significant)"


def test_equivalence_uses_the_90_percent_interval():
    high = judge(BASELINE, SAME, Criteria(direction="lower", alpha=0.1)).comparison.ci[1]
    for factor, outcome in [(1.01, "equivalent"), (0.99, "inconclusive")]:
        criteria = Criteria(direction="lower", margin=factor * high / BASELINE.mean())
        assert judge(BASELINE, SAME, criteria).outcome == outcome


def test_no_effect_wins_one_time_in_forty():
    samples = np.random.default_rng(0).normal(size=(1500, 2, 8))
    wins = [judge(*scores, LOWER).outcome == "better" for scores in samples]
    assert np.mean(wins) == pytest.approx(6 / 256, abs=0.01)


def test_a_small_noisy_arm_does_not_win_by_its_noise():
    rng = np.random.default_rng(0)
    judgements = [
        judge(rng.normal(size=12), rng.normal(0, 6, size=3), LOWER, paired=False)
        for _ in range(400)
    ]
    assert np.mean([item.difference.leader == "idea" for item in judgements]) > 0.1
    assert np.mean([item.outcome == "better" for item in judgements]) < 0.05
    assert any("unequal_spread" in codes(item) for item in judgements)


def test_a_small_noisy_arm_wins_by_a_clear_gain():
    judgement = judge(BASELINE, [2, 3, 4], LOWER, paired=False)
    assert (judgement.outcome, judgement.findings) == ("better", [])


def test_scores_that_differ_only_in_number_format_are_the_same():
    judgement = judge([0.86] * 8, np.full(8, 0.86, np.float32), Criteria(direction="higher"))
    assert (judgement.outcome, judgement.comparison.p_value) == ("equivalent", 1)


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_extreme_units(scale):
    judgement = judge(BASELINE * scale, GAIN * scale, LOWER)
    assert judgement.outcome == "better"
    assert judgement.comparison.mde / scale == pytest.approx(0.026, abs=0.001)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, -sys.float_info.max])
def test_an_arm_that_diverges_cannot_win(bad):
    idea = with_first(np.tile(GAIN, 2), bad)
    judgement = judge(np.tile(BASELINE, 2), idea, LOWER, seeds=range(100, 116))
    assert (judgement.outcome, judgement.difference.leader) == ("inconclusive", "idea")
    assert judgement.comparison.per_seed_diffs[0] == pytest.approx(10.4 - 10.1)
    assert codes(judgement)[0] == "diverged"
    assert "seeds 100" in judgement.findings[0].message


def test_divergence_gives_the_other_arm_no_free_win():
    assert judge(with_first(BASELINE, math.nan), SAME, LOWER).outcome == "inconclusive"
    assert judge(with_first(BASELINE, math.nan), GAIN, LOWER).outcome == "better"
    higher = judge(with_first(BASELINE, math.inf), SAME, Criteria(direction="higher"))
    assert higher.comparison.per_seed_diffs[0] == pytest.approx(SAME[0] - SAME.min())


def test_arms_that_diverge_alike_are_not_equivalent():
    criteria = Criteria(direction="lower", margin=0.5)
    for scores in (with_first(BASELINE, math.inf), [math.nan] * 8):
        assert judge(scores, scores, criteria).outcome == "inconclusive"


def test_too_few_seeds():
    judgement = judge(BASELINE[:5], GAIN[:5], LOWER)
    assert (judgement.outcome, codes(judgement)) == ("inconclusive", ["too_few_seeds"])
    assert "at least 1 more, for 6" in judgement.findings[0].message
    assert judgement.comparison.ci_method == "t"
    t_interval = stats.ttest_rel(GAIN[:5], BASELINE[:5]).confidence_interval()
    assert judgement.comparison.ci == pytest.approx(t_interval)
    assert judge(BASELINE[:6], GAIN[:6], LOWER).findings == []


def test_too_few_unpaired_runs():
    judgement = judge(BASELINE[:3], GAIN[:3], LOWER, paired=False)
    assert "at least 4 of each" in judgement.findings[0].message
    assert judge(BASELINE[:4], GAIN[:4], LOWER, paired=False).findings == []


@pytest.mark.parametrize("paired", [True, False])
def test_one_run_each(paired):
    judgement = judge([2], [1], LOWER, paired=paired)
    assert (judgement.outcome, judgement.comparison.ci) == ("inconclusive", None)
    json.dumps(judgement.comparison.to_dict(), allow_nan=False)


@pytest.mark.parametrize("paired", [True, False])
def test_an_alpha_that_sampling_cannot_reach(paired):
    judgement = judge(BASELINE, GAIN, Criteria(direction="lower", alpha=1e-90), paired=paired)
    assert "larger alpha" in judgement.findings[0].message


def test_outliers_are_named_and_findings_come_gravest_first():
    given = [*barring("idea"), finding("numbers_disagree", "")]
    judgement = judge(BASELINE, with_first(SAME, 50), LOWER, findings=given, seeds="abcdefgh")
    assert codes(judgement) == ["numbers_disagree", "grid_edge", "outlier_seeds"]
    assert "seeds a lie" in judgement.findings[-1].message


@pytest.mark.parametrize(
    ("criteria", "cause"),
    [
        ({"direction": "Lower"}, "direction"),
        ({"alpha": 5}, "alpha"),
        ({"alpha": math.nan}, "alpha"),
        ({"margin": 5}, "margin"),
        ({"margin": -0.1}, "margin"),
        ({"goal": "no-worse"}, "needs a margin"),
        ({"goal": "best"}, "goal"),
        ({"equal": "flops"}, "equal"),
        ({"allow": ["numbers_disagree"]}, "cannot be allowed"),
    ],
)
def test_bad_rules(criteria, cause):
    with pytest.raises(InputError, match=cause):
        Criteria(**{"direction": "lower", **criteria})


@pytest.mark.parametrize(
    ("baseline", "idea", "larger"),
    [(100, 105, None), (100, 106, "idea"), (106, 100, "baseline"), (0, 0, None), (None, 9, None)],
)
def test_budgets_may_differ_by_five_percent(baseline, idea, larger):
    assert larger_side(baseline, idea) == larger
    arms = (arm(SAME, sizes={} if it is None else {"parameters": it}) for it in (baseline, idea))
    bars = [item.bars for item in judge(*arms).findings]
    assert bars == ([[larger]] if larger else [])


@pytest.mark.skipif(not REPORTS.is_dir(), reason="the v1 reports are not beside the repository")
@pytest.mark.parametrize(
    "name",
    ["accumulator-mlp", "adapter-clustering", "frozen-threshold-adam", "multilevel-gradient"],
)
def test_reproduces_v1_reports(name):
    text = (REPORTS / f"{name}.txt").read_text(encoding="utf-8")
    report = json.loads(text[text.index("{") :])["bench_report"]
    scores = report["baseline"]["full"]["per_seed"], report["idea"]["per_seed"]
    ours, theirs = judge(*scores, LOWER).comparison, report["comparison"]
    assert (ours.idea_wins, ours.verdict) == (theirs["idea_wins"], theirs["verdict"])
    assert ours.delta_mean == pytest.approx(theirs["delta_mean"], rel=1e-7)
    assert ours.p_value == pytest.approx(theirs["p_value"], rel=0.04)
    # v1 takes its t quantile from a table with three decimals.
    assert ours.mde == pytest.approx(theirs["mde"], rel=3e-4)
    assert ours.mde_rel_pct == pytest.approx(theirs["mde_rel_pct"], rel=3e-4)
