"""Schedule-free AdamW, straight from its package, against AdamW on a cosine schedule.

It needs `pip install schedulefree`. Its train() and eval() are called for you.
"""

import schedulefree
import torch

import fairtrial as ft

baseline = ft.Arm(
    optimizer=lambda params, cfg: torch.optim.AdamW(params, lr=cfg["lr"], weight_decay=0),
    scheduler=lambda optimizer, cfg, steps: torch.optim.lr_scheduler.CosineAnnealingLR(
        optimizer, steps
    ),
    space={"lr": ft.log(0.02, 0.08)},
)
idea = ft.Arm(
    optimizer=lambda params, cfg: schedulefree.AdamWScheduleFree(params, lr=cfg["lr"]),
    scheduler=lambda optimizer, cfg, steps: None,  # or it would inherit the baseline's
)
trial = ft.Trial(track="tabular", baseline=baseline, idea=idea)
