"""Classical models that show whether a track's baseline is worth beating, one a file.

Each is fitted on a seed's training data, tuned on its validation data, and scored by the track's
own metric.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fairtrial.core.vocabulary import loss_sign
from fairtrial.data.batches import IGNORED
from fairtrial.data.objective import Predicted, score
from fairtrial.data.problem import Problem
from fairtrial.data.splits import FixedSplit, Stream
from fairtrial.data.text import VOCABULARY, TextSplit

Predict = Callable[[Tensor], Tensor]
"""From a batch of inputs to outputs such as the track's model gives, in the targets' own units."""
# Each multiplies half the squared norm of the weights, beside a mean loss.
RIDGE_PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-5, 1e-9, 1e-13)
LOGISTIC_PENALTIES = (1e-1, 1e-2, 1e-3, 1e-4)
_MOST_FEATURES = 1024
_MOST_ITERATIONS = 100
_DEPTHS = (2, 3, 5)
_TREES = 500
_WINDOW_START = VOCABULARY
# The training text of all the seeds that are fitted has no more bytes than this.
_MOST_BYTES = 1 << 26
_BYTES_AT_ONCE = 1 << 18
_MOST_SEEDS = 4


class ReferenceModel(NamedTuple):
    name: str
    candidates: Callable[[Problem, int], Iterable[Predict]]
    """`(problem, seed) ->` fitted models, from the simplest to the most flexible."""
    most_seeds: int
    """It is fitted on no more seeds than this, to stay cheap."""


def tuned_score(model: ReferenceModel, problem: Problem, seed: int) -> float:
    """The test score of the candidate that is best on validation data; NaN if none has a score."""
    track = problem.objective.track

    def scored(predict: Predict, split: FixedSplit) -> float:
        batches = (Predicted(predict(x), y) for x, y in problem.batches(split, 1, seed))
        return score(problem.objective, track.main_metric, batches)[track.metric_name]

    best, lowest = None, math.inf
    for predict in model.candidates(problem, seed):
        loss = loss_sign(track.direction or "lower") * scored(predict, problem.val)
        if loss < lowest:
            best, lowest = predict, loss
    return math.nan if best is None else scored(best, problem.test)


def training_arrays(problem: Problem, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The training inputs, with one row for each example, and their targets."""
    train = problem.sources["train"]
    assert not isinstance(train, Stream)
    inputs, targets = zip(*problem.batches(train, 1, seed), strict=True)
    y = torch.cat(targets)
    y = y.flatten() if problem.objective.classifies else y.reshape(len(y), -1).double()
    return as_rows(torch.cat(inputs)), y.numpy()


def as_rows(x: Tensor) -> np.ndarray:
    return x.reshape(len(x), -1).double().numpy()


def as_outputs(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.get_default_dtype())


# The numbers in one seed's training inputs, and those up to which further seeds are fitted.
_MOST_VALUES, _VALUES_OVER_SEEDS = 1 << 25, 1 << 23


# These two are written out, since importing scikit-learn takes a tenth of a quick trial's time.
def linear_model(problem: Problem) -> ReferenceModel | None:
    """None unless a linear model can take the place of the track's model, at little cost."""
    objective, train, targets = problem.objective, problem.sources["train"], problem.val.y
    # With a loss of the user's, the outputs may mean anything.
    if not problem.is_plain or callable(objective.track.loss) or isinstance(train, Stream):
        return None
    features = math.prod(problem.spec.input_shape)
    values = len(train) * max(features, objective.output_size)
    if values > _MOST_VALUES or features > _MOST_FEATURES or not train.one_target_each:
        return None
    most_seeds = max(1, _VALUES_OVER_SEEDS // values)
    if objective.classifies:
        has_labels = targets.ndim == 1 and not (train.y == IGNORED).any()
        return ReferenceModel("logistic regression", _logistic, most_seeds) if has_labels else None
    fits = targets.shape[1:] == (objective.output_size,)
    return ReferenceModel("ridge regression", _ridge, most_seeds) if fits else None


class _Components:
    """The principal components of the standardised inputs, in which both fits are quick."""

    def __init__(self, x: np.ndarray) -> None:
        self._mean = x.mean(0)
        deviation = np.where(np.ptp(x, axis=0) > 0, x.std(0), 1.0)
        standard = (x - self._mean) / deviation
        variances, axes = np.linalg.eigh(standard.T @ standard / len(x))
        self.variances = variances.clip(min=0)[:, None]
        self.values = standard @ axes
        self._projection = axes / deviation[:, None]

    def predictor(self, weights: np.ndarray, bias: np.ndarray) -> Predict:
        on_inputs = self._projection @ weights
        return lambda x: as_outputs((as_rows(x) - self._mean) @ on_inputs + bias)


def _ridge(problem: Problem, seed: int) -> Iterator[Predict]:
    x, y = training_arrays(problem, seed)
    components, mean = _Components(x), y.mean(0)
    covariances = components.values.T @ (y - mean) / len(y)
    for penalty in RIDGE_PENALTIES:
        yield components.predictor(covariances / (components.variances + penalty), mean)


def _logistic(problem: Problem, seed: int) -> Iterator[Predict]:
    from scipy.optimize import minimize

    x, labels = training_arrays(problem, seed)
    components, classes = _Components(x), problem.spec.output_size
    # The first column is the intercept's. Single precision halves the time of an iteration.
    inputs = np.column_stack([np.ones(len(x)), components.values]).astype(np.float32)
    weights = np.zeros((inputs.shape[1], classes))
    for penalty in LOGISTIC_PENALTIES:
        penalties = np.vstack([0, np.full_like(components.variances, penalty)])
        # L-BFGS needs few iterations where the curvature is about the same in every direction.
        scale = (np.vstack([1, components.variances]) / (4 * classes) + penalties) ** -0.5
        found = minimize(
            partial(_penalised_loss, inputs, labels, penalties, scale),
            (weights / scale).ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"maxiter": _MOST_ITERATIONS, "ftol": 1e-5},
        )
        weights = scale * found.x.reshape(-1, classes)
        yield components.predictor(weights[1:], weights[0])


def _penalised_loss(
    x: np.ndarray, labels: np.ndarray, penalties: np.ndarray, scale: np.ndarray, scaled: np.ndarray
) -> tuple[float, np.ndarray]:
    """The cross-entropy of the weights `scale * scaled`, and its gradient in `scaled`."""
    weights, rows = scale * scaled.reshape(len(scale), -1), np.arange(len(x))
    logits = x @ weights.astype(x.dtype)
    logits -= logits.max(1, keepdims=True)
    errors = np.exp(logits)
    totals = errors.sum(1, keepdims=True)
    loss = np.mean(np.log(totals[:, 0]) - logits[rows, labels], dtype=float)
    errors /= totals
    errors[rows, labels] -= 1
    gradient = (errors.T @ x).T / len(x) + penalties * weights
    return loss + (penalties * weights**2).sum() / 2, (scale * gradient).ravel()


def _boosted(problem: Problem, seed: int) -> Iterator[Predict]:
    from sklearn.ensemble import HistGradientBoostingRegressor

    x, y = training_arrays(problem, seed)
    for depth in _DEPTHS:
        trees = HistGradientBoostingRegressor(
            max_iter=_TREES, max_depth=depth, early_stopping=False, random_state=0
        )
        yield partial(_predict, trees.fit(x, y[:, 0]))


def _predict(trees: Any, x: Tensor) -> Tensor:
    return as_outputs(trees.predict(as_rows(x))[:, None])


BOOSTING = ReferenceModel("gradient boosting", _boosted, most_seeds=3)


def trigram_model(problem: Problem) -> ReferenceModel | None:
    """None unless the track predicts the bytes of a text that is quick to count."""
    train, objective = problem.sources["train"], problem.objective
    if not isinstance(train, TextSplit) or objective.output_size != VOCABULARY:
        return None
    most_seeds = min(_MOST_SEEDS, _MOST_BYTES // (len(train) * train.context))
    fits = most_seeds and objective.track.loss == "cross_entropy"
    return ReferenceModel("trigram", _trigram, most_seeds) if fits else None


def _trigram(problem: Problem, seed: int) -> Iterator[Predict]:
    """One candidate, since this smoothing has nothing to tune."""
    train = problem.sources["train"]
    assert isinstance(train, TextSplit)
    counts = torch.zeros(VOCABULARY + 1, VOCABULARY, VOCABULARY, dtype=torch.int32)
    for x, y in problem.batches(train, _BYTES_AT_ONCE // train.context, seed):
        trigrams = (_contexts(x) * VOCABULARY + y).flatten()
        counts.view(-1).index_add_(0, trigrams, torch.ones_like(trigrams, dtype=counts.dtype))
    bigrams = counts.sum(0, dtype=counts.dtype)
    yield partial(_log_probabilities, [bigrams.sum(0)[None], bigrams, counts.flatten(0, 1)])


def _contexts(x: Tensor) -> Tensor:
    """At each position, the last two bytes as one number."""
    return functional.pad(x[:, :-1], (1, 0), value=_WINDOW_START) * VOCABULARY + x


def _log_probabilities(counts: Sequence[Tensor], x: Tensor) -> Tensor:
    """`counts` has a table for contexts of zero, one and two bytes, with a row for each."""
    probabilities = torch.tensor(1 / VOCABULARY)
    # Each distinct context is worked out once.
    distinct, places = _contexts(x).unique(return_inverse=True)
    for table in counts:
        seen = table[distinct % len(table)]
        kinds = (seen > 0).sum(1, keepdim=True).clamp(min=1)
        probabilities = (seen + kinds * probabilities) / (seen.sum(1, keepdim=True) + kinds)
    return probabilities.log()[places]
