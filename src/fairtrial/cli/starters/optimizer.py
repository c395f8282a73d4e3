"""Does my optimiser beat Adam, once both are tuned?"""

import torch

import fairtrial as ft


class SignAdam(torch.optim.Adam):
    """Replace this with your own. It is Adam, on gradients that are pulled towards their signs."""

    def __init__(self, params, lr, pull):
        super().__init__(params, lr=lr)
        self.pull = pull

    def step(self, closure=None):
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    param.grad.lerp_(param.grad.sign() * param.grad.abs().mean(), self.pull)
        return super().step(closure)


baseline = ft.Arm(
    optimizer=lambda params, cfg: torch.optim.Adam(params, lr=cfg["lr"]),
    # Only where the search starts: it goes on until the best rate is well inside.
    space={"lr": ft.log(0.01, 0.04)},
)

# The idea names only what it changes, and inherits the rest.
idea = ft.Arm(
    optimizer=lambda params, cfg: SignAdam(params, lr=cfg["lr"], pull=cfg["pull"]),
    space={"pull": 0.5},  # ft.choice(0.2, 0.5) would tune it, at twice the runs
    off={"pull": 0.0},  # with this, the idea must equal the baseline bit for bit
)

# `fairtrial list` shows the other tracks.
trial = ft.Trial(track="tabular", baseline=baseline, idea=idea)
