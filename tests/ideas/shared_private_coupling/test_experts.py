import pytest
import torch
from torch import nn

import fairtrial as ft
from fairtrial.ideas import CoupledExperts, SharedPrivateCoupling


def unlike_experts(consensus=0.0, features=6, **options):
    torch.manual_seed(0)
    bodies = [nn.Linear(5, 6), nn.Sequential(nn.Linear(5, 9), nn.ReLU(), nn.Linear(9, 6))]
    coupling = SharedPrivateCoupling(features, 2, consensus=consensus)
    return CoupledExperts(bodies, [nn.Linear(6, 3), nn.Linear(6, 3)], coupling, **options)


def test_the_prediction_is_the_mean_of_the_experts():
    model, x = unlike_experts(), torch.randn(7, 5)
    first, second = (head(body(x)) for body, head in zip(model.bodies, model.heads, strict=True))
    torch.testing.assert_close(model(x), (first + second) / 2)
    assert model(x, per_expert=True).outputs.equal(torch.stack([first, second]))


def test_with_views_each_expert_has_its_own_inputs_and_outputs():
    model, x = unlike_experts(views=True), torch.randn(7, 2, 5)
    own = [model.heads[at](model.bodies[at](x[:, at])) for at in range(2)]
    assert model(x).equal(torch.cat(own, 1))


def test_the_heads_read_the_representations_after_consensus():
    model, x = unlike_experts(consensus=0.2), torch.randn(7, 5)
    outputs, (first, second) = model(x, per_expert=True)
    assert first.equal(model.bodies[0](x))
    pulled = first - 0.2 * (first - second) @ model.coupling.basis @ model.coupling.basis.T
    torch.testing.assert_close(outputs[0], model.heads[0](pulled))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: CoupledExperts([nn.Tanh()], [nn.Tanh()], SharedPrivateCoupling(8)), "two experts"),
        (lambda: unlike_experts(features=7)(torch.zeros(3, 5)), "coupling's 7 features"),
        (lambda: unlike_experts(views=True)(torch.zeros(3, 4, 5)), "2 views"),
        (
            lambda: CoupledExperts([nn.GRU(5, 8)] * 2, [nn.Tanh()] * 2, SharedPrivateCoupling(8))(
                torch.zeros(3, 5)
            ),
            "one tensor, not a tuple",
        ),
        (lambda: SharedPrivateCoupling(8).disagreement([torch.zeros(3, 8)] * 2), "torch.stack"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ft.InputError, match=cause):
        call()
