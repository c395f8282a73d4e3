"""Muon on the hidden matrices, with AdamW on the rest, against the track's AdamW.

The idea replaces only the optimiser, so it keeps the track's warm-up, decay and clipping.
"""

import torch

import fairtrial as ft

NOT_HIDDEN = ("embed", "positions", "first", "head")


def muon_and_adamw(params, cfg):
    hidden, rest = [], []
    for name, param in params.named.items():
        (hidden if param.ndim == 2 and not name.startswith(NOT_HIDDEN) else rest).append(param)
    muon = torch.optim.Muon(
        hidden, cfg["lr"], weight_decay=cfg.get("weight_decay", 0), adjust_lr_fn="match_rms_adamw"
    )
    return [muon, ft.build_optimizer(rest, cfg)]


trial = ft.Trial(track="language", idea=ft.Arm(optimizer=muon_and_adamw))
