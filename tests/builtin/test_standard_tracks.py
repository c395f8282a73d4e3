"""The standard tracks' data against their equations, and their options."""

import numpy as np
import pytest
from fake_images import write_images
from scipy.integrate import solve_ivp
from sklearn.datasets import make_friedman1

import fairtrial as ft
from fairtrial.builtin.tracks import control, regression
from fairtrial.core.catalogue import STANDARD_TRACKS
from fairtrial.core.space import centre_of, is_tuned
from fairtrial.data.recipe import SETTINGS


def test_regression_is_friedman_with_standardised_inputs(monkeypatch):
    x, y = make_friedman1(2000, noise=0, random_state=0)

    class Fixed:
        random = staticmethod(lambda shape: x)
        standard_normal = staticmethod(np.ones)

    monkeypatch.setattr(regression, "stream", lambda *names: Fixed)
    inputs, targets = ft.track("regression", n_train=2000, n_test=2000).data(0)["train"]
    assert targets == pytest.approx(y + 0.5)
    assert (inputs.mean(), inputs.std()) == pytest.approx((0, 1), abs=0.02)


def newton(_, state, torque):
    """The two masses in Cartesian coordinates, with the rods' tensions solved for."""
    upper, lower, upper_velocity, lower_velocity = state.reshape(4, 2)
    rod, gravity = lower - upper, np.array([0, -control.GRAVITY])
    push = gravity + torque * np.array([-upper[1], upper[0]])
    stretch = [
        upper_velocity @ upper_velocity + upper @ push,
        np.sum((lower_velocity - upper_velocity) ** 2) + rod @ (gravity - push),
    ]
    first, second = np.linalg.solve([[1, -upper @ rod], [-upper @ rod, 2]], stretch)
    accelerations = [push - first * upper + second * rod, gravity - second * rod]
    return np.concatenate([upper_velocity, lower_velocity, *accelerations])


def test_control_follows_newtons_laws(monkeypatch):
    monkeypatch.setattr(control, "stream", lambda *names: np.random.default_rng(0))
    windows, targets = ft.track("control", n_train=3, noise=0.0).data(0)["train"]
    starts = np.random.default_rng(0).uniform(-2, 2, (4, 3)).T
    for start, window, target in zip(starts, windows, targets, strict=True):
        angles, speeds = start.reshape(2, 2, 1)
        rods = np.hstack([np.sin(angles), -np.cos(angles)])
        velocities = speeds * np.hstack([np.cos(angles), np.sin(angles)])
        path = [np.concatenate([rods.cumsum(0), velocities.cumsum(0)]).ravel()]
        for torque in [*window[:, 4], *[window[-1, 4]] * 4]:
            solved = solve_ivp(newton, (0, 0.1), path[-1], args=[5 * torque], rtol=1e-9, atol=1e-9)
            path.append(solved.y[:, -1])
        assert np.array(path)[:6, :4] == pytest.approx(window[:, :4], abs=2e-3)
        assert path[-1][:4] == pytest.approx(target, abs=5e-3)


@pytest.mark.parametrize("name", STANDARD_TRACKS)
def test_tune_adds_ranges_around_the_recipes_values(name, tmp_path):
    write_images(tmp_path)
    small = {"data": tmp_path, "n_train": 9, "n_val": 9, "n_test": 9} if name == "images" else {}

    def space(**options):
        return ft.track(name, **small, **options).default_arm().space

    def tuned(space):
        return {key for key, entry in space.items() if is_tuned(entry)}

    usual, wide = space(), space(tune="all")
    assert (tuned(usual), tuned(wide)) == ({"lr"}, set(SETTINGS))
    assert centre_of(wide) == pytest.approx(centre_of(usual))
    assert tuned(space(tune="lr, warmup")) == {"lr", "warmup"}
    with pytest.raises(ft.InputError, match="Did you mean 'weight_decay'"):
        space(tune="weight-decay")
