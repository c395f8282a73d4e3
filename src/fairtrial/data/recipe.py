"""The usual training recipe: AdamW with warm-up, linear decay, weight decay and clipping."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from fairtrial.core.arm import Arm
from fairtrial.core.errors import unknown
from fairtrial.core.records import Cfg
from fairtrial.core.space import Space, log

BETAS = (0.9, 0.95)
_RANGES = {"weight_decay": log(0.05, 0.2), "warmup": log(0.05, 0.2, max=0.9)}


def decay_groups(params: Sequence[Tensor], weight_decay: float) -> list[dict[str, Any]]:
    """Parameter groups in which matrices decay, and biases and normalisation gains do not."""
    return [
        {"params": [param for param in params if param.ndim >= 2], "weight_decay": weight_decay},
        {"params": [param for param in params if param.ndim < 2], "weight_decay": 0.0},
    ]


def adamw(params: Sequence[Tensor], cfg: Cfg) -> Optimizer:
    return AdamW(decay_groups(params, cfg["weight_decay"]), lr=cfg["lr"], betas=BETAS, fused=True)


def warmup_then_linear_decay(optimizer: Optimizer, cfg: Cfg, total_steps: int) -> LambdaLR:
    """`cfg["warmup"]` is the share of training over which the learning rate rises."""
    warmup = max(1, round(cfg["warmup"] * total_steps))
    decay = max(1, total_steps - warmup)
    return LambdaLR(optimizer, lambda step: min((step + 1) / warmup, (total_steps - step) / decay))


def also_tuned(names: str) -> Space:
    """The ranges that a track's `tune` option adds: `"all"`, or names with commas between them.

    Each is centred on the recipe's value. The learning rate is always tuned.
    """
    wanted = [name.strip() for name in str(names).split(",")]
    for name in wanted:
        if name not in (known := ["lr", *_RANGES, "all"]):
            raise unknown("hyperparameter to tune", name, known)
    return {name: values for name, values in _RANGES.items() if {name, "all"} & set(wanted)}


ADAMW = Arm(
    optimizer=adamw,
    scheduler=warmup_then_linear_decay,
    clip_grad_norm=1.0,
    space={"weight_decay": 0.1, "warmup": 0.1},
)
