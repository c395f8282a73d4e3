"""Corrections for testing several hypotheses."""

from collections.abc import Sequence


def holm_thresholds(p_values: Sequence[float], alpha: float) -> list[float]:
    """A threshold for each p-value, which it meets exactly where Holm's procedure rejects."""
    thresholds = [alpha] * len(p_values)
    remaining = len(p_values)
    for index in sorted(range(len(p_values)), key=p_values.__getitem__):
        thresholds[index] = alpha / remaining
        if p_values[index] <= thresholds[index]:
            remaining -= 1
    return thresholds
