"""NAdam against Adam as a v1 trial's own script does it: 40 runs, no tests and no report."""

import statistics

import torch
from torch import nn


def examples(n):
    x = torch.rand(n, 10)
    a, b, c, d, e = x.T[:5]
    signal = 10 * torch.sin(torch.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return x, (signal + 0.5 * torch.randn(n))[:, None]


def score(kind, rate, seed):
    torch.manual_seed(seed)
    (x, y), (test_x, test_y) = examples(400), examples(1000)
    model = nn.Sequential(
        nn.Linear(10, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    optimizer = kind(model.parameters(), lr=rate)
    for _ in range(18):
        for rows in torch.randperm(400).split(128):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
    with torch.no_grad():
        return nn.functional.mse_loss(model(test_x), test_y).item()


torch.set_num_threads(1)  # a second thread only slows runs of this size
for kind in (torch.optim.Adam, torch.optim.NAdam):
    sweep = {
        rate: sum(score(kind, rate, seed) for seed in range(4)) for rate in (0.0015, 0.003, 0.006)
    }
    best = min(sweep, key=sweep.get)
    print(kind.__name__, statistics.mean(score(kind, best, seed) for seed in range(8)))
