import math

import pytest
from run_tables import raised
from score_surfaces import BOTH_TUNED, RATE, Lab, bowl, contest

from fairtrial.core.space import log
from fairtrial.verdict.criteria import Criteria

SEEDS = range(20, 28)


def under_v1(lab, spaces=BOTH_TUNED, direction="lower"):
    return contest(lab, spaces, Criteria(direction=direction), "fixed-grid", first_seed=SEEDS[0])


def test_a_rescaled_rate_wins_under_v1s_rule_and_not_under_the_default():
    lab = Lab(bowl(4), bowl(1.5))
    judgement = under_v1(lab)
    assert judgement.comparison.verdict == "idea better (significant)"
    assert judgement.outcome == "inconclusive"
    assert contest(lab).difference.leader is None


def test_v1_tries_one_fixed_grid_and_the_baseline_on_four_seeds():
    lab = Lab(bowl(5), bowl(-5))
    judgement = under_v1(lab)
    assert [len(lab.cfgs("baseline", seed)) for seed in SEEDS] == [3] * 4 + [1] * 4
    assert [lab.steps("idea", seed) for seed in SEEDS] == [[-1, 0, 1]] * 8
    assert raised(judgement)[:2] == [("grid_edge", "idea"), ("grid_edge", "baseline")]


def test_v1_gives_both_arms_every_declared_value():
    lab = Lab(bowl())
    under_v1(lab, {"baseline": {"lr": RATE}, "idea": {"lr": log(2, 18)}})
    for role in ("baseline", "idea"):
        assert [cfg["lr"] for cfg in lab.cfgs(role, SEEDS[0])] == [0.5, 1, 2, 6, 18]


@pytest.mark.parametrize(("direction", "rate"), [("lower", 1), ("higher", 2)])
def test_v1_chooses_on_the_test_score_and_never_a_diverged_point(direction, rate):
    def method(cfg, seed, draw):
        return -cfg["lr"], math.nan if (cfg["lr"], seed) == (0.5, SEEDS[0]) else cfg["lr"]

    judgement = under_v1(Lab(method), direction=direction)
    assert judgement.table.idea.scores.tolist() == [rate] * len(SEEDS)
