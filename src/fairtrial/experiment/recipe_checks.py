"""The recipe stage: a verdict on the standard recipe must not rest on its untuned settings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairtrial.core.records import Cfg, RunRecord
from fairtrial.core.space import centre_of
from fairtrial.core.vocabulary import Side, loss_sign, other
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.plan import STANDARD_RECIPE
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.tuning.climb import Climb
from fairtrial.verdict.assess import WINS
from fairtrial.verdict.rules.scores import rematched
from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.table import Rematch

# On one seed, the gain of a single step is often lost in the noise.
_STEPS = 2.0
_REMATCH_SEEDS = 8


def with_recipe_checks(evidence: Evidence) -> Evidence:
    setup, outcome = evidence.setup, evidence.judgement.outcome
    if setup.recipe is None:
        return evidence
    needs_own_settings = {"optimizer", "model"} & set(setup.changed_parts)
    try:
        if outcome in WINS and STANDARD_RECIPE in setup.jobs:
            evidence = _against_the_standard(evidence)
        is_tuned = setup.strategy.baseline_tuned
        if evidence.judgement.outcome in WINS and not is_tuned:
            return _after_probing(evidence, "baseline")
        if outcome == "worse" and needs_own_settings and not setup.is_attempt:
            return _after_probing(evidence, "idea")
    except BudgetSpent:
        loser = "idea" if outcome == "worse" else "baseline"
        return evidence.with_table(unprobed=loser)
    return evidence


def _against_the_standard(evidence: Evidence) -> Evidence:
    setup, table = evidence.setup, evidence.table
    space = setup.spaces[STANDARD_RECIPE]
    space = centre_of(space) if setup.recipe == "tuned" else space
    standard = evidence.strategy.tune_alone(
        STANDARD_RECIPE, space, table.seeds or (), evidence.runs
    )
    rematch = Rematch("idea", None, {"baseline": standard.scores, "idea": table.idea.scores})
    return evidence.with_table(rematches=[rematch])


def _after_probing(evidence: Evidence, loser: Side) -> Evidence:
    """Step each ordinary setting of the loser. If that helps, offer both arms the new values."""
    table, winner, settings = evidence.table, other(loser), _probed_settings(evidence, loser)
    if _better_runs(evidence, loser, settings, 0) is None:
        return evidence
    offers = {loser: settings, winner: {key: settings[key] for key in settings.keys() - {"lr"}}}
    # A trial that stopped on three seeds may need more to show the smaller lead that is left.
    for extra in sorted({0, max(0, _REMATCH_SEEDS - len(table.idea.records))}):
        scores: dict[str, Floats] = {}
        for side, offer in offers.items():
            runs = _better_runs(evidence, side, offer, extra) or _runs(evidence, side, {}, extra)
            scores[side] = np.array([record.test for record in runs])
        again = rematched(table, scores, evidence.strategy.criteria)
        if again.leader or again.ahead == loser:
            break
    return evidence.with_table(rematches=[*table.rematches, Rematch(winner, settings, scores)])


def _probed_settings(evidence: Evidence, side: Side) -> Cfg:
    from fairtrial.data.recipe import SETTINGS, SHARES, range_around

    arm, strategy = evidence.table.arms[side], evidence.strategy
    ranges = {
        key: range_around(key, value)
        for key, value in arm.cfg.items()
        if key in SETTINGS and key not in (arm.unread or ())
        if isinstance(value, int | float) and 0 < value < (1 if key in SHARES else np.inf)
    }
    evidence.runs.runner.progress.stage("Probing the recipe")
    directions = strategy.val_direction, strategy.criteria.direction
    climb = Climb(side, {**arm.cfg, **ranges}, {}, evidence.runs, *directions)
    seeds = [strategy.first_tuning_seed]
    # The learning rate comes first, and its best value moves with the others.
    for axis in [*climb.axes[1:], *climb.axes[:1]]:
        climb.probe(axis, seeds, _STEPS)
    return {key: climb.cfg()[key] for key in ranges}


def _better_runs(
    evidence: Evidence, side: Side, settings: Cfg, extra: int
) -> Sequence[RunRecord] | None:
    """The arm's runs with these settings, if they validate better."""
    before, after = (_runs(evidence, side, changes, extra) for changes in ({}, settings))
    change = sum(new.val - old.val for new, old in zip(after, before, strict=True))
    return after if loss_sign(evidence.strategy.val_direction) * change < 0 else None


def _runs(evidence: Evidence, side: Side, settings: Cfg, extra: int) -> Sequence[RunRecord]:
    """The arm's scored runs with these settings, and `extra` more on the next seeds."""
    scored = [run.request for run in evidence.table.arms[side].records]
    scored += [replace(scored[-1], seed=scored[-1].seed + more + 1) for more in range(extra)]
    requests = [replace(request, cfg={**request.cfg, **settings}, repeat=0) for request in scored]
    return evidence.runs.records(side, requests)
