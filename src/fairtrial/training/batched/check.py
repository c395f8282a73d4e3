"""Before an arm is batched, one whole run in a batch is compared with the same run on the loop.

Left alone, the two would drift apart as rounding grows. So after each comparison the batched run
is given the loop's weights. A difference is then one step's rounding, or an error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.space import continuous_ranges
from fairtrial.training.backend import Job
from fairtrial.training.batched import detections
from fairtrial.training.batched.eligibility import (
    BatchLayout,
    Unbatchable,
    refusing_on_error,
)
from fairtrial.training.batched.stack import tensors_of
from fairtrial.training.batched.trainer import BatchedTrainer
from fairtrial.training.device_memory import allocation_failure
from fairtrial.training.loop.trainer import Loop

CHECK_WIDTH = 3
# A run whose weights would take more is compared every few steps.
_MOST_BYTES = 256 << 20
# cuDNN rounds to TF32.
_LOSS_TOLERANCE = {"cpu": 1e-4, "cuda": 1e-2}
# A share of the distance moved. An optimiser that rounds to bfloat16, such as Muon, needs this.
_UPDATE_TOLERANCE = 0.02
# Below this share of the typical gradient, a gradient is only rounding.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Trajectory:
    """A run on the loop."""

    record: RunRecord
    losses: dict[int, float]
    """By the number of updates made. Each is from the step after the weights were noted."""
    weights: dict[int, list[Tensor]]
    """The parameters and buffers, by the number of updates made."""
    is_noise: Tensor
    """The weights whose gradient should be zero, as for a bias before batch norm. Adam makes whole
    steps of its rounding, so their updates are not compared."""


def trajectory_of(job: Job, request: RunRequest) -> Trajectory | None:
    """None if the run diverged."""
    loop = Loop(job, request)
    model, clock = loop.training.model, loop.training.clock
    if any(map(is_lazy, tensors_of(model))):
        raise Unbatchable("it has lazy layers, whose weights are made in the first forward pass")
    weights, losses = {0: _copies(tensors_of(model))}, {}
    gradients = [torch.zeros_like(each) for each in tensors_of(model)]
    stride = 1 + clock.total_steps * sum(each.nbytes for each in gradients) // _MOST_BYTES
    try:
        while not clock.is_over:
            loss = float(loop.step() or 0)
            if not math.isfinite(loss):
                return None
            if clock.steps - 1 in weights:
                losses[clock.steps] = loss
            if clock.steps % stride == 0 or clock.is_over:
                tensors = tensors_of(model)
                if [tensor.shape for tensor in tensors] != [
                    gradient.shape for gradient in gradients
                ]:
                    raise Unbatchable("its parameters or buffers change shape during training")
                weights[clock.steps] = _copies(tensors)
                for total, tensor in zip(gradients, tensors, strict=True):
                    if tensor.is_leaf and tensor.grad is not None:
                        total.add_(tensor.grad.detach().abs())
    except Exception:
        if loop.training.has_diverged():
            return None
        raise
    record, sizes = loop.finish(), _flat(gradients)
    if record.status == "diverged":
        return None
    is_noise = (sizes > 0) & (sizes < _NEGLIGIBLE * sizes[sizes > 0].mean())
    return Trajectory(record, losses, weights, is_noise)


def require_agreement(trainer: BatchedTrainer, index: int, expected: Trajectory) -> None:
    """Trains the batch, whose run number `index` must follow `expected`."""
    job = trainer.trainings[index].job
    tolerance = _LOSS_TOLERANCE[job.device.partition(":")[0]]
    # A loss near zero may be a difference of large terms.
    typical = abs(sorted(expected.losses.values(), key=abs)[len(expected.losses) // 2])
    before = _flat(expected.weights[0])
    errors, moves, rounding = torch.zeros(3, len(before), dtype=torch.double)

    def compare(steps: int, loss: float, tensors: Sequence[Tensor]) -> None:
        nonlocal before
        wanted = expected.losses.get(steps, loss)
        if not math.isclose(loss, wanted, rel_tol=tolerance, abs_tol=tolerance * typical / 10):
            _refuse(f"its loss at update {steps} was {loss:.6g} and not {wanted:.6g}")
        if steps in expected.weights:
            now = _flat(expected.weights[steps])
            error, move = _flat(tensors) - now, now - before
            errors.addcmul_(error, error)
            moves.addcmul_(move, move)
            rounding.addcmul_(now, now, value=torch.finfo(torch.float).eps ** 2)
            before = now
            for tensor, weight in zip(tensors, expected.weights[steps], strict=True):
                tensor.copy_(weight)

    record = trainer.run_watched(index, compare)
    sizes = [each.numel() * (1 + each.is_complex()) for each in expected.weights[0]]
    sums = torch.stack([errors, moves, rounding]).masked_fill(expected.is_noise, 0).nan_to_num(0)
    for part in sums.split(sizes, dim=1):
        error, move, floor = part.sum(1).sqrt().tolist()
        if error > _UPDATE_TOLERANCE * move + floor:
            _refuse("its weights were updated differently")
    _require_same_record(record, expected.record)


def _require_same_record(found: RunRecord, expected: RunRecord) -> None:
    for name in ("samples", "gradient_evaluations", "updates"):
        if getattr(found, name) != getattr(expected, name):
            _refuse(f"its {name.replace('_', ' ')} were counted differently")
    if not math.isclose(found.val, expected.val, rel_tol=1e-2, abs_tol=1e-7):
        _refuse(f"it scored {found.val:.6g} and not {expected.val:.6g}")
    for key in sorted(found.logged.keys() | expected.logged.keys()):
        ours, theirs = found.logged.get(key), expected.logged.get(key)
        if not (ours and theirs and ours.count == theirs.count and _near(ours.mean, theirs.mean)):
            _refuse(f"it logged other values of {key!r}")


def _near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=0.02, abs_tol=1e-4) or (math.isnan(a) and math.isnan(b))


def _refuse(difference: str) -> NoReturn:
    raise Unbatchable(f"a batched run did not match the same run on the loop: {difference}")


def _copies(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [each.detach().to("cpu", copy=True) for each in tensors]


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    real = (torch.view_as_real(each) if each.is_complex() else each for each in tensors)
    return torch.cat([each.flatten() for each in real]).to("cpu", torch.double)


def checked_layout(job: Job, request: RunRequest, width: int) -> BatchLayout:
    """The fastest layout in which a whole run is the loop's. Raises `Unbatchable` if none is."""
    outside = detections.outside_state(job, request.cfg)
    detections.require_no_type_test_in_loss(job)
    expected = _reference(job, request)
    detections.require_unchanged(outside)
    try:
        return _checked(job, BatchLayout(width, "shared"), expected)
    except Unbatchable as refusal:
        if allocation_failure(refusal) is not None:
            raise
    detections.require_unchanged(outside)
    return _checked(job, BatchLayout(width, "separate"), expected)


def _reference(job: Job, request: RunRequest) -> Trajectory:
    """A run on the loop at the centre of the ranges, with a learning rate that it survives."""
    centres = {key: each.centre for key, each in continuous_ranges(job.arm.space).items()}
    cfg, key = {**request.cfg, **centres}, learning_rate_key(job.arm.space or {})
    cfgs = [cfg, {**cfg, key: cfg[key] / 1000}] if key and isinstance(cfg[key], float) else [cfg]
    for each in cfgs:
        reference = RunRequest(cfg=each, seed=request.seed, probed=request.probed)
        with refusing_on_error():
            found = trajectory_of(job, reference)
        if found is not None:
            return found
    raise Unbatchable("it diverged in the run that checks batching against the loop")


def _checked(job: Job, layout: BatchLayout, expected: Trajectory) -> BatchLayout:
    # The first run lends its module to all, and the last is the last to write to anything shared.
    # So the checked run sits between them, and they have another seed and other values.
    request = expected.record.request
    requests = {0: _neighbour(job, request, -1), 1: request, 2: _neighbour(job, request, -0.5)}
    with refusing_on_error():
        trainer = BatchedTrainer(job, requests, replace(layout, width=CHECK_WIDTH))
        require_agreement(trainer, 1, expected)
    return layout


def _neighbour(job: Job, request: RunRequest, steps: float) -> RunRequest:
    moved = {}
    for key, entry in continuous_ranges(job.arm.space).items():
        lower, higher = (
            entry.clip(entry.moved(request.cfg[key], move)) for move in (steps, -steps)
        )
        moved[key] = higher if lower == request.cfg[key] else lower
    return replace(request, cfg={**request.cfg, **moved}, seed=request.seed + 1)
