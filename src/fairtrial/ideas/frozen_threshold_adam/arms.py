"""The controller as an arm, and the simpler remedies that it is compared with."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

import fairtrial as ft
from fairtrial.ideas.frozen_threshold_adam.optimizer import FrozenThresholdAdam

Cfg = Mapping[str, Any]

_WARM_UP_SHARE = 0.1
_CLIP_NORM = 1.0
_OPTIONS = ("weight_decay", "decoupled_weight_decay", "target", "probe_every", "global_check")


def controller(**space: Any) -> ft.Arm:
    return ft.Arm(
        name="frozen-threshold-adam",
        optimizer=lambda params, cfg: _optimizer(params.named.items(), cfg),
        step=_controlled_step,
        space={"target": 1.8, **space},
        off={"target": math.inf},
    )


def remedies() -> dict[str, ft.Arm]:
    """Plain Adam, with warm-up and with clipping. Like the controller, each logs its losses."""
    return {
        "adam": ft.Arm(step=_step),
        "warm-up": ft.Arm(step=_step, scheduler=_warm_up),
        "clipping": ft.Arm(step=partial(_step, clip=_CLIP_NORM)),
    }


def replays(**space: Any) -> dict[str, ft.Arm]:
    """Adam with the controller's own scales, at the wrong times. For full batches only."""
    return {
        "shuffled-scales": ft.Arm(step=partial(_replay_step, _shuffled), space=space or None),
        "mean-scale": ft.Arm(step=partial(_replay_step, _averaged), space=space or None),
    }


def _optimizer(named_params: Any, cfg: Cfg) -> FrozenThresholdAdam:
    options = {key: cfg[key] for key in _OPTIONS if key in cfg}
    return FrozenThresholdAdam(named_params, lr=cfg["lr"], **options)


def _backward(model: nn.Module, loss_of: Callable[[], Tensor], clip: float | None = None) -> Tensor:
    model.zero_grad()
    loss = loss_of()
    loss.backward()
    if clip is not None:
        nn.utils.clip_grad_norm_(model.parameters(), clip)
    return loss


def _step(run: ft.Run, batch: Any = None, clip: float | None = None) -> None:
    loss_of = partial(run.loss, batch or run.take())
    loss = run.optimizer.step(partial(_backward, run.model, loss_of, clip)).item()
    losses = run.state.setdefault("losses", [])
    losses.append(loss if math.isfinite(loss) else math.inf)
    if run.progress == 1:
        run.log(peak_loss_ratio=max(losses) / (losses[0] or math.nan), final_loss=losses[-1])


def _controlled_step(run: ft.Run) -> None:
    _step(run)
    if run.progress == 1:
        report = run.optimizer.report
        run.log(
            acted=report.active_fraction,
            max_w_before=report.max_w_before,
            max_w_after=report.max_w_after,
        )


def _warm_up(optimizer: torch.optim.Optimizer, cfg: Cfg, total_steps: int) -> Any:
    steps = max(1.0, _WARM_UP_SHARE * total_steps)
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1.0, (step + 1) / steps))


def _replay_step(rearrange: Callable[[Tensor, torch.Generator], Tensor], run: ft.Run) -> None:
    batch = run.take()
    if run.steps == 0:
        run.state["scales"] = rearrange(_controllers_scales(run, batch), run.rng("replay"))
    scales = run.state["scales"][run.steps % len(run.state["scales"])]
    # Adam's update is linear in its rate, so shortening it afterwards scales the rate.
    params = list(run.model.parameters())
    starts = [param.detach().clone() for param in params]
    _step(run, batch)
    for param, start, scale in zip(params, starts, scales, strict=True):
        param.detach().lerp_(start, 1 - scale)


def _controllers_scales(run: ft.Run, batch: Any) -> Tensor:
    """A row for each step of the controller's run from the same start."""
    model = copy.deepcopy(run.model)
    optimizer = _optimizer(model.named_parameters(), run.cfg)
    closure = partial(_backward, model, lambda: run.criterion(model(batch.x), batch.y))
    scales = []
    for _ in range(math.ceil(run.cfg["epochs"])):
        optimizer.step(closure)
        scales.append(optimizer.scales)
    return torch.tensor(scales)


def _shuffled(scales: Tensor, rng: torch.Generator) -> Tensor:
    return scales[torch.randperm(len(scales), generator=rng)]


def _averaged(scales: Tensor, _: torch.Generator) -> Tensor:
    return scales.mean(0).expand_as(scales)
