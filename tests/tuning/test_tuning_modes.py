import math
from collections import Counter

import numpy as np
import pytest
from fairtrial.tuning.design import Design
from fairtrial.tuning.tuned import TUNING_SEEDS_START
from score_surfaces import BOTH_TUNED, RATE, Lab, bowl, noise

from fairtrial.core.space import choice, log
from fairtrial.tuning.search import Edge

SEEDS = list(range(20, 28))


def tuned_by(lab, spaces=BOTH_TUNED, direction="lower", **design):
    return Design(first_seed=SEEDS[0], **design).tune(spaces, len(SEEDS), lab, direction)


def noisy(cfg, seed, draw):
    score = bowl(2)(cfg, seed, draw)
    return score + noise("val", cfg["lr"], seed, draw), score + noise("test", cfg["lr"], seed, draw)


def test_a_seeds_score_is_the_test_score_of_its_best_run_on_validation():
    lab = Lab(noisy)
    tuned = tuned_by(lab)
    runs = [[lab.scores("idea", cfg, seed) for cfg in lab.cfgs("idea", seed)] for seed in SEEDS]
    assert tuned.selections["idea"].test.tolist() == [min(each)[1] for each in runs]
    assert len(set(tuned.selections["idea"].points)) > 1
    assert (tuned.strategy_name, tuned.top_up, lab.seeds("idea")) == ("per-seed", None, SEEDS)


@pytest.mark.parametrize("tuning", ["per-seed", "pilot", "once"])
def test_with_nothing_to_tune_each_arm_runs_once_on_each_seed(tuning):
    lab, space = Lab(bowl()), {"lr": 1.0, "rank": choice(4)}
    assert tuned_by(lab, {"baseline": space, "idea": space}, tuning=tuning).strategy_name == "none"
    assert len(lab.runs) == 2 * len(SEEDS)


@pytest.mark.parametrize(("fewer", "more"), [("baseline", "idea"), ("idea", "baseline")])
def test_the_arm_with_fewer_trials_is_topped_up_with_redraws(fewer, more):
    lab = Lab(noisy)
    tuned = tuned_by(lab, {fewer: {"lr": RATE}, more: {"lr": RATE, "rank": choice(1, 2, 3)}})
    plain, topped = tuned.sweeps[fewer], tuned.full_sweep(fewer)
    assert tuned.top_up.role == fewer
    assert Counter(point.draw for point in topped.points) == dict.fromkeys(
        range(3), len(plain.points)
    )
    assert len(lab.cfgs(fewer, SEEDS[0])) == len(lab.cfgs(more, SEEDS[0]))
    assert np.diff(lab.steps(fewer, SEEDS[0])) == pytest.approx(1 / 3)
    assert not any(point.draw for point in tuned.selections[fewer].points)
    assert tuned.top_up.selection.val.tolist() == topped.val.min(axis=0).tolist()
    assert tuned.top_up.selection.val.mean() < tuned.selections[fewer].val.mean()


def test_a_partial_top_up_goes_to_the_best_points():
    spaces = {"baseline": {"lr": RATE}, "idea": {"lr": 1.0, "rank": choice(*range(8))}}
    tuned = tuned_by(Lab(bowl(3)), spaces)
    redraws = tuned.top_up.sweep.points[len(tuned.sweeps["baseline"].points) :]
    assert [(point.steps, point.draw) for point in redraws] == [((2.5,), 1)]


def test_a_top_up_beyond_the_budget_is_left_out_and_said_to_be():
    spaces = {"baseline": {"lr": RATE}, "idea": {"lr": RATE, "rank": choice(1, 2)}}
    tuned = tuned_by(Lab(bowl(), budget=15 * len(SEEDS)), spaces)
    assert (tuned.top_up, tuned.cut_short, list(tuned.edges)) == (None, True, [])


def test_once_tunes_on_four_other_seeds_and_runs_one_configuration():
    lab = Lab(bowl(3), bowl(-1))
    tuned = tuned_by(lab, tuning="once")
    tuning_seeds = [TUNING_SEEDS_START + seed for seed in SEEDS[:4]]
    assert lab.seeds("baseline") == lab.seeds("idea") == SEEDS + tuning_seeds
    assert lab.steps("baseline", tuning_seeds[0]) == list(range(-3, 6))
    for role, rate in (("baseline", 8), ("idea", 0.5)):
        assert [lab.cfgs(role, seed) for seed in SEEDS] == [[{"lr": rate}]] * len(SEEDS)
        expected = [lab.scores(role, {"lr": rate}, seed)[1] for seed in SEEDS]
        assert tuned.selections[role].test.tolist() == expected


def test_once_scores_a_topped_up_arm_at_its_best_redraw():
    spaces = {"baseline": {"lr": RATE}, "idea": {"lr": RATE, "rank": choice(1, 2)}}
    top_up = tuned_by(Lab(bowl(0.45)), spaces, tuning="once").top_up
    assert {(point.steps, point.draw) for point in top_up.selection.points} == {((0.5,), 1)}
    assert top_up.selection.val == pytest.approx(1 + 0.05**2)


def test_a_pilot_centres_each_arm_and_then_each_seed_tries_three_shifted_points():
    lab = Lab(bowl(4), bowl(-2))
    tuned = tuned_by(lab, tuning="pilot")
    assert lab.seeds("idea") == SEEDS + [TUNING_SEEDS_START + seed for seed in SEEDS[:2]]
    for role, optimum in (("baseline", 4), ("idea", -2)):
        steps = np.array([lab.steps(role, seed) for seed in SEEDS])
        assert (np.round(steps) == [optimum - 1, optimum, optimum + 1]).all()
        assert len(np.unique(steps)) == steps.size
    assert list(tuned.seeds) == SEEDS


def test_a_misleading_pilot_is_corrected_for_all_seeds():
    lab = Lab(lambda cfg, seed, draw: bowl(3 if seed in SEEDS else 0)(cfg, seed, draw))
    assert tuned_by(lab, tuning="pilot").edges == []
    for seed in SEEDS:
        assert np.round(lab.steps("idea", seed)).tolist() == list(range(-1, 5))


def test_v1_tries_one_fixed_grid_and_the_baseline_on_four_seeds():
    lab = Lab(bowl(5), bowl(-5))
    tuned = tuned_by(lab, protocol="v1")
    assert [len(lab.cfgs("baseline", seed)) for seed in SEEDS] == [3] * 4 + [1] * 4
    assert [lab.steps("idea", seed) for seed in SEEDS] == [[-1, 0, 1]] * 8
    assert tuned.edges == [Edge("baseline", "lr", "highest"), Edge("idea", "lr", "lowest")]


def test_v1_gives_both_arms_every_declared_value():
    lab = Lab(bowl())
    tuned_by(lab, {"baseline": {"lr": RATE}, "idea": {"lr": log(2, 18)}}, protocol="v1")
    for role in ("baseline", "idea"):
        assert [cfg["lr"] for cfg in lab.cfgs(role, SEEDS[0])] == [0.5, 1, 2, 6, 18]


@pytest.mark.parametrize(("direction", "rate"), [("lower", 1), ("higher", 2)])
def test_v1_chooses_on_the_test_score_and_never_a_diverged_point(direction, rate):
    def method(cfg, seed, draw):
        return -cfg["lr"], math.nan if (cfg["lr"], seed) == (0.5, SEEDS[0]) else cfg["lr"]

    tuned = tuned_by(Lab(method), direction=direction, protocol="v1")
    assert tuned.selections["idea"].test.tolist() == [rate] * len(SEEDS)
