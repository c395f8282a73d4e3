import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from score_surfaces import LOWER, RATE, Lab, bowl, contest, less, noise, noisy

from fairtrial.core.space import choice
from fairtrial.verdict.assess import assess
from fairtrial.verdict.criteria import Criteria

SEEDS = list(range(20, 28))
ON_SEEDS = {"first_seed": SEEDS[0], "seeds": len(SEEDS)}
FIXED = {"baseline": {"depth": 1}, "idea": {"depth": 2}}
WIN = {"idea": "better", "baseline": "worse"}
RICHER_AND_POORER = [("idea", "baseline"), ("baseline", "idea")]


def codes(judgement):
    return [(it.code, *it.bars) for it in judgement.findings if it.severity == "blocks"]


def topped_up(judgement):
    return next((role for role, arm in judgement.table.arms.items() if arm.search.topped_up), None)


def test_a_seeds_score_is_the_test_score_of_its_best_run_on_validation():
    lab = Lab(noisy(bowl(2), sigma=1))
    table = contest(lab, **ON_SEEDS).table
    runs = [[lab.scores("idea", cfg, seed) for cfg in lab.cfgs("idea", seed)] for seed in SEEDS]
    assert table.idea.scores.tolist() == [min(each)[1] for each in runs]
    assert len({round(math.log2(it.cfg["lr"])) for it in table.idea.records}) > 1
    assert (table.tuning, lab.seeds("idea")) == ("per-seed", SEEDS)


def test_an_arm_with_one_score_is_not_judged_on_the_seeds_that_choose():
    lab = Lab(noisy(bowl(2), sigma=1), one_score=True)
    table = contest(lab, **ON_SEEDS).table
    assert table.one_score
    for record, choosing in zip(table.idea.records, table.idea.search.tuning_seeds, strict=True):
        assert choosing not in SEEDS
        best = min(lab.cfgs("idea", choosing), key=lambda it: lab.scores("idea", it, choosing)[1])
        assert (record.cfg, record.test) == (best, lab.scores("idea", best, record.seed)[1])


def test_with_nothing_to_tune_each_arm_runs_once_on_each_seed():
    lab, space = Lab(bowl()), {"lr": 1.0, "rank": choice(4)}
    assert contest(lab, {"baseline": space, "idea": space}).table.tuning == "none"
    assert len(lab.runs) == 2 * 16


def test_a_gain_over_a_baseline_on_the_edge_counts_only_if_allowed():
    lab = Lab(bowl(40), bowl())
    assert contest(lab).outcome == "inconclusive"
    assert contest(lab, criteria=replace(LOWER, allow=["grid_edge"])).outcome == "better"


def test_an_idea_that_diverges_on_one_seed_keeps_that_seed_and_cannot_win():
    def fragile(cfg, seed, draw):
        return math.nan if seed == 3 else bowl(floor=0.1)(cfg, seed, draw)

    judgement = contest(Lab(bowl(), fragile))
    assert (judgement.difference.leader, judgement.outcome) == ("idea", "inconclusive")
    assert (judgement.comparison.n_pairs, codes(judgement)) == (16, [("diverged", "idea")])


@pytest.mark.parametrize(("richer", "poorer"), RICHER_AND_POORER)
def test_the_arm_with_fewer_configurations_is_topped_up_with_redraws(richer, poorer):
    lab = Lab(bowl(2))
    spaces = {poorer: {"lr": RATE}, richer: {"lr": RATE, "rank": choice(1, 2, 3)}}
    arms = contest(lab, spaces, **ON_SEEDS).table.arms
    search = arms[poorer].search
    draws = Counter(it.draw for it in search.points if len(it.scores) == len(SEEDS))
    assert draws == dict.fromkeys(range(3), search.distinct_configurations)
    assert search.configurations == arms[richer].search.configurations
    assert len(lab.cfgs(poorer, SEEDS[-1])) == len(lab.cfgs(richer, SEEDS[-1]))
    assert np.diff(lab.steps(poorer, SEEDS[-1])) == pytest.approx(1 / 3)


def test_a_partial_top_up_goes_to_the_best_points():
    spaces = {"baseline": {"lr": RATE}, "idea": {"lr": 1.0, "rank": choice(*range(8))}}
    points = contest(Lab(bowl(3)), spaces).table.baseline.search.points
    assert [math.log2(it.cfg["lr"]) for it in points if it.draw] == [pytest.approx(2.5)]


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
        judgement = unequal_contest(
            richer, poorer, score=1, plain=5, redrawn=3, direction=direction
        )
        assert (topped_up(judgement), judgement.outcome) == (poorer, WIN[richer])
        assert abs(judgement.comparison.delta_mean) == 2

    def test_it_loses_only_to_the_other_plain(self, richer, poorer, direction):
        judgement = unequal_contest(
            richer, poorer, score=6, plain=5, redrawn=3, direction=direction
        )
        assert (topped_up(judgement), judgement.outcome) == (None, WIN[poorer])
        assert abs(judgement.comparison.delta_mean) == 1

    def test_between_the_two_nobody_wins(self, richer, poorer, direction):
        judgement = unequal_contest(
            richer, poorer, score=4, plain=5, redrawn=3, direction=direction
        )
        assert judgement.outcome == "inconclusive"
        assert ("unequal_tuning", poorer) in codes(judgement)

    def test_an_extra_that_does_nothing_is_equivalent(self, richer, poorer, direction):
        judgement = unequal_contest(
            richer, poorer, score=5, plain=5, redrawn=3, direction=direction
        )
        assert judgement.outcome == "equivalent"


@pytest.mark.parametrize(("richer", "poorer"), RICHER_AND_POORER)
@pytest.mark.parametrize("score", [3.5, 8.5])
def test_a_looser_threshold_turns_no_lead_by_trials_into_a_win(richer, poorer, score):
    """Holm's correction judges a finished contest again, at a larger alpha."""
    judgement = unequal_contest(richer, poorer, score=score, plain=9, redrawn=3, jitter=1)
    loose = assess(judgement.table, replace(judgement.criteria, alpha=0.49))
    assert loose.difference.leader_as_trained == (poorer if score == 3.5 else richer)
    assert loose.outcome == "inconclusive"


def test_an_extra_that_only_makes_the_rates_grid_finer_gains_nothing():
    def finer(cfg, seed, draw):
        return bowl()({"lr": cfg["lr"] * 2 ** (cfg["third"] / 3)}, seed, draw)

    spaces = {"baseline": {"lr": RATE}, "idea": {"lr": RATE, "third": choice(0, 1, 2)}}
    judgement = contest(Lab(bowl(), finer), spaces, seeds=32)
    ours, theirs = ([it.val for it in arm.records] for arm in judgement.table.arms.values())
    assert ours == pytest.approx(theirs)
    assert judgement.difference.leader is None


def test_each_halving_of_the_step_costs_two_points():
    lab = Lab(noisy(bowl(0.2), sigma=0.001), noisy(less(bowl(0.2), 0.05), "idea", sigma=0.001))
    assert contest(lab).outcome == "better"
    # The seeds share no point of the grid, since each shifts it.
    shared = set.intersection(*({*lab.steps("baseline", seed)} for seed in range(16)))
    assert sorted(shared) == pytest.approx([-0.5, -0.25, 0, 0.125, 0.25, 0.375, 0.5])


@pytest.mark.parametrize(("gain", "least", "most"), [(0.0, 2, 6), (0.015, 1, 2)])
def test_steps_get_fine_only_for_a_lead_that_could_decide(gain, least, most):
    def finer(cfg, seed, draw):
        return bowl()({"lr": cfg["lr"] ** 0.25}, seed, draw) - gain

    judgement = contest(Lab(noisy(bowl()), noisy(finer, "idea")))
    assert judgement.outcome == ("better" if gain else "inconclusive")
    assert least <= judgement.table.baseline.allowance / judgement.difference.error <= most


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
    judgement = contest(lab, FIXED, seeds="auto")
    assert (lab.seeds("idea"), judgement.outcome) == (list(range(seeds)), outcome)
    assert judgement.difference.level == pytest.approx(0.035 if seeds == 32 else 0.01)


def test_automatic_seeds_stop_once_the_difference_is_within_the_margin():
    criteria = Criteria(direction="lower", margin=0.05)
    judgement = contest(differences(1, -1, size=0.1), FIXED, criteria, seeds="auto")
    assert (len(judgement.table.seeds), judgement.outcome) == (8, "equivalent")


def test_when_the_budget_ends_the_last_whole_look_stands_at_its_own_threshold():
    judgement = contest(differences(1, -1, budget=2 * 20), FIXED, seeds="auto")
    assert (len(judgement.table.seeds), judgement.difference.level) == (16, pytest.approx(0.01))


def test_a_look_whose_search_was_cut_short_gives_way_to_the_one_before():
    def idea(cfg, seed, draw):
        return bowl()(cfg, seed, draw) + (-1) ** seed

    judgement = contest(Lab(bowl(), idea, budget=2 * (5 * 8 + 3 * 8) + 12), seeds="auto")
    assert (len(judgement.table.seeds), judgement.table.baseline.search.cut_short) == (8, False)


@pytest.mark.parametrize(
    ("budget", "tuning", "seeds"),
    [(1000, "per-seed", 16), (160, "per-seed", 10), (60, "adaptive", 3)],
)
def test_a_budget_takes_seeds_away_until_adaptive_tuning_does_better(budget, tuning, seeds):
    judgement = contest(Lab(noisy(bowl()), noisy(less(bowl(), 50), "idea"), budget))
    assert (judgement.table.tuning, len(judgement.table.seeds)) == (tuning, seeds)
    assert judgement.outcome == "better"
