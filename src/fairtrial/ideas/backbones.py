"""A track's model, taken apart for ideas that replace or repeat its pieces."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

import fairtrial as ft

Cfg = Mapping[str, Any]
ModelSource = str | Callable[[Any, Cfg], nn.Module]


def body_and_head(source: ModelSource, spec: Any, cfg: Cfg) -> tuple[nn.Module, nn.Linear]:
    """A fresh model up to its last layer, and that layer."""
    model = ft.build_model(source, spec, cfg) if isinstance(source, str) else source(spec, cfg)
    if isinstance(model, nn.Sequential) and len(model) and isinstance(model[-1], nn.Linear):
        return nn.Sequential(*list(model)[:-1]), model[-1]
    head = getattr(model, "head", None)
    if not isinstance(head, nn.Linear):
        raise ft.InputError(
            "This idea needs a model that ends in an nn.Linear, either called `head` or last in "
            f"an nn.Sequential, but the track's is a {type(model).__name__} with neither. Change "
            "it, or choose a built-in model."
        )
    model.head = nn.Identity()
    return model, head
