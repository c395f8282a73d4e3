from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest
from run_tables import record
from score_surfaces import RATE

from fairtrial.tuning.grid import Grid, Point
from fairtrial.tuning.sweep import Sweep


def sweep_of(val, direction="lower"):
    """Rows are the steps from -1 up. A test score is its row's number."""
    val = np.array(val, dtype=float)
    points = [Point((row - 1,), ()) for row in range(len(val))]
    records = [[replace(record(row), val=it) for it in each] for row, each in enumerate(val)]
    return Sweep(Grid({"lr": RATE}), range(val.shape[1]), direction, points, records)


@pytest.mark.parametrize("seeds", [1, 4, 7])
@pytest.mark.parametrize(("direction", "sign"), [("lower", 1), ("higher", -1)])
def test_points_rank_by_their_median_validation_score(seeds, direction, sign):
    val = np.random.default_rng(seeds).lognormal(0, 2, (12, seeds))
    expected = np.argsort(sign * np.median(val, axis=1))
    assert sweep_of(val, direction).ranking.tolist() == expected.tolist()


@pytest.mark.parametrize("direction", ["lower", "higher"])
@pytest.mark.parametrize("diverged", [nan, inf, -inf])
def test_a_diverged_run_ranks_last(direction, diverged):
    sweep = sweep_of([[5, 5, 5], [diverged, diverged, 5]], direction)
    assert sweep.best.steps == (-1,)
    assert [it.test for it in sweep.each_seeds_best()] == [0, 0, 0]


def test_a_tie_goes_to_the_centre():
    assert sweep_of([[1, 1]] * 4).best.steps == (0,)


def test_where_everything_diverged_the_lowest_rate_is_best():
    assert sweep_of([[nan, nan]] * 3).best.steps == (-1,)


def test_each_seed_picks_on_validation_and_keeps_that_runs_test_score():
    selection = sweep_of([[3, 1, 9], [2, 4, 2], [1, 3, 2]]).each_seeds_best()
    assert [it.val for it in selection] == [1, 1, 2]
    assert [it.test for it in selection] == [2, 0, 2]  # the last tie goes to the lower total
