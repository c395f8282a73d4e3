"""Answers a strategy's requests from a surface, and counts the runs that it would have trained."""

import math
from collections.abc import Iterable, Sequence

from fairtrial.calibration.scenarios import Scenario
from fairtrial.core.records import RunRecord
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.strategy import Order


class Lookup:
    def __init__(self, scenario: Scenario, budget: float = math.inf, *, one_score: bool = False):
        self._scenario, self._budget, self._one_score = scenario, budget, one_score
        self._known: dict[tuple[object, ...], RunRecord] = {}

    def runs(self, role: str | None = None) -> int:
        return sum(run[0] == role for run in self._known) if role else len(self._known)

    @property
    def runs_left(self) -> float:
        return self._budget - len(self._known)

    def run(
        self, orders: Sequence[Order], likely: Iterable[Order] = (), *, essential: bool = False
    ) -> list[RunRecord]:
        keys = [(role, it.seed, it.draw, *it.cfg.values()) for role, it in orders]
        new = {key: it for key, it in zip(keys, orders, strict=True) if key not in self._known}
        if len(new) > self.runs_left:
            raise BudgetSpent
        for key, (role, request) in new.items():
            val, test = self._scenario.scores(role, request.cfg, request.seed, request.draw)
            self._known[key] = RunRecord(
                request=request,
                val=test if self._one_score else val,
                test=test,
                engine="external",
                single_score=self._one_score,
            )
        return [self._known[key] for key in keys]
