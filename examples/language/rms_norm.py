"""RMSNorm in place of LayerNorm."""

from torch import nn

import fairtrial as ft


def with_rms_norm(spec, cfg):
    model = ft.build_model("gpt_tiny", spec, cfg)
    if cfg["rms_norm"]:
        for block in model.blocks:
            block.attention_norm = nn.RMSNorm(cfg["width"])
            block.mlp_norm = nn.RMSNorm(cfg["width"])
    return model


idea = ft.Arm(model=with_rms_norm, space={"rms_norm": True}, off={"rms_norm": False})
trial = ft.Trial(track="language", idea=idea)
