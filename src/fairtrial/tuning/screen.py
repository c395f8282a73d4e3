"""A ledger's screen: a few runs against the champion's stored ones, to drop most attempts cheaply.

It decides no win. A survivor is tested on fresh seeds, so a mistake here can only cost power.
"""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import Cfg, RunRecord, RunRequest
from fairtrial.core.space import Space, centre_of, is_tuned
from fairtrial.core.vocabulary import loss_sign
from fairtrial.tuning.adaptive import Adaptive
from fairtrial.tuning.axes import variants_of
from fairtrial.tuning.climb import Climb
from fairtrial.tuning.strategy import Spaces, Strategy, Trainer
from fairtrial.verdict.table import ArmRuns, MatchedRuns, RunTable

STORED_SEEDS, MOST_RUNS = 8, 4
# A first run that trails by this many deviations may only need another learning rate.
_TRAILING = 1.5


class Screened(NamedTuple):
    table: RunTable
    survives: bool
    deviation: float | None
    """Of its paired differences, if it had several."""


def screen(
    strategy: Strategy, spaces: Spaces, trainer: Trainer, offset: int, deviation: float | None
) -> Screened:
    """`offset` picks the first of the stored seeds. `deviation` is that of earlier attempts."""
    criteria, spaces = strategy.criteria, strategy.searched(spaces)
    seeds = [strategy.first_seed + (offset + n) % STORED_SEEDS for n in range(STORED_SEEDS)]
    champion = Adaptive(**vars(strategy)).tune_alone("baseline", spaces["baseline"], seeds, trainer)
    finished = [run.test for run in champion.records if run.status == "finished"] or [0.0]
    # Until an attempt has shown the noise of a pair, the champion's own spread bounds it.
    noise = deviation or math.sqrt(2) * (stdev(finished) if len(finished) > 1 else 0.0)
    bar = screening_bar(criteria.margin_for(fmean(finished)), criteria.goal, deviation)
    shared = {key: value for key, value in champion.cfg.items() if _is_shared(key, spaces)}
    cfg: Cfg = {**centre_of(spaces["idea"]), **shared}

    def run(theirs: RunRecord) -> tuple[RunRecord, float]:
        (own,) = trainer.run([("idea", RunRequest(cfg=cfg, seed=theirs.seed))])
        lead = loss_sign(criteria.direction) * (theirs.test - own.test)
        return own, -math.inf if own.status == "diverged" else np.nan_to_num(lead, nan=noise)

    records, leads = list[RunRecord](), list[float]()
    for theirs in champion.records[:MOST_RUNS]:
        own, lead = run(theirs)
        if not records and lead < -_TRAILING * noise:
            cfg = _with_best_rate(cfg, spaces["idea"], theirs.seed, trainer, strategy)
            own, lead = run(theirs)
        records.append(own)
        leads.append(lead)
        # One tie may be chance. The first attempts run on, to measure the noise.
        is_tied = leads == [0.0]
        if fmean(leads) <= (bar if deviation else min(bar, 0) - 2 * noise) and not is_tied:
            break
    table = _table(champion, records, spaces["idea"], noise)
    is_measured = len(leads) > 2 and all(map(math.isfinite, leads))
    own_deviation = (stdev(leads) or None) if is_measured else None
    if deviation is None and not criteria.margin:
        bar = own_deviation or 0.0
    return Screened(table, len(leads) == MOST_RUNS and fmean(leads) > bar, own_deviation)


def screening_bar(margin: float, goal: str, deviation: float | None) -> float:
    """The mean lead that an attempt must keep."""
    if goal == "no-worse":
        return -margin
    return margin / 2 if margin else deviation or 0.0


def _is_shared(key: str, spaces: Spaces) -> bool:
    return is_tuned(spaces["idea"].get(key)) and spaces["idea"][key] == spaces["baseline"][key]


def _with_best_rate(cfg: Cfg, space: Space, seed: int, trainer: Trainer, strategy: Strategy) -> Cfg:
    if (key := learning_rate_key(space)) is None or not is_tuned(space[key]):
        return cfg
    rates = variants_of({**cfg, key: space[key]})[0]
    climb = Climb("idea", rates, cfg, trainer, strategy.val_direction, strategy.criteria.direction)
    moved = [climb.probe(axis, [seed], 1.0) for axis in climb.axes]
    return climb.trained_best if any(moved) else cfg


def _table(champion: ArmRuns, records: Sequence[RunRecord], space: Space, noise: float) -> RunTable:
    runs = {"baseline": champion.records[: len(records)], "idea": records}
    arms = {
        role: ArmRuns(
            scores=np.array([record.test for record in own]),
            records=own,
            space=space if role == "idea" else champion.space,
            cfg=own[0].cfg,
        )
        for role, own in runs.items()
    }
    return RunTable(
        arms=arms,
        seeds=[record.seed for record in records],
        tuning="screen",
        alpha_share=0.0,
        is_sequential=True,
        can_show_equivalence=False,
        known_deviation=noise,
        switched_on=[MatchedRuns([a], [b]) for a, b in zip(*runs.values(), strict=True)],
    )
