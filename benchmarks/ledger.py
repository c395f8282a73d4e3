"""Simulates nights of 100 attempts, under a ledger and by keeping whichever run is ahead.

    python benchmarks/ledger.py [--sequences 200]

Five attempts in each night gain, two of them only at twice or half the learning rate where that is
tuned. The rest change nothing but the noise. A kept change is merged. The runs go through the
product's own screen, tuning, test and thresholds, and each win is charged four runs of controls.
"""

import argparse
import math
import random
from functools import cache
from statistics import mean, median

import fairtrial as ft
from fairtrial.calibration.measure import Lookup
from fairtrial.experiment.ledger import entry
from fairtrial.experiment.ledger.terms import DEFAULT_SEEDS
from fairtrial.result.ledger import Ledger, Terms
from fairtrial.tuning.adaptive import Adaptive
from fairtrial.tuning.screen import screen
from fairtrial.tuning.strategy import tune_and_compare
from fairtrial.verdict.criteria import Criteria

TRUE_GAINS, SHIFTING, CONTROLS = 5, 2, 4
# In standard deviations of a run: the first score, and what twice or half the best rate costs.
LEVEL, CURVATURE = 1000.0, 2.0


class Night:
    """No luck is shared between arms, so pairing gains nothing."""

    def __init__(self, number, gain, attempts=100):
        self.rng, self.gain, self.count = random.Random(number), gain, attempts
        self.true = self.rng.sample(range(1, attempts + 1), TRUE_GAINS)
        self.versions, self.kept, self.champion, self.attempt = {0: (LEVEL, 0.02)}, [], 0, 0
        self.run = cache(self._run)  # the store

    def _run(self, version, lr, seed):
        level, best_rate = self.versions[version]
        level += CURVATURE * math.log2(lr / best_rate) ** 2 if lr else 0
        luck = self.rng.gauss(0, 0.9)  # of training; the rest is that of each split
        return [level + luck + self.rng.gauss(0, math.sqrt(1 - 0.9**2)) for _ in range(2)]

    def scores(self, role, cfg, seed, draw):
        return self.run(self.attempt if role == "idea" else self.champion, cfg.get("lr"), seed)

    def attempts(self):
        while self.attempt < self.count:
            self.attempt += 1
            level, rate = self.versions[self.champion]
            shift = self.rng.choice([0.5, 2]) if self.attempt in self.true[:SHIFTING] else 1
            gain = self.gain * (self.attempt in self.true)
            self.versions[self.attempt] = level - gain, rate * shift
            yield self.attempt

    def keep(self):
        self.kept.append(self.attempt)
        self.champion = self.attempt


def with_ledger(night, space, margin=None):
    ledger = Ledger(terms=Terms(alpha=0.05, tuning="adaptive", seeds=DEFAULT_SEEDS, first_seed=0))
    criteria = Criteria(direction="lower", margin=margin and margin / LEVEL)
    strategy = Adaptive(name="adaptive", criteria=criteria, val_direction="lower")
    spaces, deviations = {"baseline": space, "idea": space}, []
    for _ in night.attempts():
        known = median(deviations[-15:]) if len(deviations) >= 3 else None
        offset = night.rng.randrange(8)
        table, survives, deviation = screen(strategy, spaces, Lookup(night), offset, known)
        if survives:
            digest = entry.scores_digest(table)
            ledger = entry.with_confirmation(ledger, digest)
            fresh = entry.fresh_strategy(strategy, entry.confirmation_of(ledger, digest))
            judgement = tune_and_compare(fresh, spaces, Lookup(night))
            deviation = judgement.difference.error * len(judgement.difference.idea) ** 0.5
            ledger = entry.with_outcome(ledger, digest, won=judgement.outcome == "better")
            if judgement.outcome == "better":
                night.keep()
        deviations += filter(None, [deviation])
    return night.run.cache_info().currsize + CONTROLS * len(night.kept)


def by_single_runs(night):
    for number in night.attempts():
        if night.run(number, None, 0)[1] < night.run(night.champion, None, 0)[1]:
            night.keep()
    return night.run.cache_info().currsize


RATES = {"lr": ft.log(0.01, 0.04)}
ROWS = [
    ("keep the run that is ahead", 5, by_single_runs),
    ("keep the run that is ahead", 2, by_single_runs),
    ("ledger, nothing to tune", 5, lambda night: with_ledger(night, {})),
    ("ledger, nothing to tune, a margin of 1", 2, lambda night: with_ledger(night, {}, 1.0)),
    ("ledger, nothing to tune, a margin of 0.6", 2, lambda night: with_ledger(night, {}, 0.6)),
    ("ledger, the learning rate tuned", 5, lambda night: with_ledger(night, RATES)),
]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sequences", type=int, default=200)
    parser.add_argument("--attempts", type=int, default=100)
    options = parser.parse_args()
    print("| | gain | kept changes that are false | true gains kept | runs |\n" + "|---" * 5 + "|")
    for name, gain, way in ROWS:
        nights = [Night(number, gain, options.attempts) for number in range(options.sequences)]
        runs = mean(map(way, nights))
        kept = sum(len(night.kept) for night in nights)
        true = sum(len({*night.true} & {*night.kept}) for night in nights)
        false, found = (kept - true) / max(1, kept), true / (TRUE_GAINS * len(nights))
        print(f"| {name} | {gain} | {false:.1%} of {kept:,} | {found:.1%} | {runs:,.0f} |")
