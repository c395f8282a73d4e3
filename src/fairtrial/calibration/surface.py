"""A method whose score at any configuration can be looked up, in place of being trained."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fairtrial.core.space import Log
from fairtrial.core.vocabulary import Direction
from fairtrial.tuning.strategy import TUNING_SEEDS_START

ORDERS = 5
"""Batch orders: three for the baseline and its re-draws, and two that only an idea uses."""

Steps = Sequence[float]
"""A configuration, in doublings from the declared centre of each hyperparameter."""


def first_seed_of(replication: int) -> int:
    """No two replications share a seed, or the shifts that follow from it."""
    return 2 * TUNING_SEEDS_START * replication


def replication_of(seed: int) -> int:
    return seed // first_seed_of(1)


class Runs(ABC):
    @abstractmethod
    def scores(self, seed: int, order: int, steps: Steps) -> tuple[float, float]:
        """One run's validation score and test score."""


@dataclass(frozen=True, kw_only=True)
class Surface:
    name: str
    description: str
    space: Mapping[str, Log]
    """Where the search starts. The learning rate comes first."""
    optimum: Steps
    """The configuration with the best expected score."""
    direction: Direction = "lower"
    """Scores are errors where lower is better, and accuracies where higher is."""
    baseline: Runs
    variant: tuple[Runs, Runs] | None = None
    """A better method, and the baseline on the same seeds and batch orders."""
    noise: float | None = None
    """The standard deviation of one run's score, where it is the same everywhere."""
    start_spread: float = 0.5
    """Each replication's ranges are moved by up to this many doublings, so that none is lucky."""

    def error(self, score: float) -> float:
        """The error that a score stands for, and also the reverse."""
        return score if self.direction == "lower" else 1 - score
