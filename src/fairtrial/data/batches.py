"""A batch of any structure, and how it is passed to a model."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairtrial.core.errors import InputError

IGNORED = -100
"""The label that marks padding, in PyTorch's losses and in Hugging Face's collators."""
_DECODER_INPUTS = ("decoder_input_ids", "decoder_inputs_embeds")


class Batch(NamedTuple):
    x: Any
    """A tensor, any nesting of tensors, tuples and dicts, or an object with `.to(device)`."""
    y: Tensor
    """Class indices, or floats with one column per target; no columns for unlabelled data."""


def map_tensors(change: Callable[[Any], Any], value: Any) -> Any:
    """The same structure, with `change` applied to each tensor and each object with `.to`."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(change, item) for item in value]
        return getattr(value, "_make", type(value))(items)
    return change(value) if hasattr(value, "to") else value


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def to_device(value: Any, device: torch.device | str) -> Any:
    return map_tensors(lambda each: each.to(device), value)


def call_model(model: nn.Module, x: Any) -> Any:
    """Pass a dict as keywords, a tuple as positional arguments, and anything else as it is."""
    if not isinstance(x, dict | tuple | list):
        return model(x)
    args, kwargs = ((), x) if isinstance(x, dict) else (x, {})
    try:
        return model(*args, **kwargs)
    except TypeError:
        _check_arguments(model, args, kwargs)
        raise


def logits_of(outputs: Any) -> Any:
    """The predictions in a model's outputs: their `.logits`, or else the outputs themselves."""
    return getattr(outputs, "logits", outputs)


def _check_arguments(model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        given = f"the keys {', '.join(kwargs)}" if kwargs else f"{len(args)} inputs"
        raise InputError(
            f"The batch has {given}, but {type(model).__name__}.forward takes "
            f"({', '.join(signature.parameters)}): {error}. Change the batch with the track's "
            "collate=, or the call with forward=lambda model, x: ..."
        ) from None


def labels_are_inputs(batch: Batch) -> bool:
    """Whether the tokens are their own labels, as a causal model takes them."""
    if not isinstance(batch.x, dict) or any(name in batch.x for name in _DECODER_INPUTS):
        return False
    tokens = batch.x.get("input_ids")
    if not isinstance(tokens, Tensor) or tokens.ndim != 2 or tokens.shape != batch.y.shape:
        return False
    return bool(((tokens == batch.y) | (batch.y == IGNORED)).all())


def next_tokens(labels: Tensor) -> Tensor:
    return functional.pad(labels[:, 1:], (0, 1), value=IGNORED)


def check_calls(model: Any) -> None:
    """Make a Hugging Face language model refuse the calls that would misalign its labels."""
    if hasattr(model, "can_generate") and model.can_generate():
        is_seq2seq = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
        check = _require_decoder_inputs if is_seq2seq else _refuse_second_shift
        model.register_forward_pre_hook(check, with_kwargs=True)


def _require_decoder_inputs(model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    # Without them, BART silently decodes its own inputs.
    if len(args) < 3 and all(kwargs.get(name) is None for name in (*_DECODER_INPUTS, "labels")):
        raise InputError(
            f"{type(model).__name__} has a decoder, but the batch has no decoder_input_ids, and a "
            "model is not given the labels to make them from. Add them in the track's collate=, "
            "as DataCollatorForSeq2Seq(tokenizer, model=model) does."
        )


def _refuse_second_shift(model: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
    tokens, labels = kwargs.get("input_ids", args[0] if args else None), kwargs.get("labels")
    if not isinstance(tokens, Tensor) or not isinstance(labels, Tensor):
        return
    if tokens.shape != labels.shape or kwargs.get("shift_labels") is not None:
        return
    # By majority, since an arm may corrupt some of the inputs.
    as_next, as_same = (labels[..., :-1] == tokens[..., 1:]).sum(), (labels == tokens).sum()
    if as_next > as_same and 2 * as_next > (labels != IGNORED).sum():
        raise InputError(
            f"{type(model).__name__} shifts its labels= by one, but batch.y already holds the next "
            "tokens, so it would learn to predict two tokens ahead. Use run.loss(batch), or "
            "run.criterion(outputs, batch.y)."
        )
