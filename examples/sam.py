"""Sharpness-aware minimisation against SGD, both on a cosine schedule.

SAM takes two gradients for each update, so a plain run raises `unequal_budget`. For a fair one:

    fairtrial run examples/sam.py --equal-compute
"""

import torch

import fairtrial as ft


def sgd(params, cfg):
    return torch.optim.SGD(params, lr=cfg["lr"], momentum=0.9)


def cosine(optimizer, cfg, total_steps):
    return torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, total_steps)


def sam(run):
    batch, params = run.take(), list(run.model.parameters())
    gradients = torch.autograd.grad(run.loss(batch), params)
    scale = run.cfg["rho"] / (torch.nn.utils.get_total_norm(gradients) + 1e-12)
    weights = [param.detach().clone() for param in params]
    with torch.no_grad():
        for param, gradient in zip(params, gradients, strict=True):
            param += scale * gradient
    run.optimizer.zero_grad()
    run.loss(batch).backward()
    with torch.no_grad():
        for param, weight in zip(params, weights, strict=True):
            param.copy_(weight)
    run.optimizer.step()


baseline = ft.Arm(model="mlp_tiny", optimizer=sgd, scheduler=cosine, space={"lr": ft.log(0.1, 0.4)})
idea = ft.Arm(step=sam, space={"rho": 0.05}, off={"rho": 0})
trial = ft.Trial(track="vision", baseline=baseline, idea=idea)
