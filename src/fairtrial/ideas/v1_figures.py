"""Each idea's `mechanism_signature` under protocol v1, with the keys of its first report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Logged = Mapping[str, Mapping[str, Sequence[float]]]


def accumulator(logged: Logged) -> dict[str, Any]:
    idea = logged["idea"]
    return {
        "definition": "root mean squares in the trained model, on validation data",
        "predicted": "the context stays unchanged, and the corrections add up",
        "observed_mean_delta_norms": [
            np.mean(idea[f"correction_norm_{level}"]) for level in (1, 2)
        ],
        "observed_final_accumulator_norm": np.mean(idea["accumulator_norm"]),
        "observed_prediction_std": np.mean(idea["prediction_std"]),
        "quantitative_tolerance": "the thresholds in predictions",
    }


def adapters(logged: Logged) -> dict[str, Any]:
    idea = logged["idea"]
    return {
        "prediction": "clustering by the residuals' total correlation finds the related tasks",
        "predicted_mean_all_tc": np.mean(idea["tc_all"]),
        "observed_mean_within_cluster_tc": np.mean(idea["tc_per_cluster"]),
        "pair_recovery_rate": np.mean(idea["pair_recovery"]),
    }


def coupling(logged: Logged) -> dict[str, Any]:
    return {
        f"observed_{arm}_{key}_mean": np.mean(logged[arm][key])
        for key in ("shared_disagreement", "private_variance")
        for arm in ("idea", "baseline")
    }


def frozen_threshold(logged: Logged) -> dict[str, Any]:
    idea = logged["idea"]
    return {
        "predicted_boundary_w": 2.0,
        "controller_target_w": np.max(idea["target"]),
        "observed_max_w": np.max(idea["max_w_before"]),
        "observed_post_control_max_w": np.max(idea["max_w_after"]),
        "n_observations": int(np.nansum(idea["probes"])),
        "predicted_vs_observed": "the largest w along any layer's update, over all seeds' probes",
    }


def multilevel(logged: Logged) -> dict[str, Any]:
    idea = logged["idea"]
    return {
        "prediction": "on a correlated stream, a correction is smaller than the gradient",
        "observed_correction_norm_mean": np.mean(idea["correction_norm"]),
        "observed_mean_gradient_norm": np.mean(idea["gradient_norm"]),
        "observed_gradient_lag1_mean": np.mean(idea["lag1_correlation"]),
        "observed_clip_fraction_mean": np.mean(idea["clipped_fraction"]),
    }
