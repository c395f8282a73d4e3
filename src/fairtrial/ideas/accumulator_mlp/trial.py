"""The accumulator MLP against a plain MLP of the same size."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

import fairtrial as ft
from fairtrial.ideas import v1_figures
from fairtrial.ideas.accumulator_mlp import variants
from fairtrial.ideas.accumulator_mlp.network import AccumulatorMLP
from fairtrial.ideas.backbones import Cfg
from fairtrial.ideas.gains import PROBE_EXAMPLES, error_ratio

_REFERENCE_TRAINING = {"lr": ft.log(0.0015, 0.006), "epochs": 18, "batch": 128}
_TRACK_CHOICES = {
    "tabular": "Friedman #1 is a sum of terms, which separate corrections could each fit.",
    "heat": "The solution is an average of simple functions, which branches represent exactly.",
}


def build(*, track: str | ft.Track | None, model: str | None, protocol: str) -> ft.Trial:
    is_reference = protocol == "v1"
    if track is None:
        track = ft.track("tabular", standardize_targets=not is_reference)
    resolved = ft.track(track) if isinstance(track, str) else track
    source = model or resolved.model

    def mlp(spec: Any, cfg: Cfg) -> nn.Module:
        return variants.plain(source, spec, cfg)

    def accumulator_mlp(spec: Any, cfg: Cfg) -> nn.Module:
        return variants.accumulating(source, spec, cfg)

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
