"""Muon on the hidden matrix, with AdamW on the rest, against AdamW alone."""

import torch

import fairtrial as ft


def adamw(params, cfg):
    return torch.optim.AdamW(params, lr=cfg["lr"], weight_decay=0)


def muon_and_adamw(params, cfg):
    hidden = params.named["second.weight"]
    muon = torch.optim.Muon([hidden], lr=cfg["lr"], weight_decay=0, adjust_lr_fn="match_rms_adamw")
    return [muon, adamw([param for param in params if param is not hidden], cfg)]


baseline = ft.Arm(optimizer=adamw, space={"lr": ft.log(0.01, 0.04)})
trial = ft.Trial(track="tabular", baseline=baseline, idea=ft.Arm(optimizer=muon_and_adamw))
