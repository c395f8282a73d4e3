"""Runs the real protocol on a surface many times, and counts its verdicts and runs."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fairtrial.calibration.scenarios import Scenario
from fairtrial.calibration.surfaces import Surface, Table, first_seed_of
from fairtrial.core.records import RunRecord
from fairtrial.result.calibration import Cell, Procedure, Rate, ScenarioResult, Seeds, TrackResult
from fairtrial.result.comparison import GAIN, LOSS
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.designs import STRATEGIES
from fairtrial.tuning.strategy import Order, tune_and_compare
from fairtrial.verdict.assess import Judgement
from fairtrial.verdict.criteria import Criteria

ALPHA = 0.05
_TRUTH_SEEDS = 20_000
_NORMAL_QUANTILE = 1.959963984540054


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
        keys = [(role, order.seed, order.draw, *order.cfg.values()) for role, order in orders]
        new = {
            key: order for key, order in zip(keys, orders, strict=True) if key not in self._known
        }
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


class Design(NamedTuple):
    protocol: Procedure
    seeds: Seeds | None = None
    budget: int | None = None
    all_seeds: bool = False
    one_score: bool = False
    baseline_tuned: bool = False


class _Tally(NamedTuple):
    better: bool
    worse: bool
    covered: bool
    seeds: int
    runs: int
    idea_runs: int


def measure(
    surface: Surface,
    scenarios: Sequence[Scenario],
    designs: Sequence[Design],
    replications: int,
    on_replication: Callable[[], None],
) -> TrackResult:
    """A replication's seeds follow from its number, so no cell depends on which others are run."""
    criteria = Criteria(direction=surface.direction, alpha=ALPHA)
    truths = [true_effect(scenario) for scenario in scenarios]
    tallies = np.zeros((len(scenarios), len(designs), len(_Tally._fields)), dtype=int)
    for replication in range(1, replications + 1):
        for row, scenario, (delta, _) in zip(tallies, scenarios, truths, strict=True):
            row += [_tally(scenario, design, replication, criteria, delta) for design in designs]
        on_replication()
    results = [
        ScenarioResult(
            name=scenario.name,
            kind=scenario.kind,
            description=scenario.description,
            true_delta=delta,
            true_gain_pct=100 * gain,
            cells=[_cell(*both, replications) for both in zip(designs, row.tolist(), strict=True)],
        )
        for row, scenario, (delta, gain) in zip(tallies, scenarios, truths, strict=True)
    ]
    return TrackResult(name=surface.name, description=surface.description, scenarios=results)


def true_effect(scenario: Scenario) -> tuple[float, float]:
    """The difference of the arms' best mean scores: absolute, and as a share of the baseline's."""
    if scenario.kind == "placebo":
        return 0.0, 0.0
    surface = scenario.surface

    def best_mean(role: str) -> float:
        runs = scenario.runs if role == "idea" else scenario.rival_runs
        optimum = runs.optimum(surface.direction) if isinstance(runs, Table) else surface.optimum
        ranges = zip(surface.space.items(), optimum, strict=True)
        cfg = {key: entry.moved(entry.centre, steps) for (key, entry), steps in ranges}
        cfg |= scenario.best_cfg
        return float(
            np.nanmean([scenario.scores(role, cfg, index, 0)[1] for index in range(_TRUTH_SEEDS)])
        )

    baseline = best_mean("baseline")
    idea = baseline + scenario.offset if scenario.offset else best_mean("idea")
    return idea - baseline, 1 - surface.error(idea) / surface.error(baseline)


def wilson_rate(count: int, total: int) -> Rate:
    z = _NORMAL_QUANTILE
    centre = (count + z**2 / 2) / (total + z**2)
    reach = z * (count * (total - count) / total + z**2 / 4) ** 0.5 / (total + z**2)
    low, high = (centre - reach if count else 0.0), (centre + reach if count < total else 1.0)
    return Rate(count=count, rate=count / total, ci=(low, high))


def replicate(
    scenario: Scenario, design: Design, replication: int, criteria: Criteria
) -> tuple[Judgement, Lookup]:
    """One trial, by the code that `run` uses."""
    name = "fixed-grid" if design.protocol == "v1" else design.protocol
    spaces = scenario.spaces_for(replication, at_optimum=design.baseline_tuned)
    lookup = Lookup(scenario, design.budget or math.inf, one_score=design.one_score)
    strategy = STRATEGIES[name](
        name=name,
        criteria=criteria,
        val_direction=criteria.direction,
        seeds=design.seeds,
        first_seed=first_seed_of(replication),
        all_seeds=design.all_seeds,
        baseline_tuned=design.baseline_tuned,
        has_budget=design.budget is not None,
    )
    return tune_and_compare(strategy.for_budget(spaces, lookup.runs_left), spaces, lookup), lookup


def _tally(
    scenario: Scenario, design: Design, replication: int, criteria: Criteria, true_delta: float
) -> _Tally:
    judgement, lookup = replicate(scenario, design, replication, criteria)
    comparison = judgement.comparison
    better, worse = judgement.outcome == "better", judgement.outcome == "worse"
    if design.protocol == "v1":
        better, worse = comparison.verdict == GAIN, comparison.verdict == LOSS
    covered = comparison.ci is not None and comparison.ci[0] <= true_delta <= comparison.ci[1]
    return _Tally(
        better, worse, covered, comparison.n_pairs or 0, lookup.runs(), lookup.runs("idea")
    )


def _cell(design: Design, sums: list[int], replications: int) -> Cell:
    better, worse, covered, seeds, runs, idea_runs = sums
    return Cell(
        **design._asdict(),
        better=wilson_rate(better, replications),
        worse=wilson_rate(worse, replications),
        coverage=wilson_rate(covered, replications),
        mean_seeds=seeds / replications,
        mean_runs=runs / replications,
        mean_idea_runs=idea_runs / replications,
    )
