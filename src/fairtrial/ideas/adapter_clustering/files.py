"""Adapters for use elsewhere: saved to disk, or merged into a model as one task's LoRA."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from fairtrial.core.errors import InputError
from fairtrial.ideas.adapter_clustering.low_rank import LowRank, is_conv1d, unwrapped, updates_on

FILE_NAME = "clustered_adapters.safetensors"
_KEY, _VERSION = "fairtrial.clustered_adapters", 1

Folder = str | os.PathLike[str]
_LEAST_TOLERANCE = 2e-3  # a GPU may multiply float32 with ten bits of precision


def write(folder: Folder, settings: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    metadata = {_KEY: json.dumps({"version": _VERSION, **settings})}
    _save(Path(folder, FILE_NAME), tensors, metadata)


def read(folder: Folder) -> tuple[dict[str, Any], dict[str, Tensor]]:
    path = Path(folder, FILE_NAME)
    try:
        with safe_open(path, "pt") as file:
            settings = json.loads((file.metadata() or {})[_KEY])
            version = settings.pop("version")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a file from ClusteredAdapters.save: {error}") from None
    if version != _VERSION:
        raise InputError(
            f"{path} has format version {version!r}, and this fairtrial reads version {_VERSION}."
        )
    return settings, tensors


def write_peft(
    folder: Folder, factors: Mapping[str, tuple[Tensor, Tensor]], **config: object
) -> None:
    """`factors` has each layer's A and B. PEFT wants one rank, so smaller ones are padded."""
    rank = max(len(down) for down, _ in factors.values())
    tensors = {}
    for layer, (down, up) in factors.items():
        missing, prefix = rank - len(down), f"base_model.model.{layer}"
        tensors[f"{prefix}.lora_A.weight"] = torch.nn.functional.pad(down, (0, 0, 0, missing))
        tensors[f"{prefix}.lora_B.weight"] = torch.nn.functional.pad(up, (0, missing))
    _save(Path(folder, "adapter_model.safetensors"), tensors, {"format": "pt"})
    # PEFT matches a list of names as suffixes, and a pattern against the whole name.
    config |= {"target_modules": "|".join(map(re.escape, factors))}
    config |= {"peft_type": "LORA", "r": rank, "lora_alpha": rank}
    Path(folder, "adapter_config.json").write_text(json.dumps(config, indent=2), "utf-8")


def _save(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(
            {name: tensor.detach().contiguous() for name, tensor in tensors.items()}, path, metadata
        )
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot write {path}: {error}") from None


Factors = Mapping[str, tuple[Tensor, Tensor]]
"""Each layer's A and B."""


def factors_by_layer(model: nn.Module, updates: Iterable[LowRank], mask: Tensor) -> Factors:
    """The updates of a fused layer's parts become one, whose rank is the sum of theirs."""
    parts: dict[str, list[tuple[Tensor, Tensor]]] = {}
    for update in updates:
        name = update.site.layer
        layer = model.get_submodule(name)
        if update not in updates_on(layer).values():
            raise InputError(f"The layer {name!r} was replaced after it got its adapter.")
        base: Any = unwrapped(layer)
        outputs = base.nf if is_conv1d(base) else base.out_features
        parts.setdefault(name, []).append(update.factors(mask, outputs))
    return {
        name: (torch.cat([down for down, _ in pairs]), torch.cat([up for _, up in pairs], dim=1))
        for name, pairs in parts.items()
    }


@torch.no_grad()
def merged(model: Any, factors: Factors) -> nn.Module:
    """Changes `model` in place."""
    layers = {name: unwrapped(model.get_submodule(name)) for name in factors}
    if hasattr(model, "merge_and_unload"):
        model = model.merge_and_unload()  # first, since DoRA and IA3 rescale the weight they find
    elif any(model.get_submodule(name) is not layer for name, layer in layers.items()):
        raise InputError("To merge a model with PEFT adapters, it must be a peft.PeftModel.")
    uses = Counter(id(param) for _, param in model.named_parameters(remove_duplicate=False))
    for name, (down, up) in factors.items():
        weight: Any = layers[name].weight
        if type(weight) is not nn.Parameter or uses[id(weight)] != 1:
            raise InputError(
                f"Cannot merge into {name!r}, whose weight is tied, quantised or parametrised."
            )
        with torch.autocast(weight.device.type, enabled=False):
            _add_to_weight(name, layers[name], up @ down)
    plain: nn.Module = model
    return plain


def _add_to_weight(name: str, layer: Any, update: Tensor) -> None:
    """Checks on random inputs that the layer's output changes as the adapter changed it."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(8, update.shape[1], generator=generator, device="cpu").to(layer.weight)
    expected = layer(x) + x.to(update) @ update.T
    layer.weight.add_(update.T if is_conv1d(layer) else update)
    tolerance = max(_LEAST_TOLERANCE, 2 * torch.finfo(x.dtype).eps)
    if (layer(x) - expected).norm() > tolerance * expected.norm():
        raise InputError(
            f"Cannot merge into {name!r}: a hook or its own forward changes what its weight "
            "computes, so the merged model would give other outputs."
        )


def peft_config(model: nn.Module, factors: Factors) -> dict[str, object]:
    if any(hasattr(module, "peft_config") for module in model.modules()):
        raise InputError(
            "This model has PEFT adapters of its own, which the exported LoRA would leave out. "
            "Use merge(task), or save(folder)."
        )
    return {
        "base_model_name_or_path": getattr(model, "name_or_path", None) or None,
        "fan_in_fan_out": any(is_conv1d(model.get_submodule(name)) for name in factors),
    }
