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
from fairtrial.verdict.stats.permutation import Floats
from fairtrial.verdict.table import Rematch

# On one seed, the gain of a single step is often lost in the noise.
_STEPS = 2.0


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
    settings = _probed_settings(evidence, loser)
    records = {loser: _better_runs(evidence, loser, settings)}
    if records[loser] is evidence.table.arms[loser].records:
        return evidence
    shared = {key: value for key, value in settings.items() if key != "lr"}
    records[other(loser)] = _better_runs(evidence, other(loser), shared)
    scores: dict[str, Floats] = {
        side: np.array([record.test for record in runs]) for side, runs in records.items()
    }
    rematch = Rematch(other(loser), settings, scores)
    return evidence.with_table(rematches=[*evidence.table.rematches, rematch])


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


def _better_runs(evidence: Evidence, side: Side, settings: Cfg) -> Sequence[RunRecord]:
    """The arm's scored runs, with these settings if they validate better."""
    before = evidence.table.arms[side].records
    requests = [replace(run.request, cfg={**run.cfg, **settings}, repeat=0) for run in before]
    after = evidence.runs.records(side, requests)
    change = sum(new.val - old.val for new, old in zip(after, before, strict=True))
    return after if loss_sign(evidence.strategy.val_direction) * change < 0 else before
