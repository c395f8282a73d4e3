"""Rotary position embeddings, beside the learned positions."""

import torch
from torch import nn

import fairtrial as ft


class Rotate(nn.Module):
    def forward(self, x):
        a, b = x.chunk(2, dim=-1)
        tokens, pairs = (torch.arange(size, device=x.device) for size in a.shape[-2:])
        angles = tokens[:, None] * 10_000 ** (-pairs / len(pairs))
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)


def with_rope(spec, cfg):
    model = ft.build_model("gpt_tiny", spec, cfg)
    if cfg["rope"]:
        for block in model.blocks:
            block.on_query = block.on_key = Rotate()
    return model


idea = ft.Arm(model=with_rope, space={"rope": True}, off={"rope": False})
trial = ft.Trial(track="language", idea=idea)
