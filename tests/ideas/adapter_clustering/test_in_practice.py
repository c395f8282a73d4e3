"""The adapters with what people put around them: checkpoints, copies, other layers, mistakes."""

import copy
import operator
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from fairtrial import InputError
from fairtrial.ideas import ClusteredAdapters, FrozenThresholdAdam

X = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


def mlp(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), *middle, nn.Tanh(), nn.Linear(5, 3))


def routed(model, layer="0"):
    adapters = ClusteredAdapters(model, [layer], tasks=3, ramp=1)
    nn.init.normal_(adapters.updates[0].up)
    adapters.assign([0, 1, 2])
    adapters.step()
    return adapters


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("where", ["outside", "inside the last task's block", "around the call"])
def test_a_checkpointed_pass_is_repeated_with_its_own_task(reentrant, where):
    def gradients(run):
        adapters, x = routed(mlp()), X.clone().requires_grad_()

        def loss_of(task):
            if where == "around the call":
                return run(partial(adapters, task=task), x).square().sum()
            with adapters.serving(task):
                return run(adapters.model, x).square().sum()

        loss = loss_of(0) + loss_of([1, 1, 0, 0, 2, 2])
        with torch.no_grad():
            for _ in range(600):
                adapters(X, task=2)
        if where == "outside":
            loss.backward()
        else:
            with adapters.serving(1):
                (loss + loss_of(1)).backward()
        return [it.grad for it in adapters.parameters()]

    plain = gradients(lambda module, x: module(x))
    torch.testing.assert_close(gradients(partial(checkpoint, use_reentrant=reentrant)), plain)


@pytest.mark.parametrize("reentrant", [False, True])
def test_nested_checkpoints_keep_their_task_or_are_refused(reentrant):
    def gradients(outer, inner):
        adapters = routed(mlp())
        with adapters.serving(0):
            loss = outer(partial(inner, adapters.model), X.clone().requires_grad_()).square().sum()
        with adapters.serving(1):
            loss.backward()
        return [it.grad for it in adapters.parameters()]

    inner = partial(checkpoint, use_reentrant=reentrant)
    found = gradients(partial(checkpoint, use_reentrant=False), inner)
    torch.testing.assert_close(found, gradients(operator.call, operator.call))
    with pytest.raises(InputError, match="use_reentrant=False"):
        gradients(partial(checkpoint, use_reentrant=True), inner)


def test_checkpointed_adapters_can_be_differentiated_twice():
    def scales(run):
        adapters = routed(mlp())
        optimizer = FrozenThresholdAdam(adapters.parameters(), lr=1.0)

        def closure():
            adapters.zero_grad()
            with adapters.serving(1):
                run(adapters.model, X).square().mean().backward()

        optimizer.step(closure)
        return optimizer.scales

    plain = scales(lambda module, x: module(x))
    assert min(plain) < 1
    assert scales(partial(checkpoint, use_reentrant=False)) == pytest.approx(plain)


def test_a_copy_made_while_serving_serves_no_task():
    adapters = routed(mlp())
    with adapters.serving(1):
        twin = copy.deepcopy(adapters)
    with pytest.raises(InputError, match="no task was named"):
        twin.model(X)
    assert twin(X, task=2).equal(adapters(X, task=2))


@pytest.mark.parametrize("length", [3, 5])
def test_rows_have_their_tasks_where_the_sequence_comes_first(length):
    adapters = routed(nn.TransformerEncoderLayer(4, 2, 8, dropout=0), "linear1")
    x = torch.randn(length, 3, 4)
    expected = torch.stack([adapters(x[:, task], task=task) for task in range(3)], dim=1)
    torch.testing.assert_close(adapters(x, task=[0, 1, 2]), expected)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("task", [1, [2, 0]])
def test_an_encoder_evaluates_padded_sequences(task):
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
    adapters, x = routed(nn.TransformerEncoder(layer, 1), "layers.0.linear1"), X.view(2, 3, 4)
    padding = torch.tensor([[False, False, False], [False, False, True]])
    expected = adapters(x, src_key_padding_mask=padding, task=task)
    with torch.no_grad():
        found = adapters.eval()(x, src_key_padding_mask=padding, task=task)
    torch.testing.assert_close(found[~padding], expected[~padding])


def test_a_file_keeps_running_statistics_and_weights_frozen_after_training(tmp_path):
    adapters = routed(mlp(nn.BatchNorm1d(5)))
    optimizer = torch.optim.SGD(adapters.parameters(), lr=0.1)
    adapters(X, task=0).square().mean().backward()
    optimizer.step()
    adapters.eval().requires_grad_(False)
    for _ in range(2):
        adapters.save(tmp_path)
        expected = adapters(X, task=1)
        adapters = ClusteredAdapters.load(mlp(nn.BatchNorm1d(5)), tmp_path).eval()
        assert adapters(X, task=1).equal(expected)
    assert not any(it.requires_grad for it in adapters.model.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_layer_is_merged_into_only_if_that_keeps_its_outputs(dtype):
    def hooked(hook):
        model = mlp().to(dtype)
        model[0].register_forward_hook(hook)
        return routed(model)

    watched, x = hooked(lambda *_: None), X.to(dtype)
    torch.testing.assert_close(watched.merge(1)(x), watched(x, task=1), atol=0.02, rtol=0)
    with pytest.raises(InputError, match="a hook or its own forward"):
        hooked(lambda layer, inputs, output: 2 * output).merge(1)


def test_a_replaced_layer_is_named():
    adapters = routed(mlp())
    adapters.model[0] = nn.Linear(4, 5)
    with pytest.raises(InputError, match="'0' was replaced"):
        adapters(X, task=0)


def train_and_reroute(owner, *, steps):
    adapters = ClusteredAdapters(mlp(), ["0"], tasks=3)
    optimizer = torch.optim.SGD(owner(adapters).parameters(), lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        adapters(X, task=0).square().mean().backward()
        optimizer.step()
        if steps:
            adapters.step()
        adapters.reroute(X[:, :3].numpy())
    return adapters


@pytest.mark.filterwarnings("error")
def test_rerouting_warns_of_adapters_that_do_nothing():
    assert train_and_reroute(lambda it: it, steps=True).masks.min() < 1
    with pytest.warns(UserWarning, match=r"adapters\.parameters"):
        train_and_reroute(lambda it: it.model, steps=True)
    with pytest.warns(UserWarning, match=r"adapters\.step"):
        train_and_reroute(lambda it: it, steps=False)


@pytest.mark.parametrize("task", [None, "sentiment", [[0], [1, 2]]])
def test_a_task_that_is_no_number_is_named(task):
    with pytest.raises(InputError, match="from 0 to 2"):
        routed(mlp())(X, task=task)
