"""SwiGLU in place of GELU, with two thirds of the hidden units, so that the size stays equal."""

from torch import nn

import fairtrial as ft


class SwiGLU(nn.Module):
    def forward(self, x):
        gate, value = x.chunk(2, dim=-1)
        return nn.functional.silu(gate) * value


def like(layer, inputs, outputs):
    resized = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(resized.weight, std=layer.weight.std().item())
    return resized


def with_swiglu(spec, cfg):
    model = ft.build_model("gpt_tiny", spec, cfg)
    width, hidden = cfg["width"], 8 * cfg["width"] // 3
    if cfg["swiglu"]:
        for block in model.blocks:
            block.mlp_in = like(block.mlp_in, width, 2 * hidden)
            block.activation = SwiGLU()
            block.mlp_out = like(block.mlp_out, hidden, width)
    return model


idea = ft.Arm(model=with_swiglu, space={"swiglu": True}, off={"swiglu": False})
trial = ft.Trial(track="language", idea=idea)
