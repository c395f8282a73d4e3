"""The built-in losses and metrics. A metric summarises each batch, and scores the summaries."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction

_ECE_BINS = 15


@dataclass(frozen=True, kw_only=True)
class Metric:
    direction: Direction
    classifies: bool
    """It is given logits of shape (n, classes) and n class indices, with no padding among them."""
    summarize: Callable[[Tensor, Tensor], Tensor]
    """`(outputs, targets) -> ` all that is kept of one batch."""
    score: Callable[[Tensor], float]
    """From the summaries of all batches."""
    additive: bool = True
    """Summaries are added up, so memory does not grow with the data. Otherwise they are joined."""
    each: Callable[[Tensor, Tensor], Tensor] | None = None
    """Where the metric is a mean over examples: each example's value."""


def cross_entropy(logits: Tensor, targets: Tensor, reduction: str = "mean") -> Tensor:
    # Soft labels, as mixup makes, are floats.
    targets = targets.flatten(0, -2) if targets.is_floating_point() else targets.flatten()
    return functional.cross_entropy(logits.flatten(0, -2), targets, reduction=reduction)


def mean_of(batch_mean: Callable[..., Tensor], direction: Direction, *, classifies: bool) -> Metric:
    def each(outputs: Tensor, targets: Tensor) -> Tensor:
        return batch_mean(outputs, targets, reduction="none").reshape(len(targets), -1).mean(1)

    def summarize(outputs: Tensor, targets: Tensor) -> Tensor:
        return _pair(float(batch_mean(outputs, targets)) * len(targets), len(targets))

    return Metric(
        direction=direction, classifies=classifies, summarize=summarize, score=_ratio, each=each
    )


def _correct(logits: Tensor, labels: Tensor) -> Tensor:
    return _pair(int((logits.argmax(-1) == labels).sum()), len(labels))


def _pair(total: float, count: int) -> Tensor:
    return torch.tensor([total, count], dtype=torch.double)


def _ratio(pair: Tensor) -> float:
    total, count = pair.tolist()
    return float(total / count)


def _auc_rows(logits: Tensor, labels: Tensor) -> Tensor:
    """A rank needs every example, so each one's scores are kept."""
    logits = logits.double()
    # Probabilities round to 1 for a confident model, where the log-odds still rank its answers.
    scores = logits - logits.flip(-1) if logits.shape[-1] == 2 else logits.log_softmax(-1)
    return torch.cat([scores, labels[:, None].double()], dim=1)


def _auc(rows: Tensor) -> float:
    """The area under the ROC curve, or the mean of each class's against the rest."""
    scores, labels = rows[:, :-1], rows[:, -1].long()
    present = labels.unique().tolist()
    if len(present) < 2:
        raise InputError(
            "auc needs two classes in the validation and the test data, but one of them holds "
            f"only class {present[0]}. Hold out more examples."
        )
    return sum(_area(scores[:, label], labels == label) for label in present) / len(present)


def _area(scores: Tensor, is_positive: Tensor) -> float:
    """The share of positive and negative pairs that are ranked rightly. A tie counts as half."""
    negatives, positives = scores[~is_positive].sort().values, scores[is_positive]
    ranks = [torch.searchsorted(negatives, positives, side=side) for side in ("left", "right")]
    return int((ranks[0] + ranks[1]).sum()) / (2 * len(negatives) * len(positives))


def _f1_counts(logits: Tensor, labels: Tensor) -> Tensor:
    predicted = logits.argmax(-1)
    groups = labels[predicted == labels], predicted, labels
    return torch.stack([each.bincount(minlength=logits.shape[-1]) for each in groups])


def _f1(counts: Tensor) -> float:
    """The F1 score of class 1 or, with more than two classes, the mean of each class's."""
    correct, predicted, actual = counts.double()
    per_class = 2 * correct / (predicted + actual)  # NaN for a class that never occurs
    return float(per_class[1].nan_to_num() if len(per_class) == 2 else per_class.nanmean())


def _ece_bins(logits: Tensor, labels: Tensor) -> Tensor:
    """For each bin, its size and the sum of its confidences less its correct answers."""
    confidence, predicted = logits.double().softmax(-1).max(-1)
    bins = (confidence * _ECE_BINS).ceil().long().clamp(1, _ECE_BINS) - 1
    gaps = bins.bincount(confidence - (predicted == labels).double(), minlength=_ECE_BINS)
    return torch.stack([bins.bincount(minlength=_ECE_BINS).double(), gaps])


def _ece(bins: Tensor) -> float:
    """The expected calibration error of the top prediction, over bins of equal width."""
    sizes, gaps = bins
    return float(gaps.abs().sum() / sizes.sum())


def _bits(logits: Tensor, labels: Tensor, reduction: str = "mean") -> Tensor:
    if labels.max() > 255:
        raise InputError(
            "bits_per_byte needs bytes as targets, from 0 to 255. For a tokenizer's ids, use "
            'metric="cross_entropy".'
        )
    return cross_entropy(logits, labels, reduction).double() / math.log(2)


LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "cross_entropy": cross_entropy,
}
METRICS: dict[str, Metric] = {
    "mse": mean_of(functional.mse_loss, "lower", classifies=False),
    "mae": mean_of(functional.l1_loss, "lower", classifies=False),
    "cross_entropy": mean_of(cross_entropy, "lower", classifies=True),
    "accuracy": Metric(
        direction="higher",
        classifies=True,
        summarize=_correct,
        score=_ratio,
        each=lambda logits, labels: logits.argmax(-1) == labels,
    ),
    "auc": Metric(
        direction="higher", classifies=True, summarize=_auc_rows, score=_auc, additive=False
    ),
    "f1": Metric(direction="higher", classifies=True, summarize=_f1_counts, score=_f1),
    "ece": Metric(direction="lower", classifies=True, summarize=_ece_bins, score=_ece),
    "bits_per_byte": mean_of(_bits, "lower", classifies=True),
}
