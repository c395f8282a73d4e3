"""A verdict on a standard track must not rest on the baseline's other settings, or on a leak."""

import copy
from dataclasses import replace

import pytest
import torch
from engine_helpers import TINY_LANGUAGE
from synthetic_arms import codes
from torch import nn

import fairtrial as ft
from fairtrial.data.recipe import SETTINGS, range_around, tuned_recipes
from fairtrial.experiment.check import dry_run
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up

SHORT = ft.track("regression", steps=20, n_train=512, n_val=256, n_test=256)
# The shipped values suit 1,000 steps, and make short runs very noisy.
USUAL = {"init_scale": 1.0, "embed_scale": 1.0, "head_scale": 1.0, "beta1": 0.8, "clip": 1.0}
SHORT = replace(SHORT, space={**SHORT.space, **USUAL})


def run_trial(tuning="adaptive", **parts):
    return ft.run(
        ft.Trial(**{"track": SHORT} | parts),
        tuning=tuning,
        seeds=10 if tuning == "per-seed" else None,
        workers=1,
    )


def messages(result, code):
    return " ".join(finding.message for finding in result.findings if finding.code == code)


@pytest.mark.parametrize(
    ("track", "baseline", "is_tuned"),
    [
        ("regression", ft.Arm(), True),
        ("regression", ft.Arm(model="mlp_tiny"), True),
        (ft.track("regression", steps=1000), ft.Arm(), True),
        (ft.track("regression", steps=500), ft.Arm(), False),
        (replace(ft.track("regression"), steps=500), ft.Arm(), False),
        ("regression", ft.Arm(space={"width": 32}), False),
        ("regression", ft.Arm(space={"warmup": 0.5}), False),
        ("regression", ft.Arm(model="rnn_small"), False),
        ("tabular", ft.Arm(), False),
    ],
)
def test_the_baseline_counts_as_tuned_only_as_it_was_shipped(track, baseline, is_tuned):
    trial = ft.Trial(track=track, baseline=baseline, idea=ft.Arm(space={"gain": 1}))
    strategy = set_up(trial, CheckedOptions(device="cpu")).strategy
    assert (strategy.baseline_tuned, strategy.baseline_allowance > 0) == (is_tuned, is_tuned)


@pytest.mark.parametrize("key", SETTINGS)
def test_every_setting_of_the_recipe_acts(key):
    cfg = tuned_recipes()["regression"]["cfg"]
    far = range_around(key, cfg[key]).moved(cfg[key], {"eps": 16, "clip": -12}.get(key, 1))
    scores = [
        ft.train_model(replace(SHORT, steps=40), cfg=changes).scores for changes in ({}, {key: far})
    ]
    assert scores[0] != scores[1]


def scaled_head(spec, cfg):
    model = ft.build_model("mlp_tiny", spec, cfg)
    model.head.weight.data *= cfg["undo"]
    return model


def test_a_win_that_a_setting_of_the_baseline_explains_is_no_win():
    track = replace(SHORT, space={**SHORT.space, "head_scale": 30.0})
    result = run_trial(track=track, idea=ft.Arm(model=scaled_head, space={"undo": 1 / 30}))
    assert result.bench_report.comparison.verdict == "idea better (significant)"
    assert (result.outcome, result.next) == ("inconclusive", "fix")
    assert "head_scale=" in messages(result, "untuned_baseline")


def test_a_loss_that_a_setting_of_the_idea_explains_is_no_loss():
    result = run_trial("per-seed", idea=ft.Arm(model=scaled_head, space={"undo": 100}))
    assert result.outcome == "inconclusive"
    assert "head_scale=" in messages(result, "within_tuning_noise")


def test_restoring_what_the_baseline_was_deprived_of_is_no_win():
    baseline = ft.Arm(model=scaled_head, space={"undo": 100})
    result = run_trial("per-seed", baseline=baseline, idea=ft.Arm(space={"undo": 1}))
    assert result.outcome == "inconclusive"
    assert "not the track's standard recipe" in result.verdict
    assert "standard recipe too" in messages(result, "untuned_baseline")


def test_a_real_gain_survives_the_probe():
    def told_the_terms(spec, cfg):
        class Terms(nn.Module):
            def forward(self, x):
                a, b, c = (x[:, :3] / 12**0.5 + 0.5).T
                terms = torch.stack([3 * torch.sin(torch.pi * a * b), 12 * (c - 0.5) ** 2], 1)
                return torch.cat([terms - 1, x[:, 3:5], 0 * x[:, :6]], 1)

        return nn.Sequential(Terms(), ft.build_model("mlp_tiny", spec, cfg))

    assert run_trial(idea=ft.Arm(model=told_the_terms)).outcome == "better"


@pytest.mark.parametrize("is_causal", [True, False])
def test_a_language_model_that_sees_later_tokens_is_a_leak(is_causal):
    class Attention(nn.Module):
        def forward(self, *inputs):
            return nn.functional.scaled_dot_product_attention(*inputs, is_causal=is_causal, scale=1)

    def model(spec, cfg):
        net = ft.build_model("gpt_tiny", spec, cfg)
        net.blocks[0].attention = Attention()
        return net

    trial = ft.Trial(track=ft.track("language", **TINY_LANGUAGE), idea=ft.Arm(model=model))
    found = [mistake.code for mistake in dry_run(trial, CheckedOptions()).mistakes]
    assert found == ([] if is_causal else ["data_leak"])
    assert ("data_leak" in codes(ft.run(trial, budget=8))) is not is_causal


@pytest.mark.parametrize("source", ["tensor", "numpy", "other rows"])
def test_an_idea_that_reaches_held_out_examples_is_a_leak(source):
    x = torch.randn(100, 4, generator=torch.Generator().manual_seed(0))
    track = ft.Track.from_arrays(x, x[:, 0] * x[:, 1], space={"lr": 0.01, "epochs": 2})
    rows = {"tensor": x, "numpy": x.double().numpy(), "other rows": x + 1}[source]

    def loss(run, batch):
        return run.loss(batch) + run.model(torch.as_tensor(rows)).square().mean()

    trial = ft.Trial(track=track, idea=ft.Arm(loss=loss))
    found = {mistake.code for mistake in dry_run(trial, CheckedOptions()).mistakes}
    assert ("data_leak" in found & codes(ft.run(trial, seeds=2))) == (source != "other rows")


class Ensemble(nn.Module):
    def __init__(self, spec, cfg):
        super().__init__()
        self.live, self.kept = nn.Linear(10, 1), nn.ModuleList()
        self.fixed = nn.Linear(10, 10).requires_grad_(False)
        self.used = cfg["used"]

    def forward(self, x):
        members = [self.live] if self.training else [*self.kept, self.live][self.used]
        return sum(member(self.fixed(x)) for member in members) / len(members)


@pytest.mark.parametrize(("used", "count"), [(slice(None), 33), (slice(1), 11)])
def test_frozen_copies_count_as_parameters_if_predictions_use_them(used, count):
    def keep(run):
        run.model.kept.append(copy.deepcopy(run.model.live).requires_grad_(False))

    idea = ft.Arm(model=Ensemble, hooks=[ft.every(0.5, keep)], space={"used": used})
    track = replace(ft.track("tabular", epochs=2), space={"lr": 0.01, "epochs": 2})
    result = ft.run(ft.Trial(track=track, idea=idea), seeds=1)
    assert result.bench_report.parameter_counts["idea"] == count


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_prediction_that_reads_back_a_setting_is_not_confirmed(noise):
    def train(cfg, seed):
        on = cfg.get("on", 0)
        return {"val": seed % 3 - on, "test": seed % 3 - on, "active": on + noise * seed}

    trial = ft.Trial(
        baseline=ft.Arm(train=train),
        idea=ft.Arm(space={"on": 1}),
        predictions=[ft.Prediction("active", at_least=0.5, control="baseline")],
        direction="lower",
    )
    assert ft.run(trial, seeds=8).mechanism_ok == bool(noise)


def test_the_recipe_reads_a_gradient_in_any_memory_layout():
    def step(run):
        run.optimizer.zero_grad()
        run.loss(run.take()).backward()
        for param in run.model.parameters():
            param.grad = param.grad.t().contiguous().t()
        run.optimizer.step()

    plain, transposed = (ft.train_model(SHORT, arm).scores for arm in (None, ft.Arm(step=step)))
    assert transposed == pytest.approx(plain, rel=1e-3)


def test_under_float16_two_optimisers_skip_a_step_together():
    def split(params, cfg):
        return [ft.build_optimizer(part, cfg) for part in (params[:4], params[4:])]

    arms = (ft.Arm(optimizer=build, precision="float16") for build in (None, split))
    whole, parts = (ft.train_model(SHORT, arm, {"lr": 0.16}).scores for arm in arms)
    assert parts == whole
