import math

import numpy as np
import pytest
import torch

from fairtrial.ideas.accumulator_mlp.network import monte_carlo_network
from fairtrial.ideas.accumulator_mlp.track import solution

BRANCHES = (1, 2, 4, 8)


def mean_errors(dimension, *, reuse):
    """The mean squared error over 200 draws, for each number of branches."""
    rng = torch.Generator().manual_seed(0)
    errors = []
    for _ in range(200):
        x = 4 * torch.rand(64, dimension, generator=rng) - 2
        shifts = torch.randn(1 if reuse else 8, dimension, generator=rng).expand(8, -1)
        with torch.no_grad():
            partial = monte_carlo_network(shifts).partial_outputs(x)[..., 0]
        # The first n of eight branches, scaled by 8 / n, are the construction with n.
        errors.append([(partial[n] * 8 / n - solution(x)).square().mean() for n in BRANCHES])
    return np.mean(errors, axis=0)


def slope(errors):
    return np.polyfit(np.log(BRANCHES), np.log(errors), 1)[0]


def test_the_branches_average_shifted_copies_of_the_start():
    rng = torch.Generator().manual_seed(0)
    shifts, x = (torch.randn(n, 5, generator=rng, dtype=torch.double) for n in (3, 20))
    network = monte_carlo_network(shifts)
    expected = (x[:, None] + shifts).abs().sum(-1).mean(-1, keepdim=True) / math.sqrt(5)
    torch.testing.assert_close(network(x), expected)
    assert sum(each.numel() for each in network.parameters()) == 3 * (2 * 5**2 + 4 * 5 + 1)


@pytest.mark.parametrize("dimension", [10, 50])
def test_the_error_falls_as_one_over_the_branches_in_any_dimension(dimension):
    errors = mean_errors(dimension, reuse=False)
    assert slope(errors) == pytest.approx(-1, abs=0.15)
    assert errors * BRANCHES == pytest.approx(0.637, rel=0.15)


def test_one_shift_in_every_branch_gains_nothing():
    assert slope(mean_errors(10, reuse=True)) == pytest.approx(0, abs=1e-4)
