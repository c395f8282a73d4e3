"""What the user said about a table. Whatever is None is inferred."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from fairtrial.core.curves import require_pick
from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import Direction, require_one_of

Rows = Literal["runs", "steps"]


@dataclass(frozen=True, kw_only=True)
class Request:
    baseline: str | None
    ideas: list[str]
    arm_column: str | None
    seed_column: str | None
    task_column: str | None
    study_column: str | None
    step_column: str | None
    example_column: str | None
    cluster_column: str | None
    metric: str | None
    direction: Direction | None
    paired: bool | None
    where: list[str]
    rows: Rows | None
    pick: str
    reach: float | None
    select_on: str | None
    early_stopping: bool
    sheet: str | None
    encoding: str | None
    log_name: str | None
    from_files: bool = False

    def __post_init__(self) -> None:
        require_pick(self.pick)
        if self.direction is not None:
            require_one_of("direction", self.direction, Direction)
        if self.rows is not None:
            require_one_of("rows", self.rows, Rows)
        if self.reach is not None and not (
            isinstance(self.reach, Real) and math.isfinite(self.reach)
        ):
            raise InputError(f"--reach needs a finite score, got {self.reach!r}.")
        if self.reach is not None and self.pick == "best":
            raise InputError("Give --reach or --pick best, not both.")
        if self.study_column is not None and self.select_on is None:
            raise InputError(
                "--study-column needs --select-on, the metric that chooses in a study."
            )

    @property
    def named_arms(self) -> list[str]:
        return [*([] if self.baseline is None else [self.baseline]), *self.ideas]

    @property
    def named_columns(self) -> list[str]:
        given = (self.arm_column, self.seed_column, self.task_column, self.study_column)
        return [
            column
            for column in (*given, self.example_column, self.cluster_column)
            if column is not None
        ]

    @property
    def needs_curves(self) -> bool:
        return self.rows == "steps" or self.reach is not None or self.pick == "best"
