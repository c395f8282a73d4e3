"""Simulates nights of 100 attempts, under a ledger and by keeping whichever run is ahead.

    python benchmarks/ledger.py [--sequences 200]

Five attempts in each sequence gain two standard deviations of a run's score, and the rest nothing.
A kept change is merged. The ledger's runs go through the product's own tuning, test and thresholds.
The runs are counted without the controls.
"""

import argparse
import math
import random
from functools import lru_cache
from statistics import mean

import fairtrial as ft
from fairtrial.calibration.measure import Lookup
from fairtrial.experiment.ledger import entry
from fairtrial.experiment.ledger.entry import DEFAULT_SEEDS
from fairtrial.result.ledger import Ledger, Terms
from fairtrial.tuning.adaptive import Adaptive
from fairtrial.tuning.strategy import tune_and_compare
from fairtrial.verdict.criteria import Criteria

ATTEMPTS, TRUE_GAINS, GAIN, ALPHA = 100, 5, 2.0, 0.05
# In standard deviations: what a learning rate twice or half the best one costs.
CURVATURE = 2.0


class Night:
    """Scores in standard deviations. No luck is shared between arms, so pairing gains nothing."""

    def __init__(self, number):
        self.rng = random.Random(number)
        self.true = set(self.rng.sample(range(1, ATTEMPTS + 1), TRUE_GAINS))
        self.levels, self.kept, self.champion, self.attempt = {0: 0.0}, [], 0, 0
        self.run = lru_cache(maxsize=None)(self._run)  # the store

    def _run(self, version, lr, seed):
        level = self.levels[version] + CURVATURE * math.log2(lr / 0.02) ** 2
        luck = self.rng.gauss(0, 0.9)  # of training; the rest is that of each split
        return [level + luck + self.rng.gauss(0, math.sqrt(1 - 0.9**2)) for _ in range(2)]

    def scores(self, role, cfg, seed, draw):
        return self.run(
            self.attempt if role == "idea" else self.champion, cfg.get("lr", 0.02), seed
        )

    def attempts(self):
        for number in range(1, ATTEMPTS + 1):
            self.levels[number] = self.levels[self.champion] - GAIN * (number in self.true)
            self.attempt = number
            yield number

    def keep(self, number):
        self.kept.append(number)
        self.champion = number


def judge(night, space, seeds, first_seed, alpha):
    strategy = Adaptive(
        name="adaptive",
        criteria=Criteria(direction="lower", alpha=alpha),
        val_direction="lower",
        seeds=seeds,
        first_seed=first_seed,
    )
    return tune_and_compare(strategy, {"baseline": space, "idea": space}, Lookup(night))


def with_ledger(night, space, seeds):
    ledger = Ledger(terms=Terms(alpha=ALPHA, tuning="adaptive", seeds=seeds, first_seed=0))
    for number in night.attempts():
        first = judge(night, space, seeds, 0, ALPHA)
        if first.outcome != "better":
            continue
        digest = entry.scores_digest(first.table)
        ledger = entry.with_confirmation(ledger, digest)
        fresh = entry.confirmation_of(ledger, digest)
        won = (
            judge(night, space, fresh.seeds, fresh.first_seed, fresh.threshold).outcome == "better"
        )
        ledger = entry.with_outcome(ledger, digest, won=won)
        if won:
            night.keep(number)
    return night.run.cache_info().currsize


def by_single_runs(night):
    for number in night.attempts():
        if night.run(number, 0.02, 0)[1] < night.run(night.champion, 0.02, 0)[1]:
            night.keep(number)
    return night.run.cache_info().currsize


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sequences", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=DEFAULT_SEEDS)
    options = parser.parse_args()
    ways = {
        "keep the run that is ahead": by_single_runs,
        "ledger, as configured": lambda it: with_ledger(it, {}, options.seeds),
        "ledger, learning rate tuned": lambda it: with_ledger(
            it, {"lr": ft.log(0.01, 0.04)}, options.seeds
        ),
    }
    print("| | kept changes that are false | true gains kept | runs |\n|---|---|---|---|")
    for name, way in ways.items():
        nights = [Night(number) for number in range(options.sequences)]
        runs = mean(map(way, nights))
        kept, true = (
            sum(len(it.kept) for it in nights),
            sum(len(it.true & {*it.kept}) for it in nights),
        )
        found = true / (TRUE_GAINS * len(nights))
        false = (kept - true) / max(1, kept)
        print(f"| {name} | {false:.1%} of {kept:,} | {found:.1%} | {runs:,.0f} |", flush=True)
