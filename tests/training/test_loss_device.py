"""A track's own loss may keep class weights on the training device. No GPU is needed here."""

import pytest
import torch
from engine_helpers import prepare
from torch import nn
from torch.nn import functional

import fairtrial as ft
from fairtrial.data.objective import Predicted, score
from fairtrial.data.problem import problem_for
from fairtrial.training.loop.state import Training

X, Y, WEIGHTS = torch.linspace(-1, 1, 120).view(40, 3), torch.arange(40) % 2, torch.tensor([1.0, 5])


class Elsewhere(torch.Tensor):
    """Like a GPU's tensor, it can only be used once it is copied to the CPU."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is torch.Tensor.cpu:
            return WEIGHTS
        raise RuntimeError("Expected all tensors to be on the same device")


def track_with(loss):
    return ft.Track.from_arrays(X, Y, loss=loss, output_size=2)


def test_as_the_metric_a_loss_may_use_weights_on_another_device():
    weights = WEIGHTS.as_subclass(Elsewhere)

    def weighted(outputs, targets):
        return functional.cross_entropy(outputs, targets.long().flatten(), weight=weights)

    with pytest.raises(RuntimeError, match="same device"):
        weighted(X[:, :2], Y)
    track = track_with(weighted)
    found = score(problem_for(track, 0).objective, track.main_metric, [Predicted(X[:, :2], Y)])
    assert [*found.values()] == [functional.cross_entropy(X[:, :2], Y, WEIGHTS).item()]


def test_a_loss_module_is_moved_to_the_training_device():
    track = track_with(nn.CrossEntropyLoss(WEIGHTS.clone()))
    engine, requests = prepare(ft.Arm(), "loop", track=track, device="meta")
    run = Training(engine._job, requests[0]).run
    assert run.loss(run.take()).is_meta
    assert track.loss.weight.is_meta
