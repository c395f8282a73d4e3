"""The four built-in tracks, against their sources."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from sklearn.datasets import load_digits, make_friedman1

import fairtrial as ft
from fairtrial.builtin.tracks import sequence, tabular
from fairtrial.data.problem import problem_for

FOUR = ["tabular", "vision", "sequence", "dynamics"]


def test_tabular_is_scikit_learns_friedman(monkeypatch):
    x, y = make_friedman1(50, noise=0, random_state=0)

    class Fixed:
        random = staticmethod(lambda shape: x)
        standard_normal = staticmethod(np.ones)

    monkeypatch.setattr(tabular, "stream", lambda *names: Fixed)
    assert ft.track("tabular", n_train=50, n_val=50, n_test=50).data(0)["train"][
        1
    ] == pytest.approx(y + 0.5)


def test_dynamics_follows_the_pendulums_equation():
    windows, targets = ft.track("dynamics", n_train=3).data(0)["train"]
    for window, target in zip(windows, targets, strict=True):
        for (*state, torque), after in zip(window, [*window[1:, :2], target], strict=True):

            def slope(_, at, torque=torque):
                return [at[1], torque - np.sin(at[0]) - 0.2 * at[1]]

            assert solve_ivp(slope, (0, 0.25), state, rtol=1e-9).y[:, -1] == pytest.approx(
                after, abs=1e-5
            )


def test_vision_splits_the_real_digits_without_overlap():
    digits = load_digits()
    label_of = dict(zip(map(tuple, digits.data), digits.target, strict=True))
    seen = [
        (tuple((16 * x).flatten().tolist()), int(y))
        for split in ft.track("vision").data(3)
        for x, y in zip(split.x, split.y, strict=True)
    ]
    assert len(set(seen)) == 1600
    assert all(label_of[image] == label for image, label in seen)


def test_sequence_survives_a_damaged_cache_and_leaves_the_generators_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(sequence, "user_cache_path", lambda name: tmp_path)
    np.random.seed(3)
    made = sequence._pool.__wrapped__(100)
    assert np.random.rand() == np.random.RandomState(3).rand()
    (kept,) = tmp_path.iterdir()
    assert sequence._pool.__wrapped__(100).x.equal(made.x)
    kept.write_bytes(kept.read_bytes()[:200])
    assert sequence._pool.__wrapped__(100).x.equal(made.x)


@pytest.mark.parametrize("name", FOUR)
def test_each_default_clearly_beats_a_constant(name):
    track = ft.track(name)
    _, scores = ft.train_model(track, cfg={"lr": 0.02})
    constant = problem_for(track, 0).constant_test
    assert (
        scores["test"] < constant / 2
        if track.direction == "lower"
        else scores["test"] > 5 * constant
    )


@pytest.mark.parametrize("name", FOUR)
def test_every_model_fits_every_track_and_seeds_differ(name):
    track = ft.track(name, n_train=30, n_val=10, n_test=20)
    problem = problem_for(track, 0)
    assert [len(it) for it in (problem.sources["train"], problem.val, problem.test)] == [30, 10, 20]
    assert not torch.equal(problem.val.x, problem_for(track, 1).val.x)
    for model in ("mlp_tiny", "cnn_small", "rnn_small", "transformer_tiny"):
        outputs = ft.build_model(model, problem.spec)(problem.val.x)
        assert outputs.shape == (10, problem.spec.output_size)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tabular", {"epoch": 3}, "Did you mean 'epochs'"),
        ("tabular", {"n_train": 0}, "positive whole number"),
        ("vision", {"n_train": 1500}, "have 1797 images"),
    ],
)
def test_a_bad_option_is_named(name, options, message):
    with pytest.raises(ft.InputError, match=message):
        ft.track(name, **options)
