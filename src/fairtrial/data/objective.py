"""A track's loss and its targets' units, and scoring predictions a batch at a time."""

import math
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fairtrial.core.errors import InputError, user_code
from fairtrial.data.batches import IGNORED, call_model, logits_of
from fairtrial.data.metrics import LOSSES, METRICS
from fairtrial.data.track import MetricLike, Track


@dataclass(frozen=True)
class Objective:
    """It holds no data, so hooks may see it."""

    track: Track
    output_size: int
    classifies: bool
    shift: Tensor | None
    scale: Tensor | None

    def __call__(self, outputs: Any, targets: Tensor) -> Tensor:
        loss = self.track.loss
        if isinstance(loss, str):
            outputs = logits_of(outputs)
            self.check_shape(outputs, targets)
            return LOSSES[loss](outputs, targets)
        # A loss of the user's may need all of a tuple, such as an auxiliary head's output.
        value: Tensor = loss(
            logits_of(outputs) if isinstance(outputs, Mapping) else outputs, targets
        )
        return value

    def forward(self, model: nn.Module, x: Any) -> Any:
        return (self.track.forward or call_model)(model, x)

    def check_shape(self, outputs: Any, targets: Tensor) -> None:
        """Require the shape that the built-in losses and metrics need, so that none broadcasts."""
        is_index = self.classifies and not targets.is_floating_point()
        expected = (*targets.shape, self.output_size) if is_index else tuple(targets.shape)
        if not isinstance(outputs, Tensor):
            raise InputError(
                f"The model must return one tensor of shape {expected}, or an object with .logits, "
                f"but returned a {type(outputs).__name__}."
            )
        if outputs.shape != expected:
            advice = " If the model is right, give the track that output_size=."
            is_wider = is_index and outputs.shape[:-1] == targets.shape
            raise InputError(
                f"The model's output has shape {tuple(outputs.shape)}, but this track needs "
                f"{expected}: one row per example, and spec.output_size = {self.output_size} "
                f"columns.{advice if is_wider else ''}"
            )

    def training_targets(self, targets: Tensor) -> Tensor:
        targets = shaped_targets(targets, self.classifies, self.track)
        if self.shift is None or self.scale is None or not targets.numel():
            return targets
        return (targets - self.shift) / self.scale

    def in_original_units(self, outputs: Tensor) -> Tensor:
        if self.shift is None or self.scale is None:
            return outputs
        return outputs * self.scale + self.shift


def shaped_targets(targets: Tensor, classifies: bool, track: Track) -> Tensor:
    """Class indices lose a lone column, and numbers get one."""
    if not targets.numel():
        return targets
    if not classifies:
        targets = targets.to(torch.get_default_dtype())
        return targets.unsqueeze(1) if targets.ndim == 1 else targets
    if targets.is_floating_point():
        raise InputError(
            f"Track {track.name!r} classifies, so its targets must be integers. Its built-in loss "
            "or metric needs one class for each example. For float targets, as with one logit or "
            "several labels, give it a loss and a metric function of your own."
        )
    return targets[:, 0] if targets.shape[1:] == (1,) else targets


class Predicted(NamedTuple):
    """One batch's outputs and targets, on the CPU and in the targets' original units."""

    outputs: Tensor
    targets: Tensor


class _OnCpu(TorchFunctionMode):
    """Lets a loss that keeps tensors on the GPU, such as class weights, score CPU outputs."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        moved = {key: _on_cpu(value) for key, value in (kwargs or {}).items()}
        return func(*map(_on_cpu, args), **moved)


def _on_cpu(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_cpu, value))
    return value.cpu() if isinstance(value, Tensor) else value


def score(
    objective: Objective, metrics: Mapping[str, MetricLike], batches: Iterable[Predicted]
) -> dict[str, float]:
    """Each metric's value. All are NaN where any output is not finite."""
    built_in = {
        name: METRICS[metric] for name, metric in metrics.items() if isinstance(metric, str)
    }
    functions = {name: metric for name, metric in metrics.items() if not isinstance(metric, str)}
    summaries: dict[str, list[Tensor]] = {name: [] for name in built_in}
    kept: list[Predicted] = []
    for batch in batches:
        outputs = batch.outputs
        if not math.isfinite(outputs.sum()) and not outputs.isfinite().all():  # a sum is quicker
            return dict.fromkeys(metrics, math.nan)
        if functions:  # they are promised the whole split at once
            kept.append(batch)
        if built_in:
            objective.check_shape(*batch)
            batch = per_target(batch) if objective.classifies else batch
        for name, metric in built_in.items() if len(batch.targets) else ():
            summary, earlier = metric.summarize(*batch), summaries[name]
            earlier.append(earlier.pop() + summary if metric.additive and earlier else summary)
    if not all(summaries.values()):
        raise InputError(f"Every validation or test label is {IGNORED}, so nothing can be scored.")
    scores = {name: metric.score(torch.cat(summaries[name])) for name, metric in built_in.items()}
    for name, function in functions.items():
        is_loss = function is objective.track.loss
        with user_code("The track's metric"), _OnCpu() if is_loss else nullcontext():
            scores[name] = float(function(*map(torch.cat, zip(*kept, strict=True))))
    return {name: scores[name] for name in metrics}


def per_target(batch: Predicted) -> Predicted:
    """A row for each token's label, without the padding."""
    outputs, labels = batch
    if labels.ndim > 1:
        outputs, labels = outputs.flatten(0, labels.ndim - 1), labels.flatten()
    is_real = labels != IGNORED
    return (
        Predicted(outputs, labels)
        if is_real.all()
        else Predicted(outputs[is_real], labels[is_real])
    )
