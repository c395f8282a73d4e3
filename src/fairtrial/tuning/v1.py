"""`--protocol v1`: the earlier bench's unfair tuning, on one fixed grid and by test score."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import RunRequest
from fairtrial.core.space import Range, Space
from fairtrial.core.vocabulary import loss_sign
from fairtrial.tuning.grid import Grid, Point
from fairtrial.tuning.strategy import Quote, Spaces, Strategy, Trainer
from fairtrial.tuning.sweep import Sweep, extend
from fairtrial.verdict.table import ArmRuns, Hyperparameter, RunTable, Search

SEEDS = 8
BASELINE_SEEDS = 4
SIZES = {"n_train": 400, "n_test": 100}


@dataclass(frozen=True, kw_only=True)
class FixedGrid(Strategy):
    @property
    def seeds_at_once(self) -> int:
        return self.seeds if isinstance(self.seeds, int) else SEEDS

    def first_run(self, space: Space) -> RunRequest:
        grid = Grid(space, shifted=False)
        return grid.request(grid.centre, self.first_seed)

    def quote(self, spaces: Spaces, budget: float) -> Quote:
        values, seeds = _shared_values(spaces), self.seeds_at_once
        counts = {role: len(_points(Grid(space), values)) for role, space in spaces.items()}
        # Only the baseline's best configuration runs on every seed.
        rejected = counts["baseline"] - 1
        runs = min(seeds, BASELINE_SEEDS) * rejected + seeds * (sum(counts.values()) - rejected)
        return Quote(runs, runs, seeds)

    def looks(self, spaces: Spaces, trainer: Trainer) -> Iterator[RunTable]:
        seeds = range(self.first_seed, self.first_seed + self.seeds_at_once)
        yield RunTable(
            arms=self._tune(spaces, seeds, trainer),
            seeds=seeds,
            tuning=self.name,
            tuning_caveat=("One configuration per arm serves every seed", "Use --protocol fair."),
        )

    def tune_alone(
        self, role: str, space: Space, seeds: Sequence[int], trainer: Trainer
    ) -> ArmRuns:
        return self._tune({role: space}, seeds, trainer)[role]

    def _tune(self, spaces: Spaces, seeds: Sequence[int], trainer: Trainer) -> dict[str, ArmRuns]:
        values = _shared_values(spaces)
        sweeps = {
            role: Sweep(
                Grid(space, shifted=False),
                seeds[:BASELINE_SEEDS] if role == "baseline" else seeds,
                self.criteria.direction,
            )
            for role, space in spaces.items()
        }
        wanted = {role: _points(sweep.grid, values) for role, sweep in sweeps.items()}
        sweeps = extend(sweeps, wanted, trainer)
        return {role: _best_of(role, sweep, seeds, trainer) for role, sweep in sweeps.items()}


def _best_of(role: str, sweep: Sweep, seeds: Sequence[int], trainer: Trainer) -> ArmRuns:
    losses = np.where(np.isfinite(sweep.test), loss_sign(sweep.direction) * sweep.test, math.inf)
    best, grid = sweep.points[int(losses.mean(axis=1).argmin())], sweep.grid
    records = trainer.run([(role, grid.request(best, seed)) for seed in seeds])
    cfg, points, rate = grid.cfg(best), sweep.search_points(), learning_rate_key(grid.space)
    tried = {key: [point.cfg[key] for point in points] for key in grid.ranges}
    search = Search(
        configurations=len(points),
        distinct_configurations=len(points),
        seeds=len(sweep.seeds),
        hyperparameters=[
            Hyperparameter(name=k, best=cfg[k], tried=values) for k, values in tried.items()
        ],
        learning_rates=None if rate is None else len({repr(point.cfg[rate]) for point in points}),
        points=points,
        tuning_seeds=sweep.seeds,
    )
    return ArmRuns(
        scores=np.array([record.test for record in records]),
        records=records,
        space=grid.space,
        search=search,
        cfg=cfg,
        selected_by=["test score"] if len(points) > 1 else [],
    )


def _shared_values(spaces: Mapping[str, Space]) -> dict[str, set[float]]:
    """The ends and the centre of every arm's range."""
    values: dict[str, set[float]] = {}
    for space in spaces.values():
        for key, entry in space.items():
            if isinstance(entry, Range):
                values.setdefault(key, set()).update((entry.low, entry.centre, entry.high))
    return values


def _points(grid: Grid, values: Mapping[str, set[float]]) -> list[Point]:
    steps = [
        [entry.steps_between(entry.centre, value) for value in sorted(values[key])]
        for key, entry in grid.ranges.items()
    ]
    choices = [range(len(choice.values)) for choice in grid.choices.values()]
    return [Point(*both) for both in product(product(*steps), product(*choices))]
