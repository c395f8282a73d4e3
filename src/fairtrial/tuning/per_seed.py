"""`--tuning per-seed`: each seed searches its own shifted grid, and picks on validation data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import numpy as np

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import Cfg, RunRecord, RunRequest
from fairtrial.core.space import Choice, Space, is_tuned, number_in, tunes_anything
from fairtrial.core.vocabulary import BOTH, Direction, Side, loss_sign, other
from fairtrial.tuning.adaptive import Adaptive
from fairtrial.tuning.allowance import Probe, allowance, mean_losses, probe_of, rise
from fairtrial.tuning.axes import Axis, RangeAxis, variants_of
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.climb import Climb
from fairtrial.tuning.grid import Grid
from fairtrial.tuning.search import GridSearch, search, typical_configurations
from fairtrial.tuning.strategy import NOTHING_TUNED, Order, Quote, Spaces, Strategy, Trainer
from fairtrial.tuning.sweep import Sweep, extend
from fairtrial.verdict.difference import Difference
from fairtrial.verdict.stats.power import fewest_pairs
from fairtrial.verdict.table import ArmRuns, RunTable, Search

DEFAULT_SEEDS = 16
# The seeds of each look under `--seeds auto`, and the share of the error rate that it spends.
AUTO_LOOKS = ((8, 0.2), (16, 0.2), (24, 0.2), (32, 0.7))
# An arm that reports one score chooses each seed's configuration on the seed this far above it.
CHOOSING_OFFSET = 500_000
# The seeds that look far beyond the grid.
_FAR_SEEDS = 2
# A rise of this many standard errors hides a gain of about one, on a smooth curve.
_ROUGH_RISE = 6


@dataclass(frozen=True, kw_only=True)
class PerSeed(Strategy):
    @property
    def seeds_at_once(self) -> int:
        return self._looks[0][0]

    def first_run(self, space: Space) -> RunRequest:
        grid = Grid(space)
        return grid.request(grid.centre, self.first_seed)

    def quote(self, spaces: Spaces, budget: float) -> Quote:
        seeds, spaces = self._looks[-1][0], self.searched(spaces)
        typical = seeds * typical_configurations(spaces) + _far_runs(spaces)
        most = budget if tunes_anything(spaces) else min(budget, typical)
        return Quote(int(min(typical, budget)), int(most) if most < math.inf else None, seeds)

    def for_budget(self, spaces: Spaces, runs: float) -> Strategy:
        """Fewer seeds, if need be. With too few for a verdict, adaptive tuning does better."""
        searched = self.searched(spaces)
        fitting = (runs - _far_runs(searched)) / typical_configurations(searched)
        if fitting >= self._looks[0][0]:
            return self
        if fitting >= fewest_pairs(self.criteria.alpha):
            return replace(self, seeds=int(fitting))
        shared: dict[str, Any] = {**vars(self), "name": "adaptive"}
        return Adaptive(**shared)

    def looks(self, spaces: Spaces, trainer: Trainer) -> Iterator[RunTable]:
        orders = [(role, self.first_run(space)) for role, space in spaces.items()]
        grids = {role: Grid(space) for role, space in spaces.items()}
        likely = (
            (role, grid.request(grid.centre, self.first_seed + later))
            for later in range(1, self.seeds_at_once)
            for role, grid in grids.items()
        )
        first = trainer.run(orders, likely, essential=True)
        one_score = tunes_anything(spaces) and any(record.single_score for record in first)
        for number, (count, share) in enumerate(self._looks):
            seeds = range(self.first_seed, self.first_seed + count)
            try:
                arms = self._search(spaces, seeds, trainer, one_score)
                table = self._compared(arms, share)
            except BudgetSpent:
                if not number:  # a time was overestimated, so there is no whole grid
                    yield from self.for_budget(spaces, 0).looks(spaces, trainer)
                return
            if number and arms["baseline"].cut_short:
                return
            yield table

    def tune_alone(
        self, role: str, space: Space, seeds: Sequence[int], trainer: Trainer
    ) -> ArmRuns:
        (first,) = trainer.run([(role, self.first_run(space))])
        one_score = first.single_score and tunes_anything({role: space})
        arm = self._search({role: space}, seeds, trainer, one_score)[role]
        arm.look_far(0.0)
        return arm.runs(0.0)

    @property
    def _looks(self) -> Sequence[tuple[int, float]]:
        return AUTO_LOOKS if self.seeds == "auto" else [(self.seeds or DEFAULT_SEEDS, 1.0)]

    def _search(
        self, spaces: Spaces, seeds: Sequence[int], trainer: Trainer, one_score: bool
    ) -> dict[str, "_ArmGrid"]:
        """Search all arms' grids, and top up the arm that tried fewer configurations."""
        chooser = _OnOtherSeeds(trainer, len(spaces) * len(seeds)) if one_score else trainer
        grids = {role: Grid(space) for role, space in spaces.items()}
        found = search(grids, seeds, chooser, self.val_direction)
        arms = {
            role: _ArmGrid(role, found, trainer, chooser, self.criteria.direction)
            for role in spaces
        }
        most = max(len(sweep.points) for sweep in found.sweeps.values())
        try:
            for arm in arms.values():
                arm.top_up(most)
        except BudgetSpent:
            for arm in arms.values():
                arm.cut_short = True
        return arms

    def _compared(self, arms: dict[str, "_ArmGrid"], share: float) -> RunTable:
        """Refine an arm wherever only its allowance stands in the way of a verdict."""
        deviation = _deviation(self._fairest(arms, share)[1])
        for arm in arms.values():
            arm.look_far(deviation)
        table, difference = self._fairest(arms, share)
        with suppress(BudgetSpent):
            for is_first in (True, False, False):
                if difference.leader or difference.is_equivalent:
                    break
                lead = abs(difference.gain - difference.bar)
                room = max(lead, difference.margin - abs(difference.gain))
                if is_first and not room > difference.error:
                    break
                # A finer grid for one arm alone may hide the other's lead.
                alone = is_first and lead == room
                enough = _enough(room, difference)
                for side in [other(difference.ahead)] if alone else BOTH:
                    arms[side].refine(_deviation(difference), enough)
                table, difference = self._fairest(arms, share)
        return table

    def _fairest(self, arms: dict[str, "_ArmGrid"], share: float) -> tuple[RunTable, Difference]:
        """An arm that tried more configurations wins only after the other has been given as many,
        and loses only to the other's first configurations, without those re-draws."""
        fewer = next((side for side in BOTH if arms[side].redraws), None)
        topped = self._table(arms, share, topped_up=fewer)
        if fewer is None or topped[1].ahead != fewer:
            return topped
        plain = self._table(arms, share, topped_up=None)
        if plain[1].ahead == fewer:
            return plain
        # Each arm leads only where it has the advantage, so the nearer comparison is the fairer.
        table, difference = max(topped, plain, key=lambda candidate: candidate[1].p_beyond(0.0))
        searches = {
            side: arm.search and replace(arm.search, has_advantage=side == difference.ahead)
            for side, arm in table.arms.items()
        }
        return table.with_arms(search=searches), difference

    def _table(
        self, arms: dict[str, "_ArmGrid"], share: float, *, topped_up: Side | None
    ) -> tuple[RunTable, Difference]:
        is_searched = tunes_anything({side: arm.sweep.grid.space for side, arm in arms.items()})

        def table(deviation: float) -> RunTable:
            return RunTable(
                arms={
                    side: arms[side].runs(deviation, topped_up=side == topped_up) for side in BOTH
                },
                seeds=arms["idea"].sweep.seeds,
                tuning=self.name if is_searched else "none",
                tuning_caveat=None if is_searched else NOTHING_TUNED,
                alpha_share=share,
                one_score=arms["idea"].scores_afresh,
            )

        found = table(_deviation(Difference(table(0.0), self.criteria)))
        luck = {side: _luck(arm, self) for side, arm in found.arms.items()}
        found = found.with_arms(
            allowance={
                side: math.hypot(found.arms[side].allowance, max(0, luck[other(side)] - luck[side]))
                for side in BOTH
            }
        )
        return found, Difference(found, self.criteria)


def _enough(room: float, difference: Difference) -> float:
    """The allowance at which refining stops.

    No allowance is below one standard error. Where even that would leave the trial undecided,
    finer steps are only worth taking while they may uncover a larger lead.
    """
    spare = room - difference.t_reach(difference.level)
    return spare / 2 if spare >= difference.error else _ROUGH_RISE * difference.error


def _far_runs(spaces: Spaces) -> int:
    return sum(3 * _FAR_SEEDS * len(Grid(space).ranges) for space in spaces.values())


def _luck(arm: ArmRuns, strategy: Strategy) -> float:
    """What the seeds gain by picking for themselves, over the one point that validates best.

    A run that validates well by chance often tests well too, and a flatter arm has more such runs.
    """
    assert arm.search is not None
    whole = [point.scores for point in arm.search.points if len(point.scores) == len(arm.scores)]
    scores = np.array(
        [[point_scores[record.seed] for record in arm.records] for point_scores in whole]
    )
    best = mean_losses(loss_sign(strategy.val_direction) * scores[:, :, 0]).argmin()
    with np.errstate(invalid="ignore"):
        gains = loss_sign(strategy.criteria.direction) * (scores[best, :, 1] - arm.scores)
    return float(np.where(np.isfinite(gains), gains, 0.0).mean())


def _deviation(difference: Difference) -> float:
    return difference.error * math.sqrt(len(difference.idea)) if difference.error > 0 else 0.0


class _OnOtherSeeds:
    """A trainer that runs each request on its choosing seed, and keeps back the runs that score."""

    def __init__(self, trainer: Trainer, reserve: int) -> None:
        self._trainer, self._reserve = trainer, reserve

    @property
    def runs_left(self) -> float:
        return self._trainer.runs_left - self._reserve

    def run(
        self, orders: Sequence[Order], likely: Iterable[Order] = (), *, essential: bool = False
    ) -> list[RunRecord]:
        if len(orders) > self.runs_left:
            raise BudgetSpent
        moved = [
            (role, replace(order, seed=order.seed + CHOOSING_OFFSET)) for role, order in orders
        ]
        records = self._trainer.run(moved)
        return [
            replace(record, request=order[1]) for record, order in zip(records, orders, strict=True)
        ]


class _ArmGrid:
    """One arm's grid, with its re-draws and the finer runs around its best point."""

    def __init__(
        self, role: str, found: GridSearch, trainer: Trainer, chooser: Trainer, direction: Direction
    ) -> None:
        self._test_sign = loss_sign(direction)
        self._role, self._trainer, self._chooser = role, trainer, chooser
        self.sweep = self._full = sweep = found.sweeps[role]
        self.cut_short, self._sampled = found.cut_short, role in found.sampled
        self.scores_afresh = chooser is not trainer
        best = sweep.grid.cfg(sweep.best)
        variant = next(
            variant for variant in variants_of(sweep.grid.space) if _holds(variant, best)
        )
        self._climb = Climb(
            role, variant, best, chooser, sweep.direction, direction, interpolates=False
        )
        self._climb.probes = {axis.key: self._probe(axis) for axis in self._climb.axes}
        for edge in found.edges:
            if edge.role == role and not found.cut_short:
                self._climb.open_ends.setdefault(edge.key, []).append(edge.end)

    @property
    def redraws(self) -> int:
        return len(self._full.points) - len(self.sweep.points)

    def top_up(self, wanted: int) -> None:
        """Add re-draws of the arm's points, best first, until it has `wanted` configurations.

        More configurations give an arm more chances of a lucky run, and a finer grid. Re-draws give
        both. They are evenly spaced, since an even grid beats one with random gaps.
        """
        have, role = len(self.sweep.points), self._role
        redraws = [
            self.sweep.points[row].redrawn(1 + index // have, math.ceil(wanted / have))
            for index, row in enumerate(islice(cycle(self.sweep.ranking), wanted - have))
        ]
        if redraws:
            self._full = extend({role: self.sweep}, {role: redraws}, self._chooser)[role]

    def look_far(self, deviation: float) -> None:
        try:
            if self._climb.look_far(self.sweep.seeds[:_FAR_SEEDS], deviation):
                self._climb.climb(self.sweep.seeds)
        except BudgetSpent:
            self.cut_short = True

    def refine(self, deviation: float, enough: float) -> None:
        self._climb.halve(self.sweep.seeds, deviation, enough)

    def runs(self, deviation: float, *, topped_up: bool = False) -> ArmRuns:
        sweep, grid = self.sweep, self.sweep.grid
        records = self._picks(self._full if topped_up else sweep)
        points = [*self._full.search_points(), *self._climb.points()]
        rate, probes = learning_rate_key(grid.space), list(self._climb.probes.values())
        if any(
            is_tuned(choice) and key not in self._climb.probes
            for key, choice in grid.choices.items()
        ):
            probes.append(Probe(0.0, len(sweep.seeds)))
        search = Search(
            configurations=len(self._full.points),
            distinct_configurations=len(sweep.points),
            seeds=len(sweep.seeds),
            hyperparameters=list(self._climb.hyperparameters(points, deviation)),
            learning_rates=len({repr(point.cfg[rate]) for point in points}) if rate else None,
            points=points,
            tuning_seeds=[seed + CHOOSING_OFFSET * self.scores_afresh for seed in sweep.seeds],
            cut_short=self.cut_short,
            sampled=self._sampled,
            topped_up=topped_up,
        )
        leaks = len(self._full.points) > 1 and not self.scores_afresh and sweep.val_is_test
        return ArmRuns(
            scores=np.array([record.test for record in records]),
            records=records,
            space=grid.space,
            search=search,
            allowance=allowance(probes, deviation),
            cfg=min((record.cfg for record in records), key=self._steps_from_best),
            selected_by=["single score"] if leaks else [],
        )

    def _steps_from_best(self, cfg: Cfg) -> tuple[bool, float]:
        """Each seed shifts the grid, so the best point itself may never have run."""
        climb = self._climb
        if not _holds(climb.space, cfg):
            return True, 0.0
        return False, sum(abs(a.place_of(cfg[a.key]) - climb.place[a.key]) for a in climb.axes)

    def _picks(self, sweep: Sweep) -> list[RunRecord]:
        """Each seed's run with the best validation score."""
        sign, picks = loss_sign(sweep.direction), sweep.each_seeds_best()
        for runs in self._climb.records.values():
            for at, seed in enumerate(sweep.seeds):
                val = runs[seed].val if seed in runs else math.nan
                if math.isfinite(val) and not sign * picks[at].val <= sign * val:
                    picks[at] = runs[seed]
        if not self.scores_afresh:
            return picks
        return self._trainer.run([(self._role, pick.request) for pick in picks], essential=True)

    def _probe(self, axis: Axis) -> Probe:
        """From the grid's own points on either side of its best."""
        if isinstance(axis, RangeAxis):
            return self._probe_range(axis)
        sweep, choices = self.sweep, self.sweep.grid.choices
        place, rows = (
            self._climb.place[axis.key],
            {point: at for at, point in enumerate(sweep.points)},
        )
        found = {place: rows[sweep.best]}
        for side in (axis.neighbour(place, way) for way in (-1, 1)):
            if side is None:
                continue
            indices = dict(zip(choices, sweep.best.choices, strict=True))
            indices[axis.key] = choices[axis.key].values.index(axis.value(side))
            if (point := sweep.best._replace(choices=tuple(indices.values()))) in rows:
                found[side] = rows[point]
        means = dict(zip(found, mean_losses(sweep.test[[*found.values()]]).tolist(), strict=True))
        return probe_of(axis, place, means.pop(place), means, len(sweep.seeds))

    def _probe_range(self, axis: RangeAxis) -> Probe:
        """Each seed's grid is shifted, so each is measured around its own best point."""
        sweep, index = self.sweep, list(self.sweep.grid.ranges).index(axis.key)
        rows, rises = {point: at for at, point in enumerate(sweep.points)}, []
        losses = np.where(np.isfinite(sweep.test), self._test_sign * sweep.test, math.inf).tolist()
        for column, row in enumerate(sweep.best_rows):
            if math.isfinite(middle := losses[row][column]):
                point = sweep.points[row]
                beside = (rows.get(point.moved(index, point.steps[index] + way)) for way in (-1, 1))
                rises.append(
                    rise([losses[row][column] - middle for row in beside if row is not None])
                )
        place = self._climb.place[axis.key]
        sides = (axis.neighbour(place, way) for way in (-1, 1))
        hides = any(side is not None and axis.hides_values(place, side) for side in sides)
        return Probe(abs(fmean(rises)) if rises and hides else 0.0, len(sweep.seeds))


def _holds(variant: Space, cfg: Space) -> bool:
    return all(
        number_in(cfg[key]) is not None
        if isinstance(entry, Choice)
        else is_tuned(entry) or entry is cfg[key]
        for key, entry in variant.items()
    )
