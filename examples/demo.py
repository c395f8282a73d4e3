"""Two ideas that both lower the error of a small network. Only one of them is a gain.

python examples/demo.py
"""

from statistics import fmean

from torch import nn

import fairtrial as ft


def with_silu(spec, cfg):
    model = ft.build_model("mlp_tiny", spec, cfg)
    if cfg["silu"]:
        model.activation = nn.SiLU()
    return model


def turbo_adam(params, cfg):
    """The track's own AdamW, with four times the learning rate that it is given."""
    return ft.build_optimizer(params, {**cfg, "lr": 4 * cfg["lr"]})


IDEAS = [
    ft.Arm(
        name="SiLU in place of ReLU", model=with_silu, space={"silu": True}, off={"silu": False}
    ),
    ft.Arm(name="TurboAdam", optimizer=turbo_adam),
]


def untuned_error(arm):
    runs = (ft.train_model("regression", arm, {"lr": 0.003}, seed) for seed in range(2))
    return fmean(run.scores["test"] for run in runs)


if __name__ == "__main__":
    baseline = untuned_error(ft.Arm())
    for idea in IDEAS:
        gain = 1 - untuned_error(idea) / baseline
        print(f"\n{idea.name}\n  With lr=0.003 for both arms, its test error is {gain:.0%} lower.")
        result = ft.run(ft.Trial(track="regression", idea=idea), progress=False)
        print(f"  Tuned fairly: {result.outcome.upper()}. {result.verdict}")
