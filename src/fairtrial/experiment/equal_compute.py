"""Trains the cheaper arm for longer, so that both arms compute as many gradients."""

import math
from collections.abc import Callable

from fairtrial.core.errors import InputError
from fairtrial.core.records import RunRequest
from fairtrial.core.space import centre_of, is_tuned
from fairtrial.core.vocabulary import BOTH, other
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.verdict.rules.work import larger_side


def with_equal_compute(runs: TrialRuns, announce: Callable[[str], None]) -> Setup:
    """The setup with the cheaper arm's length raised. One run of each arm measures its cost."""
    setup, spaces = runs.setup, runs.setup.spaces
    key, seed = setup.jobs["baseline"].length_key, setup.strategy.first_seed
    if any(key not in spaces[side] or is_tuned(spaces[side][key]) for side in BOTH):
        raise InputError(f"Equal compute sets the {key}, so both arms need a fixed number of them.")
    records = runs.run(
        [(side, RunRequest(cfg=centre_of(spaces[side]), seed=seed, alone=True)) for side in BOTH],
        essential=True,
    )
    work = [record.gradient_evaluations or record.samples or record.cfg[key] for record in records]
    if (costlier := larger_side(*work)) is None:
        return setup
    cheaper = other(costlier)
    length = round(centre_of(spaces[cheaper])[key] * max(work) / min(work), 6)
    may_be_fractional = key == "epochs" and setup.backend(cheaper).allows_fractional_epochs
    if not may_be_fractional or length.is_integer():
        length = math.ceil(length)
    announce(f"For equal compute, the {cheaper} trains for {length:,g} {key}.")
    return setup.with_space(cheaper, {key: length})
