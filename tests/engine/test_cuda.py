"""The same agreement on a GPU, where there is one."""

import pytest
import torch
from engine_helpers import SMALL, assert_agree
from torch import nn

import fairtrial as ft

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("model", ["mlp_tiny", "cnn_small", "rnn_small", "transformer_tiny"])
def test_the_built_in_models_agree(model):
    track = ft.track("dynamics", **SMALL)
    assert_agree(ft.Arm(model=model), track=track, device="cuda", rel=2e-2)  # cuDNN uses TF32


def test_dropout_batch_norm_and_an_own_optimiser_agree():
    def model(spec, cfg):
        layers = [nn.Linear(10, 8), nn.Tanh(), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 1)]
        return nn.Sequential(*layers)

    arm = ft.Arm(model=model, optimizer=lambda params, cfg: torch.optim.Adagrad(params, cfg["lr"]))
    assert_agree(arm, device="cuda", rel=2e-3)


@pytest.mark.parametrize("track", ["tabular", "vision", "dynamics"])
def test_a_trial_repeats_and_its_off_switch_matches(track):
    def shrunk(run, batch):
        size = sum(param.square().sum() for param in run.model.parameters())
        return run.loss(batch) + run.cfg["strength"] * size

    idea = ft.Arm(loss=shrunk, space={"strength": 1e-3}, off={"strength": 0.0})
    trial = ft.Trial(track=ft.track(track, **SMALL), idea=idea)
    first, second = (ft.run(trial, seeds=6, device="cuda") for _ in range(2))
    assert first.bench_report.protocol_notes.device == "cuda"
    assert first.bench_report.idea.per_seed == second.bench_report.idea.per_seed
    assert not {"off_switch_differs", "nondeterministic"} & {it.code for it in first.findings}
