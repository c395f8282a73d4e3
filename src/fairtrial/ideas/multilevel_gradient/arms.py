"""The estimator as an arm, its controls, and the probe of its mechanism."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

import fairtrial as ft
from fairtrial.ideas.multilevel_gradient.estimator import MultilevelGradient
from fairtrial.ideas.multilevel_gradient.statistics import geometric

_MEMORY = 2048
_PROBE_WINDOW, _PROBE_WINDOWS = 16, 50


class _Unweighted(MultilevelGradient):
    def _weight(self, probability: float) -> float:
        return 1.0


def multilevel(**space: Any) -> ft.Arm:
    """`batch` is what an update takes on average, so that it costs what the baseline's does.

    `max_norm` is the estimator's `clip`. `pilot` spends that many samples on `fit_levels`.
    """
    return ft.Arm(
        name="multilevel-gradient",
        step=partial(_step, MultilevelGradient),
        space={"levels": 5, **space},
        off={"levels": 0, "max_norm": None, "pilot": 0},
    )


def unweighted(**space: Any) -> ft.Arm:
    return ft.Arm(step=partial(_step, _Unweighted), space={"levels": 5, **space})


def shuffled(**space: Any) -> ft.Arm:
    """Draws each window at random from the latest samples, which undoes their order."""
    return multilevel(shuffle=True, **space).but(name="shuffled", off=None)


def variance_ratio(run: ft.Run) -> dict[str, float]:
    """Var(fine - coarse) / Var(fine) at frozen parameters, which is 1 for independent samples."""
    params = [param for param in run.model.parameters() if param.requires_grad]

    def gradient(batch: tuple[Tensor, Tensor]) -> Tensor:
        parts = torch.autograd.grad(run.loss(batch), params, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    halves: list[Tensor] = []
    # In evaluation mode, cuDNN's recurrent kernels have no backward pass.
    with torch.backends.cudnn.flags(enabled=False):
        for _ in range(_PROBE_WINDOWS):
            x, y = _take(run, _PROBE_WINDOW)
            halves += map(gradient, zip(x.chunk(2), y.chunk(2), strict=True))
    first, second = torch.stack(halves[::2]), torch.stack(halves[1::2])
    return {"variance_ratio": float((second - first).var(0).sum() / (second + first).var(0).sum())}


def average_last_half(run: ft.Run) -> None:
    """A hook for every update: training ends on the mean of its second half's iterates."""
    if run.progress <= 0.5:
        return
    params = [param.detach() for param in run.model.parameters()]
    count = run.state["averaged"] = run.state.get("averaged", 0) + 1
    if count == 1:
        run.state["means"] = [param.clone() for param in params]
    for param, mean in zip(params, run.state["means"], strict=True):
        mean.lerp_(param, 1 / count)
        if run.progress == 1:
            param.copy_(mean)


def _step(kind: type[MultilevelGradient], run: ft.Run) -> None:
    if run.steps == 0:
        run.state["estimator"] = _estimator(kind, run)
    estimator = run.state["estimator"]
    run.optimizer.zero_grad()
    # With no levels, an epoch ends on a short batch, as the baseline's does.
    estimator.backward(run.loss, partial(_take, run, exact=estimator.levels > 0))
    run.optimizer.step()
    if run.progress == 1:
        report = estimator.report
        run.log(
            correction_norm=report.correction_norm,
            gradient_norm=report.gradient_norm,
            lag1_correlation=report.lag1_correlation,
            clipped_fraction=report.clipped_fraction,
        )


def _estimator(kind: type[MultilevelGradient], run: ft.Run) -> MultilevelGradient:
    cfg = run.cfg
    mean_cost = sum(p * 2**level for level, p in enumerate(geometric(cfg["levels"]), 1)) or 1
    estimator = kind(
        run.model.parameters(),
        batch=max(1, round(cfg["batch"] / mean_cost)),
        levels=cfg["levels"],
        clip=cfg.get("max_norm"),
        adaptive=cfg.get("adaptive", False),
        generator=run.rng("levels"),
    )
    if pilot := cfg.get("pilot"):
        run.log(mixing_time=estimator.fit_levels(run.loss, _take(run, pilot)))
        run.log(levels=estimator.levels)
    return estimator


def _take(run: ft.Run, n: int, *, exact: bool = True) -> tuple[Tensor, Tensor]:
    x, y = run.take(n, exact=exact)
    if not run.cfg.get("shuffle"):
        return x, y
    seen_x, seen_y = run.state.get("seen", (x[:0], y[:0]))
    x, y = run.state["seen"] = torch.cat([seen_x[-_MEMORY:], x]), torch.cat([seen_y[-_MEMORY:], y])
    rows = torch.randint(len(x), [n], generator=run.rng("shuffle"))
    return x[rows], y[rows]
