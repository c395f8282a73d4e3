import math

import pytest
import torch

import fairtrial as ft
from fairtrial.ideas.accumulator_mlp.track import solution


def test_the_solution_is_the_start_averaged_over_gaussian_noise():
    rng = torch.Generator().manual_seed(0)
    x = 4 * torch.rand(5, 1, 3, generator=rng, dtype=torch.double) - 2
    noise = torch.randn(100_000, 3, generator=rng, dtype=torch.double)
    sampled = (x + noise).abs().sum(-1).mean(-1) / math.sqrt(3)
    torch.testing.assert_close(solution(x[:, 0]), sampled, atol=0.01, rtol=0)


def test_the_solution_obeys_the_heat_equation():
    x = torch.tensor([0.3, -1.2, 1.9], dtype=torch.double)
    time = torch.tensor(1.0, dtype=torch.double, requires_grad=True)
    # The start is homogeneous of degree one, so u(t, x) = √t u(1, x / √t).
    (rate,) = torch.autograd.grad(time.sqrt() * solution(x / time.sqrt()), time)
    laplacian = torch.autograd.functional.hessian(solution, x).trace()
    assert float(rate) == pytest.approx(float(laplacian) / 2)


def test_each_seed_draws_its_own_points_of_the_cube():
    track = ft.track("heat", dimension=4, n_train=500)
    x, y = track.data(0)["train"]
    assert x.shape == (500, 4)
    assert 1.95 < x.abs().max() <= 2
    assert y.equal(solution(x))
    assert x.equal(track.data(0)["train"][0])
    assert not x.equal(track.data(1)["train"][0])
    assert not x[:400].equal(track.data(0)["val"][0])
