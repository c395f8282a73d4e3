from dataclasses import replace

import numpy as np
import pytest

import fairtrial as ft
from fairtrial import ideas
from fairtrial.ideas.multilevel_gradient import arms

NAME = "multilevel-gradient"


def test_the_trial_has_a_true_off_switch_and_a_control_that_undoes_the_order():
    trial = ideas.trial(NAME, track=ft.track("markov_stream_regression", epochs=1, batch=128))
    trial = replace(trial, baseline=trial.baseline.but(space={"lr": 0.003}))
    trial = replace(trial, idea=trial.idea.but(space={"levels": 5, "max_norm": None}))
    result = ft.run(trial, seeds=3, first_seed=1000, engine="loop")
    codes = {finding.code for finding in result.findings}
    assert not codes & {"off_switch_differs", "inactive_idea", "nondeterministic"}
    (prediction,) = result.bench_report.mechanism_signature.predictions
    assert prediction.observed < 0.7 < prediction.control_value
    assert trial.baseline.space["batch"] == ft.integer(64, 256, log=True)


@pytest.mark.parametrize("track", ["markov_stream_regression", "dynamics"])
def test_v1_switched_off_is_the_baseline_although_it_clips(track):
    trial = ideas.trial(NAME, track=track, protocol="v1")
    cfg = {"epochs": 1, "lr": 0.006, "max_norm": 1e-3}
    plain = ft.train_model(track, trial.baseline, cfg).scores["test"]
    assert ft.train_model(track, trial.idea, cfg).scores["clipped_fraction"] == 1
    assert ft.train_model(track, trial.idea, cfg | trial.idea.off).scores["test"] == plain


def restart_bias(window):
    """The value error at the fixed point of windows that start in the first state."""
    first = 0.5 + 0.5 * np.mean(0.9 ** np.arange(window))
    weight = first / (first * (1 - 0.9 * 1.05) + (1 - first) * 2 * (2 - 0.9 * 1.95))
    return 2.5 * (weight - 200 / 109) ** 2


def test_on_td_the_weights_remove_the_bias_of_restarts():
    trial = ideas.trial(NAME, track=ft.track("markov_chain_td", n_train=20_000))

    def error(arm):
        arm = replace(trial.baseline, step=arm.step, space=arm.space)
        cfg = {"lr": 0.15, "batch": 41}
        return ft.train_model(trial.track, arm, cfg, seed=1000).scores["test"]

    assert error(trial.baseline) == pytest.approx(restart_bias(41), rel=0.5)
    assert error(trial.idea) < restart_bias(41) / 4 < error(trial.controls["unweighted"]) / 4


def test_a_pilot_sets_the_levels():
    track = ft.track("markov_stream_regression", rho=0.0, epochs=1)
    scores = ft.train_model(track, arms.multilevel(pilot=100), {"batch": 41}).scores
    assert (scores["mixing_time"], scores["levels"]) == (pytest.approx(1, abs=0.5), 1)


def test_td_refuses_another_model():
    with pytest.raises(ft.InputError, match="neither a model"):
        ideas.trial(NAME, track="markov_chain_td", model="mlp_tiny")


@pytest.mark.parametrize("name", ["markov_long_stream", "pendulum_td"])
def test_on_the_slow_streams_it_is_the_baseline_only_when_off(name):
    track = ft.track(name, n_train=1000, n_val=20, n_test=20)
    trial = ideas.trial(NAME, track=track)
    plain = ft.train_model(track).scores["test"]
    assert ft.train_model(track, trial.idea, trial.idea.off).scores["test"] == plain
    assert ft.train_model(track, trial.idea).scores["test"] != plain
