"""A Dataset that is never stacked in memory: its items are read a batch at a time.

Here they are made on demand, as yours might be decoded from disk. With IMAGES = 5_000_000 they
would fill 60 GB, and only their labels are kept.
"""

import torch
from torch.utils.data import Dataset

import fairtrial as ft

IMAGES = 300


class Stripes(Dataset):
    """Stripes in noise, which run either across or down."""

    def __init__(self, indices):
        self.indices = indices

    def __len__(self):
        return len(self.indices)

    def __getitem__(self, position):
        index = self.indices[position]
        rng = torch.Generator().manual_seed(index)
        wave = torch.sin(torch.arange(32.0) + 6.3 * torch.rand((), generator=rng))
        label = index % 2
        return torch.randn(3, 32, 32, generator=rng) + (wave if label else wave[:, None]), label


def flip(x, rng):
    return torch.where(torch.rand(len(x), 1, 1, 1, generator=rng) < 0.5, x.flip(-1), x)


track = ft.Track.from_datasets(
    Stripes(range(IMAGES)),
    Stripes(range(IMAGES, IMAGES + 100)),
    augment=flip,
    name="stripes",
    model="cnn_small",
    space={"lr": ft.log(0.005, 0.02), "epochs": 4, "batch": 32, "width": 4},
)
trial = ft.Trial(track=track, idea=ft.Arm(space={"weight_decay": 0.01}, off={"weight_decay": 0}))
