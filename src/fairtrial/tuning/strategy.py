"""What a tuning strategy is, and the one loop that drives any of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

from fairtrial.core.prediction import Guard
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.core.space import Space, centre_of
from fairtrial.core.vocabulary import Direction
from fairtrial.verdict.assess import Judgement, assess
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.table import ArmRuns, RunTable

# Seeds that only tune lie this far above those that score.
TUNING_SEEDS_START = 1_000_000
NOTHING_TUNED = "Nothing was tuned here", "Give both arms a space to cover it."

Spaces = Mapping[str, Space]
Order = tuple[str, RunRequest]
"""An arm's role, and a run of it."""


class Trainer(Protocol):
    """Where a strategy gets its runs. No run is trained, or paid for, twice."""

    @property
    def runs_left(self) -> float: ...

    def run(
        self, orders: Sequence[Order], likely: Iterable[Order] = (), *, essential: bool = False
    ) -> list[RunRecord]:
        """Raises `BudgetSpent` before it trains anything, if the runs do not fit.

        Idle workers may train `likely` runs ahead of time. They count only once they are ordered.
        `essential` runs may pass a limit of time, which is only an estimate.
        """


class Quote(NamedTuple):
    """The runs that tuning and scoring take, without the controls."""

    typical: int
    most: int | None
    """None where a search may be extended without a set limit."""
    seeds: int
    """The most seeds that score."""


@dataclass(frozen=True, kw_only=True)
class Strategy(ABC):
    name: str
    criteria: Criteria
    val_direction: Direction
    """That of the validation score, which may be another metric than the test score."""
    seeds: int | Literal["auto"] | None = None
    first_seed: int = 0
    tuning_offset: int | None = None
    """Which seeds only tune. By default they follow `first_seed`."""
    all_seeds: bool = False
    baseline_tuned: bool = False
    baseline_allowance: float = 0.0
    """What more tuning could gain a baseline that was tuned before."""
    has_budget: bool = False
    """The user set the trainer's limit, which replaces the strategy's own."""

    @property
    def first_tuning_seed(self) -> int:
        offset = self.first_seed if self.tuning_offset is None else self.tuning_offset
        return TUNING_SEEDS_START + offset

    @property
    @abstractmethod
    def seeds_at_once(self) -> int:
        """How many seeds train together, which decides whether batching pays."""

    @abstractmethod
    def first_run(self, space: Space) -> RunRequest:
        """A run that the search of this space will need."""

    @abstractmethod
    def quote(self, spaces: Spaces, budget: float) -> Quote: ...

    @abstractmethod
    def looks(self, spaces: Spaces, trainer: Trainer) -> Iterator[RunTable]:
        """Tune the baseline and the idea, and yield the table each time that it is to be tested.

        It yields at least once, however small the budget.
        """

    @abstractmethod
    def tune_alone(
        self, role: str, space: Space, seeds: Sequence[int], trainer: Trainer
    ) -> ArmRuns:
        """Tune a control arm, and score it on these seeds."""

    def for_budget(self, spaces: Spaces, runs: float) -> "Strategy":
        """The strategy to use with this many runs."""
        return self

    def searched(self, spaces: Spaces) -> dict[str, Space]:
        """The spaces, with a baseline that is declared tuned fixed at its centre."""
        fixed = {"baseline": centre_of(spaces["baseline"])} if self.baseline_tuned else {}
        return {**spaces, **fixed}

    def at_threshold(self, alpha: float) -> "Strategy":
        return replace(self, criteria=replace(self.criteria, alpha=alpha))


def tune_and_compare(
    strategy: Strategy, spaces: Spaces, trainer: Trainer, guards: Sequence[Guard] = ()
) -> Judgement:
    """Look at the scores whenever the strategy says, until they decide or the strategy ends.

    Calibration calls this too, so that what it measures is what users run.
    """
    declared = {"baseline": strategy.baseline_tuned, "idea": False}
    for table in strategy.looks(strategy.searched(spaces), trainer):
        table = replace(table.with_arms(declared_tuned=declared), guards=guards)
        if strategy.baseline_tuned:
            known = max(strategy.baseline_allowance, table.baseline.allowance)
            table = table.with_arms(allowance={"baseline": known, "idea": table.idea.allowance})
        judgement = assess(table, strategy.criteria)
        if judgement.is_settled:
            break
    return judgement
