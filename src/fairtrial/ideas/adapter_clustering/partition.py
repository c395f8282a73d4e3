"""Grouping tasks by the total correlation of their residuals.

A partition is a tensor with each task's cluster. Clusters differ in size by at most one.
"""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import torch
from torch import Tensor

SHRINKAGE = 0.05
_MOST_ENUMERATED = 10
_STARTS = 10
_ROUNDING = 1e-12


def residual_correlation(residuals: Tensor, shrinkage: float = SHRINKAGE) -> Tensor:
    """R = (1 - shrinkage) corr + shrinkage I, from one column of residuals per task."""
    values = residuals.detach().cpu().double()
    varies = (values != values[0]).any(0)
    centred = values - values.mean(0)
    unit = torch.where(varies, centred / centred.norm(dim=0), 0)
    return ((1 - shrinkage) * unit.T @ unit).fill_diagonal_(1)


def total_correlation(correlation: Tensor, partition: Tensor | None = None) -> Tensor:
    """TC = -1/2 ln det R in nats or, given a partition or a stack of them, its sum by cluster."""
    if partition is not None:
        # The determinant of a block-diagonal matrix is the product of its blocks'.
        correlation = correlation * _together(partition.cpu())
    return -0.5 * correlation.logdet()


def best_partition(correlation: Tensor, clusters: int) -> Tensor:
    """The most total correlation within clusters: exact up to ten tasks, and by swaps beyond."""
    tasks = len(correlation)
    if tasks > _MOST_ENUMERATED:
        return best_by_swaps(correlation, clusters)
    return _best_of(all_partitions(tasks, clusters), correlation)


def best_by_swaps(correlation: Tensor, clusters: int) -> Tensor:
    # Fixed starts, so that the same residuals always propose the same partition.
    rng = torch.Generator().manual_seed(0)
    starts = [random_partition(len(correlation), clusters, rng) for _ in range(_STARTS)]
    return _best_of(torch.stack([_climb(correlation, each) for each in starts]), correlation)


def random_partition(tasks: int, clusters: int, rng: torch.Generator) -> Tensor:
    return torch.randperm(tasks, generator=rng) % clusters


@cache
def all_partitions(tasks: int, clusters: int) -> Tensor:
    """One row for each way of grouping the tasks, whatever the clusters are called."""
    return torch.tensor(
        [
            [next(at for at, group in enumerate(groups) if task in group) for task in range(tasks)]
            for groups in _groupings(tuple(range(tasks)), clusters, tasks // clusters)
        ]
    )


def same_groups(first: Tensor, second: Tensor) -> bool:
    return torch.equal(_together(first.cpu()), _together(second.cpu()))


def relabelled(partition: Tensor, like: Tensor) -> Tensor:
    """The same groups, numbered so that as many tasks as possible keep their cluster in `like`."""
    from scipy.optimize import linear_sum_assignment

    one_hot = torch.nn.functional.one_hot
    overlap = one_hot(partition).T @ one_hot(like.cpu())
    _, labels = linear_sum_assignment(overlap.numpy(), maximize=True)
    return torch.from_numpy(labels)[partition]


def _together(partition: Tensor) -> Tensor:
    return partition[..., :, None] == partition[..., None, :]


def _best_of(partitions: Tensor, correlation: Tensor) -> Tensor:
    return partitions[total_correlation(correlation, partitions).argmax()].clone()


def _groupings(
    tasks: tuple[int, ...], clusters: int, smallest: int
) -> Iterator[list[tuple[int, ...]]]:
    if not tasks and not clusters:
        yield []
    elif clusters * smallest <= len(tasks) <= clusters * (smallest + 1):
        first, *rest = tasks
        for size in (smallest, smallest + 1):
            for mates in combinations(rest, size - 1):
                left = tuple(task for task in rest if task not in mates)
                for others in _groupings(left, clusters - 1, smallest):
                    yield [(first, *mates), *others]


def _climb(correlation: Tensor, partition: Tensor) -> Tensor:
    while True:
        gains = swap_gains(correlation, partition)
        if not gains.max() > _ROUNDING:
            return partition
        first, second = divmod(int(gains.argmax()), len(partition))
        partition[[first, second]] = partition[[second, first]]


def swap_gains(correlation: Tensor, partition: Tensor) -> Tensor:
    """The gain in total correlation from exchanging tasks i and j, for all i and j.

    With P the inverse of a cluster's block and r the column of task j against that cluster,
    putting j in the place of i multiplies the determinant by P_ii (1 - r'Pr) + (Pr)_i^2.
    """
    ratio = torch.empty_like(correlation)
    for cluster in partition.unique():
        members = partition == cluster
        columns = correlation[members]
        precision = columns[:, members].inverse()
        weights = precision @ columns
        unexplained = 1 - (columns * weights).sum(0)
        ratio[members] = precision.diagonal()[:, None] * unexplained + weights.square()
    return torch.where(_together(partition), 0, -0.5 * (ratio * ratio.T).log())
