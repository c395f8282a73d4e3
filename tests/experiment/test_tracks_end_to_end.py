"""Whole trials with real training."""

import json

import jsonschema
import numpy as np
import pytest
import torch
from engine_helpers import SMALL
from synthetic_arms import codes

import fairtrial as ft

PLACEBO = ft.Trial(
    track="tabular",
    idea=ft.Arm(optimizer=lambda params, cfg: torch.optim.Adam(params, lr=3 * cfg["lr"])),
)
NADAM = ft.Arm(optimizer=lambda params, cfg: torch.optim.NAdam(params, lr=cfg["lr"]))


def test_v1_calls_a_tripled_rate_better_and_says_why_that_is_no_win():
    result = ft.run(PLACEBO, protocol="v1")
    report = result.bench_report
    assert [point.cfg["lr"] for point in report.baseline.sweep] == [0.0015, 0.003, 0.006]
    assert 9 < report.baseline.full.mean < 12.5
    assert (report.n_seeds, report.comparison.verdict) == (8, "idea better (significant)")
    assert (result.worked, result.system_verdict, result.practical_verdict) == (
        True,
        "worked",
        "helps",
    )
    assert result.outcome == "inconclusive"
    assert {"grid_edge", "selection_leak", "unequal_tuning"} <= codes(result)


def test_the_default_protocol_tunes_the_baseline_and_sees_through_it():
    # Any one set of seeds is a false win one time in forty, and so a win must repeat here.
    # The rate itself is what tests/calibration checks.
    result = ft.run(PLACEBO, confirm=True)
    report = result.bench_report
    assert report.baseline.full.mean < 7.5
    assert (result.outcome, result.worked, report.n_seeds) == ("inconclusive", False, 16)
    assert abs(report.comparison.delta_mean) < 0.05 * report.baseline.full.mean
    assert codes(result) <= {"no_off_switch", "outlier_seeds", "not_replicated", "weak_baseline"}
    assert {use.engine for use in report.protocol_notes.engines.values()} == {"batched"}
    picked = {cfg["lr"] for cfg in report.baseline.per_seed_cfg}
    assert len(picked) > 3
    # Each seed shifts the grid, so some pick a rate that no other seed tried.
    assert picked - {point.cfg["lr"] for point in report.baseline.sweep}


@pytest.mark.parametrize("name", ["vision", "sequence", "dynamics"])
def test_a_trial_runs_and_repeats(name):
    trial = ft.Trial(track=ft.track(name, **SMALL), idea=NADAM)
    first, second = (ft.run(trial, seeds=2, budget=10).bench_report for _ in range(2))
    assert first.idea.per_seed == second.idea.per_seed != first.baseline.full.per_seed
    assert first.metric_direction.startswith("lower" if name == "dynamics" else "higher")
    assert first.custom_track is None


def test_a_seeds_score_can_be_trained_again():
    track = ft.track("tabular", **SMALL)
    report = ft.run(ft.Trial(track=track, idea=NADAM), seeds=2, engine="loop").bench_report
    _, scores = ft.train_model(track, NADAM, report.idea.per_seed_cfg[1], seed=1)
    assert scores["test"] == report.idea.per_seed[1]


def test_a_real_gain_on_a_custom_track_is_a_win_and_is_written(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    track = ft.Track.from_arrays(
        x,
        np.where(x[:, 0] * x[:, 1] > 0, "same", "opposite"),
        name="signs",
        domain="toy",
        space={"lr": ft.log(0.02, 0.08), "epochs": 12},
    )

    def network(activation):
        layers = torch.nn
        return lambda spec, cfg: layers.Sequential(
            layers.Linear(2, 16), activation(), layers.Linear(16, spec.output_size)
        )

    trial = ft.Trial(
        track=track,
        baseline=ft.Arm(model=network(torch.nn.Identity)),
        idea=ft.Arm(model=network(torch.nn.ReLU)),
        allow=["collapsed", "grid_edge"],
    )
    result = ft.run(trial, seeds=8, out=tmp_path / "out")
    report = result.bench_report
    assert (result.outcome, report.comparison.p_value) == ("better", 2 / 256)
    assert (report.custom_track.name, report.custom_track.domain) == ("signs", "toy")
    low, high = report.comparison.ci
    assert np.ptp(report.protocol_notes.resplit_ci) == pytest.approx(
        (high - low) * (1 + 8 / 3) ** 0.5
    )

    written = json.loads((tmp_path / "out/result.json").read_text())
    assert written == result.to_dict()
    assert written["bench_report"] == json.loads((tmp_path / "out/bench_report.json").read_text())
    assert all((tmp_path / "out" / name).is_file() for name in result.files)
    jsonschema.validate(written, ft.Result.model_json_schema(mode="serialization"))
    assert ft.Result.model_validate(written) == result
