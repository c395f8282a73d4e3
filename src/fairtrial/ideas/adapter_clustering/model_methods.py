"""Makes a Hugging Face model's `generate` and `save_pretrained` aware of its adapters."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from fairtrial.core.errors import InputError
from fairtrial.ideas.adapter_clustering.files import FILE_NAME
from fairtrial.ideas.adapter_clustering.low_rank import updates_on

if TYPE_CHECKING:
    from fairtrial.ideas.adapter_clustering.adapters import ClusteredAdapters

_PROMPT_NAMES = ("inputs", "input_ids", "inputs_embeds")


def wrap(adapters: "ClusteredAdapters") -> None:
    for module in adapters.model.modules():
        for name, wrapper in _WRAPPERS.items():
            if hasattr(type(module), name) and _is_adapted(module):
                vars(module)[name] = partial(wrapper, adapters, getattr(module, name))


def unwrap(adapters: "ClusteredAdapters") -> None:
    for module in adapters.model.modules():
        for name, wrapper in _WRAPPERS.items():
            method = vars(module).get(name)
            if isinstance(method, partial) and (method.func, method.args[0]) == (wrapper, adapters):
                del vars(module)[name]
                if getattr(module, name) != method.args[1]:
                    vars(module)[name] = method.args[1]


def _is_adapted(module: nn.Module) -> bool:
    is_hugging_face = hasattr(type(module), "save_pretrained")
    return is_hugging_face and any(updates_on(layer) for layer in module.modules())


def _generate(
    adapters: "ClusteredAdapters", generate: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """Beam search and `num_return_sequences` repeat each prompt, so its task is repeated too."""
    updates = adapters._updates
    given = (*args[:1], *map(kwargs.get, _PROMPT_NAMES))
    prompts = next((it for it in given if isinstance(it, Tensor)), None)
    mask = updates[0].serving.mask
    if prompts is None or mask is None or mask.ndim != 2:
        return generate(*args, **kwargs)
    if len(prompts) != len(mask):
        raise InputError(f"task has {len(mask)} entries, but there are {len(prompts)} prompts.")
    for update in updates:
        update.repeats_rows = True
    try:
        return generate(*args, **kwargs)
    finally:
        for update in updates:
            update.repeats_rows = False


def _save_pretrained(
    adapters: "ClusteredAdapters",
    save: Callable[..., Any],
    save_directory: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    saved = save(save_directory, *args, **kwargs)
    if not adapters._is_removed:
        adapters.save(save_directory)
        warnings.warn(
            "from_pretrained will load this model without its clustered adapters. They are in "
            f"{FILE_NAME} beside it: add them with ClusteredAdapters.load(model, folder). For a "
            "model that needs no such step, save adapters.merge(task).",
            stacklevel=2,
        )
    return saved


_WRAPPERS: dict[str, Callable[..., Any]] = {
    "generate": _generate,
    "save_pretrained": _save_pretrained,
}
