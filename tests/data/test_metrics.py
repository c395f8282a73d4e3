"""The built-in metrics, summed a batch at a time, against scikit-learn on the whole split."""

import math

import numpy as np
import pytest
import torch
from sklearn import metrics

import fairtrial as ft
from fairtrial.data.objective import Predicted, score
from fairtrial.data.problem import problem_for


def calibration_error(labels, probabilities):
    confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = [(low / 15 < confidence) & (confidence <= (low + 1) / 15) for low in range(15)]
    return sum(it.mean() * abs(confidence[it].mean() - right[it].mean()) for it in bins if it.any())


def expected_scores(logits, labels):
    chances, labels = logits.double().softmax(-1).numpy(), labels.numpy()
    is_binary = chances.shape[1] == 2
    return {
        "auc": metrics.roc_auc_score(
            labels, chances[:, 1] if is_binary else chances, multi_class="ovr"
        ),
        "f1": metrics.f1_score(
            labels, chances.argmax(1), average="binary" if is_binary else "macro"
        ),
        "ece": calibration_error(labels, chances),
        "bits_per_byte": metrics.log_loss(labels, chances) / math.log(2),
        "accuracy": metrics.accuracy_score(labels, chances.argmax(1)),
    }


def scored(logits, labels, names, batch):
    classes = logits.shape[-1]
    track = ft.Track.from_arrays(np.zeros((20 * classes, 1)), np.arange(20 * classes) % classes)
    batches = map(Predicted, logits.split(batch), labels.split(batch))
    return score(problem_for(track, 0).objective, {it: it for it in names}, batches)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("batch", [7, 300])
def test_metrics_match_scikit_learn(classes, batch):
    rng = torch.Generator().manual_seed(classes)
    labels = torch.randint(classes, (300,), generator=rng)
    logits = torch.randn(300, classes, generator=rng) + torch.eye(classes)[labels]
    expected = expected_scores(logits, labels)
    assert scored(logits, labels, expected, batch) == pytest.approx(expected, rel=1e-5)


def test_tied_scores_count_as_half_in_auc():
    logits = torch.tensor([[0.0, 1], [0, 1], [0, 1], [1, 0]])
    labels = torch.tensor([1, 1, 0, 0])
    assert scored(logits, labels, ["auc"], 3) == {"auc": 0.75}


def test_padding_is_left_out():
    rng = torch.Generator().manual_seed(0)
    labels = torch.randint(3, (40, 6), generator=rng)
    logits = torch.randn(40, 6, 3, generator=rng)
    labels[::2, 2:] = -100
    expected = expected_scores(logits[labels >= 0], labels[labels >= 0])
    assert scored(logits, labels, expected, 9) == pytest.approx(expected, rel=1e-5)


def test_further_metrics_reach_the_scores_and_the_report():
    x = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))

    def error_rate(outputs, targets):
        return (outputs.argmax(1) != targets).float().mean()

    track = ft.Track.from_arrays(x, x[:, 0] > x[:, 1], metrics=["f1", error_rate])
    model, scores = ft.train_model(track)
    test = track.data(0)[2]
    assert scores["test_f1"] == pytest.approx(metrics.f1_score(test.y, model(test.x).argmax(1)))
    assert scores["test_error_rate"] == pytest.approx(1 - scores["test"])

    report = ft.run(ft.Trial(track=track, idea=ft.Arm(space={"lr": 1e-4})), seeds=2).bench_report
    errors = report.further_metrics["idea"]["error_rate"].per_seed
    assert errors == pytest.approx([1 - accuracy for accuracy in report.idea.per_seed])


def test_a_list_is_no_metric():
    with pytest.raises(ft.InputError, match=r"one metric that decides.*metrics="):
        ft.Track.from_arrays(np.zeros((50, 1)), np.arange(50) % 2, metric=["accuracy", "f1"])
