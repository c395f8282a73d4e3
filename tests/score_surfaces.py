"""Made-up methods for the protocol to tune, and a `Trainer` that runs them."""

import math
import random
from collections.abc import Callable, Mapping

from fairtrial.core.records import RunRecord
from fairtrial.core.seeding import stream_seed
from fairtrial.core.space import log
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.designs import STRATEGIES
from fairtrial.tuning.strategy import tune_and_compare
from fairtrial.verdict.criteria import Criteria

RATE = log(0.5, 2)
"""Centred on 1, so that a step is the logarithm of its rate."""
BOTH_TUNED = {"baseline": {"lr": RATE}, "idea": {"lr": RATE}}
LOWER = Criteria(direction="lower")

Method = Callable[[dict, int, int], float | tuple[float, float]]
"""`(cfg, seed, draw)` to a validation score, or to that and a test score."""


def noise(*names: object) -> float:
    """Uniform in [-1, 1), and fixed by the names."""
    return stream_seed(0, *names) / 2**31 - 1


def bowl(at: float = 0.0, *, floor: float = 1.0, **others: float) -> Method:
    """Lowest where the rate is 2**at, and where each other key is 2**its value."""

    def method(cfg, seed, draw):
        optimum = {"lr": at, **others}
        return floor + sum((math.log2(cfg[key]) - step) ** 2 for key, step in optimum.items())

    return method


def noisy(method: Method, name: str = "", sigma: float = 0.01) -> Method:
    """`method`, with luck that a seed's runs share, and normal noise of each run's own."""

    def scores(cfg, seed, draw):
        rng = random.Random(repr((name, cfg, seed, draw)))
        level = method(cfg, seed, draw) + 0.1 * noise(seed)
        return rng.gauss(level, sigma), rng.gauss(level, sigma)

    return scores


def less(method: Method, gain: float) -> Method:
    return lambda *run: method(*run) - gain


class Lab:
    """Runs every request one by one, and remembers them. A run is paid for once."""

    def __init__(
        self,
        baseline: Method,
        idea: Method | None = None,
        budget: float = math.inf,
        *,
        one_score: bool = False,
    ):
        self.methods: Mapping[str, Method] = {"baseline": baseline, "idea": idea or baseline}
        self.budget, self.one_score = budget, one_score
        self.runs: dict[str, tuple[str, dict, int, int]] = {}

    @property
    def runs_left(self) -> float:
        return self.budget - len(self.runs)

    def run(self, orders, likely=(), *, essential=False) -> list[RunRecord]:
        asked = [(role, dict(it.cfg), it.seed, it.draw) for role, it in orders]
        runs = self.runs | {repr(run): run for run in asked}
        if len(runs) > self.budget:
            raise BudgetSpent
        self.runs = runs
        return [self._record(*order) for order in orders]

    def _record(self, role, request) -> RunRecord:
        val, test = self.scores(role, request.cfg, request.seed, request.draw)
        val = test if self.one_score else val
        return RunRecord(
            request=request, val=val, test=test, engine="external", single_score=self.one_score
        )

    def scores(self, role: str, cfg: dict, seed: int, draw: int = 0) -> tuple[float, float]:
        found = self.methods[role](cfg, seed, draw)
        return found if isinstance(found, tuple) else (found, found + 0.1 * noise("test", seed))

    def cfgs(self, role: str, seed: int) -> list[dict]:
        return [cfg for who, cfg, on, _ in self.runs.values() if (who, on) == (role, seed)]

    def steps(self, role: str, seed: int, key: str = "lr") -> list[float]:
        return sorted(math.log2(cfg[key]) for cfg in self.cfgs(role, seed))

    def seeds(self, role: str) -> list[int]:
        return sorted({seed for who, _, seed, _ in self.runs.values() if who == role})


def strategy_for(tuning="per-seed", criteria=LOWER, **options):
    options = {"val_direction": criteria.direction, **options}
    return STRATEGIES[tuning](name=tuning, criteria=criteria, **options)


def contest(lab, spaces=BOTH_TUNED, criteria=LOWER, tuning="per-seed", **options):
    """The judgement of a trial without controls. The lab's budget is the user's."""
    strategy = strategy_for(tuning, criteria, has_budget=lab.budget < math.inf, **options)
    return tune_and_compare(strategy.for_budget(spaces, lab.budget), spaces, lab)
