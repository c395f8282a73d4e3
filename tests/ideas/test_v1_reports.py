"""Under protocol v1, a result has the keys that the idea's first report had."""

import json
import math
from dataclasses import replace

import pytest

import fairtrial as ft
from fairtrial import ideas

# Each idea's track, that track's domain if it was a custom one, and the figures.
REPORTED = {
    "accumulator-mlp": (
        "tabular",
        None,
        "observed_mean_delta_norms observed_final_accumulator_norm observed_prediction_std",
    ),
    "adapter-clustering": (
        "correlated_multitask_regression",
        "multi_task_learning",
        "predicted_mean_all_tc observed_mean_within_cluster_tc pair_recovery_rate",
    ),
    "frozen-threshold-adam": (
        "dynamics",
        None,
        "predicted_boundary_w controller_target_w observed_max_w observed_post_control_max_w "
        "n_observations",
    ),
    "multilevel-gradient": (
        "markov_stream_regression",
        "optimizer",
        "observed_correction_norm_mean observed_mean_gradient_norm observed_gradient_lag1_mean "
        "observed_clip_fraction_mean",
    ),
    "shared-private-coupling": (
        "dynamics",
        None,
        "observed_idea_shared_disagreement_mean observed_baseline_shared_disagreement_mean "
        "observed_idea_private_variance_mean observed_baseline_private_variance_mean",
    ),
}


@pytest.mark.parametrize("name", REPORTED)
def test_the_report_has_the_figures_and_the_custom_track(name):
    track, domain, figures = REPORTED[name]
    trial = ideas.trial(name, track=ft.track(track, n_train=128, n_val=32), protocol="v1")
    baseline = trial.baseline.but(space={"lr": 0.003, "epochs": 2})
    arms = {None, "baseline"}
    probed = [it if it.control in arms else replace(it, control=None) for it in trial.predictions]
    probed = [it for it in probed if it.probe and it.relative_to in arms]
    trial = replace(trial, baseline=baseline, controls={}, predictions=probed)
    result = ft.run(trial, protocol="v1", seeds=2, engine="loop")
    report = ft.Result.model_validate_json(result.model_dump_json()).to_dict()["bench_report"]
    signature = report["mechanism_signature"]
    for key in figures.split():
        values = signature[key] if isinstance(signature[key], list) else [signature[key]]
        assert all(map(math.isfinite, values)), key
    custom = domain and {"name": track, "file": f"{track}.py", "domain": domain}
    assert report["custom_track"] == custom
    if name == "frozen-threshold-adam":
        assert signature["n_observations"] == 2 * 4
        assert signature["observed_max_w"] > report["logged"]["idea"]["max_w_before"]


def own_trial(figures):
    def train(cfg, seed):
        return {"val": seed + cfg["gain"], "test": seed + cfg["gain"], "size": 10 * seed}

    baseline = ft.Arm(train=train, space={"gain": 0})
    idea = ft.Arm(space={"gain": 1})
    return ft.Trial(baseline=baseline, idea=idea, direction="lower", mechanism_figures=figures)


def test_any_trial_can_add_figures_from_each_seeds_values():
    trial = own_trial(lambda logged: {key: logged["idea"][key] for key in ("size", "absent")})
    signature = json.loads(
        ft.run(trial, seeds=2).bench_report.mechanism_signature.model_dump_json()
    )
    assert (signature["size"], signature["absent"]) == ([0, 10], [None, None])


def test_figures_cannot_confirm_a_mechanism():
    with pytest.raises(ft.InputError, match="cannot set 'confirmed'"):
        ft.run(own_trial(lambda logged: {"confirmed": True}), seeds=2)
