"""The run options that a ledger sets, and those that it refuses."""

from dataclasses import replace
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.experiment.ledger.folder import open_ledger
from fairtrial.experiment.options import CheckedOptions
from fairtrial.result.ledger import Terms
from fairtrial.verdict.stats.power import fewest_pairs

DEFAULT_SEEDS = 10


def on_ledgers_terms(options: CheckedOptions) -> CheckedOptions:
    """The first attempt sets the terms. A later one may repeat them, or leave them out."""
    assert options.ledger is not None
    _refuse_other_designs(options)
    seeds = options.seeds or max(DEFAULT_SEEDS, fewest_pairs(options.alpha))
    asked = Terms(
        alpha=options.alpha,
        tuning=options.tuning or "adaptive",
        seeds=int(seeds),
        first_seed=options.first_seed,
    )
    terms, defaults = open_ledger(Path(options.ledger), asked).terms, CheckedOptions()
    for name, value in terms:
        if getattr(options, name) not in (value, getattr(defaults, name)):
            raise InputError(
                f"Every attempt in the ledger {options.ledger} runs with {name}={value}, so that "
                f"none gets a second chance. Leave out {name}={getattr(options, name)}."
            )
    return replace(options, **dict(terms), store=options.store or options.ledger, confirm=False)


def _refuse_other_designs(options: CheckedOptions) -> None:
    refused = {
        "protocol v1": options.protocol == "v1",
        "a budget": options.budget is not None,
        "automatic seeds": options.seeds == "auto",
        "--fresh": options.fresh,
        "--keep-runs": options.keep_runs,
    }
    if name := next((name for name, is_given in refused.items() if is_given), None):
        raise InputError(
            f"A ledger cannot be used with {name}: it needs one calibrated design for all attempts."
        )
    if not 0 < options.alpha < 0.5:
        raise InputError(f"alpha must lie between 0 and 0.5, got {options.alpha!r}.")
    if isinstance(options.seeds, int) and options.seeds < fewest_pairs(options.alpha):
        raise InputError(f"A ledger needs {fewest_pairs(options.alpha)} seeds or more for a win.")
