"""Ways in which a placebo could win, or a real gain be blocked, under both designs."""

import math
from statistics import median

import pytest
import score_surfaces
from score_surfaces import RATE, Lab, bowl, less, noise, noisy

from fairtrial.core.space import choice, integer, linear, log
from fairtrial.tuning.strategy import TUNING_SEEDS_START

both_strategies = pytest.mark.parametrize("tuning", ["adaptive", "per-seed"])


def contest(tuning, baseline, idea, space=None, idea_space=None, seeds=8, **design):
    space = {"lr": RATE, **(space or {})}
    spaces = {"baseline": space, "idea": {**space, **(idea_space or {})}}
    return score_surfaces.contest(Lab(baseline, idea), spaces, tuning=tuning, seeds=seeds, **design)


def with_noise(baseline, idea):
    return noisy(baseline, sigma=0.001), noisy(idea, "idea", sigma=0.001)


def blocks(judgement):
    return {it.code for it in judgement.findings if "idea" in it.bars}


def times(method, key, factor):
    return lambda cfg, *run: method({**cfg, key: cfg[key] * factor}, *run)


@both_strategies
@pytest.mark.parametrize(
    ("values", "best", "factor", "code"),
    [
        ((8, 16, 32), 256, 2, "grid_edge"),
        ((0.001, 0.01, 0.1, 1), 0.03, 3, "untuned_baseline"),
        ((8, 16, 32, 64), 22, 1.375, "within_tuning_noise"),
    ],
)
def test_the_ends_and_gaps_of_any_list_of_numbers_are_checked(tuning, values, best, factor, code):
    method = bowl(size=math.log2(best))
    judgement = contest(
        tuning, *with_noise(method, times(method, "size", factor)), {"size": choice(*values)}
    )
    assert judgement.difference.leader_as_trained == "idea"
    assert code in blocks(judgement)


@both_strategies
@pytest.mark.parametrize(
    ("entry", "cost"),
    [
        (choice(8, 16, 32, 64), lambda size: math.log2(size / 16) ** 2),
        (choice(1, 100), lambda size: 0),
        (choice(0, 0.1), lambda size: size),
        (choice(0, 1), lambda size: -size),
        (choice(False, True), lambda size: -size),
        (choice(None, 8, 16), lambda size: size or 0),
        (linear(0, 0.4), lambda size: size),
        (integer(1, 5), lambda size: size),
        (log(0.5, 2), lambda size: size / 10),  # best at 0, which the search never reaches
    ],
)
def test_a_real_gain_wins_where_nothing_better_can_lie_beyond(tuning, entry, cost):
    def method(cfg, seed, draw):
        return bowl()(cfg, seed, draw) + cost(cfg["size"])

    # A list cannot be refined, so the gain must exceed what a step in it costs.
    judgement = contest(tuning, method, less(method, 1.5), {"size": entry})
    assert (judgement.outcome, blocks(judgement)) == ("better", set())


@both_strategies
@pytest.mark.parametrize(
    ("values", "best", "code"),
    [
        ((None, 8, 16, 32), 256, "grid_edge"),
        ((8, 16, 32, math.inf), 256, "grid_edge"),
        (("8", "16", "32"), 256, "grid_edge"),
        (("auto", "1e-3", "1e-2", "1e-1"), 0.02, "untuned_baseline"),
        (("8", "16", "32", "64"), 22, "within_tuning_noise"),
        ((None, 8, 16, 32, 64), 22, "within_tuning_noise"),
    ],
)
def test_numbers_are_checked_as_text_and_among_other_values(tuning, values, best, code):
    def sized(factor):
        def method(cfg, *run):
            size = 1e6 if cfg["size"] in (None, "auto", math.inf) else float(cfg["size"]) * factor
            return bowl(size=math.log2(best))({**cfg, "size": size}, *run)

        return method

    factor = 1.375 if code == "within_tuning_noise" else 2
    judgement = contest(tuning, *with_noise(sized(1), sized(factor)), {"size": choice(*values)})
    assert judgement.difference.leader_as_trained == "idea"
    assert code in blocks(judgement)


@both_strategies
@pytest.mark.parametrize("entry", [integer(2, 8), linear(1, 9, min=1)], ids=repr)
def test_a_search_in_equal_steps_does_not_stall_in_noise_far_from_the_best(tuning, entry):
    def method(cfg, seed, draw):
        gentle = 0.02 * math.log2(cfg["size"] / 128) ** 2
        return bowl()(cfg, seed, draw) / 50 + gentle + 0.004 * noise(seed, cfg["lr"], cfg["size"])

    judgement = contest(tuning, method, times(method, "size", 2), {"size": entry})
    assert 64 < median(it.cfg["size"] for it in judgement.table.baseline.records) < 256
    assert judgement.outcome != "better"


def test_an_arm_with_more_distinct_runs_does_not_win_by_its_lucky_picks():
    def varied(cfg, seed, draw):
        return 1 + bowl()(cfg, seed, draw) / 500 + 0.05 * noise(seed, cfg["lr"])

    def steady(cfg, seed, draw):
        return 1 + bowl()(cfg, seed, draw) / 500 + 0.05 * noise(seed)

    judgement = contest("per-seed", steady, varied, seeds=16)
    assert (judgement.difference.leader_as_trained, blocks(judgement)) == (
        "idea",
        {"within_tuning_noise"},
    )
    assert contest("per-seed", steady, less(varied, 0.2), seeds=16).outcome == "better"


@both_strategies
def test_the_gain_left_past_a_flattened_end_is_no_win(tuning):
    def method(cfg, seed, draw):
        return bowl()(cfg, seed, draw) + cfg["decay"] / 10

    judgement = contest(tuning, method, times(method, "decay", 0), {"decay": RATE}, seeds=16)
    assert judgement.outcome != "better"


@both_strategies
def test_a_region_where_every_run_fails_alike_is_left(tuning):
    def method(cfg, seed, draw):
        return min(bowl(-7)(cfg, seed, draw), 8) + 0.05 * noise(seed, cfg["lr"])

    judgement = contest(tuning, method, times(method, "lr", 1 / 100))
    assert all(it.val < 1.5 for it in judgement.table.baseline.records)
    assert judgement.outcome == "inconclusive"


@both_strategies
@pytest.mark.parametrize(
    "shape", [abs, lambda miss: miss**2, lambda miss: -miss if miss < 0 else math.nan]
)
@pytest.mark.parametrize("power", [0.5, 0.01])
def test_a_finer_grid_is_no_gain_whatever_the_shape(tuning, shape, power):
    def method(cfg, seed, draw):
        return 1 + shape(math.log2(cfg["lr"]) - 0.3)

    def finer(cfg, seed, draw):
        return method({"lr": 2 ** (0.3 + power * (math.log2(cfg["lr"]) - 0.3))}, seed, draw)

    assert contest(tuning, *with_noise(method, finer), seeds=16).outcome == "inconclusive"
    assert contest(tuning, *with_noise(method, less(finer, 0.9)), seeds=16).outcome == "better"


@both_strategies
def test_a_gain_far_smaller_than_a_step_costs_is_found_by_refining(tuning):
    judgement = contest(tuning, *with_noise(bowl(0.3), less(bowl(0.3), 0.02)))
    assert judgement.outcome == "better"
    assert 0 < judgement.table.baseline.allowance < 0.02


def test_the_luck_of_having_more_good_points_is_no_gain():
    def lucky(curvature):
        def method(cfg, seed, draw):
            score = curvature * math.log2(cfg["lr"]) ** 2 + noise(seed, cfg["lr"], curvature)
            return score, score + 0.01

        return method

    judgement = contest("per-seed", lucky(0.3), lucky(0.02), seeds=64)
    assert (judgement.difference.leader_as_trained, blocks(judgement)) == (
        "idea",
        {"within_tuning_noise"},
    )
    assert judgement.comparison.p_value > 0.05


def test_a_gain_over_picks_that_noise_misled_is_no_gain():
    def misled(cfg, seed, draw):
        far = math.log2(cfg["lr"]) > 0.5
        val = 0.0 if far and seed == TUNING_SEEDS_START else 1 + abs(math.log2(cfg["lr"]))
        return val, 1 + far + noise(seed, cfg["lr"]) / 100

    judgement = contest("adaptive", misled, lambda cfg, seed, draw: (1.0, 1 + noise(seed) / 100))
    assert judgement.outcome != "better"


def test_a_sampled_grid_cannot_be_beaten_but_can_win():
    wide = {"decay": RATE, "scale": RATE}
    method = bowl(decay=0, scale=0)
    judgement = contest("per-seed", less(method, 0), less(method, 50), wide, seeds=6)
    assert "sampled_grid" in blocks(judgement)
    assert "sampled_grid" not in blocks(contest("per-seed", bowl(), less(method, 50), None, wide))
    assert contest("adaptive", method, less(method, 50), wide).outcome == "better"


@both_strategies
@pytest.mark.parametrize(("failing", "outcome"), [({3}, "better"), (set(), "inconclusive")])
def test_failures_bar_the_idea_only_if_the_baseline_has_fewer(tuning, failing, outcome):
    def fragile(method, seeds):
        return lambda cfg, seed, draw: math.nan if seed in seeds else method(cfg, seed, draw)

    judgement = contest(
        tuning, fragile(bowl(), failing), fragile(bowl(floor=0.1), {9}), seeds=16, all_seeds=True
    )
    assert judgement.outcome == outcome


@pytest.mark.parametrize(
    ("values", "outcome"), [((1, 2, 4), "inconclusive"), ((8, 16, 32), "worse")]
)
def test_an_idea_at_the_end_of_its_list_is_not_worse(values, outcome):
    idea = bowl(floor=9, rank=4)
    judgement = contest("adaptive", bowl(), idea, None, {"rank": choice(*values)}, all_seeds=True)
    assert judgement.outcome == outcome


@both_strategies
@pytest.mark.parametrize("steepness", [2, 18])
def test_a_copy_with_a_flatter_bottom_does_not_win(tuning, steepness):
    """A doubling costs `steepness` times the noise, and the copy is at its best within half one."""

    def method(best, flat):
        def loss(cfg, seed, draw):
            miss = abs(math.log2(cfg["lr"]) - best)
            return 1 + 0.01 * steepness * (max(2 * miss - 1, 0) if flat else miss) ** 2

        return noisy(loss, f"{best} {flat}")

    optima = [2 * noise(trial) for trial in range(12)]
    trials = [contest(tuning, method(it, False), method(it, True), seeds=None) for it in optima]
    assert sum(it.outcome == "better" for it in trials) <= 1
