import pytest
import torch
from torch import nn

import fairtrial as ft
from fairtrial.ideas import AccumulatorMLP


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def traced(model, x):
    """What each branch was given, and what it gave."""
    calls = []
    for branch in model.branches:
        branch.register_forward_hook(lambda _, given, gave: calls.append((given[0], gave)))
    model(x)
    return list(calls)


def test_every_branch_gets_the_same_context_and_the_sum_so_far():
    model = AccumulatorMLP(6, 2, branches=3, encoder=nn.Linear(4, 6))
    x = torch.randn(9, 4)
    total = torch.zeros(9, 2)
    for given, gave in traced(model, x):
        assert given[:, :6].equal(model.encoder(x))
        assert given[:, 6:].equal(total)
        total = total + gave
    assert model(x).equal(total)


def test_partial_outputs_are_the_start_plus_the_corrections():
    model = AccumulatorMLP(4, 2, branches=3, learned_start=True)
    nn.init.normal_(model.start)
    x = torch.randn(9, 4)
    corrections = torch.stack([gave for _, gave in traced(model, x)])
    partial = model.partial_outputs(x)
    assert partial[0].equal(model.start.expand(9, 2))
    torch.testing.assert_close(partial[1:] - partial[0], corrections.cumsum(0))
    assert partial[-1].equal(model(x))
    model(x).sum().backward()
    assert model.start.grad.abs().min() > 0


@pytest.mark.parametrize("feedback", [False, True])
def test_the_order_of_branches_matters_only_with_feedback(feedback):
    model = AccumulatorMLP(4, branches=3, feedback=feedback).double()
    x = torch.randn(9, 4)
    before = model(x)
    model.branches = model.branches[::-1]
    assert torch.allclose(model(x), before, atol=1e-12) is not feedback


def test_shallow_branches_without_feedback_are_one_wide_mlp():
    model = AccumulatorMLP(4, 2, branches=3, hidden=(5,), feedback=False)
    x = torch.randn(9, 4)
    inner, inner_bias, outer, outer_bias = zip(
        *(branch.parameters() for branch in model.branches), strict=True
    )
    hidden = (x @ torch.cat(inner).T + torch.cat(inner_bias)).relu()
    torch.testing.assert_close(model(x), hidden @ torch.cat(outer, 1).T + sum(outer_bias))


def test_overwriting_keeps_only_the_last_correction():
    model, x = AccumulatorMLP(4, overwrite=True), torch.randn(9, 4)
    (_, first), (given, last) = traced(model, x)
    assert given[:, 4:].equal(first)
    assert model(x).equal(last)


@pytest.mark.parametrize("bounded", [False, True])
def test_only_bounded_corrections_stay_within_one(bounded):
    steps = (
        AccumulatorMLP(4, bounded=bounded).partial_outputs(1000 * torch.randn(50, 4)).diff(dim=0)
    )
    assert bool(steps.abs().max() <= 1 + 1e-6) is bounded


def test_a_head_reads_the_context_and_the_accumulator():
    model, x = AccumulatorMLP(4, 3, head=nn.Linear(7, 2)), torch.randn(5, 9, 4)
    total = sum(gave for _, gave in traced(model, x))
    assert model(x).equal(model.head(torch.cat([x, total], -1)))
    assert model.partial_outputs(x).shape == (3, 5, 9, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"branches": 0}, "branches"),
        ({"hidden": 43}, "hidden"),
        ({"hidden": (4, 0)}, "width"),
        ({"activation": nn.ReLU()}, r"not nn\.ReLU\(\)"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ft.InputError, match=cause):
        AccumulatorMLP(4, **options)


def test_a_context_of_another_size_is_named():
    with pytest.raises(ft.InputError, match=r"\(2, 5\), but context_size is 4"):
        AccumulatorMLP(4)(torch.zeros(2, 5))
