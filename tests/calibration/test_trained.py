import numpy as np
import pytest

import fairtrial as ft
from fairtrial.calibration import trained
from fairtrial.calibration.table import ORDERS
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
    assert table.scores.shape == (2, ORDERS, len(table.steps), 2)
    cfg = {"lr": table.declared.centre * 2 ** table.steps[4], "draw": 3}
    alone = ft.train_model(track, ft.Arm(), cfg, 1).scores
    assert table.scores[1, 3, 4] == pytest.approx((alone["val"], alone["test"]), rel=1e-4)
    best = np.median(table.scores[..., 0], axis=(0, 1)).argmin()
    assert 2 <= best < len(table.steps) - 2
    assert (surface.variant.scores[:, 0, :5] != table.scores[:, 0, :5]).all()

    def refuse(*_):
        raise LookupError("trains again")

    monkeypatch.setattr(trained, "_train", refuse)
    np.testing.assert_array_equal(surface_of()[1].baseline.scores, table.scores)
    with pytest.raises(LookupError, match="trains again"):
        surface_of(noise=0.6)
