"""Leaks in a track's data: examples that stand in two splits, and inputs that copy the target."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from fairtrial.core.seeding import globals_seeded
from fairtrial.data.batches import tensors_in
from fairtrial.data.datasets import DatasetSplit
from fairtrial.data.splits import FixedSplit
from fairtrial.data.text import TextSplit

_MOST_ROWS = 20_000
_ROWS_AT_ONCE = 256
_ROWS_FOR_REACH = 32
# Copies of the target are looked for in inputs the size of a table's row, and not in large images.
_WIDEST_INPUT = 4096
_ROWS_FOR_COPIES = 2000
_FEWEST_ROWS_FOR_COPIES = 20


def shared_examples(first: FixedSplit, second: FixedSplit) -> int:
    """Count the examples of `second` that are in `first` too, unless examples recur by nature.

    Only the first 20,000 rows of each are looked at.
    """
    # A text is split into different passages, and short phrases recur in any text.
    if isinstance(first, TextSplit):
        return 0
    known, counts = Counter(_hashes(first)), Counter(_hashes(second))
    shared = sum(count for row, count in counts.items() if row in known)
    # Repeats within `second` give the chance that two examples are equal by themselves.
    pairs = sum(count * (count - 1) for count in counts.values())
    by_chance = pairs / max(1, counts.total() - 1) * known.total()
    return shared if shared > 3 * by_chance else 0


def sample_digest(split: FixedSplit) -> str:
    """Equal for splits that are as long, and start with the same examples. Empty for no sample."""
    start = list(_hashes(split, _ROWS_AT_ONCE))
    # A few cases that recur, such as the states of a small chain, are a list and no sample.
    if 10 * len(set(start)) <= len(start):
        return ""
    return _hash(repr((len(split), start)).encode())


def copies_of_target(split: FixedSplit, classifies: bool) -> list[int]:
    """The input columns that hold the target itself, rescaled or under other labels."""
    if not split.one_target_each or len(split) < _FEWEST_ROWS_FOR_COPIES:
        return []
    if not 0 < _columns(split, 2)[0].shape[1] <= _WIDEST_INPUT:
        return []
    x, y = _columns(split, min(len(split), _ROWS_FOR_COPIES))
    # An autoencoder's target is its whole input, on purpose.
    if not y.shape[1] or 1 < y.shape[1] >= x.shape[1]:
        return []
    return _relabelled(x, y) if classifies else _rescaled(x, y)


def _columns(split: FixedSplit, rows: int) -> tuple[Tensor, Tensor]:
    with globals_seeded(0):
        x, y = split.fetch(torch.arange(rows))
    parts = [
        tensor.to_dense().reshape(rows, -1)
        for tensor in tensors_in(x)
        if tensor.shape[:1] == (rows,)
    ]
    inputs = torch.cat([torch.zeros(rows, 0), *(part.double() for part in parts)], dim=1)
    return inputs, y.reshape(rows, -1).double()


def _relabelled(x: Tensor, y: Tensor) -> list[int]:
    """The columns that the class decides, if together they tell all the classes apart."""
    classes = y.unique(dim=0, return_inverse=True)[1]
    count = int(classes.max()) + 1
    of_class = x.new_zeros(count, x.shape[1]).index_put((classes,), x)
    columns = ((x == of_class[classes]).all(0) & (x != x[0]).any(0)).nonzero().flatten()
    if not len(columns) or 2 * count > len(x):
        return []
    return columns.tolist() if len(of_class[:, columns].unique(dim=0)) == count else []


def _rescaled(x: Tensor, y: Tensor) -> list[int]:
    """For each target, a column that is perfectly correlated with it, up to float32's rounding."""
    x, y = ((values - values.mean(0)) / values.std(0, correction=0) for values in (x, y))
    correlations, columns = (y.T @ x / len(x)).nan_to_num().abs().max(1)
    return columns.tolist() if (correlations > 1 - 1e-10).all() else []


def _hash(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()


def _hashes(split: FixedSplit, most: int = _MOST_ROWS) -> Iterator[str]:
    # A collate function pads an item to fit its neighbours, or merges it with them.
    is_collated = isinstance(split, DatasetSplit) and split.collate is not None
    for rows in torch.arange(min(len(split), most)).split(1 if is_collated else _ROWS_AT_ONCE):
        with globals_seeded(0) if isinstance(split, DatasetSplit) else nullcontext():
            x, y = split.fetch(rows)
        parts = tensors_in(x) or tensors_in(
            x.to_dict() if hasattr(x, "to_dict") else getattr(x, "__dict__", {})
        )
        if not parts:  # text, which forward= tokenises
            yield from (
                _hash(repr(text).encode()) for text in (x if isinstance(x, list | tuple) else ())
            )
            continue
        arrays = [part.to_dense().double().numpy().reshape(len(rows), -1) for part in (*parts, y)]
        yield from (
            _hash(b"".join(cell.tobytes() for cell in row)) for row in zip(*arrays, strict=True)
        )


def holds_examples_of(array: Tensor | np.ndarray, split: FixedSplit, train: FixedSplit) -> bool:
    """Whether an array has rows that are inputs of a held-out split, and not training inputs."""
    sample = _input_rows(split, _ROWS_FOR_REACH)
    is_numeric = not isinstance(array, np.ndarray) or array.dtype.kind in "biuf"
    if sample is None or not is_numeric or math.prod(array.shape[1:]) != sample.shape[1]:
        return False
    found = _among(sample, array)
    # Where inputs recur by nature, as categories do, the training set has them too.
    known = _input_rows(train, _MOST_ROWS) if found.any() else None
    unseen = ~_among(sample, known) if known is not None else torch.ones_like(found)
    return bool(2 * (found & unseen).sum() > unseen.sum() > 0)


def _input_rows(split: FixedSplit, most: int) -> Tensor | None:
    if isinstance(split, TextSplit):
        return None
    count = min(len(split), most)
    with globals_seeded(0):
        parts = tensors_in(split.fetch(torch.arange(count)).x)
    rows = next((part for part in parts if part.shape[:1] == (count,)), None)
    return None if rows is None else rows.to_dense().reshape(count, -1).float()


def _among(rows: Tensor, array: Tensor | np.ndarray) -> Tensor:
    known: set[bytes] = set()
    wanted = [row.tobytes() for row in rows.numpy()]
    for start in range(0, len(array) if array.ndim else 0, _MOST_ROWS):
        part = array[start : start + _MOST_ROWS]
        values = part.detach().cpu().float().numpy() if isinstance(part, Tensor) else part
        flat = np.asarray(values, np.float32).reshape(len(part), -1)
        known |= {row.tobytes() for row in flat} & set(wanted)
    return torch.tensor([row in known for row in wanted])
