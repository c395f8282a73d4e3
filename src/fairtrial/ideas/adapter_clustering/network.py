"""The trial's model: a backbone with one adapted layer, and one output for each task."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

import fairtrial as ft
from fairtrial.ideas.adapter_clustering.adapters import ClusteredAdapters

Cfg = Mapping[str, Any]
Backbone = Callable[[Any, Cfg], tuple[nn.Module, str]]
"""`(spec, cfg) ->` a model, and the name of its layer to adapt."""

_CLUSTERS = 3
_FEWEST_TASKS = 3
_HIDDEN = 32


class EveryTask(nn.Module):
    """Column t of the output is computed with task t's mask."""

    def __init__(self, backbone: nn.Module, layer: str, tasks: int, *, routed: bool) -> None:
        super().__init__()
        if tasks < _FEWEST_TASKS:
            raise ft.InputError(
                f"adapter-clustering needs at least {_FEWEST_TASKS} tasks to group, one for each "
                f"target column, but this track has {tasks}."
            )
        clusters = min(_CLUSTERS, -(-tasks // 2))
        self.adapters = ClusteredAdapters(backbone, [layer], tasks=tasks, clusters=clusters)
        self.routed = routed

    def forward(self, x: Tensor) -> Tensor:
        adapters = self.adapters
        if self.routed and self.training:  # here, since a hook on every update is slow in a batch
            adapters.step()
        # Routed masks broadcast to a leading axis of tasks, so the layers before run only once.
        # Unrouted ones are all alike, so one pass serves every task.
        with adapters._masked(adapters.masks[:, None] if self.routed else adapters.masks[0]):
            outputs: Tensor = adapters.model(x)
        return outputs.diagonal(dim1=0, dim2=2) if self.routed else outputs


def with_adapters(backbone: Backbone, name: str) -> Callable[[Any, Cfg], EveryTask]:
    def model(spec: Any, cfg: Cfg) -> EveryTask:
        routed = cfg.get("routing", "off") != "off"
        return EveryTask(*backbone(spec, cfg), spec.output_size, routed=routed)

    model.__name__ = name
    return model


def frozen_first_layer(pretrained: Callable[[Any, Cfg], nn.Module]) -> Backbone:
    def backbone(spec: Any, cfg: Cfg) -> tuple[nn.Module, str]:
        model = pretrained(spec, cfg)
        model.get_submodule("first").requires_grad_(False)
        return model, "first"

    return backbone


def from_scratch(model: str | Callable[[Any, Cfg], nn.Module]) -> Backbone:
    """A nonlinearity follows the adapter, or the tasks' own heads could do all that it does."""

    def backbone(spec: Any, cfg: Cfg) -> tuple[nn.Module, str]:
        if model == "mlp_tiny":
            return ft.build_model("mlp_tiny", spec, cfg), "second"
        inner = replace(spec, output_size=_HIDDEN)
        head = nn.Sequential(nn.ReLU(), nn.Linear(_HIDDEN, spec.output_size))
        if isinstance(model, str):
            return nn.Sequential(ft.build_model(model, inner, cfg), head), "0.head"
        return nn.Sequential(model(inner, cfg), nn.Linear(_HIDDEN, _HIDDEN), head), "1"

    return backbone
