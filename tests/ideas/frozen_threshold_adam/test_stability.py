import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector

from fairtrial.ideas import FrozenThresholdAdam

WATCHING = 1e30  # a target that measures w, and never acts


def quadratic(hessian, start, **options):
    """Each coordinate is a layer. The second moments are frozen at 1, and long past warm-up."""
    params = [torch.tensor([it], dtype=torch.float64, requires_grad=True) for it in start]
    beta1 = options.pop("beta1", 0.9)
    optimizer = FrozenThresholdAdam(params, betas=(beta1, 1 - 1e-15), eps=1e-30, **options)
    for param in params:
        optimizer.state[param].update(
            step=torch.tensor(1e18),
            exp_avg=torch.zeros_like(param),
            exp_avg_sq=torch.ones_like(param),
        )

    def closure():
        optimizer.zero_grad()
        x = torch.cat(params)
        loss = x @ torch.tensor(hessian, dtype=torch.float64) @ x / 2
        loss.backward()
        return loss

    return optimizer, closure


def rate_for(w, beta1=0.9):
    return w * (1 + beta1) / (1 - beta1)


def growth(optimizer, closure):
    """The spectral radius of one step, which is linear in the position and the momentum."""
    (param,) = optimizer.param_groups[0]["params"]
    momentum, columns = optimizer.state[param]["exp_avg"], []
    for position, velocity in np.eye(2):
        param.data.fill_(position)
        momentum.fill_(velocity)
        optimizer.step(closure)
        columns.append([param.item(), momentum.item()])
    return max(abs(np.linalg.eigvals(columns)))


@pytest.mark.parametrize("beta1", [0.0, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("w", [1.98, 2.0, 2.02])
def test_the_boundary_is_two_for_any_momentum(beta1, w):
    optimizer, closure = quadratic([[1]], [1], beta1=beta1, lr=rate_for(w, beta1), target=WATCHING)
    radius = growth(optimizer, closure)
    assert optimizer.report.max_w_before == pytest.approx(w)
    assert radius == pytest.approx(max(abs(np.roots([1, -(1 + beta1) * (1 - w), beta1]))))
    assert np.sign(round(radius - 1, 8)) == np.sign(w - 2)


@pytest.mark.parametrize(("target", "survives"), [(1.8, True), (math.inf, False)])
def test_the_controller_saves_a_run_that_diverges_without_it(target, survives):
    optimizer, closure = quadratic([[1]], [1], beta1=0.5, lr=rate_for(2.2, 0.5), target=target)
    losses = [optimizer.step(closure).item() for _ in range(30)]
    assert losses[-1] < 1e-3 if survives else losses[-1] > 1e3


@pytest.mark.parametrize("decoupled", [False, True])
def test_decay_is_part_of_w(decoupled):
    rate, decay = 10.0, 0.03
    curvature = rate_for(2 - rate * decay) / rate if decoupled else rate_for(2) / rate - decay
    optimizer, closure = quadratic(
        [[curvature]],
        [1],
        lr=rate,
        weight_decay=decay,
        decoupled_weight_decay=decoupled,
        target=WATCHING,
    )
    assert growth(optimizer, closure) == pytest.approx(1)
    assert optimizer.report.max_w_before == pytest.approx(2)


@pytest.mark.parametrize(("global_check", "w", "scale"), [(True, 3.6, 0.5), (False, 1.8, 1.0)])
def test_stable_layers_can_be_unstable_together(global_check, w, scale):
    ones = [[1, 1], [1, 1]]
    optimizer, closure = quadratic(ones, [1, 2], lr=rate_for(1.8), global_check=global_check)
    optimizer.step(closure)
    assert optimizer.report.max_w_before == pytest.approx(w)
    assert optimizer.report.max_w_after == pytest.approx(1.8)
    assert optimizer.scales == pytest.approx([scale, scale])


def test_only_the_sharp_layer_slows_and_scales_do_not_compound():
    optimizer, closure = quadratic([[9, 0], [0, 1]], [1, 1], lr=rate_for(1))
    for _ in range(3):
        optimizer.step(closure)
        assert optimizer.scales == pytest.approx([0.2, 1])


@pytest.mark.parametrize(("hessian", "start"), [([[-9]], [1]), ([[9]], [0])])
def test_negative_curvature_and_no_update_give_a_layer_no_w(hessian, start):
    optimizer, closure = quadratic(hessian, start, lr=rate_for(1), global_check=False)
    optimizer.step(closure)
    assert (optimizer.report.max_w_before, optimizer.scales) == (0, [1])


def test_scales_on_a_network_are_those_of_its_dense_hessian():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1)).double()
    x, y = torch.randn(16, 2).double(), torch.randn(16, 1).double()
    named = dict(model.named_parameters())
    optimizer = FrozenThresholdAdam(named.items(), lr=2.0, power_iterations=60)

    def loss_at(flat):
        parts = flat.split([param.numel() for param in named.values()])
        values = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
        return (torch.func.functional_call(model, values, x) - y).square().mean()

    def closure():
        optimizer.zero_grad()
        (model(x) - y).square().mean().backward()

    for step in (1, 2, 3):
        flat = parameters_to_vector(named.values()).detach()
        hessian = torch.autograd.functional.hessian(loss_at, flat).numpy()
        optimizer.step(closure)
        m, v = (
            parameters_to_vector(optimizer.state[it][key] for it in named.values()).numpy()
            for key in ("exp_avg", "exp_avg_sq")
        )
        d, rate = np.sqrt(v / (1 - 0.999**step)) + 1e-8, 2.0 / 19 / (1 - 0.9**step)
        scales = np.ones(13)
        for layer in (np.arange(13) < 9, np.arange(13) >= 9):
            z = layer * m / d
            scales[layer] = 1.8 / max(1.8, rate * (z @ hessian @ z) / (z @ (d * z)))
        q = np.sqrt(rate * scales / d)
        scales *= min(1, 1.8 / np.linalg.norm(q[:, None] * hessian * q, 2))
        assert scales.min() < 1
        assert optimizer.scales == pytest.approx(scales[[0, 6, 9, 12]], rel=1e-3)


def test_an_estimate_that_is_not_finite_is_rejected():
    param = torch.tensor([0.0, 1.0], requires_grad=True)
    optimizer = FrozenThresholdAdam([param], lr=0.1)

    def closure():
        optimizer.zero_grad()
        param.pow(1.5).sum().backward()  # flat at 0, and infinitely curved

    optimizer.step(closure)
    assert (optimizer.report.rejected_probes, optimizer.report.max_w_before) == (1, 0)
    assert param.tolist() == pytest.approx([0, 0.9])
