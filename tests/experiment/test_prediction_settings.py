import pytest

import fairtrial as ft


def reporting_its_rate(factor):
    def train(cfg, seed):
        score = (cfg["lr"] - 1) ** 2 + seed + factor
        return {"val": score + 1, "test": score, "step": factor * cfg["lr"]}

    return ft.Arm(train=train, space={"lr": ft.log(0.5, 2)})


def trial_with(*predictions):
    arms = {"baseline": reporting_its_rate(1), "idea": reporting_its_rate(0.5)}
    return ft.Trial(**arms, predictions=predictions, direction="lower")


def test_a_prediction_can_be_measured_away_from_the_tuned_settings():
    trial = trial_with(
        ft.Prediction("step", at_most=6, control="baseline", at={"lr": 10}),
        ft.Prediction("step", at_most=6, control="baseline"),
    )
    moved, tuned = ft.run(trial, seeds=8).bench_report.mechanism_signature.predictions
    assert (moved.observed, moved.control_value, moved.at) == (5, 10, {"lr": 10})
    assert moved.confirmed
    assert tuned.control_value < 2
    assert tuned.at is None
    assert not tuned.confirmed


def test_a_setting_that_no_measured_arm_has_is_refused():
    with pytest.raises(ft.InputError, match="Did you mean 'lr'"):
        ft.run(trial_with(ft.Prediction("step", at_most=6, at={"lr_": 10})))
