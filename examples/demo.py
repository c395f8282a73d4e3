"""Two ideas that both lower the test error on `regression`. Only one of them is a gain."""

from torch import nn

import fairtrial as ft


def with_silu(spec, cfg):
    model = ft.build_model("mlp_tiny", spec, cfg)
    if cfg["silu"]:
        model.activation = nn.SiLU()
    return model


def eager_step(run):
    """It claims to be a better update, and is three updates on the same batch."""
    batch = run.take()
    for _ in range(run.cfg["eagerness"]):
        run.optimizer.zero_grad()
        run.loss(batch).backward()
        run.optimizer.step()


def wide(spec, cfg):
    return ft.build_model("mlp_tiny", spec, cfg)


silu = ft.Arm(name="SiLU", model=with_silu, space={"silu": True}, off={"silu": False})
trials = [ft.Trial(track="regression", idea=silu)]
