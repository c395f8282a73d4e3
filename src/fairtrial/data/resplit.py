"""Splitting a data set in hand, afresh for each seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairtrial.core.errors import InputError
from fairtrial.core.seeding import stream
from fairtrial.core.vocabulary import Task, require_one_of
from fairtrial.data.batches import IGNORED
from fairtrial.data.datasets import DatasetSplit
from fairtrial.data.metrics import METRICS
from fairtrial.data.splits import FixedSplit, Stream, as_split

Splitter = Callable[[int], Sequence[FixedSplit]]

_MOST_OBVIOUS_CLASSES = 20


def cut(pool: FixedSplit, sizes: Sequence[int], seed: int) -> list[FixedSplit]:
    """Disjoint random parts of the given sizes. Class labels keep their shares in each."""
    rng = stream(seed, "data")
    order = rng.permutation(len(pool))
    if pool.one_target_each and pool.y.ndim == 1 and not pool.y.is_floating_point():
        labels = pool.y.numpy()[order]
        place = np.empty(len(pool))
        for label in np.unique(labels):  # spread each class evenly along the order
            members = np.flatnonzero(labels == label)
            place[members] = (np.arange(len(members)) + rng.random()) / len(members)
        order = order[np.argsort(place)]
    parts = np.split(order, np.cumsum(sizes))[: len(sizes)]
    return [pool.subset(torch.from_numpy(rng.permutation(part))) for part in parts]


def of_arrays(
    x: Any,
    y: Any,
    task: Task | None,
    val_fraction: float,
    test_fraction: float,
    options: Mapping[str, Any],
) -> tuple[Splitter, dict[str, Any]]:
    """A track's `data`, and the other fields that follow from the targets."""
    labels = y.detach().cpu().numpy() if isinstance(y, Tensor) else np.asarray(y)
    if labels.dtype.kind in "OSU":
        if any(label is None or label != label for label in labels.flat):
            raise InputError("The targets hold NaN or None. Drop those rows.")
        if task == "regression":
            raise InputError("The targets are text, so the task cannot be regression.")
        labels, task = np.unique(labels.astype(str), return_inverse=True)[1], "classification"
    given = _fixed_split((x, labels), "array", options)
    (pool,), implied = _settle_targets([given], task, options)
    held_out = [_share(len(pool), val_fraction, "val"), _share(len(pool), test_fraction, "test")]
    sizes = [_remainder(len(pool), held_out), *held_out]
    if options.get("ordered"):
        parts = _in_order(pool, sizes)
        return lambda seed: parts, {**implied, "resplits": False}
    return partial(cut, pool, sizes), implied


def of_datasets(
    train: Any,
    test: Any,
    val: Any,
    task: Task | None,
    val_fraction: float,
    options: Mapping[str, Any],
) -> tuple[Splitter, dict[str, Any]]:
    """A track's `data`, and the other fields that follow from the targets."""
    given = {"train": train, "test": test} | ({} if val is None else {"val": val})
    if len({id(data) for data in given.values()}) < len(given):
        raise InputError("One Dataset was given twice. The train, val and test sets must differ.")
    splits = [_fixed_split(data, name, options) for name, data in given.items()]
    (pool, tests, *vals), implied = _settle_targets(splits, task, options)
    if implied["loss"] == "cross_entropy":
        for name, split in zip(list(given)[1:], splits[1:], strict=True):
            _require_labelled(split.y, splits[0].y, name)
    if vals:
        return lambda seed: (pool, vals[0], tests), implied
    held_out = _share(len(pool), val_fraction, "val")
    sizes = [_remainder(len(pool), [held_out]), held_out]
    if options.get("ordered"):
        parts = _in_order(pool, sizes)
        return lambda seed: (*parts, tests), implied
    return lambda seed: (*cut(pool, sizes, seed), tests), implied


def _require_labelled(labels: Tensor, training_labels: Tensor, name: str) -> None:
    found = labels.unique()
    if len(found) == 1 and found < 0 and found not in training_labels:
        raise InputError(
            f"Every {name} label is {found.item():g}, which no training example has. A benchmark "
            "such as GLUE hides its test labels this way. Use labelled examples."
        )


def _in_order(pool: FixedSplit, sizes: list[int]) -> list[FixedSplit]:
    return [pool.subset(rows) for rows in torch.arange(len(pool)).split(sizes)]


def _fixed_split(data: Any, name: str, options: Mapping[str, Any]) -> FixedSplit:
    split = as_split(data, name, options.get("collate"))
    if isinstance(split, Stream):
        raise InputError("from_datasets cannot split a Stream. Use ft.Track(data=...) instead.")
    return split


@dataclass(frozen=True)
class _ClassIndices:
    """Numbers the labels from 0, in their sorted order."""

    classes: Tensor
    are_one_hot: bool

    def __call__(self, targets: Tensor) -> Tensor:
        labels = _labels(targets, self.are_one_hot).contiguous()
        indices = torch.searchsorted(self.classes, labels).clamp(max=len(self.classes) - 1)
        if not self.classes[indices].equal(labels):
            raise InputError("The Dataset gave a class label that it did not give when first read.")
        return indices


def _labels(targets: Tensor, are_one_hot: bool) -> Tensor:
    if are_one_hot:
        return targets.argmax(1)
    return targets[:, 0] if targets.shape[1:] == (1,) else targets


def _settle_targets(
    splits: list[FixedSplit], task: Task | None, options: Mapping[str, Any]
) -> tuple[list[FixedSplit], dict[str, Any]]:
    """The splits with their targets as training needs them, and the track's fields that follow."""
    task = task or implied_task(options)
    is_padded = any(split.y.ndim > 1 and (split.y == IGNORED).any() for split in splits)
    if is_padded or not all(split.one_target_each for split in splits):
        # The labels of tokens and nodes are the model's own class indices already.
        task = task or ("regression" if splits[0].y.is_floating_point() else "classification")
        require_one_of("task", task, Task)
        return splits, {"loss": "mse" if task == "regression" else "cross_entropy"}
    targets = torch.cat([split.y for split in splits])
    task = task or _infer_task(targets)
    require_one_of("task", task, Task)
    if task == "regression":
        dtype = torch.get_default_dtype()
        return [replace(split, y=split.y.to(dtype)) for split in splits], {"loss": "mse"}
    is_binary = (
        targets.ndim == 2 and targets.shape[1] > 1 and ((targets == 0) | (targets == 1)).all()
    )
    are_one_hot = bool(is_binary and (targets.sum(1) == 1).all())
    classes = _labels(targets, are_one_hot).unique()
    if len(classes) < 2:
        raise InputError("The targets hold only one class, so there is nothing to learn.")
    if isinstance(size := options.get("output_size"), int) and size > len(classes):
        # The model has classes that the data lack, as a vocabulary does: keep their numbers.
        indices = torch.arange(size, dtype=classes.dtype)
        classes = indices if torch.isin(classes, indices).all() else classes
    encode = _ClassIndices(classes, are_one_hot)
    encoded: list[FixedSplit] = [
        replace(split, y=encode(split.y), encode=encode)
        if isinstance(split, DatasetSplit)
        else replace(split, y=encode(split.y))
        for split in splits
    ]
    return encoded, {"loss": "cross_entropy", "output_size": len(encode.classes)}


def implied_task(options: Mapping[str, Any]) -> Task | None:
    for name in (options.get("loss"), options.get("metric")):
        if isinstance(name, str) and name in METRICS:
            return "classification" if METRICS[name].classifies else "regression"
    return None


def _infer_task(targets: Tensor) -> Task:
    if targets.is_floating_point():
        return "regression"
    distinct = len(targets.unique())
    is_one_column = targets.numel() == len(targets)
    if is_one_column and distinct <= max(_MOST_OBVIOUS_CLASSES, len(targets) / 50):
        return "classification"
    raise InputError(
        f"The targets are integers of shape {tuple(targets.shape)} with {distinct} values, which "
        'could be classes or amounts. Pass task="classification" or task="regression".'
    )


def _share(total: int, fraction: float, name: str) -> int:
    if not 0 < fraction < 1:
        raise InputError(f"{name}_fraction must lie between 0 and 1, got {fraction!r}.")
    return max(1, round(total * fraction))


def _remainder(total: int, held_out: list[int]) -> int:
    if total - sum(held_out) < 2:
        raise InputError(
            f"Of {total} examples, {sum(held_out)} are held out, which leaves too few to train on."
        )
    return total - sum(held_out)
