import copy
import math

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import fairtrial as ft
from fairtrial.ideas import MultilevelGradient

X = torch.randn(256, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def update(estimator, model):
    return estimator.backward(lambda x: model(x).square().mean(), lambda n: X[:n])


@pytest.mark.parametrize("levels", [0, 1, 5])
def test_it_returns_the_mean_loss_of_the_samples_that_it_took(model, levels):
    estimator = MultilevelGradient(model.parameters(), levels=levels)
    for _ in range(6):
        before, loss = estimator.report.samples, update(estimator, model)
        expected = model(X[: estimator.report.samples - before]).square().mean()
        assert (loss.item(), loss.requires_grad) == (pytest.approx(expected.item()), False)


@pytest.mark.parametrize(
    "params",
    [
        lambda model: model.named_parameters(),
        lambda model: [
            {"params": model[0].parameters(), "lr": 1},
            {"params": model[2].parameters()},
        ],
        lambda model: torch.optim.Adam(model.parameters()).param_groups,
        lambda model: [*model.parameters(), model[0].weight],
    ],
)
def test_it_takes_parameters_as_an_optimiser_does(model, params):
    twin = copy.deepcopy(model)
    update(MultilevelGradient(params(model)), model)
    update(MultilevelGradient(twin.parameters()), twin)
    for ours, expected in zip(model.parameters(), twin.parameters(), strict=True):
        assert ours.grad.equal(expected.grad)


def test_layers_can_be_unfrozen_or_added_later(model):
    model[0].requires_grad_(False)
    estimator = MultilevelGradient([model[0].weight, *model[2].parameters()])
    update(estimator, model)
    assert model[0].weight.grad is None
    model[0].requires_grad_()
    estimator.add_param_group({"params": model[0].bias})
    for _ in range(6):
        update(estimator, model)
    assert all(param.grad.any() for param in model.parameters())
    assert (estimator.report.updates, math.isfinite(estimator.report.lag1_correlation)) == (7, True)


def test_fitting_levels_leaves_batch_norm_alone(model):
    model.insert(1, nn.BatchNorm1d(4))
    before, frozen = copy.deepcopy(model.state_dict()), copy.deepcopy(model).eval()
    taus = [
        MultilevelGradient(it.parameters()).fit_levels(
            lambda x, it=it: it(x).mean(), X.repeat_interleave(2, 0)
        )
        for it in (model, frozen)
    ]
    assert taus[0] == taus[1] > 1.5
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert (model[1].training, frozen[1].training) == (True, False)


def test_what_it_cannot_differentiate_is_refused(model):
    with pytest.raises(ft.InputError, match="holds a Linear"):
        MultilevelGradient(model)
    with pytest.raises(ft.InputError, match="use_reentrant=False"):
        MultilevelGradient(model.parameters()).backward(
            lambda x: checkpoint(model, x, use_reentrant=True).mean(),
            lambda n: X[:n].clone().requires_grad_(),
        )


def test_a_grad_scaler_changes_neither_clipping_nor_the_report(model):
    def trained(scaler):
        own = copy.deepcopy(model)
        estimator = MultilevelGradient(own.parameters(), clip=0.5)
        optimizer = torch.optim.SGD(own.parameters(), lr=0.1)
        for _ in range(6):
            optimizer.zero_grad()
            estimator.backward(lambda x: own(x).square().mean(), lambda n: X[:n], scaler=scaler)
            scaler.step(optimizer)
            scaler.update()
        return own.state_dict(), vars(estimator.report)

    plain = trained(torch.GradScaler("cpu", enabled=False))
    assert 0 < plain[1]["clipped_fraction"] < 1
    torch.testing.assert_close(trained(torch.GradScaler("cpu")), plain)


def test_the_means_leave_out_an_update_that_overflowed(model):
    def report(factors):
        estimator = MultilevelGradient(model.parameters(), levels=0)
        for factor in factors:
            estimator.backward(lambda x, k=factor: k * model(x).square().mean(), lambda n: X[:n])
        return vars(estimator.report)

    assert report([1, 2, math.inf, 4]) == report([1, 2, 4]) | {"updates": 4, "samples": 32}


def test_a_group_cannot_have_a_clip_of_its_own(model):
    with pytest.raises(ft.InputError, match="clip holds for the whole"):
        MultilevelGradient([{"params": model.parameters(), "clip": 1.0}])
