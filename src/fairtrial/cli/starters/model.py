"""Does my model beat a plain one of the same size, once both are tuned?"""

import math

from torch import nn

import fairtrial as ft


class Network(nn.Module):
    """Replace this with your own. It is an MLP with a skip connection of some strength."""

    def __init__(self, spec, skip):
        super().__init__()
        self.first = nn.Linear(math.prod(spec.input_shape), 64)
        self.second = nn.Linear(64, 64)
        self.head = nn.Linear(64, spec.output_size)  # a column per output, even if there is one
        self.skip = skip

    def forward(self, x):
        hidden = self.first(x.flatten(1)).relu()
        return self.head(self.second(hidden).relu() + self.skip * hidden)


baseline = ft.Arm(
    model=lambda spec, cfg: Network(spec, skip=0.0),  # a fresh model for every run
    # Only where the search starts: it goes on until the best rate is well inside.
    space={"lr": ft.log(0.01, 0.04)},
)

# The idea names only what it changes, and inherits the rest.
idea = ft.Arm(
    model=lambda spec, cfg: Network(spec, skip=cfg["skip"]),
    space={"skip": 1.0},
    off={"skip": 0.0},  # with this, the idea must equal the baseline bit for bit
)

# A model with over 5% more parameters cannot win: see ft.widen_to_match.
trial = ft.Trial(track="tabular", baseline=baseline, idea=idea)
