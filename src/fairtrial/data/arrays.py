"""Turning a user's arrays into checked tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairtrial.core.errors import InputError
from fairtrial.data.batches import Batch, map_tensors, tensors_in


def as_batch(x: Any, y: Any, name: str) -> Batch:
    """From `x`, which is an array or a dict or tuple of them, and `y`, with a row per example."""
    targets = as_tensor(y, f"{name} targets")
    inputs = _as_inputs(x, len(targets), f"{name} inputs")
    for part in tensors_in(inputs):
        if len(part) != len(targets):
            raise InputError(f"The {name} data have {len(part)} inputs but {len(targets)} targets.")
    if not len(targets):
        raise InputError(f"The {name} data are empty.")
    require_finite(Batch(inputs, targets), name)
    return Batch(standard_inputs(inputs), standard_dtype(targets))


def as_tensor(values: Any, what: str) -> Tensor:
    try:
        tensor = values.detach() if isinstance(values, Tensor) else torch.tensor(np.array(values))
    except (TypeError, ValueError) as error:
        raise InputError(f"The {what} are not an array of numbers: {error}") from None
    if tensor.ndim == 0:
        raise InputError(f"The {what} must have one row per example, got a single number.")
    return tensor.cpu()


def standard_dtype(tensor: Tensor) -> Tensor:
    return tensor.to(torch.get_default_dtype() if tensor.is_floating_point() else torch.long)


def standard_inputs(x: Any) -> Any:
    """Floats get the default dtype. A lone tensor also gets a column, and integers become int64."""
    if isinstance(x, Tensor):
        return standard_dtype(x.unsqueeze(1) if x.ndim == 1 else x)
    return map_tensors(lambda tensor: standard_dtype(tensor) if _is_float(tensor) else tensor, x)


def require_finite(batch: Batch, name: str, first_row: int = 0) -> None:
    # Beside other inputs, an infinity may be meant, as in an attention mask.
    inputs = [
        ("inputs", tensor, tensor is batch.x) for tensor in tensors_in(batch.x) if _is_float(tensor)
    ]
    for part, values, is_strict in [*inputs, ("targets", batch.y, True)]:
        bad = ~standard_dtype(values).isfinite() if is_strict else values.isnan()
        if bad.any():
            place = bad.nonzero()[0].tolist()
            kind = "NaN" if values[tuple(place)].isnan() else "an infinite value"
            column = f", column {place[1]}" if values.ndim == 2 else ""
            raise InputError(
                f"The {name} {part} hold {kind}, first at row {first_row + place[0]}{column}. "
                "Drop or fill those values."
            )


def _as_inputs(x: Any, rows: int, what: str) -> Any:
    if isinstance(x, Mapping):
        return {key: _as_inputs(part, rows, f"{what} {key!r}") for key, part in x.items()}
    # A tuple with an entry for each example, as zip(*pairs) gives, is one input.
    is_several = isinstance(x, tuple) and len(x) != rows
    if is_several and all(isinstance(part, Tensor | np.ndarray | Mapping) for part in x):
        return tuple(_as_inputs(part, rows, what) for part in x)
    return as_tensor(x, what)


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and not value.is_sparse
