"""Predictions are confirmed only against a control that fails them."""

import numpy as np
import pytest
from engine_helpers import SMALL
from synthetic_arms import RATES, codes, noise, surface

import fairtrial as ft


def train(cfg, seed):
    overlap = cfg["overlap"] + 0.02 * noise(seed, cfg["overlap"])
    scores = surface(cfg, seed, gain=cfg["gain"], name=cfg["overlap"])
    return scores | {"overlap": overlap, "acted": cfg.get("acted", True)}


def predict(prediction, *, idea=0.9, control=0.2, seeds=8, **more):
    trial = ft.Trial(
        baseline=ft.Arm(train=train, space={**RATES, "overlap": 0.3, "gain": 0}),
        idea=ft.Arm(space={"overlap": idea, "gain": 0.2, **more}),
        controls={"shuffled": ft.Arm(space={"overlap": control, "lr": ft.log(1, 4)})},
        predictions=[prediction],
        direction="lower",
    )
    result = ft.run(trial, seeds=seeds)
    return result, result.bench_report.mechanism_signature.predictions[0]


OVERLAP = ft.Prediction("overlap", at_least=0.8, control="shuffled")


def test_a_prediction_that_only_the_idea_meets_is_confirmed():
    result, report = predict(OVERLAP)
    values = [0.9 + 0.02 * noise(seed, 0.9) for seed in range(8)]
    assert (report.confirmed, report.threshold, result.mechanism_ok) == (True, 0.8, 1)
    assert report.observed == pytest.approx(np.mean(values))
    assert min(values) < report.interval[0] < report.observed < report.interval[1] < max(values)
    assert report.control_value == pytest.approx(0.2, abs=0.03)
    assert "unverified_mechanism" not in codes(result)


def test_a_control_is_tuned_like_any_other_arm():
    result, _ = predict(OVERLAP)
    assert 0.01 <= result.bench_report.controls["shuffled"].best_cfg["lr"] <= 0.04


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"control": 0.85}, "the control meets the threshold too"),
        ({"idea": 0.7}, "the idea misses the threshold"),
        ({"acted": False}, "the idea never acted"),
    ],
)
def test_what_keeps_a_prediction_from_being_confirmed(changes, reason):
    result, report = predict(OVERLAP, **changes)
    assert (report.confirmed, report.reason, result.mechanism_ok) == (False, reason, 0)


@pytest.mark.parametrize(("lr", "gain", "confirmed"), [(9, 0, True), (3, 0, False), (9, 1, False)])
def test_an_idea_may_act_only_where_its_prediction_is_measured(lr, gain, confirmed):
    def train(cfg, seed):
        acted = cfg["limits"] and cfg["lr"] > 5
        spike = (1 if cfg["limits"] and cfg["lr"] > 1 else 4) + 0.02 * noise(seed, cfg["lr"])
        return surface(cfg, seed, gain=gain * cfg["limits"]) | {"spike": spike, "acted": acted}

    trial = ft.Trial(
        baseline=ft.Arm(train=train, space={**RATES, "limits": False}),
        idea=ft.Arm(space={"limits": True}),
        predictions=[ft.Prediction("spike", at={"lr": lr}, at_most=2, control="baseline")],
        direction="lower",
    )
    result = ft.run(trial, seeds=8)
    (report,) = result.bench_report.mechanism_signature.predictions
    assert "inactive_idea" in codes(result)
    assert (report.confirmed, "never acted" in report.reason) == (confirmed, not confirmed)


def test_a_threshold_that_falls_between_two_equal_arms_confirms_nothing():
    _, probe = predict(OVERLAP, idea=0.8001, control=0.8)
    between = (probe.observed + probe.control_value) / 2
    bound = {"at_least" if probe.observed > between else "at_most": between}
    _, report = predict(
        ft.Prediction("overlap", control="shuffled", **bound), idea=0.8001, control=0.8
    )
    assert "no more than chance" in report.reason


def test_too_few_seeds_are_not_called_a_lack_of_difference():
    _, five = predict(OVERLAP, seeds=5)
    assert not five.confirmed
    assert "too few seeds" in five.reason
    assert "5 of the 6 needed" in five.reason
    assert predict(OVERLAP, seeds=6)[1].confirmed
    assert predict(OVERLAP, seeds=5, idea=0.7)[1].reason == "the idea misses the threshold"


def test_a_prediction_with_no_control_is_unverified():
    result, report = predict(ft.Prediction("overlap", at_least=0.8))
    assert (report.confirmed, "unverified_mechanism" in codes(result)) == (False, True)


def test_a_prediction_can_be_relative_to_an_arm():
    result, report = predict(
        ft.Prediction("score", at_most=0.9, relative_to="baseline", control="shuffled")
    )
    scores = result.bench_report
    assert report.observed == pytest.approx(scores.idea.mean / scores.baseline.full.mean)
    assert report.confirmed


def test_a_key_that_nothing_measures_is_named():
    with pytest.raises(ft.InputError, match=r"'overlay'.*overlap"):
        predict(ft.Prediction("overlay", at_least=0.8))


@pytest.mark.parametrize(("shrink", "reason"), [(0.5, None), (0.0, "the idea collapsed")])
def test_a_probe_confirms_nothing_on_a_collapsed_model(shrink, reason):
    def shrink_head(run):
        run.model.head.weight.data *= shrink

    def size(run):
        return {"size": run.model.head.weight.norm()}

    trial = ft.Trial(
        track=ft.track("tabular", standardize_targets=True, **SMALL | {"n_train": 100}),
        idea=ft.Arm(hooks=[ft.every(1.0, shrink_head)]),
        predictions=[
            ft.Prediction(
                "size", probe=size, at_most=0.9, relative_to="baseline", control="baseline"
            )
        ],
    )
    (report,) = ft.run(trial, seeds=8).bench_report.mechanism_signature.predictions
    assert report.observed < 0.9
    assert report.confirmed if reason is None else report.reason == reason
