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
_OPTIONS = ("target", "probe_every", "probe_first", "global_check")


def controller(recipe: ft.Arm | None = None, **space: Any) -> ft.Arm:
    """With a track's `recipe`, it takes the settings and the groups of that recipe's Adam."""
    build = recipe and recipe.optimizer
    return ft.Arm(
        name="frozen-threshold-adam",
        optimizer=partial(_in_place_of, build) if build else _for_arm,
        step=_controlled_step,
        space={"target": 1.8, **space},
        off={"target": math.inf},
    )


def remedies(recipe: ft.Arm) -> dict[str, ft.Arm]:
    """The baseline, and with warm-up or clipping where it lacks them. Each logs its losses."""
    found = {"adam": ft.Arm(step=_step)}
    if recipe.scheduler is None:
        found["warm-up"] = ft.Arm(step=_step, scheduler=_warm_up)
    if recipe.clip_grad_norm is None:
        found["clipping"] = ft.Arm(step=partial(_step, clip=_CLIP_NORM))
    return found


def replays(**space: Any) -> dict[str, ft.Arm]:
    """Adam with the controller's scales, shuffled or averaged over time. For full batches only."""
    return {
        "shuffled-scales": ft.Arm(step=partial(_replay_step, _shuffled), space=space or None),
        "mean-scale": ft.Arm(step=partial(_replay_step, _averaged), space=space or None),
    }


def _for_arm(params: Any, cfg: Cfg) -> FrozenThresholdAdam:
    return _optimizer(params.named.items(), cfg)


def _optimizer(named_params: Any, cfg: Cfg) -> FrozenThresholdAdam:
    keys = (*_OPTIONS, "weight_decay", "decoupled_weight_decay")
    return FrozenThresholdAdam(
        named_params, cfg["lr"], **{key: cfg[key] for key in keys if key in cfg}
    )


def _in_place_of(build: Callable[[Any, Cfg], Any], params: Any, cfg: Cfg) -> FrozenThresholdAdam:
    adam, names = build(params, cfg), {param: name for name, param in params.named.items()}
    if type(adam) not in (torch.optim.Adam, torch.optim.AdamW):
        raise ft.InputError(
            f"This idea replaces Adam or AdamW, but the track uses {type(adam).__name__}."
        )
    groups = [
        {**group, "param_names": [names[param] for param in group["params"]]}
        for group in adam.param_groups
        if group["params"]
    ]
    return FrozenThresholdAdam(groups, **{key: cfg[key] for key in _OPTIONS if key in cfg})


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
            probes=report.probes,
            target=run.optimizer.target,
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
