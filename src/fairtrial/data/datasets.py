"""A PyTorch `Dataset` as a split. Inputs and targets are read together, a batch at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate

from fairtrial.core.errors import InputError, user_code
from fairtrial.core.seeding import globals_seeded
from fairtrial.data.arrays import as_tensor, require_finite, standard_dtype, standard_inputs
from fairtrial.data.batches import IGNORED, Batch, labels_are_inputs, next_tokens

Collate = Callable[[list[Any]], Any]

_SCAN_BATCH = 256
_TARGET_NAMES = ("labels", "label", "y", "targets", "target")


@dataclass(frozen=True)
class DatasetSplit:
    dataset: Any
    collate: Collate | None
    positions: Tensor
    y: Tensor
    """The targets that one pass found. They choose the splits and size the model's output."""
    one_target_each: bool
    """Otherwise targets belong to tokens or nodes, and `y` has a row for each of those."""
    encode: Callable[[Tensor], Tensor] | None = None
    """Turns the labels that are read into those that training sees."""

    @property
    def is_shifted(self) -> bool:
        return self.encode is next_tokens

    def __len__(self) -> int:
        return len(self.positions)

    def fetch(self, rows: Tensor) -> Batch:
        x, y = _read(self.dataset, self.positions[rows].tolist(), self.collate)
        return Batch(x, self.encode(y) if self.encode else y)

    def subset(self, rows: Tensor) -> "DatasetSplit":
        y = self.y[rows] if self.one_target_each else self.y
        return replace(self, positions=self.positions[rows], y=y)


def scan_dataset(dataset: Any, name: str, collate: Collate | None) -> DatasetSplit:
    """Read every item once, to check it and to collect the targets."""
    if isinstance(dataset, IterableDataset):
        raise InputError(
            f"The {name} data are an IterableDataset, whose order a seed cannot fix. Give it "
            "__getitem__ and __len__, or train on an ft.Stream(draw, size)."
        )
    if not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise InputError(
            f"The {name} data must be (x, y) or a Dataset with a length, "
            f"got a {type(dataset).__name__}."
        )
    if not len(dataset):
        raise InputError(f"The {name} data are empty.")
    positions, targets, copies_input = torch.arange(len(dataset)), [], True
    with globals_seeded(0):
        for rows in positions.split(_SCAN_BATCH):
            batch = _read(dataset, rows.tolist(), collate)
            require_finite(batch, name, first_row=int(rows[0]))
            copies_input = copies_input and labels_are_inputs(batch)
            targets.append(batch.y)
    encode = next_tokens if copies_input else None
    if encode or any(_is_per_token(target, collate) for target in targets):
        labels = torch.cat([(encode(target) if encode else target).flatten() for target in targets])
        return DatasetSplit(dataset, collate, positions, labels[labels != IGNORED], False, encode)
    is_ragged = len({target.shape[1:] for target in targets}) > 1
    y = torch.cat([target.flatten() for target in targets] if is_ragged else targets)
    return DatasetSplit(dataset, collate, positions, y, len(y) == len(positions))


def _read(dataset: Any, positions: Sequence[int], collate: Collate | None) -> Batch:
    with user_code("Reading the Dataset"):
        read_several = getattr(dataset, "__getitems__", None)
        items = read_several(positions) if read_several else [dataset[at] for at in positions]
    if collate is None:
        batch = _stacked(items)
    else:
        with user_code("The track's collate function"):
            batch = collate(items)
    x, y = _inputs_and_targets(batch)
    return Batch(standard_inputs(x), standard_dtype(as_tensor(y, "Dataset's targets")))


def _stacked(items: list[Any]) -> Any:
    try:
        return default_collate(items)
    except (RuntimeError, TypeError, KeyError) as error:
        raise InputError(
            f"The Dataset's items cannot be stacked into a batch ({error}). Give the track "
            "collate=, a function from a list of items to a batch, such as one that pads them."
        ) from None


def _inputs_and_targets(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, tuple | list) and len(batch) >= 2:
        return (batch[0] if len(batch) == 2 else tuple(batch[:-1])), batch[-1]
    if isinstance(batch, Mapping):
        if key := next((name for name in _TARGET_NAMES if name in batch), None):
            inputs = {name: value for name, value in batch.items() if name != key}
            return inputs, batch[key]
        found = f"a dict with the keys {', '.join(map(str, batch))}"
    elif getattr(batch, "y", None) is not None:
        return batch, batch.y
    else:
        found = f"a {type(batch).__name__}"
    raise InputError(
        f"A batch of the Dataset is {found}, which has no targets. It must be a tuple that ends "
        'with them, as in (x, y), a dict with "labels", or an object with .y.'
    )


def _is_per_token(y: Tensor, collate: Collate | None) -> bool:
    if y.is_floating_point() or y.ndim < 2 or y.shape[1:] == (1,):
        return False
    # One-hot rows are one label each.
    is_one_hot = bool(((y == 0) | (y == 1)).all() and (y.sum(-1) == 1).all())
    return bool((y == IGNORED).any()) or (collate is not None and not is_one_hot)
