"""The `sequence` track at full size, against the accuracies that MNIST-1D's authors publish.

    python benchmarks/published_accuracies.py [--seeds 3] [--model logistic ...]

Each of their four kinds of model gets 4,000 training and 1,000 test examples, and Adam at 0.01 on
batches of 100 for 6,000 steps. A further 1,000 validation examples choose among 24 checkpoints.
"""

import argparse
import copy
import statistics

import torch
from torch import nn

import fairtrial as ft
from fairtrial.data.problem import problem_for

PUBLISHED = {"logistic": 32, "mlp": 68, "cnn": 94, "gru": 91}
TRACK = ft.track("sequence", n_train=4000, n_val=1000, n_test=1000, epochs=150, batch=100)


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = (
            nn.Linear(40, 100),
            nn.Linear(100, 100),
            nn.Linear(100, 10),
        )

    def forward(self, x):
        hidden = self.first(x.flatten(1)).relu()
        return self.head(hidden + self.second(hidden).relu())


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        layers = []
        for inputs, kernel in ((1, 5), (25, 3), (25, 3)):
            layers += [nn.Conv1d(inputs, 25, kernel, stride=2, padding=1), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(125, 10))

    def forward(self, x):
        return self.layers(x.mT)


class Gru(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(1, 6, batch_first=True, bidirectional=True)
        self.head = nn.Linear(40 * 12, 10)

    def forward(self, x):
        return self.head(self.gru(x)[0].flatten(1))


MODELS = {
    "logistic": lambda: nn.Sequential(nn.Flatten(), nn.Linear(40, 10)),
    "mlp": Mlp,
    "cnn": Cnn,
    "gru": Gru,
}


def accuracy(name, seed):
    checkpoints, problem = [], problem_for(TRACK, seed)
    keep = ft.every(250, lambda run: checkpoints.append(copy.deepcopy(run.model)))
    arm = ft.Arm(model=lambda spec, cfg: MODELS[name](), hooks=[keep])
    ft.train_model(TRACK, arm, {"lr": 0.01}, seed, device="cpu")
    with torch.no_grad():
        best = max(checkpoints, key=lambda model: share_correct(model, problem.val))
        return 100 * share_correct(best, problem.test)


def share_correct(model, split):
    return (model(split.x).argmax(1) == split.y).double().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--model", action="append", choices=MODELS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.model or MODELS:
        scores = [accuracy(name, seed) for seed in range(options.seeds)]
        each = ", ".join(f"{score:.1f}" for score in scores)
        print(
            f"{name:9} {statistics.mean(scores):.1f}% ({each}); published {PUBLISHED[name]}%",
            flush=True,
        )


if __name__ == "__main__":
    main()
