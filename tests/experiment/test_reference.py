"""The classical references against scikit-learn and plain counting, and `weak_baseline`."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import Subset, TensorDataset

import fairtrial as ft
from fairtrial.data.problem import problem_for
from fairtrial.data.references import LOGISTIC_PENALTIES, RIDGE_PENALTIES
from fairtrial.experiment.stages import fit_reference

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 30)) * RNG.uniform(0.1, 50, 30) + 7
X[:, 5] = 3
SIGNAL = (X / X.std(0).clip(min=0.1))[:, :3] + RNG.normal(size=(150, 3))


def chosen_on_validation(track, seed, models, loss):
    train, val, test = ((it.x.double().numpy(), it.y.numpy()) for it in track.data(seed))
    fitted = [make_pipeline(StandardScaler(), model).fit(*train) for model in models]
    return loss(min(fitted, key=lambda model: loss(model, *val)), *test)


@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_is_scikit_learns(standardize):
    track = ft.Track.from_arrays(X, 100 * SIGNAL, standardize_targets=standardize)
    models = [Ridge(90 * penalty, solver="svd") for penalty in RIDGE_PENALTIES]
    scores = [
        chosen_on_validation(
            track, seed, models, lambda it, x, y: mean_squared_error(y, it.predict(x))
        )
        for seed in (3, 4)
    ]
    assert fit_reference(track, [3, 4]).score == pytest.approx(np.mean(scores), rel=1e-4)


def test_logistic_regression_is_scikit_learns():
    track = ft.Track.from_arrays(X, (SIGNAL - SIGNAL.mean(0)).argmax(1), metric="cross_entropy")
    models = [
        LogisticRegression(C=1 / (90 * it), tol=1e-8, max_iter=999) for it in LOGISTIC_PENALTIES
    ]
    expected = chosen_on_validation(
        track, 0, models, lambda it, x, y: log_loss(y, it.predict_proba(x))
    )
    assert fit_reference(track, [0]).score == pytest.approx(expected, rel=5e-3)


def test_the_test_data_choose_nothing():
    """The trend reverses in the test data, where the strongest penalty would do best."""
    x = torch.linspace(-1, 1, 50)
    track = ft.Track(name="shift", data=lambda seed: [(x, x), (x, x), (x, -x)])
    assert fit_reference(track, [0]).score == pytest.approx(float((4 * x**2).mean()), rel=1e-4)


def test_a_dataset_gets_the_reference_of_its_arrays():
    x, y = torch.tensor(X).float(), torch.tensor(SIGNAL).float()
    parts = torch.arange(150).split(50)
    arrays = ft.Track(name="a", data=lambda seed: [(x[it], y[it]) for it in parts])
    items = ft.Track(
        name="b", data=lambda seed: [Subset(TensorDataset(x, y), it.tolist()) for it in parts]
    )
    assert fit_reference(items, [0]) == fit_reference(arrays, [0]) is not None


def test_the_trigram_is_witten_bell_by_plain_counting(tmp_path):
    (tmp_path / "text").write_text(" ".join(f"{n * n:x}é" for n in range(600)), encoding="utf-8")
    track = ft.Track.from_text(tmp_path / "text", context=8)
    problem, after = problem_for(track, 0), defaultdict(Counter)

    def events(split):
        for x, y in zip(
            *(it.tolist() for it in split.fetch(torch.arange(len(split)))), strict=True
        ):
            for before, last, byte in zip([None, *x], x, y, strict=False):
                yield [(), (last,), (before, last)], byte

    for contexts, byte in events(problem.sources["train"]):
        for context in contexts:
            after[context][byte] += 1
    bits = []
    for contexts, byte in events(problem.test):
        chance = 1 / 256
        for seen in filter(None, map(after.get, contexts)):
            chance = (seen[byte] + len(seen) * chance) / (seen.total() + len(seen))
        bits.append(-math.log2(chance))
    reference = fit_reference(track, [0])
    assert (reference.name, reference.score) == ("trigram", pytest.approx(np.mean(bits), rel=1e-5))


def test_boosting_beats_a_line_on_regression(monkeypatch):
    track = ft.track("regression", n_train=300, n_val=100, n_test=300)
    line = fit_reference(track, [0])
    monkeypatch.setattr("fairtrial.builtin.named_tracks.has_shipped_recipe", lambda track: True)
    trees = fit_reference(track, [0])
    assert (trees.name, 0.25 < trees.score < 0.7 * line.score) == ("gradient boosting", True)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": lambda outputs, y: (outputs.exp() - y).abs().mean()},
        {"forward": lambda model, x: model(x)},
        {"metric": lambda outputs, y: outputs[:, 9].mean(), "direction": "lower"},
    ],
)
def test_there_is_none_where_the_outputs_may_mean_something_else(options):
    assert fit_reference(ft.Track.from_arrays(X, SIGNAL, **options), [0]) is None


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("is_linear", [False, True])
def test_weak_baseline_warns_only_where_the_reference_wins(is_linear, classes):
    x = np.random.default_rng(1).normal(size=(400, 2))
    y = x[:, 0] - x[:, 1] if is_linear else x[:, 0] * x[:, 1]
    space = {"lr": 1e-4 if is_linear else 0.02, "epochs": 10}
    track = ft.Track.from_arrays(x, y > 0 if classes else y, space=space)
    result = ft.run(ft.Trial(track=track, idea=ft.Arm(clip_grad_norm=0.1)), seeds=2, engine="loop")
    found = [it.severity for it in result.findings if it.code == "weak_baseline"]
    assert found == ["warning"] * is_linear
    report = result.bench_report
    assert report.reference.seeds == report.protocol_notes.paired_seeds
    assert report.reference.baseline_score == pytest.approx(report.baseline.full.mean)
