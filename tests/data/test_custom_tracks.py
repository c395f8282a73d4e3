"""Tracks made from the user's own data."""

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, TensorDataset

import fairtrial as ft
from fairtrial.data.problem import problem_for

X = np.arange(100.0)[:, None] / 100


def rows(split):
    return set((100 * split.fetch(torch.arange(len(split))).x).round().flatten().tolist())


def test_arrays_are_split_afresh_with_every_class_in_proportion():
    track = ft.Track.from_arrays(X, ["rare"] * 10 + ["common"] * 90)
    assert (track.metric, track.direction) == ("accuracy", "higher")
    for seed in range(5):
        splits = track.data(seed)
        assert [(len(it), int(it.y.sum())) for it in splits] == [(60, 6), (20, 2), (20, 2)]
        assert set.union(*map(rows, splits)) == set(range(100))
    assert rows(track.data(0)[2]) != rows(track.data(1)[2])


def test_one_hot_rows_are_classes():
    track = ft.Track.from_arrays(X, np.eye(4)[np.arange(100) // 25], task="classification")
    test = track.data(0)[2]
    assert test.y.tolist() == ((100 * test.x[:, 0]).round() // 25).tolist()


def test_ordered_arrays_are_tested_on_their_end():
    train, _, test = ft.Track.from_arrays(X, X[:, 0], ordered=True).data(4)
    assert (rows(train), rows(test)) == (set(range(60)), set(range(80, 100)))


class Lazy(Dataset):
    def __init__(self, x):
        self.x = x

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], float(3 * self.x[index, 0])


def test_a_dataset_keeps_its_test_set_and_trains_as_its_tensors_would():
    tensors = [
        TensorDataset(torch.tensor(it), torch.tensor(3 * it[:, 0])) for it in (X[:80], X[80:])
    ]
    lazy, stacked = (
        ft.Track.from_datasets(Lazy(X[:80]), Lazy(X[80:])),
        ft.Track.from_datasets(*tensors),
    )
    assert rows(lazy.data(0)[2]) == rows(lazy.data(1)[2]) == set(range(80, 100))
    assert rows(lazy.data(0)[1]) != rows(lazy.data(1)[1])
    assert ft.train_model(lazy).scores == ft.train_model(stacked).scores


@pytest.mark.parametrize(
    "augment",
    [lambda x: x + 5 + torch.rand(()), lambda x, rng: x + 5 + torch.rand((), generator=rng)],
)
def test_augmentation_is_seeded_and_touches_training_only(augment):
    track = ft.Track.from_datasets(Lazy(X[:80]), Lazy(X[80:]), augment=augment, space={"epochs": 2})
    seen = []

    def model(spec, cfg):
        layer = torch.nn.Linear(1, 1)
        layer.register_forward_pre_hook(lambda it, x: seen.append((it.training, float(x[0].min()))))
        return layer

    first, second = (ft.train_model(track, ft.Arm(model=model)).scores for _ in range(2))
    assert first == second
    assert {(training, least >= 5) for training, least in seen} == {(True, True), (False, False)}


def test_a_stream_with_its_own_metric():
    def draw(n, rng):
        x = torch.randn(n, 1, generator=rng)
        return x, 2 * x

    def fit(outputs, targets):
        return 1 - (outputs - targets).square().mean() / targets.var()

    fixed = (X, 2 * X)
    track = ft.Track(
        name="line",
        data=lambda seed: (ft.Stream(draw, 256), fixed, fixed),
        metric=fit,
        direction="higher",
    )
    arm = ft.Arm(model=lambda spec, cfg: torch.nn.Linear(1, 1), space={"lr": 0.2, "epochs": 50})
    model, scores = ft.train_model(track, arm)
    assert (model.weight.item(), scores["test"]) == pytest.approx((2, 1), abs=0.05)


def test_the_constant_predictor_is_fitted_on_training_targets():
    track = ft.Track(name="t", data=lambda seed: ((X, X), (X, X), (X[:2], np.array([0.0, 3.0]))))
    assert problem_for(track, 0).constant_test == pytest.approx((0.495**2 + 2.505**2) / 2)


def with_value(value):
    x = np.zeros((30, 4))
    x[17, 2] = value
    return x


def track_of(*splits, **fields):
    return ft.Track(name="mine", data=lambda seed: splits, **fields)


PAIR = (X, X[:, 0])
MISTAKES = {
    "NaN, first at row 17, column 2": lambda: ft.Track.from_arrays(with_value(np.nan), X[:30]),
    "infinite value": lambda: ft.Track.from_arrays(X[:30], with_value(np.inf)),
    "train inputs hold NaN": lambda: ft.Track.from_datasets(Lazy(with_value(np.nan)), Lazy(X)),
    "test inputs hold NaN": lambda: track_of(PAIR, PAIR, (with_value(np.nan), X[:30])),
    "NaN or None": lambda: ft.Track.from_arrays(X[:3], ["a", None, "b"]),
    "100 inputs but 30 targets": lambda: ft.Track.from_arrays(X, X[:30]),
    "classes or amounts": lambda: ft.Track.from_arrays(X, np.arange(100)),
    "an output for each class": lambda: ft.Track.from_arrays(
        X, X > 0.5, loss=print, metric="accuracy", output_size=1
    ),
    "only one class": lambda: ft.Track.from_arrays(X, ["a"] * 100),
    "too few to train on": lambda: ft.Track.from_arrays(X[:3], X[:3]),
    "not an array of numbers": lambda: ft.Track.from_arrays([["a"]] * 100, X),
    "given twice": lambda: ft.Track.from_datasets(*[Lazy(X)] * 2),
    r"must return \(train, val, test\)": lambda: track_of(PAIR, PAIR),
    "differ in shape": lambda: track_of(PAIR, PAIR, (with_value(0), X[:30])),
    "must be integers": lambda: track_of(PAIR, PAIR, PAIR, loss="cross_entropy"),
    "needs direction": lambda: track_of(PAIR, PAIR, PAIR, metric=print),
    "metric subtracts": lambda: track_of(
        PAIR, PAIR, PAIR, metric=lambda out, y: (out[:, 0] - y).abs().mean(), direction="lower"
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_data_are_named(message):
    with pytest.raises(ft.InputError, match=message):
        ft.train_model(MISTAKES[message]())
