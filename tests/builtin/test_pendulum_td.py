import sys

import numpy as np
import pytest

import fairtrial as ft
from fairtrial.core.seeding import stream
from fairtrial.ideas.multilevel_gradient import td_tracks

SMALL = {"n_train": 250, "n_val": 5, "n_test": 5}


def test_transitions_follow_on_within_an_episode_and_carry_the_pendulums_reward():
    (pairs, rewards), *_ = ft.track("pendulum_td", **SMALL).data(0)
    follows = (pairs[1:, 0] == pairs[:-1, 1]).all(1)
    assert np.flatnonzero(~follows).tolist() == [199]
    cos, sin, speed = pairs[:, 0].T
    cost = np.arctan2(sin, cos) ** 2 + 0.1 * (8 * speed) ** 2
    assert -16 * rewards == pytest.approx(cost, abs=0.0041)  # the torque costs at most 0.004


def test_targets_are_the_discounted_returns_of_held_out_episodes():
    _, (states, returns), _ = ft.track("pendulum_td", **SMALL).data(0)
    visited, rewards = td_tracks.episode(stream(0, "data", "val"))
    assert (states[1, 0] == visited[7]).all()
    assert returns[1] == pytest.approx(np.polyval(rewards[:6:-1], 0.9), abs=0.01)


def test_without_gymnasium_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium.envs.classic_control", None)
    with pytest.raises(ft.InputError, match=r"\[rl\]"):
        ft.track("pendulum_td").data(0)
