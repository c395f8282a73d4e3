"""An accumulator MLP that solves the `heat` track with no training, by Monte Carlo."""

import math

import torch
from torch import Tensor

from fairtrial.ideas.accumulator_mlp.network import AccumulatorMLP


def monte_carlo_network(shifts: Tensor) -> AccumulatorMLP:
    """For N rows Z_k of `shifts`, branch k is exactly g(x + Z_k) / N, with g(x) = Σ|x_i| / √d.

    For standard normal shifts the sum is an unbiased estimate of u(1, x), whose expected squared
    error on the track is 0.637 / N in every dimension.
    """
    branches, dimension = shifts.shape
    network = AccumulatorMLP(dimension, branches=branches, hidden=(2 * dimension,), feedback=False)
    network.to(shifts)
    # |t| = relu(t) + relu(-t)
    signs = torch.cat([torch.eye(dimension), -torch.eye(dimension)]).to(shifts)
    with torch.no_grad():
        for branch, shift in zip(network.branches, shifts, strict=True):
            inner_weight, inner_bias, outer_weight, outer_bias = branch.parameters()
            inner_weight.copy_(signs)
            inner_bias.copy_(signs @ shift)
            outer_weight.fill_(1 / (branches * math.sqrt(dimension)))
            outer_bias.zero_()
    return network
