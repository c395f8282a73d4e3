"""Does NAdam beat Adam? The baseline is the track's model with Adam, and both arms are tuned."""

import torch

import fairtrial as ft

idea = ft.Arm(optimizer=lambda params, cfg: torch.optim.NAdam(params, lr=cfg["lr"]))
trial = ft.Trial(track="tabular", idea=idea)
