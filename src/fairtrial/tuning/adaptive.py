"""`--tuning adaptive`: climb, score, refine, and stop as soon as the interval decides.

Each arm climbs to one configuration on seeds that only tune. Both then run on the seeds that
score, and the arm behind is tuned more finely while its allowance stands in the way.
"""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import Cfg, RunRecord, RunRequest
from fairtrial.core.space import Space, is_tuned, tunes_anything
from fairtrial.core.vocabulary import BOTH, Side, loss_sign, other
from fairtrial.tuning.allowance import MOST_SEEDS, Probe
from fairtrial.tuning.axes import axes_of, cfg_at, request_for, variants_of
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.climb import Climb
from fairtrial.tuning.strategy import (
    NOTHING_TUNED,
    Order,
    Quote,
    Spaces,
    Strategy,
    Trainer,
)
from fairtrial.verdict.difference import with_worst_for_diverged
from fairtrial.verdict.stats.power import fewest_pairs, t_quantile
from fairtrial.verdict.stats.student import FEWEST_PAIRS, student_test
from fairtrial.verdict.table import ArmRuns, RunTable, Search

# Without a budget, a trial may take this many runs, and as many again for each hyperparameter.
_DEFAULT_RUNS = 50
# The seeds of a trial that never stops early, unless the user gives a number.
_ALL_SEEDS = 8
# Each look spends this share of the error rate that is left, and the last spends the rest.
_SPENT_PER_LOOK = 0.2
# A lead of this many standard deviations of the paired differences stands out from the noise.
_CLEAR = 1.5
# About the smallest lead that N seeds can prove, in standard errors, allowance included.
_PROVABLE = 6
# Configurations may move, and be scored again, this often before one look.
_MOST_MOVES = 4
_TRY_PER_SEED = (
    "Noise kept this trial from deciding. If runs are cheap, --tuning per-seed finds smaller gains."
)


@dataclass(frozen=True, kw_only=True)
class Adaptive(Strategy):
    @property
    def seeds_at_once(self) -> int:
        return 1

    def first_run(self, space: Space) -> RunRequest:
        axes = axes_of(variant := variants_of(space)[0])
        cfg = cfg_at(variant, axes, {axis.key: axis.place_of(None) for axis in axes})
        return request_for(cfg, axes, self.first_tuning_seed if _size(space) else self.first_seed)

    def quote(self, spaces: Spaces, budget: float) -> Quote:
        spaces = self.searched(spaces)
        most = int(max(2, min(budget, self._own_limit(spaces), sys.maxsize)))
        seeds = int(min(self._most_seeds(), most // 2))
        searches = sum(_size(spaces[side]) for side in BOTH)
        if not searches:
            most = 2 * seeds
        # As measured for a gain of five times the noise.
        typical = 2 * (seeds if self.all_seeds else min(seeds, 6)) + 12 * searches
        return Quote(min(most, typical), most if most < sys.maxsize // 2 else None, seeds)

    def looks(self, spaces: Spaces, trainer: Trainer) -> Iterator[RunTable]:
        trial = _Trial(self, spaces, _Metered(trainer, self._own_limit(spaces)))
        trial.climb()
        unspent, seeds = 1.0, FEWEST_PAIRS
        while True:
            seeds = trial.score(min(seeds, self._most_seeds()))
            share = unspent * _SPENT_PER_LOOK
            trial.refine(self.criteria.alpha * share)
            most = min(self._most_seeds(), seeds + trial.trainer.pairs_left)
            lead = trial.lead()
            is_last = seeds >= most
            if is_last or not self.all_seeds:
                yield trial.table(unspent if is_last else share)
                unspent -= share
            if is_last or (not self.all_seeds and trial.is_hopeless(lead, most)):
                return
            seeds = _next_look(seeds)
            if self.all_seeds or _next_look(seeds) > most:
                seeds = int(most)

    def tune_alone(
        self, role: str, space: Space, seeds: Sequence[int], trainer: Trainer
    ) -> ArmRuns:
        arm = _ArmSearch(role, space, None, trainer, self)
        arm.climb(passes=2)
        arm.look_far(0.0)
        records = trainer.run([(role, arm.best.request(seed)) for seed in seeds])
        return arm.runs(records, 0.0, must_look_far=False)

    def _most_seeds(self) -> float:
        if isinstance(self.seeds, int):
            return self.seeds
        return max(_ALL_SEEDS, fewest_pairs(self.criteria.alpha)) if self.all_seeds else math.inf

    def _own_limit(self, spaces: Spaces) -> float:
        if self.has_budget:
            return math.inf
        scoring = max(_DEFAULT_RUNS, 2 * self.seeds if isinstance(self.seeds, int) else 0)
        return scoring + _DEFAULT_RUNS * max(_size(spaces[side]) for side in BOTH)


def _next_look(seeds: int) -> int:
    """3, 4, 6, 8, 12, 16, 24..."""
    power = 1 << (seeds.bit_length() - 1)
    return 3 * power // 2 if seeds < 3 * power // 2 else 2 * power


def _size(space: Space) -> int:
    """The searches that a space takes: one for each axis, under each listed name."""
    variants = variants_of(space)
    return sum(len(axes_of(variant)) or len(variants) > 1 for variant in variants)


class _Metered:
    """A trainer with the strategy's own limit, which keeps back the runs that scoring needs."""

    def __init__(self, trainer: Trainer, limit: float) -> None:
        self._trainer, self._limit, self.reserve = trainer, limit, 0
        self._known: dict[tuple[str, int, str], RunRecord] = {}

    @property
    def runs_left(self) -> float:
        return min(self._trainer.runs_left, self._limit - len(self._known))

    @property
    def pairs_left(self) -> int:
        return int(min(self.runs_left, sys.maxsize)) // 2

    def run(
        self, orders: Sequence[Order], likely: Iterable[Order] = (), *, essential: bool = False
    ) -> list[RunRecord]:
        keys = [(role, request.seed, repr(request.cfg)) for role, request in orders]
        new = {
            key: order for key, order in zip(keys, orders, strict=True) if key not in self._known
        }
        if new and not essential and len(new) > self.runs_left - self.reserve:
            raise BudgetSpent
        if new:
            records = self._trainer.run([*new.values()], likely, essential=essential)
            self._known.update(zip(new, records, strict=True))
        return [self._known[key] for key in keys]


class _Lead(NamedTuple):
    size: float
    """How far the mean gain exceeds the bar."""
    deviation: float
    seeds: int
    margin: float

    @property
    def error(self) -> float:
        return self.deviation / math.sqrt(self.seeds)

    @property
    def behind(self) -> Side:
        return "baseline" if self.size > 0 else "idea"


class _Trial:
    """Both arms' searches, and their runs on the seeds that score."""

    def __init__(self, strategy: Adaptive, spaces: Spaces, trainer: _Metered) -> None:
        self._strategy, self._spaces, self.trainer = strategy, spaces, trainer
        self._arms: dict[str, _ArmSearch] = {}
        self._scored: dict[str, list[RunRecord]] = {}
        self._seeds = 0

    def climb(self) -> None:
        """The idea starts from the baseline's best configuration.

        One that only must be no worse starts as the baseline did, so that equal code ends equal.
        """
        self.trainer.reserve = 2 * FEWEST_PAIRS
        for side in BOTH:
            rival = self._arms.get("baseline") if self._strategy.criteria.goal == "better" else None
            arm = _ArmSearch(side, self._spaces[side], rival, self.trainer, self._strategy)
            self._arms[side] = arm
            with suppress(BudgetSpent):
                arm.climb(passes=1 if rival else 3)

    def score(self, seeds: float) -> int:
        """Run both configurations on this many seeds, or on those that the budget allows."""
        affordable = self._seeds + self.trainer.pairs_left
        seeds = int(max(1, self._seeds, min(seeds, affordable)))

        def orders(start: int, stop: int) -> Iterator[Order]:
            for seed in range(start, stop):
                for side, arm in self._arms.items():
                    yield side, arm.best.request(self._strategy.first_seed + seed)

        records = self.trainer.run([*orders(0, seeds)], orders(seeds, 2 * seeds), essential=True)
        self._scored, self._seeds = {"baseline": records[::2], "idea": records[1::2]}, seeds
        return seeds

    def lead(self) -> _Lead:
        criteria = self._strategy.criteria
        scores = [np.array([record.test for record in self._scored[side]]) for side in BOTH]
        baseline, idea = with_worst_for_diverged(scores, criteria.direction)
        test, mean = student_test(baseline, idea), float(baseline.mean())
        size = -loss_sign(criteria.direction) * test.mean - criteria.bar_for(mean)
        deviation = test.error * math.sqrt(self._seeds) if test.error > 0 else 0.0
        # An estimate from few seeds is often too low, and the allowance would be too.
        deviation *= self._seeds / max(1, self._seeds - 1)
        margin = criteria.margin_for(mean) if criteria.goal == "better" else 0.0
        return _Lead(size, deviation, self._seeds, margin)

    def refine(self, level: float) -> None:
        """Tune whichever arm might still change the verdict, and score it again if it moves."""
        if self._seeds < FEWEST_PAIRS:
            return
        for _ in range(_MOST_MOVES):
            before = [arm.best.cfg() for arm in self._arms.values()]
            # Scoring both arms again must still fit, and so must a last look.
            self.trainer.reserve = self._seeds + 2
            with suppress(BudgetSpent):
                self._tune_further(self.lead(), level)
            if before == [arm.best.cfg() for arm in self._arms.values()]:
                return
            self.score(self._seeds)

    def _tune_further(self, lead: _Lead, level: float) -> None:
        for side in BOTH:
            pairs = zip(self._scored[side], self._scored[other(side)], strict=True)
            diverged = any(own.status != theirs.status == "finished" for own, theirs in pairs)
            if diverged and self._arms[side].back_off():
                return
        behind, ahead = self._arms[lead.behind], self._arms[other(lead.behind)]
        if behind.look_far(lead.deviation) or self._scores_are_equal():
            return
        size, deviation = abs(lead.size), lead.deviation
        reach = -t_quantile(level / 2, lead.seeds - 1) * lead.error
        wants_both = self._strategy.all_seeds or size < lead.margin
        if size - reach > behind.allowance(deviation) and not wants_both:
            return
        if size < _CLEAR * deviation or wants_both:
            if wants_both and ahead.look_far(deviation):
                return
            if ahead.refine(deviation, 1, max(lead.margin - size, 0) / 3):
                return
        seeds = lead.seeds // 2 if size > 2 * lead.error or wants_both else 1
        behind.refine(deviation, seeds, max(size, lead.margin - size) / 3)

    def is_hopeless(self, lead: _Lead, most_seeds: float) -> bool:
        """Whether the lead, either way, is too small to prove with the seeds that are left."""
        if not lead.deviation or self._scores_are_equal():
            return lead.seeds >= fewest_pairs(self._strategy.criteria.alpha)
        if self._arms[lead.behind].best.fixed_allowance(lead.deviation) > abs(lead.size):
            return True
        if self._strategy.baseline_tuned and lead.size > 0:
            lead = lead._replace(size=lead.size - self._strategy.baseline_allowance)
        provable = lead.deviation * min(1, _PROVABLE / math.sqrt(most_seeds))
        if lead.margin - abs(lead.size) + lead.error > provable and lead.margin:
            return False
        if self._strategy.criteria.goal == "no-worse":
            return abs(lead.size) + 2 * lead.error < provable
        return -_CLEAR * lead.deviation < lead.size < provable - lead.error

    def _scores_are_equal(self) -> bool:
        pairs = zip(*self._scored.values(), strict=True)
        return all(own.test == theirs.test for own, theirs in pairs)

    def table(self, alpha_share: float) -> RunTable:
        lead = self.lead()
        arms = {
            side: arm.runs(
                self._scored[side],
                lead.deviation,
                must_look_far=side == lead.behind or abs(lead.size) < lead.margin,
            )
            for side, arm in self._arms.items()
        }
        # An arm that the budget left untuned may have as much to gain as the other.
        most = max(arm.allowance for arm in arms.values())
        for side, arm in arms.items():
            if not self._arms[side].is_climbed and _size(self._spaces[side]):
                arms[side] = replace(arm, allowance=most)
        is_tuned = tunes_anything(self._spaces)
        is_noisy = not self._arms["baseline"].best.coarse_axes(lead.deviation)
        return RunTable(
            arms=arms,
            seeds=[record.seed for record in self._scored["idea"]],
            tuning=self._strategy.name if is_tuned else "none",
            tuning_caveat=None if is_tuned else NOTHING_TUNED,
            alpha_share=alpha_share,
            is_sequential=True,
            one_score=is_tuned and any(record.single_score for record in self._scored["idea"]),
            advice=_TRY_PER_SEED if is_tuned and is_noisy and lead.size > 0 else "",
        )


class _ArmSearch:
    """One arm's search: a climb for each of its variants, and the choice among them."""

    def __init__(
        self,
        role: str,
        space: Space,
        rival: "_ArmSearch | None",
        trainer: Trainer,
        strategy: Adaptive,
    ) -> None:
        first = strategy.first_tuning_seed
        self._space, self._tuning_seeds = space, range(first, first + MOST_SEEDS)
        self._climbs = [
            Climb(
                role,
                variant,
                rival.start_for(variant) if rival else {},
                trainer,
                strategy.val_direction,
                strategy.criteria.direction,
            )
            for variant in variants_of(space)
        ]
        self.best = self._climbs[0]
        self._gaps = [0.0] * len(self._climbs)
        """How far each variant trails the best."""
        self._choice: Probe | None = None
        self._has_backed_off = self.is_climbed = False

    def start_for(self, variant: Space) -> Cfg:
        """This arm's best configuration under the same listed names, or else its best of all."""
        keys = [key for key, entry in self._space.items() if is_tuned(entry) and key in variant]
        alike = (
            climb for climb in self._climbs if all(climb.space[key] == variant[key] for key in keys)
        )
        return next(alike, self.best).cfg()

    def climb(self, passes: int) -> None:
        for climb in self._climbs:
            climb.climb(self._tuning_seeds[:1], passes)
            if not climb.is_probed:  # every run diverged, for its values or for its seed
                climb.look_far(self._tuning_seeds[:1], 0.0)
            if not climb.is_probed:
                climb.climb(self._tuning_seeds[:2], passes)
        self._choose(1)
        self.is_climbed = True

    def look_far(self, deviation: float) -> bool:
        """Returns whether the best configuration moved, as the next two methods do."""
        before = self.best.cfg()
        if near := [climb for climb in self._climbs if not climb.has_looked_far]:
            for climb in near:
                climb.look_far(self._tuning_seeds[:1], deviation)
            self._choose(self._choice.seeds if self._choice else 1)
        return self.best.cfg() != before

    def back_off(self) -> bool:
        """Leave a configuration that diverged where the other arm did not, but only once.

        An arm that fails everywhere now and then would otherwise get tries until it is lucky.
        """
        if self._has_backed_off or not self.best.axes:
            return False
        self._has_backed_off, before, axis = True, self.best.cfg(), self.best.axes[0]
        self.best.unstable.append(before)
        probe = self.best.probes.get(axis.key, Probe(0.0, 1))
        self.best.probe(axis, self._tuning_seeds[: probe.seeds], probe.step)
        return self.best.cfg() != before

    def refine(self, deviation: float, seeds: int, enough: float) -> bool:
        """Halve coarse steps, then probe on up to `seeds`, until the allowance is `enough`."""
        before, seeds = self.best.cfg(), min(seeds, MOST_SEEDS)
        for climb, gap in zip(self._climbs, self._gaps, strict=True):
            climb.halve(self._tuning_seeds, deviation, enough + gap)
            fewest = min((probe.seeds for probe in climb.probes.values()), default=seeds)
            if climb.allowance(deviation) > enough + gap and seeds >= 2 * fewest:
                climb.climb(self._tuning_seeds[:seeds], passes=2)
                climb.halve(self._tuning_seeds, deviation, enough + gap)
        self._choose(max(seeds, self._choice.seeds if self._choice else 1))
        return self.best.cfg() != before

    def allowance(self, deviation: float) -> float:
        each = [
            climb.allowance(deviation) - gap
            for climb, gap in zip(self._climbs, self._gaps, strict=True)
        ]
        return max([*each, self._choice.allowance(deviation) if self._choice else 0.0])

    def runs(
        self, records: Sequence[RunRecord], deviation: float, *, must_look_far: bool
    ) -> ArmRuns:
        points = [point for climb in self._climbs for point in climb.points()]
        rate = learning_rate_key(self._space)
        looked_far = not must_look_far or all(climb.has_looked_far for climb in self._climbs)
        is_tuned = bool(_size(self._space))
        search = Search(
            distinct_configurations=max(1 + is_tuned, len(points)),
            hyperparameters=list(self.best.hyperparameters(points, deviation)),
            learning_rates=max(1, len({repr(point.cfg[rate]) for point in points}))
            if rate
            else None,
            points=points,
            tuning_seeds=sorted({seed for point in points for seed in point.scores}),
            cut_short=is_tuned and not (self.is_climbed and looked_far),
        )
        return ArmRuns(
            scores=np.array([record.test for record in records]),
            records=records,
            space=self._space,
            search=search,
            allowance=self.allowance(deviation),
            cfg=self.best.cfg(),
        )

    def _choose(self, seeds: int) -> None:
        if len(self._climbs) == 1:
            return
        on = self._tuning_seeds[:seeds]
        scores = [climb.scores([climb.place], on)[0] for climb in self._climbs]
        best = min(range(len(scores)), key=lambda at: scores[at].val)
        self.best, self._choice = self._climbs[best], Probe(0.0, seeds)
        self._gaps = [
            abs(score.test - scores[best].test) if score.val < math.inf else math.inf
            for score in scores
        ]
