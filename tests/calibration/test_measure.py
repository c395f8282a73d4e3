import numpy as np
import pytest
from scipy.stats import binomtest

from fairtrial.calibration.curves import CURVES, curve_surface
from fairtrial.calibration.measure import Design, measure, true_effect, wilson_rate
from fairtrial.calibration.scenarios import scenarios_on
from fairtrial.calibration.suite import surface_named
from fairtrial.calibration.surfaces import ORDERS, Surface, Table
from fairtrial.core.space import log


@pytest.fixture(autouse=True)
def _quick_truth(monkeypatch):
    monkeypatch.setattr("fairtrial.calibration.measure._TRUTH_SEEDS", 500)


def cells(name, scenarios, designs, replications):
    surface = surface_named(name, None, 128)
    chosen = [it for it in scenarios_on(surface) if it.name in scenarios]
    result = measure(surface, chosen, designs, replications, lambda: None)
    return {scenario.name: scenario.cells for scenario in result.scenarios}


@pytest.mark.parametrize(("count", "total"), [(0, 10), (1, 1), (25, 1000), (940, 1000)])
def test_intervals_are_wilsons(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert wilson_rate(count, total).ci == pytest.approx(tuple(expected))


@pytest.mark.parametrize("direction", ["lower", "higher"])
def test_the_true_gain_is_that_of_each_arms_best_rate(direction):
    steps = np.arange(-400, 401) / 50
    errors = np.broadcast_to((0.1 + 0.01 * (steps - 2) ** 2)[:, None], (1, ORDERS, len(steps), 2))
    scores = errors if direction == "lower" else 1 - errors
    table = Table([steps], scores)
    assert table.optimum(direction) == [2]
    surface = Surface(
        name="",
        description="",
        space={"lr": log(1, 4)},
        optimum=[2],
        direction=direction,
        baseline=table,
    )
    (scaled,) = (it for it in scenarios_on(surface) if it.name == "scaled gain")
    delta = 0.01 * (-1 if direction == "lower" else 1)
    assert true_effect(scaled) == pytest.approx((delta, 0.1), rel=2e-3)


def test_placebos_fool_v1_but_not_the_calibrated_designs():
    replications, names = 12, ["rate x8", "square root", "flat-bottomed", "scaled gain"]
    designs = [Design("v1"), Design("adaptive"), Design("per-seed")]
    found = cells("smooth", names, designs, replications)
    assert found["rate x8"][0].better.rate == 1
    for gain in found.pop("scaled gain")[1:]:
        assert gain.better.rate > 0.8
        assert binomtest(gain.coverage.count, replications, 0.95).pvalue > 0.01
    for placebo in (cell for each in found.values() for cell in each[1:]):
        assert placebo.better.count <= 1


def test_on_the_sweeps_adaptive_tuning_stops_as_soon_as_it_knows():
    """Once on each sweep, which is too few to measure a rate, but shows a broken rule."""
    names = ["no gain", "flat-bottomed", "gain 5", "gain 20", "loss 5"]
    found = {name: it for name, (it,) in cells("sweeps", names, [Design("adaptive")], 26).items()}
    assert found["no gain"].better.count + found["flat-bottomed"].better.count <= 3
    assert found["gain 20"].better.rate == 1
    assert found["gain 5"].better.ci[1] > 0.9
    assert found["loss 5"].worse.ci[1] > 0.85
    assert found["gain 20"].mean_runs <= 30 < found["gain 5"].mean_runs


@pytest.mark.parametrize("name", CURVES)
def test_each_curve_is_best_at_its_stated_optimum(name):
    for curve in CURVES[name][1]:
        assert min(map(curve, np.linspace(-6, 6, 385))) == curve(0) == 0
    (gain,) = (it for it in scenarios_on(curve_surface(name)) if it.name == "gain 5")
    assert true_effect(gain)[0] == -5


def test_a_curves_unit_is_the_noise_of_one_run():
    runs = curve_surface("bowl").baseline
    pairs = [[runs.scores(seed, order, [0.0])[1] for order in (0, 1)] for seed in range(4000)]
    assert np.diff(pairs).std() == pytest.approx(2**0.5, rel=0.05)


def test_a_cell_is_the_same_whichever_others_are_measured_with_it():
    auto, names = Design("per-seed", "auto"), ["rate x1.19", "scaled gain"]
    alone = cells("rough", names, [auto], 3)
    among = cells("rough", names, [Design("adaptive", budget=60), Design("v1", 16), auto], 3)
    assert alone == {name: each[-1:] for name, each in among.items()}
    assert alone["rate x1.19"][0].mean_seeds > alone["scaled gain"][0].mean_seeds
    assert among["scaled gain"][0].mean_runs <= 60
