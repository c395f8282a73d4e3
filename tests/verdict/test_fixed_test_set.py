"""A track whose seeds are all tested on the same examples."""

import pytest
import torch

import fairtrial as ft


class Column(torch.nn.Module):
    """Predicts one input column, and hardly trains."""

    def __init__(self, column):
        super().__init__()
        self.column, self.bias = column, torch.nn.Parameter(0.001 * torch.randn(1))

    def forward(self, x):
        return x[:, self.column, None] + self.bias


def run(second_noise, *, is_fixed=True, metric="mse", out=None):
    def data(seed):
        rng = torch.Generator().manual_seed(0 if is_fixed else seed)
        targets = torch.randn(3, 200, 1, generator=rng)
        noise = torch.randn(3, 200, 2, generator=rng) * torch.tensor([0.3, second_noise])
        if metric == "mse" and is_fixed:  # on these examples, the second column is a little lucky
            noise[2, :, 1] *= (
                0.97 * second_noise / 0.3 * noise[2, :, 0].norm() / noise[2, :, 1].norm()
            )
        return list(zip(targets + noise, targets, strict=True))

    trial = ft.Trial(
        track=ft.Track(
            name="t", data=data, steps=1, metric=metric, direction="lower", space={"lr": 1e-6}
        ),
        baseline=ft.Arm(model=lambda spec, cfg: Column(cfg["column"]), space={"column": 0}),
        idea=ft.Arm(space={"column": 1}),
    )
    return ft.run(trial, seeds=6, engine="loop", baseline_tuned=True, out=out)


def test_the_luck_of_the_examples_is_no_win(tmp_path):
    result = run(0.3, out=tmp_path)
    comparison = result.bench_report.comparison
    assert comparison.idea_wins == 6
    assert result.outcome == "inconclusive"
    # Each squared error has the variance 2 sigma^4, and the two columns' are independent.
    assert comparison.example_noise.error == pytest.approx(2 * 0.3**2 / 200**0.5, rel=0.5)
    (audit,) = ft.audit(tmp_path / "result.json")
    assert (audit.outcome, audit.comparison.p_value) == (
        "inconclusive",
        pytest.approx(comparison.p_value),
    )
    assert "fixed_test_set" not in [item.code for item in result.findings]


def test_a_real_gain_still_wins():
    assert run(0.1).outcome == "better"


def test_examples_that_each_seed_draws_are_in_the_seeds_spread():
    assert run(0.3, is_fixed=False).bench_report.comparison.example_noise is None


def test_a_metric_that_cannot_be_split_is_warned_of():
    result = run(0.3, metric=lambda outputs, targets: (outputs - targets).abs().max())
    assert "fixed_test_set" in [item.code for item in result.findings]
