from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import fairtrial as ft
from fairtrial import ideas

NAME = "accumulator-mlp"
SMALL = {"n_train": 64, "n_val": 32, "n_test": 32, "epochs": 1, "batch": 32}


def train(trial, role, **cfg):
    arm = trial.arms[role]
    return ft.train_model(trial.track, trial.baseline.but(**vars(arm)), cfg, seed=1000)


def size(model):
    return sum(each.numel() for each in model.parameters())


def own_track(**options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 7))
    return ft.Track.from_arrays(x, (x[:, 0] > 0).astype(int), space={"epochs": 1}, **options)


def own_model(spec, cfg):
    return nn.Sequential(nn.Linear(7, 12), nn.Tanh(), nn.Linear(12, spec.output_size))


CASES = {
    **{
        name: {"track": ft.track(name, **SMALL)}
        for name in ("tabular", "vision", "sequence", "dynamics", "heat")
    },
    "transformer": {"track": ft.track("dynamics", **SMALL), "model": "transformer_tiny"},
    "own table": {"track": own_track()},
    "own model": {"track": own_track(model=own_model)},
}


@pytest.mark.parametrize("case", CASES)
def test_it_matches_the_baseline_in_size_and_equals_it_when_off(case):
    trial = ideas.trial(NAME, **CASES[case])
    baseline, on = train(trial, "baseline"), train(trial, "idea")
    off = train(trial, "idea", **trial.idea.off)
    assert size(on.model) == pytest.approx(size(baseline.model), rel=0.01)
    assert len(on.model.branches) == 2
    for ours, theirs in zip(off.model.parameters(), baseline.model.parameters(), strict=True):
        assert ours.equal(theirs)


def test_a_model_that_gains_an_mlp_is_also_run_as_it_was():
    trial = ideas.trial(NAME, **CASES["own model"])
    assert size(train(trial, "linear head").model) == (7 + 1) * 12 + (12 + 1) * 2
    assert "linear head" not in ideas.trial(NAME, **CASES["tabular"]).controls


def test_the_reference_variant_is_flagged_as_collapsed_and_oversized():
    result = ft.run(ideas.trial(NAME, protocol="v1"), protocol="v1", seeds=2, first_seed=1000)
    codes = {finding.code for finding in result.findings}
    assert {"collapsed", "parameter_mismatch"} <= codes
    assert "off_switch_differs" not in codes
    assert result.bench_report.parameter_counts == {"baseline": 4929, "idea": 7076}
    assert not any(each.confirmed for each in result.bench_report.mechanism_signature.predictions)


def test_the_matched_variant_is_not_flagged_even_on_raw_targets():
    trial = ideas.trial(NAME, track=ft.track("tabular", epochs=6, n_val=100, n_test=100))
    trial = replace(trial, baseline=trial.baseline.but(space={"lr": 0.02}))
    trial = replace(trial, idea=trial.idea.but(space={"branches": 2}))
    result = ft.run(trial, seeds=2, first_seed=1000, engine="batched")
    codes = {finding.code for finding in result.findings}
    assert not codes & {"collapsed", "parameter_mismatch", "off_switch_differs", "inactive_idea"}
    assert result.bench_report.parameter_counts == {"baseline": 4929, "idea": 4904}


def test_the_result_holds_each_partial_sums_loss():
    track = ft.track("heat", **SMALL, standardize_targets=False)
    trial = ideas.trial(NAME, track=track)
    trial = replace(trial, baseline=trial.baseline.but(space={"lr": 0.01}))
    trial = replace(trial, idea=trial.idea.but(space={"branches": 2}))
    logged = ft.run(trial, seeds=1, first_seed=1000, engine="loop").bench_report.logged["idea"]

    model = train(trial, "idea").model
    x, y = (part.float() for part in track.data(1000)["val"])
    first = model.branches[0](torch.cat([x, torch.zeros(32, 1)], 1))
    zero, one, two = (
        (each - y).square().mean().item() for each in (0, first[:, 0], model(x)[:, 0])
    )
    assert [logged[f"loss_after_{count}"] for count in range(3)] == pytest.approx([zero, one, two])
    assert logged["correction_norm_1"] == pytest.approx(first.square().mean().sqrt().item())
    assert logged["prediction_std"] == pytest.approx(model(x).std().item())
    assert logged["weakest_correction"] == pytest.approx(max(one / zero, two / one))


def test_a_model_with_no_linear_head_is_refused():
    track = own_track(model=lambda spec, cfg: nn.Sequential(nn.Linear(7, 2), nn.Tanh()))
    with pytest.raises(ft.InputError, match=r"ends in an nn\.Linear"):
        train(ideas.trial(NAME, track=track), "idea")
