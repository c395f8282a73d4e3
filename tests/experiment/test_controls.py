"""Each control fires on the fault that it is for, and stays quiet otherwise."""

import itertools
import random

import pytest
import torch
from synthetic_arms import RATES, codes, severity, surface, trial_with_gain
from torch import nn

import fairtrial as ft

TRACK = ft.track(
    "tabular", n_train=64, n_val=64, n_test=64, epochs=4, batch=32, standardize_targets=True
)


def run(idea, baseline=None, *, seeds=6, allow=(), **settings):
    baseline = baseline or ft.Arm()
    baseline = baseline.but(space={"lr": ft.log(0.01, 0.04), **(baseline.space or {})})
    trial = ft.Trial(track=TRACK, baseline=baseline, idea=idea, allow=allow)
    return ft.run(trial, seeds=seeds, **settings)


def gated(hidden_decay):
    """A penalty behind a gate, and perhaps a weight decay that the gate does not govern."""

    def loss(run, batch):
        run.log(acted=run.cfg["gate"] > 0)
        return run.loss(batch) + run.cfg["gate"] * run.model.head.weight.square().sum()

    def adam(params, cfg):
        return torch.optim.Adam(params, lr=cfg["lr"], weight_decay=hidden_decay)

    return ft.Arm(loss=loss, optimizer=adam)


def test_an_honest_idea_raises_nothing():
    result = run(gated(0).but(space={"gate": 0.01}, off={"gate": 0}))
    assert codes(result) <= {"outlier_seeds", "weak_baseline"}
    assert result.bench_report.protocol_notes.runs <= 2 * 6 * 16
    for cost in result.bench_report.cost.values():
        assert (cost.parameters, cost.samples, cost.gradient_evaluations) == (4929, 256, 256)
        assert cost.samples_per_second == pytest.approx(256 / cost.seconds)
        assert cost.peak_memory_bytes > 0


def test_a_decay_hidden_behind_an_inactive_switch_is_invalid():
    result = run(gated(1e-6).but(space={"gate": 0}, off={"gate": 0}))
    assert (result.outcome, result.confidence) == ("invalid", 1)
    assert severity(result, "off_switch_differs") == "invalid"


def test_a_decay_hidden_in_the_space_is_invalid_too():
    idea = ft.Arm(space={"weight_decay": 0.01, "gate": 1}, off={"gate": 0})
    assert "off_switch_differs" in codes(run(idea))


def test_never_acting_is_invalid_without_an_off_switch_too():
    result = run(gated(1e-6).but(space={"gate": 0}))
    assert (result.outcome, severity(result, "no_off_switch")) == ("invalid", "warning")


@pytest.mark.parametrize(
    "idea",
    [
        ft.Arm(),
        gated(0).but(space={"gate": 0}),
        ft.Arm(hooks=[ft.every(1, lambda run: run.optimizer.defaults)]),
    ],
)
def test_an_idea_that_changes_nothing_is_told_so(idea):
    result = run(idea)
    assert result.outcome != "better"
    assert "inactive_idea" in codes(result)


def test_identical_arms_are_equivalent():
    result = run(ft.Arm())
    assert (result.outcome, severity(result, "inactive_idea")) == ("equivalent", "warning")


def test_an_idea_that_acts_on_one_seed_only_is_not_inactive():
    def train(cfg, seed):
        return surface(cfg, seed, gain=0.5 * (seed == 5))

    trial = ft.Trial(
        baseline=ft.Arm(train=surface, space=RATES), idea=ft.Arm(train=train), direction="lower"
    )
    assert "inactive_idea" not in codes(ft.run(trial, seeds=6))


def test_an_idea_that_acts_only_at_higher_rates_is_not_inactive():
    def train(cfg, seed):
        return surface(cfg, seed, gain=0.3 * (cfg["lr"] > 0.04))

    trial = ft.Trial(
        baseline=ft.Arm(train=surface, space=RATES), idea=ft.Arm(train=train), direction="lower"
    )
    assert ft.run(trial, seeds=8).outcome == "better"


@pytest.mark.parametrize(("hidden", "is_invalid"), [(0.0, False), (0.05, True)])
def test_noisy_runs_are_flagged_and_their_off_switch_gets_their_spread(hidden, is_invalid):
    unseeded = random.Random(1)

    def noisy(cfg, seed):
        gain = cfg.get("gain", 0) + hidden * ("gain" in cfg) + unseeded.gauss(0, 0.002)
        return surface(cfg, seed, gain=gain)

    idea = ft.Arm(space={"gain": 0.2}, off={"gain": 0})
    result = ft.run(
        ft.Trial(baseline=ft.Arm(train=noisy, space=RATES), idea=idea, direction="lower"), seeds=8
    )
    assert ("off_switch_differs" if is_invalid else "nondeterministic") in codes(result)
    assert result.outcome == ("invalid" if is_invalid else "better")


class Constant(nn.Module):
    def __init__(self, spec, cfg):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.value.expand(len(x), 1)


def test_a_constant_predictor_can_lose_but_cannot_be_beaten():
    as_idea = run(ft.Arm(model=Constant), allow=["parameter_mismatch", "grid_edge"])
    assert ("collapsed" in codes(as_idea), as_idea.outcome) == (True, "worse")
    beaten = run(
        ft.Arm(model="mlp_tiny"),
        ft.Arm(model=Constant),
        allow=as_idea.bench_report.protocol_notes.allow,
    )
    assert beaten.bench_report.comparison.verdict == "idea better (significant)"
    assert beaten.outcome == "inconclusive"
    assert "no better than a constant" in beaten.verdict


def ignores_the_rate(params, cfg):
    return torch.optim.Adam(params, lr=2e-3)


def adam(params, cfg):
    return torch.optim.Adam(params, lr=cfg["lr"])


def in_quarters(run):
    for quarter in zip(*(part.chunk(4) for part in run.take()), strict=True):
        run.optimizer.zero_grad()
        run.loss(quarter).backward()
        run.optimizer.step()


BOUGHT = {
    "tripled epochs": (ft.Arm(space={"epochs": 12}), None, "unequal_budget"),
    "smaller batch": (ft.Arm(space={"batch": 8}), None, "unequal_budget"),
    "smaller batch in a step": (ft.Arm(step=in_quarters), None, "unequal_budget"),
    "wider model": (ft.Arm(space={"width": 64}), ft.Arm(space={"width": 4}), "parameter_mismatch"),
    "fixed rate": (ft.Arm(space=RATES), ft.Arm(space={"lr": 2e-3}), "untuned_baseline"),
    "ignored rate": (
        ft.Arm(optimizer=adam),
        ft.Arm(optimizer=ignores_the_rate),
        "untuned_baseline",
    ),
}


@pytest.mark.parametrize("name", BOUGHT)
def test_a_bought_win_is_no_win(name):
    idea, baseline, code = BOUGHT[name]
    result = run(idea, baseline, seeds=16)
    assert result.bench_report.comparison.verdict == "idea better (significant)"
    assert result.outcome != "better"
    assert [finding.bars for finding in result.findings if finding.code == code][-1][-1] == "idea"


@pytest.mark.parametrize(("least", "is_flagged"), [(1, False), (32, True)])
def test_a_step_may_split_the_batch_as_far_as_the_baselines_range_goes(least, is_flagged):
    space = {"batch": ft.integer(32, 33, min=least, max=33), "lr": 0.01}
    result = run(ft.Arm(step=in_quarters), ft.Arm(space=space), seeds=2, tuning="adaptive")
    assert any("smaller batches" in it.message for it in result.findings) == is_flagged


def test_a_cost_can_be_accepted_and_the_verdict_says_so():
    result = run(ft.Arm(space={"epochs": 12}), allow=["unequal_budget"], seeds=8)
    assert result.outcome == "better"
    assert "accept that the arms may not have done equal work" in result.verdict


def test_lengths_offered_to_both_arms_are_fair():
    def train(cfg, seed):
        likes_long = cfg.get("patient", False)
        gain = (0.3 if likes_long else -0.3) * (cfg["epochs"] == 20)
        return surface(cfg, seed, gain=gain) | {"samples": 100 * cfg["epochs"]}

    baseline = ft.Arm(train=train, space={**RATES, "epochs": ft.choice(10, 20)})
    result = ft.run(
        ft.Trial(baseline=baseline, idea=ft.Arm(space={"patient": True}), direction="lower"),
        seeds=8,
    )
    assert [cost.samples for cost in result.bench_report.cost.values()] == [1000, 2000]
    assert result.outcome == "better"


def sam(run):
    batch, params = run.take(), list(run.model.parameters())
    gradients = torch.autograd.grad(run.loss(batch), params)
    scale = run.cfg["rho"] / torch.nn.utils.get_total_norm(gradients)
    kept = [param.detach().clone() for param in params]
    with torch.no_grad():
        torch._foreach_add_(params, gradients, alpha=float(scale))
    run.optimizer.zero_grad()
    run.loss(batch).backward()
    with torch.no_grad():
        torch._foreach_copy_(params, kept)
    run.optimizer.step()


def test_extra_gradient_passes_are_flagged_unless_the_baseline_gets_as_many():
    idea = ft.Arm(step=sam, space={"rho": 0.05}, off={"rho": 0})
    plain, equal = (run(idea, seeds=2, equal_compute=it) for it in (False, True))
    assert "unequal_budget" in codes(plain)
    assert not {"unequal_budget", "off_switch_differs"} & codes(equal)
    assert equal.bench_report.baseline.best_cfg["epochs"] == 8
    assert {cost.gradient_evaluations for cost in equal.bench_report.cost.values()} == {512}


def test_widening_the_baseline_matches_the_parameters():
    def deep(spec, cfg):
        hidden = [(nn.Linear(size, 64), nn.ReLU()) for size in (10, 64, 64)]
        return nn.Sequential(*itertools.chain(*hidden), nn.Linear(64, 1))

    trial = ft.widen_to_match(ft.Trial(track=TRACK, idea=ft.Arm(model=deep)))
    result = ft.run(trial, seeds=2)
    # A width w gives w^2 + 13 w + 1, and 89 comes nearest.
    assert result.bench_report.parameter_counts == {"baseline": 89**2 + 13 * 89 + 1, "idea": 9089}
    assert "parameter_mismatch" not in codes(result)
    with pytest.raises(ft.InputError, match=r'read cfg\["width"\]'):
        ft.widen_to_match(
            ft.Trial(track=TRACK, baseline=ft.Arm(model=Constant), idea=ft.Arm(model=deep))
        )


@pytest.mark.parametrize("uses_draw", [True, False])
def test_a_baseline_that_ignores_its_draw_cannot_be_topped_up(uses_draw):
    def train(cfg, seed):
        return surface({**cfg, "draw": cfg["draw"] * uses_draw}, seed, gain=cfg.get("gain", 0))

    idea = ft.Arm(space={"gain": ft.choice(0.1, 0.2)})
    result = ft.run(
        ft.Trial(baseline=ft.Arm(train=train, space=RATES), idea=idea, direction="lower"), seeds=8
    )
    assert len(set(result.bench_report.protocol_notes.trials.values())) == 1
    assert ("unequal_tuning" in codes(result), result.worked) == (not uses_draw, uses_draw)


def test_arms_that_ignore_their_seed_are_one_run_repeated():
    baseline, idea = (ft.Arm(train=lambda cfg, seed, it=it: it) for it in (1.0, 0.9))
    result = ft.run(ft.Trial(baseline=baseline, idea=idea, direction="lower"))
    assert (result.outcome, "duplicate_runs" in codes(result)) == ("inconclusive", True)
    assert "duplicate_runs" not in codes(ft.run(trial_with_gain(0.1)))


def test_tuning_does_not_hide_that_an_arm_ignores_its_seed():
    fixed = ft.Arm(train=lambda cfg, seed: surface(cfg, 0, gain=0.5))
    result = ft.run(
        ft.Trial(baseline=ft.Arm(train=surface, space=RATES), idea=fixed, direction="lower")
    )
    assert len(set(result.bench_report.idea.per_seed)) > 8
    assert (result.outcome, "duplicate_runs" in codes(result)) == ("inconclusive", True)


def test_small_batches_in_a_step_are_fair_if_the_baseline_may_have_them():
    baseline = ft.Arm(space={"batch": ft.choice(8, 32)})
    result = run(ft.Arm(step=in_quarters, space={"batch": 32}), baseline, seeds=2)
    assert not any("updates" in it.message and it.bars == ["idea"] for it in result.findings)


@pytest.mark.parametrize("key", ["n_epochs", "num_train_epochs", "max_steps", "max_iter"])
def test_longer_training_is_seen_under_its_usual_names(key):
    def train(cfg, seed):
        return surface(cfg, seed, gain=cfg[key] / 100)

    baseline = ft.Arm(train=train, space={**RATES, key: 10})
    result = ft.run(ft.Trial(baseline=baseline, idea=ft.Arm(space={key: 30}), direction="lower"))
    assert (result.outcome, "unequal_budget" in codes(result)) == ("inconclusive", True)


def test_an_idea_that_resumes_from_earlier_runs_cannot_win():
    saved = {}

    def resumed(spec, cfg):
        model = ft.build_model("mlp_tiny", spec)
        model.load_state_dict(saved, strict=False)
        return model

    save = ft.every(1.0, lambda run: saved.update(run.model.state_dict()))
    result = run(ft.Arm(model=resumed, hooks=[save]), engine="loop")
    assert (result.outcome != "better", severity(result, "carried_state")) == (True, "blocks")


def test_dropout_left_on_in_evaluation_is_flagged():
    class Careless(nn.Linear):
        def forward(self, x):
            return super().forward(nn.functional.dropout(x, 0.1))

    result = run(
        ft.Arm(model=lambda s, c: nn.Linear(10, 1)),
        ft.Arm(model=lambda s, c: Careless(10, 1)),
        seeds=2,
    )
    assert [it.message[:20] for it in result.findings if it.code == "nondeterministic"] == [
        "The baseline's train"
    ]


def test_a_baseline_with_no_score_at_all_cannot_be_beaten():
    broken = ft.Arm(train=lambda cfg, seed: {"val": seed, "test": float("nan")})
    assert (
        ft.run(ft.Trial(baseline=broken, idea=ft.Arm(train=surface), direction="lower")).outcome
        == "inconclusive"
    )
