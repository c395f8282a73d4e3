"""RMSNorm on each head's queries and keys."""

from torch import nn

import fairtrial as ft


def with_qk_norm(spec, cfg):
    model = ft.build_model("gpt_tiny", spec, cfg)
    if cfg["qk_norm"]:
        for block in model.blocks:
            block.on_query = nn.RMSNorm(cfg["width"] // block.heads)
            block.on_key = nn.RMSNorm(cfg["width"] // block.heads)
    return model


idea = ft.Arm(model=with_qk_norm, space={"qk_norm": True}, off={"qk_norm": False})
trial = ft.Trial(track="language", idea=idea)
