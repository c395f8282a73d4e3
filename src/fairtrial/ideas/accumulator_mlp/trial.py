"""The accumulator MLP against a plain MLP of the same size."""

import math
from functools import cache
from itertools import cycle, pairwise, product
from typing import Any

import torch
from torch import Tensor, nn

import fairtrial as ft
from fairtrial.ideas import v1_figures
from fairtrial.ideas.accumulator_mlp.network import AccumulatorMLP
from fairtrial.ideas.backbones import Cfg, ModelSource, body_and_head
from fairtrial.ideas.gains import PROBE_EXAMPLES, error_ratio

_REFERENCE_TRAINING = {"lr": ft.log(0.0015, 0.006), "epochs": 18, "batch": 128}
_TRACK_CHOICES = {
    "tabular": "Friedman #1 is a sum of terms, which separate corrections could each fit.",
    "heat": "The solution is an average of simple functions, which branches represent exactly.",
}
_WIDTH = 64
_TOLERANCE = 0.01
_SATURATING_CONTEXT = 32


def build(*, track: str | ft.Track | None, model: str | None, protocol: str) -> ft.Trial:
    is_reference = protocol == "v1"
    if track is None:
        track = ft.track("tabular", standardize_targets=not is_reference)
    resolved = ft.track(track) if isinstance(track, str) else track
    source = model or resolved.model

    def mlp(spec: Any, cfg: Cfg) -> nn.Module:
        return plain_model(source, spec, cfg)

    def accumulator_mlp(spec: Any, cfg: Cfg) -> nn.Module:
        return accumulating_model(source, spec, cfg)

    mlp.__name__ = f"{getattr(source, '__name__', source)} + MLP"
    baseline = ft.Arm(model=source if source == "mlp_tiny" else mlp)
    if is_reference and resolved.name == "tabular":
        chosen = getattr(resolved, "options", {})
        training = {key: each for key, each in _REFERENCE_TRAINING.items() if key not in chosen}
        baseline = baseline.but(space=training)
    idea = ft.Arm(
        name="accumulator-mlp",
        model=accumulator_mlp,
        space={
            "branches": 2 if is_reference else ft.choice(2, 3, 4),
            "feedback": True,
            "saturating": is_reference,
        },
        off={"branches": 1, "feedback": False, "saturating": False},
    )
    controls = {"overwriting": idea.but(space={"overwrite": True})}
    if source != "mlp_tiny" and not is_reference:
        # The baseline's added MLP may do harm, and a win over it would then mean little.
        controls["linear head"] = ft.Arm(model=source)
    return ft.Trial(
        track=track,
        baseline=baseline,
        idea=idea,
        controls=controls,
        predictions=[
            error_ratio(
                resolved,
                "error falls by 10%",
                at_most=0.9,
                relative_to="baseline",
                control="overwriting",
            ),
            ft.Prediction(
                "weakest_correction",
                name="each correction cuts the loss by 10%",
                probe=partial_sum_losses,
                at_most=0.9,
                control="overwriting",
            ),
        ],
        track_choice=_TRACK_CHOICES.get(resolved.name),
        mechanism_figures=v1_figures.accumulator if is_reference else None,
    )


@torch.no_grad()
def partial_sum_losses(run: ft.Run) -> dict[str, float]:
    """The validation loss after each correction, and the largest ratio of one to the one before."""
    assert isinstance(run.model, AccumulatorMLP)
    x, y = run.take(PROBE_EXAMPLES, "val")
    losses = [run.criterion(output, y) for output in run.model.partial_outputs(x)]
    ratios = torch.stack([after / before for before, after in pairwise(losses)])
    each = {f"loss_after_{count}": float(loss) for count, loss in enumerate(losses)}
    return {**each, **_sizes(run.model, x), "weakest_correction": float(ratios.max())}


def _sizes(model: AccumulatorMLP, x: Tensor) -> dict[str, float]:
    _, sums = model._accumulate(x)
    steps = enumerate(pairwise(sums), 1)
    parts = {f"correction_norm_{count}": after - before for count, (before, after) in steps}
    parts["accumulator_norm"] = sums[-1]
    sizes = {name: float(part.square().mean().sqrt()) for name, part in parts.items()}
    return {**sizes, "prediction_std": float(model(x).std(0).mean())}


def plain_model(source: ModelSource, spec: Any, cfg: Cfg) -> nn.Module:
    """The baseline: `mlp_tiny` itself, or another model with an MLP for its last layer."""
    if source == "mlp_tiny":
        return ft.build_model(source, spec, cfg)
    encoder, features, width = _encoder(source, spec, cfg)
    layers = [nn.Linear(features, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(encoder, *layers, nn.Linear(width, spec.output_size))


def accumulating_model(source: ModelSource, spec: Any, cfg: Cfg) -> AccumulatorMLP:
    """The same encoder, with the MLP's parameters shared out among branches."""
    encoder, features, width = _encoder(source, spec, cfg)
    outputs, branches, feedback = spec.output_size, cfg["branches"], cfg["feedback"]
    options = {"branches": branches, "feedback": feedback, "overwrite": cfg.get("overwrite", False)}
    if cfg.get("saturating"):
        return _saturating(encoder, features, outputs, options)
    budget = _parameters(features, width, width, outputs) / branches
    hidden = _matched_widths(features + feedback * outputs, outputs, budget, widest=2 * width)
    model = AccumulatorMLP(features, outputs, hidden=hidden, encoder=encoder, **options)
    if source == "mlp_tiny" and "init_scale" in cfg:  # each branch starts as the baseline does
        layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
        for layer, key in zip(layers, cycle(["embed_scale", "init_scale", "head_scale"])):
            layer.weight.data *= cfg[key]
    return model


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
