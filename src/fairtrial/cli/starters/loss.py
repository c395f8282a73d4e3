"""Does my training loss beat the usual one, once both are tuned? The metric stays the same."""

from torch.nn import functional

import fairtrial as ft


def plain(run, batch):
    return functional.cross_entropy(run.model(batch.x), batch.y)


def smoothed(run, batch):
    """Replace this with your own. For random numbers, pass generator=run.rng("a name")."""
    outputs = run.model(batch.x)
    return functional.cross_entropy(outputs, batch.y, label_smoothing=run.cfg["smoothing"])


baseline = ft.Arm(
    model="mlp_tiny",
    loss=plain,
    # Only where the search starts: it goes on until the best rate is well inside.
    space={"lr": ft.log(0.01, 0.04)},
)

# The idea names only what it changes, and inherits the rest.
idea = ft.Arm(
    loss=smoothed,
    space={"smoothing": 0.1},
    off={"smoothing": 0.0},  # with this, the idea must equal the baseline bit for bit
)

trial = ft.Trial(track="vision", baseline=baseline, idea=idea)
