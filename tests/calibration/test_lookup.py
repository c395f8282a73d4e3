import math
from itertools import product

import numpy as np
import pytest
from scipy.stats import chisquare

import fairtrial as ft
from fairtrial.calibration.measure import Design, Lookup, replicate
from fairtrial.calibration.scenarios import scenarios_on
from fairtrial.calibration.surfaces import ORDERS, Formula, Surface, Table
from fairtrial.calibration.synthetic import synthetic_surface
from fairtrial.tuning.grid import Grid, Point
from fairtrial.verdict.criteria import Criteria

POOL, STEPS = 7, np.arange(-32, 33) / 4


def labelled_table(orders):
    """A run's validation score is its rate's step, and its test score names its row and order."""
    cells = product(range(POOL), range(orders), STEPS)
    scores = np.array([(step, 10 * row + order) for row, order, step in cells])
    return Table([STEPS], scores.reshape(POOL, orders, len(STEPS), 2))


TABLE = labelled_table(ORDERS)
SURFACE = Surface(
    name="",
    description="",
    space={"lr": ft.log(1, 9)},
    optimum=[1.0],
    baseline=TABLE,
    variant=(labelled_table(1), TABLE.first_order()),
)
SCENARIOS = {scenario.name: scenario for scenario in scenarios_on(SURFACE)}


def look_up(name, role, *, extra=0, draw=0, seeds=40):
    """For each seed: the rate that the protocol asked for, and the step, row and order found."""
    grid = Grid(SCENARIOS[name].spaces[role])
    point = Point((2,), (extra,) * len(grid.choices)).redrawn(draw, 3)
    records = Lookup(SCENARIOS[name]).run([(role, grid.request(point, it)) for it in range(seeds)])
    asked, val, test = np.array([(it.cfg["lr"], it.val, it.test) for it in records]).T
    return asked, val, *np.divmod(test.astype(int), 10)


@pytest.mark.parametrize(
    ("name", "role", "options", "acts_as"),
    [
        ("rate x8", "baseline", {}, lambda rate: rate),
        ("rate x8", "baseline", {"draw": 2}, lambda rate: rate),
        ("rate x8", "idea", {}, lambda rate: 8 * rate),
        ("rescaling extra", "idea", {"extra": 2}, lambda rate: 2 ** (2 / 3) * rate),
        ("square root", "idea", {}, lambda rate: math.sqrt(6 * rate)),
        ("perfectly tuned", "idea", {}, lambda rate: 6),
        ("nearly perfect", "idea", {}, lambda rate: 6 * (rate / 6) ** (1 / 8)),
        ("far start", "idea", {}, lambda rate: rate / 30),
    ],
)
def test_a_run_is_looked_up_at_the_rate_that_it_amounts_to(name, role, options, acts_as):
    asked, found, *_ = look_up(name, role, **options)
    assert found.tolist() == [round(4 * math.log2(acts_as(rate) / 3)) / 4 for rate in asked]


@pytest.mark.parametrize("name", ["rate x1.19", "inert extra", "trained gain"])
def test_both_arms_share_a_seeds_row_and_order(name):
    np.testing.assert_array_equal(look_up(name, "baseline")[2:], look_up(name, "idea")[2:])


def test_redraws_and_a_reseeding_extra_all_get_different_orders_of_the_same_row():
    runs = [look_up("reseeding extra", "baseline", draw=draw) for draw in range(3)]
    runs += [look_up("reseeding extra", "idea", extra=extra) for extra in (1, 2)]
    _, _, rows, orders = np.array(runs).transpose(1, 0, 2)
    assert (rows == rows[0]).all()
    assert (range(ORDERS) == np.sort(orders, axis=0).T).all()


@pytest.mark.parametrize("role", ["baseline", "idea"])
def test_every_row_and_order_is_as_likely_to_play_either_arm(role):
    *_, rows, orders = look_up("other stream", role, seeds=2000)
    assert chisquare(np.bincount(rows * ORDERS + orders, minlength=POOL * ORDERS)).pvalue > 0.01


def test_a_formulas_noise_has_the_stated_parts():
    runs = Formula(loss=lambda steps: 1.0, of_seed=0.1, of_run=0.2, of_split=0.3)
    scores = [
        [
            *runs.scores(seed, 0, [0.0]),
            runs.scores(seed, 0, [-1.0])[0],
            runs.scores(seed, 1, [0.0])[0],
        ]
        for seed in range(0, 8_000_000_000, 2_000_000)
    ]
    assert np.cov(np.log(scores).T)[0] == pytest.approx([0.14, 0.05, 0.01, 0.01], abs=0.008)


@pytest.mark.parametrize(
    "design",
    [
        Design("adaptive", 8),
        Design("adaptive", 8, all_seeds=True),
        Design("adaptive", budget=150),
        Design("adaptive", baseline_tuned=True),
        Design("per-seed", 6),
    ],
)
@pytest.mark.parametrize("name", ["square root", "scaled gain"])
def test_a_replication_is_what_run_gives_for_the_same_scores(design, name):
    (scenario,) = (it for it in scenarios_on(synthetic_surface("ridge2")) if it.name == name)

    def arm(role):
        def train(cfg, seed):
            val, test = scenario.scores(role, cfg, seed, cfg["draw"])
            return {"val": val, "test": test}

        return ft.Arm(
            train=train, space=scenario.spaces_for(1, at_optimum=design.baseline_tuned)[role]
        )

    judgement, _ = replicate(scenario, design, 1, Criteria(direction="lower"))
    result = ft.run(
        ft.Trial(baseline=arm("baseline"), idea=arm("idea"), direction="lower"),
        tuning=design.protocol,
        seeds=design.seeds,
        budget=design.budget,
        all_seeds=design.all_seeds,
        baseline_tuned=design.baseline_tuned,
        first_seed=judgement.table.seeds[0],
    )
    assert (result.outcome, result.bench_report.comparison) == (
        judgement.outcome,
        judgement.comparison,
    )
