"""The forms in which examples are held, and how a user's data become one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import TensorDataset

from fairtrial.data.arrays import as_batch
from fairtrial.data.batches import Batch, labels_are_inputs, map_tensors, next_tokens
from fairtrial.data.datasets import Collate, DatasetSplit, scan_dataset
from fairtrial.data.text import TextSplit


@dataclass(frozen=True)
class Stream:
    """Training data that are made on demand, such as an episode of a Markov chain.

    Args:
        draw: `(n, rng) -> (x, y)` for `n` examples. It draws from the `torch.Generator` `rng`.
        size: The number of examples that count as one epoch.

    Example:
        >>> def draw(n, rng):
        ...     x = torch.randn(n, 3, generator=rng)
        ...     return x, x.sum(1)
        >>> held_out = [draw(64, torch.Generator().manual_seed(seed)) for seed in (1, 2)]
        >>> track = ft.Track(name="sums", data=lambda seed: (ft.Stream(draw, 256), *held_out))
    """

    draw: Callable[[int, torch.Generator], tuple[Any, Any]]
    size: int

    def __len__(self) -> int:
        return self.size


@dataclass(frozen=True)
class TensorSplit:
    """Examples in memory. `x` is a tensor, or a dict or tuple of them."""

    x: Any
    y: Tensor
    is_shifted: bool = False
    """The labels were given as the tokens themselves, and are now the next tokens."""
    one_target_each = True

    def __len__(self) -> int:
        return len(self.y)

    def fetch(self, rows: Tensor) -> Batch:
        """Always a copy, so that no run can change another's data."""
        x = map_tensors(lambda part: part.index_select(0, rows), self.x)
        return Batch(x, self.y.index_select(0, rows))

    def subset(self, rows: Tensor) -> "TensorSplit":
        return TensorSplit(*self.fetch(rows), self.is_shifted)


FixedSplit = TensorSplit | DatasetSplit | TextSplit
Split = FixedSplit | Stream


def as_split(data: Any, name: str, collate: Collate | None = None) -> Split:
    """From `(x, y)`, unlabelled `x`, a `Dataset` or a `Stream`."""
    if isinstance(data, Split):
        return data
    if isinstance(data, Tensor | np.ndarray):
        return TensorSplit(*as_batch(data, torch.empty(len(data), 0), name))
    if collate is not None:
        # With a collate function, even arrays are read item by item.
        is_pair = isinstance(data, tuple) and len(data) == 2
        return scan_dataset(list(zip(*data, strict=True)) if is_pair else data, name, collate)
    if type(data) is TensorDataset:  # a subclass may have its own __getitem__
        data = data.tensors if len(data.tensors) == 2 else data
    if isinstance(data, tuple | list) and len(data) == 2:
        x, y = batch = as_batch(data[0], data[1], name)
        if labels_are_inputs(batch):
            return TensorSplit(x, next_tokens(y), is_shifted=True)
        return TensorSplit(x, y)
    return scan_dataset(data, name, collate)
