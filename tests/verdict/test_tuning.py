import math

import pytest
from run_tables import raised
from score_surfaces import RATE, Lab, bowl, contest, noise, strategy_for

from fairtrial.core.space import choice, log
from fairtrial.tuning.strategy import tune_and_compare
from fairtrial.verdict.assess import findings_in

TUNED = {"lr": RATE}
CUT_SHORT = [("budget_spent", "idea"), ("budget_spent", "baseline")]
CLOSE_RATES = {"lr": choice(0.25, 0.5, 1, 2, 4)}


def findings(lab, baseline=TUNED, idea=TUNED, **design):
    judgement = contest(lab, {"baseline": baseline, "idea": idea}, seeds=8, **design)
    return findings_in(judgement.table, judgement.criteria)


def bars(*arguments, **design):
    return [(found.code, *found.bars) for found in findings(*arguments, **design)]


@pytest.mark.parametrize("tuning", ["per-seed", "adaptive"])
@pytest.mark.parametrize("idea", [TUNED, {"lr": RATE, "rank": choice(1, 2)}])
def test_sound_tuning_bars_nothing(tuning, idea):
    assert bars(Lab(bowl(3), bowl(-2)), TUNED, idea, tuning=tuning) == []


def test_an_arm_on_the_edge_keeps_the_other_from_winning():
    assert bars(Lab(bowl(40), bowl())) == [("grid_edge", "idea")]
    assert bars(Lab(bowl(), bowl(-40))) == [("grid_edge", "baseline")]
    (found,) = findings(Lab(bowl(40), bowl()))
    assert "is at or next to the highest value searched (0.25 to" in found.message


def test_an_edge_that_the_budget_left_says_so():
    assert bars(Lab(bowl(9), budget=130)) == CUT_SHORT


def test_listed_rates_have_edges_and_leave_tuning_luck_out():
    assert bars(Lab(bowl()), CLOSE_RATES, CLOSE_RATES) == [("tuning_not_covered",)]
    assert ("grid_edge", "idea") in bars(Lab(bowl(5), bowl()), CLOSE_RATES, CLOSE_RATES)
    assert ("grid_edge", "baseline") in bars(Lab(bowl(), bowl(-5)), CLOSE_RATES, CLOSE_RATES)


def ignores_its_rate(cfg, seed, draw):
    return 1 + noise(seed)


@pytest.mark.parametrize(
    ("method", "baseline", "evidence"),
    [
        (bowl(), {"lr": 0.3}, "its lr is fixed at 0.3"),
        (bowl(), {"lr": choice(0.3)}, "its lr is fixed at 0.3"),
        (ignores_its_rate, {"depth": 2}, "only the idea has something to tune"),
        (bowl(6), {"lr": log(0.5, 2, max=5)}, "hard limit 5"),
        (bowl(-6), {"lr": log(0.5, 2, min=0.2)}, "hard limit 0.2"),
        (bowl(0, decay=6), {"lr": RATE, "decay": log(0.5, 2, max=4)}, "best decay sits on"),
        (bowl(), {"lr": choice(0.1, 1, 2)}, "a gap of x10"),
    ],
)
def test_an_untuned_baseline_cannot_be_beaten(method, baseline, evidence):
    (found,) = (it for it in findings(Lab(method, bowl()), baseline) if it.severity == "blocks")
    assert (found.code, found.bars) == ("untuned_baseline", ["idea"])
    assert evidence in found.message


def test_limits_and_fixed_rates_that_do_not_hold_the_baseline_back_are_fine():
    assert bars(Lab(bowl()), {"lr": log(0.5, 2, max=3)}) == []
    assert bars(Lab(bowl(6)), TUNED, {"lr": log(0.5, 2, max=5)}) == []
    assert bars(Lab(bowl()), TUNED, {"lr": 0.3}) == []


@pytest.mark.parametrize(("optimum", "is_pinned"), [(1, False), (6, True)])
def test_under_adaptive_tuning_a_best_value_just_inside_a_limit_is_not_on_it(optimum, is_pinned):
    found = bars(Lab(bowl(optimum)), {"lr": log(0.5, 2, max=2.5)}, tuning="adaptive")
    assert (("untuned_baseline", "idea") in found) == is_pinned


def test_a_solved_task_is_neither_an_inert_rate_nor_a_leak():
    assert bars(Lab(lambda *run: (0.0, 0.0))) == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("score", [math.nan, math.inf])
def test_diverged_runs_are_neither_an_inert_rate_nor_a_leak(score):
    codes = {code for code, *_ in bars(Lab(lambda *run: (score, score)))}
    assert codes == {"grid_edge"}


def leaky(cfg, seed, draw):
    return (bowl()(cfg, seed, draw),) * 2


def test_choosing_on_the_test_score_bars_the_arm_that_does():
    assert bars(Lab(bowl(), leaky)) == [("selection_leak", "idea")]
    assert bars(Lab(leaky)) == [("selection_leak", "baseline", "idea")]


def test_one_score_is_no_leak_where_other_seeds_choose_or_nothing_is_chosen():
    assert bars(Lab(leaky), tuning="adaptive") == bars(Lab(leaky, one_score=True)) == []
    one_score = Lab(lambda cfg, seed, draw: (noise(seed),) * 2)
    assert bars(one_score, {"depth": 2}, {"depth": 3}) == [("tuning_not_covered",)]


def test_an_arm_whose_extra_trials_were_not_matched_cannot_win():
    richer = {"lr": RATE, "rank": choice(1, 2)}
    for spaces in ({"baseline": TUNED, "idea": richer}, {"baseline": richer, "idea": TUNED}):
        judgement = tune_and_compare(strategy_for(seeds=8), spaces, Lab(bowl(), budget=15 * 8))
        assert raised(judgement)[:2] == CUT_SHORT


def test_v1_earns_its_findings():
    assert bars(Lab(bowl(5), bowl()), tuning="fixed-grid") == [
        ("grid_edge", "idea"),
        ("selection_leak", "baseline", "idea"),
        ("unequal_tuning", "idea"),
        ("tuning_not_covered",),
    ]
