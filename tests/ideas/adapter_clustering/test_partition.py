import math
from itertools import combinations, permutations, product

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal, norm

from fairtrial.ideas.adapter_clustering.partition import (
    all_partitions,
    best_by_swaps,
    best_partition,
    random_partition,
    relabelled,
    residual_correlation,
    same_groups,
    swap_gains,
    total_correlation,
)


def equicorrelated(n, rho):
    return torch.full((n, n), rho, dtype=torch.double).fill_diagonal_(1)


def mixed_residuals(tasks, seed):
    rng = torch.Generator().manual_seed(seed)
    draw = {"generator": rng, "dtype": torch.double}
    return torch.randn(200, 2 * tasks, **draw) @ torch.randn(2 * tasks, tasks, **draw)


def summed_by_blocks(correlation, partition):
    groups = [np.flatnonzero(np.array(partition) == label) for label in np.unique(partition)]
    return sum(-0.5 * np.linalg.slogdet(correlation.numpy()[np.ix_(it, it)])[1] for it in groups)


def test_two_variables():
    assert total_correlation(equicorrelated(2, 0.8)) == pytest.approx(0.510826, abs=1e-6)


@pytest.mark.parametrize(("n", "rho"), [(3, 0.5), (6, 0.9), (5, -0.2)])
def test_equicorrelated_variables(n, rho):
    expected = -0.5 * ((n - 1) * math.log(1 - rho) + math.log(1 + (n - 1) * rho))
    assert total_correlation(equicorrelated(n, rho)) == pytest.approx(expected)


def test_total_correlation_is_the_marginal_entropies_less_the_joint_one():
    residuals = mixed_residuals(5, 0)
    covariance = np.cov(residuals.T)
    marginals = norm(scale=np.sqrt(covariance.diagonal())).entropy().sum()
    expected = marginals - multivariate_normal(cov=covariance).entropy()
    assert total_correlation(residual_correlation(residuals, 0)) == pytest.approx(expected)


def test_scale_sign_and_offset_do_not_matter():
    residuals = mixed_residuals(4, 1)
    changed = residuals * torch.tensor([1e-9, -1, 7, -1e9]) + torch.tensor([0, 5, -3, 0])
    plain, other = (total_correlation(residual_correlation(it)) for it in (residuals, changed))
    assert plain > 0.1
    assert other == pytest.approx(float(plain))


def test_shrinkage_and_constant_residuals():
    residuals = mixed_residuals(5, 2)
    residuals[:, 3:] = 0.1
    expected = np.eye(5)
    expected[:3, :3] = 0.95 * np.corrcoef(residuals[:, :3].T) + 0.05 * np.eye(3)
    np.testing.assert_allclose(residual_correlation(residuals), expected, atol=1e-12)


def test_clusters_hold_all_the_total_correlation_only_where_they_are_independent():
    full = residual_correlation(mixed_residuals(6, 3), 0)
    assert (total_correlation(full, all_partitions(6, 3)) < total_correlation(full)).all()
    blocks = torch.block_diag(*(equicorrelated(2, rho) for rho in (0.3, -0.6, 0.8)))
    within = total_correlation(blocks, torch.tensor([0, 0, 1, 1, 2, 2]))
    assert within == pytest.approx(float(total_correlation(blocks)))


@pytest.mark.parametrize(
    ("tasks", "clusters", "count"),
    [(6, 3, 15), (7, 3, 105), (5, 2, 10), (10, 3, 2100), (4, 4, 1), (4, 1, 1), (5, 4, 10)],
)
def test_each_balanced_partition_is_listed_once(tasks, clusters, count):
    partitions = all_partitions(tasks, clusters)
    together = (partitions[:, :, None] == partitions[:, None, :]).flatten(1)
    assert len(partitions) == len(together.unique(dim=0)) == count
    sizes = torch.nn.functional.one_hot(partitions, clusters).sum(1)
    assert (sizes.amax(1) - sizes.amin(1) <= 1).all()


def test_the_best_partition_is_that_of_a_brute_force_search():
    correlation = residual_correlation(mixed_residuals(7, 4))
    labellings = product(range(3), repeat=7)
    balanced = [it for it in labellings if np.ptp(np.bincount(it, minlength=3)) <= 1]
    best = max(balanced, key=lambda it: summed_by_blocks(correlation, it))
    assert same_groups(best_partition(correlation, 3), torch.tensor(best))


def test_swap_gains_are_those_of_making_each_swap():
    correlation = residual_correlation(mixed_residuals(8, 5))
    partition = [0, 1, 2, 0, 1, 2, 0, 1]
    gains = swap_gains(correlation, torch.tensor(partition))
    for first, second in combinations(range(8), 2):
        swapped = list(partition)
        swapped[first], swapped[second] = partition[second], partition[first]
        gain = summed_by_blocks(correlation, swapped) - summed_by_blocks(correlation, partition)
        assert gains[first, second] == pytest.approx(gain, abs=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_swaps_reach_the_enumerated_optimum(seed):
    correlation = residual_correlation(mixed_residuals(10, seed))
    assert same_groups(best_by_swaps(correlation, 3), best_partition(correlation, 3))


def test_planted_groups_are_found_among_many_tasks():
    rng = torch.Generator().manual_seed(0)
    planted = random_partition(23, 5, rng)
    residuals = torch.randn(300, 5, generator=rng)[:, planted] + torch.randn(300, 23, generator=rng)
    assert same_groups(best_partition(residual_correlation(residuals), 5), planted)


def test_shuffling_each_column_brings_recovery_down_to_one_in_fifteen():
    rng, pairs = torch.Generator().manual_seed(0), torch.tensor([0, 1, 2, 0, 1, 2])
    residuals = torch.randn(50, 3, generator=rng)[:, pairs] + torch.randn(50, 6, generator=rng) / 2

    def recovers(values):
        return same_groups(best_partition(residual_correlation(values), 3), pairs)

    orders = torch.rand(900, 50, 6, generator=rng).argsort(1)
    assert recovers(residuals)
    rate = np.mean([recovers(residuals.gather(0, order)) for order in orders])
    assert rate == pytest.approx(1 / 15, abs=0.025)  # three standard errors


@pytest.mark.parametrize("seed", range(4))
def test_relabelling_keeps_as_many_tasks_in_place_as_any_numbering(seed):
    rng = torch.Generator().manual_seed(seed)
    old, new = (random_partition(13, 4, rng) for _ in range(2))
    most = max((torch.tensor(labels)[new] == old).sum() for labels in permutations(range(4)))
    assert same_groups(relabelled(new, like=old), new)
    assert (relabelled(new, like=old) == old).sum() == most
