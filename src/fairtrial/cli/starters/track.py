"""Does an idea help on my task?

For data in hand, ft.Track.from_arrays, from_datasets and from_csv do the splitting for you.
"""

import torch

import fairtrial as ft


def data(seed):
    """Replace this with your own. Each seed should get its own examples, or its own split."""
    rng = torch.Generator().manual_seed(seed)

    def examples(n):
        x = torch.randn(n, 8, generator=rng)
        return x, x[:, 0] * x[:, 1] + 0.3 * torch.randn(n, generator=rng)

    # Validation data choose the settings, and test data only score them. They must not overlap.
    return {"train": examples(256), "val": examples(256), "test": examples(512)}


track = ft.Track(
    name="products",
    data=data,
    loss="mse",  # or "cross_entropy", with integer targets, or a function
    model="mlp_tiny",
    # The rates are only where the search starts: it goes on until the best is well inside.
    space={"lr": ft.log(0.01, 0.04), "epochs": 20, "batch": 64},
)

baseline = ft.Arm(optimizer=lambda params, cfg: torch.optim.Adam(params, lr=cfg["lr"]))

idea = ft.Arm(
    optimizer=lambda params, cfg: torch.optim.AdamW(params, cfg["lr"], weight_decay=cfg["decay"]),
    space={"decay": 0.5},
    off={"decay": 0.0},  # with this, the idea must equal the baseline bit for bit
)

trial = ft.Trial(track=track, baseline=baseline, idea=idea)
