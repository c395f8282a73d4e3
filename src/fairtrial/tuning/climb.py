"""Climbs to one arm's best configuration, one hyperparameter at a time, and refines it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from fairtrial.core.param_names import is_length, learning_rate_key
from fairtrial.core.records import Cfg, RunRecord, RunRequest
from fairtrial.core.space import Space, number_in
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.tuning.allowance import Probe, allowance, mean_losses, probe_of
from fairtrial.tuning.axes import Axis, Place, RangeAxis, axes_of, cfg_at, request_for
from fairtrial.tuning.strategy import Trainer
from fairtrial.verdict.table import Hyperparameter, SearchPoint

_MOST_STEPS = 10
_MOST_PASSES = 3
# A walk has flattened out if its last step gains under this share of what its usual one did.
_FLATTENED = 0.1
# A difference of this many standard deviations is beyond noise. A far value that is so much
# worse has nothing better beyond it.
_WALL = 3


class Score(NamedTuple):
    val: float
    """As a loss, which chooses."""
    test: float
    """It only measures the rise, since that must be in the units of the judged score."""


class Climb:
    """The search of a space whose choices list only numbers."""

    def __init__(
        self,
        role: str,
        space: Space,
        start: Cfg,
        trainer: Trainer,
        val_direction: Direction,
        test_direction: Direction,
        *,
        interpolates: bool = True,
    ) -> None:
        """If it `interpolates`, each probe ends at the bottom of its last three points' parabola.

        Otherwise it ends at the best of them, whose runs the next probe can reuse.
        """
        self.role, self.space, self.axes = role, space, axes_of(space)
        self.place = {axis.key: axis.place_of(start.get(axis.key)) for axis in self.axes}
        self.probes: dict[str, Probe] = {}
        self.open_ends: dict[str, list[str]] = {}
        """Where the score was still improving when the steps ran out."""
        self.has_looked_far = not self.axes
        self.unstable: list[Cfg] = []
        """Configurations that diverged on a seed that scores."""
        self.records: dict[tuple[object, ...], dict[int, RunRecord]] = {}
        self.trained_best = self.cfg()
        """The trained configuration that the latest probe ended at."""
        self._trainer, self._sign = trainer, loss_sign(val_direction)
        self._test_sign, self._interpolates = loss_sign(test_direction), interpolates

    def cfg(self, place: Place | None = None) -> Cfg:
        return cfg_at(self.space, self.axes, place or self.place)

    def request(self, seed: int, place: Place | None = None) -> RunRequest:
        return request_for(self.cfg(place), self.axes, seed)

    def allowance(self, deviation: float) -> float:
        return max(allowance(self.probes.values(), deviation), self._missed_gain(deviation))

    def _missed_gain(self, deviation: float) -> float:
        """How much better, beyond noise, another configuration tested than the chosen one.

        Validation scores that are much noisier than test scores can mislead the climb.
        """
        tested = [
            {seed: self._test_sign * run.test for seed, run in runs.items()}
            for runs in self.records.values()
            if next(iter(runs.values())).cfg not in self.unstable
        ]
        chosen = self.records.get(self._values(self.trained_best), {})
        missed = [0.0]
        for losses in tested:
            gains = [
                self._test_sign * run.test - losses[seed]
                for seed, run in chosen.items()
                if seed in losses
            ]
            if gains and math.isfinite(sum(gains)):
                missed.append(fmean(gains) - _WALL * deviation / math.sqrt(len(gains)))
        return max(missed)

    @property
    def is_probed(self) -> bool:
        return len(self.probes) == len(self.axes)

    def scores(
        self, places: Sequence[Place], seeds: Sequence[int], likely: Iterable[Place] = ()
    ) -> list[Score]:
        orders = [(self.role, self.request(seed, place)) for place in places for seed in seeds]
        ahead = ((self.role, self.request(seed, place)) for place in likely for seed in seeds)
        records = self._trainer.run(orders, ahead)
        for (_, request), record in zip(orders, records, strict=True):
            self.records.setdefault(self._values(request.cfg), {})[request.seed] = record
        found = np.array([(self._sign * record.val, record.test) for record in records])
        found[[request.cfg in self.unstable for _, request in orders]] = math.nan
        found[~np.isfinite(found).all(axis=1)] = math.nan
        val, test = (mean_losses(column.reshape(len(places), -1)).tolist() for column in found.T)
        return list(map(Score, val, test))

    def climb(self, seeds: Sequence[int], passes: int = _MOST_PASSES) -> None:
        """Probe each axis, and again while one moves, since that may move the others' best."""
        for _ in range(passes):
            moved = [self.probe(axis, seeds, self._step(axis)) for axis in self.axes]
            if not any(moved[1:]):
                return

    def probe(self, axis: Axis, seeds: Sequence[int], step: float) -> bool:
        """Try a step each way, and walk on while an end is best. Returns whether it walked."""
        key, start = axis.key, self.place[axis.key]
        way, gains = None, list[float]()
        for steps_left in range(_MOST_STEPS, -1, -1):
            at = self.place[key]
            sides = [it for end in (-1, 1) if (it := axis.neighbour(at, end * step)) is not None]
            ends = (way,) if way else (1, -1)
            beyond = filter(None, (self._two_steps(axis, at, end * step) for end in ends))
            middle, *beside = self.scores(
                [self._at(axis, place) for place in (at, *sides)], seeds, beyond
            )
            if middle.val < math.inf:  # kept at each step, since the budget may end the walk
                tests = {side: score.test for side, score in zip(sides, beside, strict=True)}
                self.probes[key] = probe_of(axis, at, middle.test, tests, len(seeds), step)
            best = min(range(len(sides)), key=lambda side: beside[side].val, default=None)
            if best is None or not beside[best].val < middle.val:
                break
            way = 1 if sides[best] > at else -1
            gains.append(middle.val - beside[best].val)
            if not steps_left:
                # A weight decay whose best value is 0 gains less and less, without end.
                if not gains[-1] < _FLATTENED * median(gains):
                    self.open_ends[key] = ["highest" if way > 0 else "lowest"]
                break
            self.open_ends.pop(key, None)
            self.place[key] = sides[best]
        self.trained_best = self.cfg()
        if self._interpolates and axis.can_halve(step) and sides == [at - step, at + step]:
            below, above = (score.val - middle.val for score in beside)
            if min(below, above) >= 0 and 0 < below + above < math.inf:
                self.place[key] += step * round(4 * (below - above) / (below + above)) / 8
        return at != start

    def look_far(self, seeds: Sequence[int], deviation: float) -> bool:
        """Where every run fails alike, the best of them is no optimum. Go to a better far value.

        Returns whether it did.
        """
        has_moved = False
        for axis in self.axes:
            here = self.place[axis.key]
            if not self.records:
                nearest = (self._at(axis, next(axis.far(here, way))) for way in (-1, 1))
                self.scores([self.place], seeds, nearest)
            best = self._best_val(seeds)
            rays, found = [axis.far(here, way) for way in (-1, 1)], dict[float, float]()
            while ends := [(ray, at) for ray in rays if (at := next(ray, None)) is not None]:
                scores = self.scores([self._at(axis, at) for _, at in ends], seeds)
                found |= {at: score.val for (_, at), score in zip(ends, scores, strict=True)}
                # Lower values are the way out of divergence.
                rays = [
                    ray
                    for ray, at in ends
                    if abs(found[at] - best) <= _WALL * deviation
                    or (found[at] == best and at < here)
                ]
            if found[far := min(found, key=found.__getitem__)] < best:
                self.place[axis.key], has_moved = far, True
                self.probes, self.open_ends = {}, {}
                self.climb(seeds)
        self.has_looked_far = True
        return has_moved

    def halve(self, seeds: Sequence[int], deviation: float, enough: float) -> None:
        """Halve each coarse step until the allowance is at most `enough`, or that stops helping."""
        done: set[str] = set()
        while self.allowance(deviation) > enough:
            coarse = [axis for axis in self.coarse_axes(deviation) if axis.key not in done]
            if not coarse:
                return
            axis = max(coarse, key=lambda probed: self.probes[probed.key].rise)
            before = self.probes[axis.key]
            self.probe(axis, seeds[: before.seeds], before.step / 2)
            if not self.probes[axis.key].rise < before.rise:
                done.add(axis.key)

    def fixed_allowance(self, deviation: float) -> float:
        """The part that no refinement can take away, since it lies between listed values."""
        fixed = [
            probe
            for probe in self.probes.values()
            if not probe.can_halve and probe.is_coarse(deviation)
        ]
        return allowance(fixed, deviation)

    def coarse_axes(self, deviation: float) -> list[Axis]:
        probes = [(axis, self.probes.get(axis.key)) for axis in self.axes]
        return [
            axis
            for axis, probe in probes
            if probe and probe.can_halve and probe.is_coarse(deviation)
        ]

    def points(self) -> list[SearchPoint]:
        return [
            SearchPoint(
                next(iter(runs.values())).cfg,
                {seed: (run.val, run.test) for seed, run in runs.items()},
            )
            for runs in self.records.values()
        ]

    def hyperparameters(
        self, points: Sequence[SearchPoint], deviation: float
    ) -> Iterator[Hyperparameter]:
        """Each range, and each list of numbers whose value makes a difference."""
        for axis in self.axes:
            if (probe := self.probes.get(axis.key)) is None:
                continue
            key, place = axis.key, self.place[axis.key]
            best = number_in(axis.value(place))
            if isinstance(axis, RangeAxis):
                on_limit = best in (axis.entry.min, axis.entry.max) and not axis.entry.ends_at(best)
                yield Hyperparameter(
                    name=key,
                    best=best,
                    tried=[best, *(point.cfg[key] for point in points)],
                    open_ends=self.open_ends.get(key, []),
                    limit=best if on_limit else None,
                )
            elif not is_length(key) and self._matters(key, probe, deviation):
                ends = axis.open_ends(place)
                yield Hyperparameter(
                    name=key, best=best, tried=axis.numbers, open_ends=ends, listed=True
                )

    def _matters(self, key: str, probe: Probe, deviation: float) -> bool:
        """Where a list's value makes no difference, neither do its ends and gaps."""
        return key == learning_rate_key(self.space) or probe.slope > 2 * probe.error(deviation)

    def _best_val(self, seeds: Sequence[int]) -> float:
        """The best mean so far on these seeds, which needs no new run."""
        means = [
            sum(self._sign * runs[seed].val for seed in seeds) / len(seeds)
            for runs in self.records.values()
            if all(seed in runs for seed in seeds)
        ]
        return min(filter(math.isfinite, means), default=math.inf)

    def _at(self, axis: Axis, place: float) -> Place:
        return {**self.place, axis.key: place}

    def _two_steps(self, axis: Axis, at: float, step: float) -> Place | None:
        near = axis.neighbour(at, step)
        far = None if near is None else axis.neighbour(near, step)
        return None if far is None else self._at(axis, far)

    def _step(self, axis: Axis) -> float:
        return self.probes[axis.key].step if axis.key in self.probes else 1.0

    def _values(self, cfg: Cfg) -> tuple[object, ...]:
        return tuple(cfg[axis.key] for axis in self.axes)
