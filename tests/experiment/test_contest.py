import math
from dataclasses import replace

import pytest
from fairtrial.experiment.contest import hold_contest
from fairtrial.tuning.design import Design
from fairtrial.verdict.judge import Criteria
from score_surfaces import BOTH_TUNED, RATE, Lab, bowl, noise

from fairtrial.core.space import choice
from fairtrial.tuning.sweep import BudgetSpent
from fairtrial.verdict.codes import finding

LOWER = Criteria(direction="lower")
FIXED = {"baseline": {"depth": 1}, "idea": {"depth": 2}}
WIN = {"idea": "better", "baseline": "worse"}
RICHER_AND_POORER = [("idea", "baseline"), ("baseline", "idea")]


def contest(lab, spaces=BOTH_TUNED, criteria=LOWER, **design):
    return hold_contest(spaces, lab, Design(**design), criteria)


def codes(judgement):
    return [(it.code, *it.bars) for it in judgement.findings if it.severity == "blocks"]


@pytest.mark.parametrize("tuning", ["per-seed", "pilot", "once"])
def test_a_real_gain_wins_wherever_each_arms_best_rate_lies(tuning):
    better, plain = bowl(-3, floor=0.5), bowl(4)
    assert contest(Lab(plain, better), tuning=tuning).judgement().outcome == "better"
    assert contest(Lab(better, plain), tuning=tuning).judgement().outcome == "worse"


def test_a_rescaled_rate_wins_under_v1s_rule_and_not_under_the_default():
    lab = Lab(bowl(4), bowl(1.5))
    under_v1 = contest(lab, protocol="v1", seeds=8).judgement()
    assert under_v1.comparison.verdict == "idea better (significant)"
    assert under_v1.outcome == "inconclusive"
    assert contest(lab).judgement().leader is None


def test_a_gain_over_a_baseline_on_the_edge_counts_only_if_allowed():
    lab = Lab(bowl(40), bowl())
    assert contest(lab).judgement().outcome == "inconclusive"
    assert (
        contest(lab, criteria=replace(LOWER, allow=["grid_edge"])).judgement().outcome == "better"
    )


def test_later_findings_count_in_that_judgement_alone():
    held = contest(Lab(bowl(), bowl(floor=0.5)))
    assert held.judgement([finding("collapsed", "", bars=["idea"])]).outcome == "inconclusive"
    assert held.judgement().outcome == "better"


def test_an_idea_that_diverges_on_one_seed_keeps_that_seed_and_cannot_win():
    def fragile(cfg, seed, draw):
        return math.nan if seed == 3 else bowl(floor=0.1)(cfg, seed, draw)

    judgement = contest(Lab(bowl(), fragile)).judgement()
    assert (judgement.leader, judgement.outcome) == ("idea", "inconclusive")
    assert (judgement.comparison.n_pairs, codes(judgement)) == (16, [("diverged", "idea")])


def unequal_contest(richer, poorer, *, score, plain, redrawn, direction="lower", jitter=0.0):
    """The richer arm has two trials. The poorer scores `plain`, or `redrawn` on its second."""
    sign = 1 if direction == "lower" else -1

    def scores(role, level, seed):
        return sign * level, sign * (level + jitter * noise(role, seed))

    methods = {
        richer: lambda cfg, seed, draw: scores(richer, score, seed),
        poorer: lambda cfg, seed, draw: scores(poorer, redrawn if draw else plain, seed),
    }
    spaces = {richer: {"rank": choice(1, 2)}, poorer: {"depth": 1}}
    criteria = Criteria(direction=direction, allow=["untuned_baseline"])
    return contest(Lab(methods["baseline"], methods["idea"]), spaces, criteria)


@pytest.mark.parametrize("direction", ["lower", "higher"])
@pytest.mark.parametrize(("richer", "poorer"), RICHER_AND_POORER)
class TestUnequalTrials:
    def test_the_richer_arm_wins_against_the_other_topped_up(self, richer, poorer, direction):
        held = unequal_contest(richer, poorer, score=1, plain=5, redrawn=3, direction=direction)
        assert (held.topped_up, held.judgement().outcome) == (poorer, WIN[richer])
        assert abs(held.judgement().comparison.delta_mean) == 2

    def test_it_loses_only_to_the_other_plain(self, richer, poorer, direction):
        held = unequal_contest(richer, poorer, score=6, plain=5, redrawn=3, direction=direction)
        assert (held.topped_up, held.judgement().outcome) == (None, WIN[poorer])
        assert abs(held.judgement().comparison.delta_mean) == 1

    def test_between_the_two_nobody_wins(self, richer, poorer, direction):
        held = unequal_contest(richer, poorer, score=4, plain=5, redrawn=3, direction=direction)
        assert held.judgement().outcome == "inconclusive"
        assert ("unequal_tuning", poorer) in codes(held.judgement())

    def test_an_extra_that_does_nothing_is_equivalent(self, richer, poorer, direction):
        held = unequal_contest(richer, poorer, score=5, plain=5, redrawn=3, direction=direction)
        assert held.judgement().outcome == "equivalent"


@pytest.mark.parametrize(("richer", "poorer"), RICHER_AND_POORER)
@pytest.mark.parametrize("score", [3.5, 8.5])
def test_a_looser_threshold_turns_no_lead_by_trials_into_a_win(richer, poorer, score):
    """Holm's correction judges a finished contest again, at a larger alpha."""
    held = unequal_contest(richer, poorer, score=score, plain=9, redrawn=3, jitter=1)
    loose = replace(held, criteria=replace(held.criteria, alpha=0.49)).judgement()
    assert loose.leader == (poorer if score == 3.5 else richer)
    assert loose.outcome == "inconclusive"


def test_an_extra_that_only_makes_the_rates_grid_finer_gains_nothing():
    def finer(cfg, seed, draw):
        return bowl()({"lr": cfg["lr"] * 2 ** (cfg["third"] / 3)}, seed, draw)

    spaces = {"baseline": {"lr": RATE}, "idea": {"lr": RATE, "third": choice(0, 1, 2)}}
    held = contest(Lab(bowl(), finer), spaces, seeds=32)
    assert held.tuned.selections["idea"].val.mean() < held.tuned.selections["baseline"].val.mean()
    assert held.selections["idea"].val == pytest.approx(held.selections["baseline"].val)


def differences(*signs, size=1.0, budget=math.inf):
    """Arms that differ by `size`, with the seeds' signs in a cycle. Negative favours the idea."""
    return Lab(
        lambda cfg, seed, draw: 10.0,
        lambda cfg, seed, draw: 10.0 + size * signs[seed % len(signs)],
        budget,
    )


@pytest.mark.parametrize(
    ("signs", "seeds", "outcome"),
    [
        ([-1], 8, "better"),
        ([1], 8, "worse"),
        ([0], 8, "equivalent"),
        ([1] + [-1] * 15, 16, "better"),  # p is 0.07 on 8 seeds, then 0.0005
        ([1] * 3 + [-1] * 21, 24, "better"),  # p is 0.021 on 16 seeds: not enough
        ([1, -1] * 9 + [-1] * 14, 32, "better"),  # p is 0.020, which the last look accepts
        ([1, -1] * 10 + [-1] * 12, 32, "inconclusive"),  # p is 0.050
        ([1, -1], 32, "inconclusive"),
    ],
)
def test_automatic_seeds_stop_at_the_first_look_that_decides(signs, seeds, outcome):
    lab = differences(*signs)
    held = contest(lab, FIXED, seeds="auto")
    assert (lab.seeds("idea"), held.judgement().outcome) == (list(range(seeds)), outcome)
    assert held.criteria.alpha == pytest.approx(0.035 if seeds == 32 else 0.01)


def test_automatic_seeds_stop_once_the_difference_is_within_the_margin():
    criteria = Criteria(direction="lower", margin=0.05)
    held = contest(differences(1, -1, size=0.1), FIXED, criteria, seeds="auto")
    assert (len(held.tuned.seeds), held.judgement().outcome) == (8, "equivalent")


def test_when_the_budget_ends_the_last_whole_look_stands_at_its_own_threshold():
    held = contest(differences(1, -1, budget=2 * 20), FIXED, seeds="auto")
    assert (len(held.tuned.seeds), held.criteria.alpha) == (16, pytest.approx(0.01))
    with pytest.raises(BudgetSpent):
        contest(differences(1, -1, budget=2 * 7), FIXED, seeds="auto")


def test_a_look_whose_search_was_cut_short_gives_way_to_the_one_before():
    def idea(cfg, seed, draw):
        return bowl()(cfg, seed, draw) + (-1) ** seed

    held = contest(Lab(bowl(), idea, budget=2 * (5 * 8 + 3 * 8)), seeds="auto")
    assert (len(held.tuned.seeds), held.tuned.cut_short) == (8, False)
