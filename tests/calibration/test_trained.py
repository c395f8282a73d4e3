import numpy as np
import pytest

import fairtrial as ft
from fairtrial.calibration import trained
from fairtrial.calibration.surfaces import ORDERS
from fairtrial.report.progress import Progress

SMALL = {"n_train": 32, "n_val": 16, "n_test": 16, "epochs": 2, "batch": 16}


@pytest.fixture(autouse=True)
def _coarse_lattice(monkeypatch):
    monkeypatch.setattr(trained, "_FINE_PER_DOUBLING", 1)
    monkeypatch.setattr(trained, "_SCOUTING_SEEDS", 2)


def surface_of(**options):
    track = ft.track("tabular", **SMALL, **options)
    return track, trained.trained_surface(track, None, 2, Progress(shown=False))


def test_a_table_holds_real_runs_and_is_cached_until_its_track_changes(monkeypatch):
    track, surface = surface_of()
    table = surface.baseline
    assert table.values.shape == (2, ORDERS, len(table.axes[0]), 2)
    cfg = {"lr": surface.space["lr"].centre * 2 ** table.axes[0][4], "draw": 3}
    alone = ft.train_model(track, ft.Arm(), cfg, 1).scores
    assert table.values[1, 3, 4] == pytest.approx((alone["val"], alone["test"]), rel=1e-4)
    best = np.median(table.values[..., 0], axis=(0, 1)).argmin()
    assert 2 <= best < len(table.axes[0]) - 2
    assert (surface.variant[0].values[:, 0, :5] != table.values[:, 0, :5]).all()

    def refuse(*_):
        raise LookupError("trains again")

    monkeypatch.setattr(trained, "_train", refuse)
    np.testing.assert_array_equal(surface_of()[1].baseline.values, table.values)
    with pytest.raises(LookupError, match="trains again"):
        surface_of(noise=0.6)


def test_the_two_dimensional_table_holds_real_runs(monkeypatch):
    monkeypatch.setattr(trained, "_DECAY_AXES", (np.array([0.0, 3.0]), np.array([-2.0, 0.0, 6.0])))
    track = ft.track("tabular", **SMALL)
    table = trained.decay_surface(track, 2, Progress(shown=False)).baseline
    cfg = {"lr": 0.003 * 8, "weight_decay": 0.64, "draw": 2}
    alone = ft.train_model(track, ft.Arm(space={"weight_decay": 0}), cfg, 1).scores
    assert table.values[1, 2, 1, 2] == pytest.approx((alone["val"], alone["test"]), rel=1e-4)
