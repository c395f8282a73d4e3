"""What both designs promise."""

import math

import pytest
from score_surfaces import BOTH_TUNED, RATE, Lab, bowl, contest, less, noisy, strategy_for

from fairtrial.core.space import choice, integer
from fairtrial.verdict.criteria import Criteria

pytestmark = [
    pytest.mark.parametrize("tuning", ["adaptive", "per-seed"]),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]

MIXED = {"lr": RATE, "depth": integer(2, 4), "optimizer": choice("adam", "sgd")}
SPACES = {
    "nothing": {"baseline": {"lr": 1.0}, "idea": {"lr": 1.0}},
    "rate": BOTH_TUNED,
    "mixed": {"baseline": {"lr": RATE}, "idea": MIXED},
}


def test_a_real_gain_wins_wherever_each_arms_best_rate_lies(tuning):
    better, plain = noisy(bowl(-3, floor=0.5), "better"), noisy(bowl(4))
    assert contest(Lab(plain, better), tuning=tuning).outcome == "better"
    assert contest(Lab(better, plain), tuning=tuning).outcome == "worse"


@pytest.mark.parametrize(("val_sign", "test_sign"), [(-1, -1), (1, -1), (-1, 1)])
def test_each_score_has_its_own_direction(tuning, val_sign, test_sign):
    def signed(method):
        return lambda *run: (val_sign * method(*run)[0], test_sign * method(*run)[1])

    methods, directions = (
        (noisy(bowl(2)), noisy(bowl(floor=0.5), "idea")),
        {1: "lower", -1: "higher"},
    )
    plain = contest(Lab(*methods), tuning=tuning)
    turned = contest(
        Lab(*map(signed, methods)),
        criteria=Criteria(direction=directions[test_sign]),
        tuning=tuning,
        val_direction=directions[val_sign],
    )
    assert turned.outcome == plain.outcome == "better"
    assert turned.table.baseline.cfg == plain.table.baseline.cfg
    assert turned.comparison.p_value == pytest.approx(plain.comparison.p_value)


@pytest.mark.parametrize("one_score", [False, True])
@pytest.mark.parametrize("spaces", SPACES.values(), ids=SPACES)
def test_a_budget_is_a_ceiling_and_is_never_refused(tuning, spaces, one_score):
    """The lab refuses any run beyond it. The idea is a copy whose best rate is nearer the start."""
    for budget in [*range(2, 24), 31, 47, 96, 97, 110, 125, 240]:
        lab = Lab(noisy(bowl(4)), noisy(bowl(0.5), "idea"), budget, one_score=one_score)
        judgement = contest(lab, spaces, tuning=tuning)
        assert math.isfinite(judgement.comparison.delta_mean)
        assert judgement.comparison.ci is not None or budget < 6
        assert judgement.outcome != "better" or spaces is SPACES["nothing"]


@pytest.mark.parametrize("spaces", SPACES.values(), ids=SPACES)
def test_no_trial_takes_more_than_its_quote(tuning, spaces):
    quote = strategy_for(tuning).quote(spaces, math.inf)
    lab = Lab(noisy(bowl(1)), noisy(less(bowl(1), 0.02), "idea"))
    judgement = contest(lab, spaces, tuning=tuning)
    assert len(lab.runs) <= (quote.most or 2 * quote.typical)
    assert judgement.comparison.n_pairs <= quote.seeds


@pytest.mark.parametrize("gain", [0.5, 0, -0.5])
def test_the_configuration_shown_was_trained(tuning, gain):
    lab = Lab(noisy(bowl(1.4)), noisy(less(bowl(-0.7), gain), "idea"))
    table = contest(lab, tuning=tuning).table
    for role, arm in table.arms.items():
        assert any(arm.cfg in lab.cfgs(role, seed) for seed in table.seeds)


def test_a_baseline_that_is_declared_tuned_runs_as_configured(tuning):
    lab = Lab(noisy(bowl(2)), noisy(bowl(2), "idea"))
    judgement = contest(lab, tuning=tuning, baseline_tuned=True)
    assert {cfg["lr"] for role, cfg, *_ in lab.runs.values() if role == "baseline"} == {1}
    assert (judgement.outcome, judgement.findings) == ("better", [])
    if tuning == "adaptive":  # under per-seed tuning, the idea's luck in picking runs counts
        assert judgement.table.baseline.allowance == 0 < judgement.table.idea.allowance
    assert judgement.table.baseline.declared_tuned


@pytest.mark.parametrize("score", [math.nan, math.inf])
def test_arms_that_always_diverge_give_no_verdict(tuning, score):
    def broken(*run):
        return score, score

    for lab in (Lab(broken), Lab(broken, noisy(bowl()))):
        judgement = contest(lab, tuning=tuning)
        assert (judgement.outcome, judgement.next) == ("inconclusive", "fix")
