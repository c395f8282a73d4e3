"""The networks that the trial compares."""

import math
from functools import cache
from itertools import product
from typing import Any

from torch import nn

import fairtrial as ft
from fairtrial.ideas.accumulator_mlp.network import AccumulatorMLP
from fairtrial.ideas.backbones import Cfg, ModelSource, body_and_head

_WIDTH = 64
_TOLERANCE = 0.01
_SATURATING_CONTEXT = 32


def plain(source: ModelSource, spec: Any, cfg: Cfg) -> nn.Module:
    """The baseline: `mlp_tiny` itself, or another model with an MLP for its last layer."""
    if source == "mlp_tiny":
        return ft.build_model(source, spec, cfg)
    encoder, features, width = _encoder(source, spec, cfg)
    layers = [nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(encoder, *layers, nn.Linear(width, spec.output_size))


def accumulating(source: ModelSource, spec: Any, cfg: Cfg) -> AccumulatorMLP:
    """The same encoder, with the MLP's parameters shared out among branches."""
    encoder, features, width = _encoder(source, spec, cfg)
    outputs, branches, feedback = spec.output_size, cfg["branches"], cfg["feedback"]
    options = {"branches": branches, "feedback": feedback, "overwrite": cfg.get("overwrite", False)}
    if cfg.get("saturating"):
        return _saturating(encoder, features, outputs, options)
    budget = _parameters(features, width, width, outputs) / branches
    hidden = _matched_widths(features + feedback * outputs, outputs, budget, widest=2 * width)
    return AccumulatorMLP(features, outputs, hidden=hidden, encoder=encoder, **options)


def _saturating(encoder: nn.Module, features: int, outputs: int, options: Cfg) -> AccumulatorMLP:
    """Tanh throughout. With ten inputs and one output it has the reference's 7,076 parameters."""
    context = _SATURATING_CONTEXT
    return AccumulatorMLP(
        context,
        hidden=(_WIDTH,),
        activation=nn.Tanh,
        encoder=nn.Sequential(encoder, nn.Linear(features, context), nn.Tanh()),
        head=nn.Sequential(nn.Linear(context + 1, _WIDTH), nn.Tanh(), nn.Linear(_WIDTH, outputs)),
        bounded=True,
        learned_start=True,
        **options,
    )


def _encoder(source: ModelSource, spec: Any, cfg: Cfg) -> tuple[nn.Module, int, int]:
    """The encoder, the size of its output, and the width of the baseline's MLP."""
    if source == "mlp_tiny":
        return nn.Flatten(), math.prod(spec.input_shape), cfg.get("width", _WIDTH)
    body, head = body_and_head(source, spec, cfg)
    return body, head.in_features, _WIDTH


@cache
def _matched_widths(inputs: int, outputs: int, budget: float, widest: int) -> tuple[int, ...]:
    """The most equal pair of widths within 1% of the budget, or else the pair nearest to it."""

    def misfit(widths: tuple[int, ...]) -> tuple[float, int, float]:
        first, second = widths
        error = abs(_parameters(inputs, first, second, outputs) / budget - 1)
        return max(error, _TOLERANCE), abs(first - second), error

    return min(product(range(1, widest + 1), repeat=2), key=misfit)


def _parameters(inputs: int, first: int, second: int, outputs: int) -> int:
    return (inputs + 1) * first + (first + 1) * second + (second + 1) * outputs
