"""What counts as a win. It is settled before any score is seen."""

from collections.abc import Collection
from dataclasses import dataclass
from numbers import Real

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, Equal, Goal, require_one_of
from fairtrial.verdict.codes import check_allowances


@dataclass(frozen=True, kw_only=True)
class Criteria:
    direction: Direction
    alpha: float = 0.05
    margin: float | None = None
    """The smallest effect that matters, as a fraction of the baseline's mean."""
    goal: Goal = "better"
    equal: Equal = "steps"
    allow: Collection[str] = ()

    def __post_init__(self) -> None:
        require_one_of("direction", self.direction, Direction)
        require_one_of("goal", self.goal, Goal)
        require_one_of("equal", self.equal, Equal)
        check_allowances(self.allow)
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 0.5):
            raise InputError(f"alpha must lie between 0 and 0.5, got {self.alpha!r}.")
        margin = self.margin
        if margin is not None and not (isinstance(margin, Real) and 0 <= margin < 1):
            raise InputError(
                f"margin is a fraction of the baseline's mean, such as 0.05 for 5%; got {margin!r}."
            )
        if self.goal == "no-worse" and not margin:
            raise InputError(
                "The goal no-worse needs a margin: the loss that you would accept, as a fraction "
                "of the baseline's mean, such as --margin 0.01."
            )

    def margin_for(self, baseline_mean: float) -> float:
        """The margin in the units of the score."""
        return (self.margin or 0.0) * abs(baseline_mean)

    def bar_for(self, baseline_mean: float) -> float:
        """The gain that the idea must be shown to exceed."""
        return -self.margin_for(baseline_mean) if self.goal == "no-worse" else 0.0
