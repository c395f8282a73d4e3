"""The standard tracks' recipe: AdamW with warm-up, decay and clipping, and its tuned settings."""

import json
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from fairtrial.core.arm import Arm
from fairtrial.core.errors import unknown
from fairtrial.core.records import Cfg
from fairtrial.core.space import Range, Space, log, logit

SETTINGS = (
    *("lr", "beta1", "beta2", "eps", "weight_decay"),
    *("warmup", "decay_power", "lr_floor", "clip"),
    *("init_scale", "embed_scale", "head_scale"),
)
SHARES = ("beta1", "beta2", "warmup", "lr_floor")
"""The settings that lie between 0 and 1."""


def build_optimizer(params: Iterable[Tensor], cfg: Cfg) -> Optimizer:
    """Build the built-in tracks' own optimiser, for an idea that wraps it or keeps it for a part.

    On a standard track that is AdamW, which decays matrices alone. Elsewhere it is plain Adam.

    Args:
        params: The parameters that it updates.
        cfg: The configuration, as an arm's `optimizer` function gets it.

    Example:
        >>> def centralised(params, cfg):
        ...     optimizer = ft.build_optimizer(params, cfg)
        ...     optimizer.register_step_pre_hook(lambda *_: print("about to step"))
        ...     return optimizer
        >>> idea = ft.Arm(optimizer=centralised)
    """
    if "beta1" not in cfg:
        return Adam(params, lr=cfg["lr"], weight_decay=cfg.get("weight_decay", 0.0))
    # Not fused: that kernel misreads a gradient that is not contiguous.
    groups = decay_groups(list(params), cfg["weight_decay"])
    return AdamW(groups, lr=cfg["lr"], betas=(cfg["beta1"], cfg["beta2"]), eps=cfg["eps"])


def decay_groups(params: list[Tensor], weight_decay: float) -> list[dict[str, Any]]:
    """Parameter groups in which matrices decay, and biases and normalisation gains do not."""
    return [
        {"params": [param for param in params if param.ndim >= 2], "weight_decay": weight_decay},
        {"params": [param for param in params if param.ndim < 2], "weight_decay": 0.0},
    ]


def warmup_then_decay(optimizer: Optimizer, cfg: Cfg, total_steps: int) -> LambdaLR:
    """The rate rises for the share `warmup` of training, and then falls to the share `lr_floor`."""
    warmup = max(1, round(cfg["warmup"] * total_steps))
    power, floor = cfg["decay_power"], cfg["lr_floor"]

    def factor(step: int) -> float:
        if step < warmup:
            return (step + 1) / warmup
        left = max(0, total_steps - step) / max(1, total_steps - warmup)
        return float(floor + (1 - floor) * left**power)

    return LambdaLR(optimizer, factor)


@cache
def tuned_recipes() -> dict[str, Any]:
    """For each standard track, what `benchmarks/tune_recipe.py` found."""
    return dict(json.loads(files("fairtrial.data").joinpath("recipes.json").read_bytes()))


def recipe(track: str) -> Arm:
    cfg = tuned_recipes()[track]["cfg"]
    return Arm(
        optimizer=build_optimizer,
        scheduler=warmup_then_decay,
        clip_grad_norm="clip",
        space={**cfg, "lr": range_around("lr", cfg["lr"])},
    )


def range_around(key: str, value: float) -> Range:
    """A step each way from the value."""
    if key not in SHARES:
        return log(value / 2, value * 2)
    return logit(value / (2 - value), 2 * value / (1 + value))


def also_tuned(track: str, names: str) -> Space:
    """The ranges that a track's `tune` option adds: `"all"`, or names with commas between them."""
    wanted = [name.strip() for name in str(names).split(",")]
    for name in wanted:
        if name not in (*SETTINGS, "all"):
            raise unknown("hyperparameter to tune", name, [*SETTINGS, "all"])
    cfg = tuned_recipes()[track]["cfg"]
    return {key: range_around(key, cfg[key]) for key in cfg if {key, "all"} & set(wanted)}
