"""The baseline's and one idea's runs on one task, lined up for the test."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fairtrial.core.vocabulary import BOTH, Direction, Side, loss_sign
from fairtrial.imported.scores.arm_scores import ArmScores
from fairtrial.verdict.stats.permutation import Floats


@dataclass(frozen=True)
class Scores:
    baseline: Floats
    idea: Floats
    labels: list[str] | None
    """The name of each pair, or None for unpaired runs."""


@dataclass(frozen=True, kw_only=True)
class Matchup:
    task: str
    arms: dict[Side, ArmScores]
    paired: bool
    direction: Direction

    @cached_property
    def scores(self) -> Scores:
        """A repeated run counts once, at its mean. A missing run is left out, with its partner."""
        present = [self.arms[side].present() for side in BOTH]
        if self.paired:
            present = [_in_order(set(present[0]) & set(present[1]))] * 2
        first, second = (
            np.array([_mean(self.arms[side].scores[run]) for run in runs])
            for side, runs in zip(BOTH, present, strict=True)
        )
        return Scores(first, second, present[0] if self.paired else None)

    def scores_against(self, leader: Side) -> Scores:
        """The scores if every missing or repeated run had gone badly for the leader."""
        sign = loss_sign(self.direction)
        seen = [sign * score for side in BOTH for score in self._finite(side)] or [0.0]
        # A run that is missing from both arms favours neither.
        either = _in_order({run for side in BOTH for run in self.arms[side].present()})

        def column(side: Side) -> Floats:
            scores = self.arms[side].scores
            pick = max if side == leader else min
            absent = pick(seen)
            chosen = [
                pick((_loss(score, sign) for score in scores.get(run, [])), default=absent)
                for run in (either if self.paired else scores)
            ]
            return np.array([sign * loss for loss in chosen])

        return Scores(column("baseline"), column("idea"), either if self.paired else None)

    def missing(self, side: Side) -> list[str]:
        own = self.arms[side].scores
        expected = {run for arm in self.arms.values() for run in arm.scores} if self.paired else own
        return _in_order({run for run in expected if not own.get(run)})

    def blank(self, side: Side) -> list[str]:
        arm = self.arms[side]
        return _in_order({run for run in arm.blank if not arm.scores[run]})

    @property
    def smallest_p(self) -> float:
        """The least p-value that so many runs can give."""
        first, second = len(self.scores.baseline), len(self.scores.idea)
        if self.paired:
            return 0.5 ** (first - 1)
        return (1 + (first == second)) / math.comb(first + second, first)

    def repeated(self, side: Side) -> list[str]:
        arm = self.arms[side]
        return [run for run in arm.present() if len(arm.scores[run]) > 1 or run in arm.retried]

    def _finite(self, side: Side) -> list[float]:
        runs = self.arms[side].scores.values()
        return [score for scores in runs for score in scores if math.isfinite(score)]


def share_seeds(first: ArmScores, second: ArmScores) -> bool:
    return first.seeded and second.seeded and not set(first.present()).isdisjoint(second.present())


def _loss(score: float, sign: int) -> float:
    return sign * score if math.isfinite(score) else math.inf


def _mean(scores: list[float]) -> float:
    return scores[0] if len(set(scores)) == 1 else sum(sorted(scores)) / len(scores)


def _in_order(runs: set[str]) -> list[str]:
    """Whole numbers by size, and independent of the order of rows."""
    return sorted(runs, key=lambda run: (len(run), run))
