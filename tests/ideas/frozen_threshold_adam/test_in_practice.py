"""The optimiser with what people put around one: clipping, schedules, scalers, checkpoints."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fairtrial as ft
from fairtrial.ideas import FrozenThresholdAdam

X = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
Y = (2 * X[:, :1]).sin()


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))


def closure_for(model, *, factor=1.0, then=lambda: None):
    def closure():
        model.zero_grad()
        loss = (model(X) - Y).square().mean()
        (factor * loss).backward()
        then()
        return loss

    return closure


def on_quadratic(optimizer, param, curvature=100.0):
    def closure():
        optimizer.zero_grad()
        (curvature * param.square().sum() / 2).backward()

    optimizer.step(closure)


def test_a_clipped_gradient_has_the_w_of_a_loss_that_is_scaled_alike():
    model, scaled = mlp(), mlp()
    closure_for(model)()
    factor = 0.01 / float(nn.utils.get_total_norm([it.grad for it in model.parameters()]))
    optimizers = [FrozenThresholdAdam(it.named_parameters(), 0.3) for it in (model, scaled)]
    optimizers[0].step(
        closure_for(model, then=lambda: nn.utils.clip_grad_norm_(model.parameters(), 0.01))
    )
    optimizers[1].step(closure_for(scaled, factor=factor))
    assert factor < 0.05
    assert optimizers[0].scales == pytest.approx(optimizers[1].scales, rel=1e-3)


def test_with_clipping_it_trains_as_well_as_adam():
    def final_loss(kind):
        model = mlp()
        optimizer = kind(model.parameters(), 0.03)
        closure = closure_for(
            model, then=lambda: nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
        )
        return [optimizer.step(closure) for _ in range(60)][-1]

    assert final_loss(FrozenThresholdAdam) < 2 * final_loss(torch.optim.Adam)


@pytest.mark.parametrize("unscales", [False, True])
def test_a_grad_scaler_changes_nothing(unscales):
    plain, model, scaler = mlp(), mlp(), torch.GradScaler("cpu")
    expected, optimizer = (FrozenThresholdAdam(it.parameters(), 1.0) for it in (plain, model))

    def closure():
        model.zero_grad()
        scaler.scale((model(X) - Y).square().mean()).backward()
        if unscales:
            scaler.unscale_(optimizer)

    for _ in range(3):
        expected.step(closure_for(plain))
        optimizer.step(closure, scaler=scaler)
        scaler.update()
    assert expected.report.active_steps == 3
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)
    optimizer.step(closure, scaler=scaler)
    with pytest.raises(ft.InputError, match=r"scaler\.update"):
        optimizer.step(closure, scaler=scaler)


def test_in_float16_an_overflow_skips_the_step_and_the_probes_still_act():
    model, scaler = mlp(), torch.GradScaler("cpu", init_scale=2.0**20)
    optimizer, losses = FrozenThresholdAdam(model.named_parameters(), 3.0), []

    def closure():
        model.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = (model(X).float() - Y).square().mean()
        scaler.scale(loss).backward()
        return loss.item()

    for _ in range(15):
        losses.append(optimizer.step(closure, scaler=scaler))
        scaler.update()
    assert losses[0] == losses[1]
    assert 5 < optimizer.report.steps == 15 - math.log2(2**20 / scaler.get_scale())
    assert optimizer.report.rejected_probes == 0
    assert max(losses) < 2 * losses[0]


def test_a_rising_schedule_stops_at_the_learning_rate_that_was_found_stable():
    param = torch.ones(1, requires_grad=True)
    optimizer = FrozenThresholdAdam([param], 1.0, betas=(0.0, 0.999), probe_every=100)
    on_quadratic(optimizer, param)  # w = lr * curvature / |gradient| = 1
    used = []
    for rate in (1.5, 2.0):
        optimizer.param_groups[0]["lr"] = rate
        on_quadratic(optimizer, param)
        used.append(rate * optimizer.scales[0])
    assert (used, optimizer.report.probes) == (pytest.approx([1.5, 1.8]), 1)


def test_a_warm_up_from_zero_is_probed_as_it_rises():
    def peak_loss(**settings):
        model, losses = mlp(), []
        optimizer = FrozenThresholdAdam(model.named_parameters(), 3.0, **settings)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 10))
        for _ in range(20):
            losses.append(optimizer.step(closure_for(model)).item())
            schedule.step()
        return max(losses), optimizer.report.probes

    peak, probes = peak_loss(probe_every=100)
    assert probes == 4  # at 0, 1/10, 3/10 and 7/10 of the learning rate
    assert peak < peak_loss(target=math.inf)[0] / 4


def test_switched_off_mid_run_it_continues_as_adam_and_probes_when_back_on():
    model = mlp()
    optimizer = FrozenThresholdAdam(model.parameters(), 1.0, probe_every=100)
    optimizer.step(closure_for(model))
    assert max(optimizer.scales) < 1
    twin = copy.deepcopy(model)
    adam = torch.optim.Adam(twin.parameters())
    adam.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    optimizer.target = math.inf
    optimizer.step(closure_for(model))
    adam.step(closure_for(twin))
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert optimizer.scales == [1] * 4
    optimizer.target = 1.8
    optimizer.step(closure_for(model))
    assert optimizer.report.probes == 2


def test_checkpointing_leaves_batch_norm_and_attention_as_with_adam():
    states = []
    for kind, options in ((torch.optim.Adam, {}), (FrozenThresholdAdam, {"target": 1e30})):
        torch.manual_seed(0)
        attention = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
        model = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(), attention)
        optimizer = kind(model.parameters(), **options)

        def closure(model=model):
            model.zero_grad()
            checkpoint(model, X.view(8, 8, 4), use_reentrant=False).sin().mean().backward()

        optimizer.step(closure)
        optimizer.step(closure)
        states.append([model.state_dict(), torch.get_rng_state()])
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_reentrant_checkpointing_is_refused():
    model, x = mlp(), X.clone().requires_grad_()
    with pytest.raises(ft.InputError, match="use_reentrant=False"):
        FrozenThresholdAdam(model.parameters()).step(
            lambda: checkpoint(model, x, use_reentrant=True).sum().backward()
        )


def test_sparse_probing_makes_few_extra_passes_and_stays_stable():
    model, calls = mlp(), []
    optimizer = FrozenThresholdAdam(model.named_parameters(), 1.0, probe_first=10, probe_every=20)
    closure = closure_for(model, then=lambda: calls.append(1))
    losses = [optimizer.step(closure).item() for _ in range(100)]
    assert (optimizer.report.probes, len(calls)) == (14, 114)
    assert max(losses) < 2 * losses[0]


def test_a_state_dict_from_before_the_limits_loads():
    model = mlp()
    optimizer = FrozenThresholdAdam(model.named_parameters(), 1.0)
    optimizer.step(closure_for(model))
    saved, twin = copy.deepcopy(optimizer.state_dict()), copy.deepcopy(model)
    del saved["controller"]["probe_first"], saved["param_groups"][0]["last_probe"]
    for state in saved["state"].values():
        del state["max_lr"]
    resumed = FrozenThresholdAdam(twin.named_parameters())
    resumed.load_state_dict(saved)
    optimizer.step(closure_for(model))
    resumed.step(closure_for(twin))
    torch.testing.assert_close(twin.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("joins_at", [0, 10])
def test_a_layer_that_misses_the_probing_steps_gets_probes_of_its_own(joins_at):
    """It then takes the steps that it would take under an optimiser of its own."""
    first, second, alone = mlp(), mlp(), mlp()
    settings = {"lr": 0.3, "probe_first": 2, "probe_every": 4}
    shared = FrozenThresholdAdam([*first.parameters(), *second.parameters()], **settings)
    own = FrozenThresholdAdam(alone.parameters(), **settings)
    for step in range(joins_at + 8):
        is_second = step > joins_at and step % 2
        shared.zero_grad()
        shared.step(closure_for(second if is_second else first))
        if is_second:
            own.step(closure_for(alone))
    assert own.report.active_steps == 4
    torch.testing.assert_close(second.state_dict(), alone.state_dict())
    before = shared.state[second[0].weight]["probed_at"]
    for _ in range(4):
        for model in (first, second):
            shared.zero_grad()
            shared.step(closure_for(model))
    assert shared.state[second[0].weight]["probed_at"] == before + 4


def test_gradient_hooks_act_as_the_same_change_in_the_closure():
    plain, hooked = mlp(), mlp()
    for param in hooked.parameters():
        param.register_hook(lambda grad: grad.clamp(-0.01, 0.01))
    expected, optimizer = (FrozenThresholdAdam(it.parameters(), 0.3) for it in (plain, hooked))
    for _ in range(3):
        expected.step(
            closure_for(plain, then=lambda: nn.utils.clip_grad_value_(plain.parameters(), 0.01))
        )
        optimizer.step(closure_for(hooked))
    assert expected.report.active_steps
    torch.testing.assert_close(hooked.state_dict(), plain.state_dict())


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad


class Once(Twice):
    backward = staticmethod(torch.autograd.function.once_differentiable(Twice.backward))


def test_an_operation_with_no_second_derivative_is_named():
    def w_with(operation):
        model = mlp()
        optimizer = FrozenThresholdAdam(model.parameters(), 0.3)
        optimizer.step(lambda: (operation(model(X)) - Y).square().mean().backward())
        return optimizer.report.max_w_before

    assert w_with(Twice.apply) == w_with(torch.clone)
    with pytest.raises(ft.InputError, match="Once is marked once_differentiable"):
        w_with(Once.apply)
    with pytest.raises(ft.InputError, match=r"second derivative.*hardsigmoid"):
        w_with(nn.functional.hardsigmoid)


def test_a_step_with_no_closure_says_what_it_needs():
    with pytest.raises(ft.InputError, match="needs a closure"):
        FrozenThresholdAdam(mlp().parameters()).step(None)  # as wrappers of optimisers call it
