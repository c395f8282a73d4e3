import math

import pytest
from score_surfaces import BOTH_TUNED, RATE, Lab, bowl

from fairtrial.core.space import choice, log
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.grid import Grid
from fairtrial.tuning.search import MOST_LINES, Edge, search

SEEDS = range(8)


def searched(lab, spaces=BOTH_TUNED, direction="lower"):
    return search({role: Grid(space) for role, space in spaces.items()}, SEEDS, lab, direction)


def span(found, role="baseline", axis=0):
    steps = sorted({point.steps[axis] for point in found.sweeps[role].points})
    assert steps == list(range(steps[0], steps[-1] + 1))
    return steps[0], steps[-1]


@pytest.mark.parametrize(("optimum", "expected"), [(0, (-2, 2)), (5, (-1, 7)), (-4, (-6, 1))])
def test_the_search_grows_until_the_best_is_two_steps_inside(optimum, expected):
    found = searched(Lab(bowl(optimum)))
    assert span(found) == expected
    assert found.sweeps["baseline"].best.steps == (optimum,)
    assert (found.edges, found.cut_short) == ([], False)


def test_higher_scores_can_be_the_better_ones():
    found = searched(Lab(lambda *run: -bowl(3)(*run)), direction="higher")
    assert found.sweeps["idea"].best.steps == (3,)


def test_the_search_starts_by_covering_the_declared_range():
    lab = Lab(bowl())
    assert span(searched(lab, {"baseline": {"lr": log(1 / 20, 20)}})) == (-5, 5)


def test_both_arms_and_all_seeds_share_one_range():
    lab = Lab(bowl(-2), bowl(3))
    found = searched(lab)
    assert span(found) == span(found, "idea") == (-4, 5)
    for seed in SEEDS:
        assert lab.steps("baseline", seed) == lab.steps("idea", seed)
        assert len(lab.steps("idea", seed)) == 10


def test_arms_keep_their_own_centres_and_get_equally_many_points():
    lab = Lab(bowl(), bowl(10))
    found = searched(lab, {"baseline": {"lr": RATE}, "idea": {"lr": log(2**7, 2**13)}})
    assert span(found) == span(found, "idea") == (-3, 3)
    assert lab.steps("idea", 0) == pytest.approx([10 + step for step in lab.steps("baseline", 0)])


def test_one_seeds_luck_and_the_test_scores_steer_nothing():
    def method(cfg, seed, draw):
        return (-1e6 * cfg["lr"] if seed == 0 else bowl()(cfg, seed, draw)), cfg["lr"]

    assert span(searched(Lab(method))) == (-2, 2)


@pytest.mark.parametrize(("optimum", "end"), [(40, "highest"), (-40, "lowest")])
def test_the_search_stops_at_fourteen_points_and_names_the_edge(optimum, end):
    found = searched(Lab(bowl(optimum), bowl()))
    assert len(found.sweeps["baseline"].points) == len(found.sweeps["idea"].points) == 14
    assert found.edges == [Edge("baseline", "lr", end)]


def test_the_search_leaves_a_range_in_which_every_run_diverges():
    def method(cfg, seed, draw):
        return math.nan if cfg["lr"] > 2**-3.5 else bowl(-5)(cfg, seed, draw)

    found = searched(Lab(method))
    assert found.sweeps["baseline"].best.steps == (-5,)
    assert found.edges == []


@pytest.mark.parametrize(
    ("optimum", "limit", "expected"), [(9, {"max": 8}, (-1, 4)), (-9, {"min": 1 / 8}, (-4, 1))]
)
def test_a_hard_limit_ends_the_search_once_every_seed_has_tried_it(optimum, limit, expected):
    lab = Lab(bowl(optimum))
    found = searched(lab, {"baseline": {"lr": log(0.5, 2, **limit)}})
    assert (span(found), found.edges) == (expected, [])
    assert all(max(map(abs, lab.steps("baseline", seed))) == 3 for seed in SEEDS)


def test_each_log_range_extends_by_itself_on_a_full_grid():
    space = {"decay": RATE, "lr": RATE}
    found = searched(Lab(bowl(2, decay=-3)), {"baseline": space, "idea": space})
    assert (span(found), span(found, axis=1)) == ((-1, 4), (-5, 1))
    assert len(found.sweeps["idea"].points) == 6 * 7
    assert found.sweeps["idea"].best.steps == (2, -3)


def test_a_grid_that_is_too_large_is_sampled_alike_for_both_arms():
    space = {"lr": RATE, "a": choice(*range(4)), "b": choice(*range(5)), "c": choice(0, 1)}
    lab = Lab(bowl(3))
    found = searched(lab, {"baseline": space, "idea": space})
    points = found.sweeps["baseline"].points
    lines = {point.choices for point in points}
    assert MOST_LINES // 2 < len(lines) <= MOST_LINES
    assert [set(values) for values in zip(*lines, strict=True)] == [
        set(range(count)) for count in (4, 5, 2)
    ]
    assert len(points) == len(set(points)) == 7 * len(lines)  # each with every rate
    assert found.sweeps["idea"].points == points


def test_a_sampled_grid_still_follows_each_range_to_its_best_value():
    space = dict.fromkeys(("lr", "a", "b", "c"), RATE)
    found = searched(Lab(bowl(0, a=4, b=0, c=0)), {"baseline": space})
    assert found.sweeps["baseline"].best.steps[:2] == (0, 4)
    assert (span(found, axis=1), found.edges) == ((-1, 6), [])
    assert len(found.sweeps["baseline"].points) < 5 * 8 * 5 * 5 / 4


def test_choices_alone_are_all_tried():
    lab = Lab(lambda cfg, seed, draw: abs(cfg["rank"] - 19.0))
    found = searched(lab, {"baseline": {"rank": choice(*range(25))}})
    assert len(lab.cfgs("baseline", 0)) == 25
    assert found.sweeps["baseline"].best.choices == (19,)


def test_a_spent_budget_leaves_the_last_whole_search_with_its_edges():
    found = searched(Lab(bowl(5), budget=2 * 4 * len(SEEDS) + 3))
    assert found.cut_short
    assert span(found) == span(found, "idea") == (-1, 2)
    assert {edge.role for edge in found.edges} == {"baseline", "idea"}


def test_a_budget_below_the_first_points_is_an_error():
    with pytest.raises(BudgetSpent):
        searched(Lab(bowl(), budget=5))
