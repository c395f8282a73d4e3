"""What a ledger's first attempt fixes for all the rest: the design, and the task."""

import os
from dataclasses import replace
from pathlib import Path

from fairtrial.core.arm import LOOP_PARTS, Output
from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH
from fairtrial.experiment.bench_report import name_of
from fairtrial.experiment.ledger.folder import open_ledger
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import Setup
from fairtrial.result.ledger import Ledger, Terms
from fairtrial.training.backend import Job
from fairtrial.training.inputs.states import text_hash
from fairtrial.verdict.stats.power import fewest_pairs

DEFAULT_SEEDS = 12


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
        margin=options.margin,
    )
    terms, defaults = open_ledger(Path(options.ledger), asked).terms, CheckedOptions()
    fixed = terms.model_dump(exclude={"task"}, exclude_none=True)
    for name, value in fixed.items():
        if getattr(options, name) not in (value, getattr(defaults, name)):
            raise InputError(
                f"Every attempt in the ledger {options.ledger} runs with {name}={value}, so that "
                f"none gets a second chance. Leave out {name}={getattr(options, name)}."
            )
    # Retraining a stored run would double a screen's cost, and no win rests on stored scores.
    store = options.store or options.ledger
    return replace(options, **fixed, store=store, trust_store=True, confirm=False)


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


def with_task(ledger: Ledger, setup: Setup) -> Ledger:
    """The ledger with this trial's task. Raises `InputError` if it has another."""
    task, terms = _task_of(setup), ledger.terms
    # An attempt that failed, as for a misspelt metric, fixes nothing.
    is_fixed = terms.task and any(attempt.report and attempt.arms for attempt in ledger.attempts)
    for name, value in (terms.task or {}).items() if is_fixed else ():
        if task.get(name) != value:
            raise InputError(
                f"This ledger's {name} is {value}, but this trial's is {task.get(name)}. A "
                "champion belongs to one task, so give another task a ledger of its own."
            )
    earlier = [attempt for attempt in ledger.attempts if attempt.arms and not attempt.is_retest]
    if any(attempt.report for attempt in earlier):
        known = {(attempt.arms or {})["baseline"] for attempt in earlier if attempt.report}
        known |= {(attempt.arms or {})["idea"] for attempt in earlier if attempt.is_kept}
        if arms_of(setup)["baseline"] not in known:
            raise InputError(
                "This trial's baseline is neither the ledger's first, nor an attempt that won, so "
                "a gain over it would say nothing about the champion. Compare with the champion "
                "as it won, or start a ledger in another folder."
            )
    margin = setup.criteria.margin if terms.margin is None else terms.margin
    if setup.criteria.margin not in (None, margin):
        raise InputError(f"Every attempt in this ledger has the margin {margin}.")
    return ledger.model_copy(
        update={"terms": terms.model_copy(update={"task": task, "margin": margin})}
    )


def arms_of(setup: Setup) -> dict[str, str]:
    return {side: _identity(setup.jobs[side]) for side in BOTH}


def _identity(job: Job) -> str:
    if job.arm.command:
        content = job.checkout and job.checkout.content
        return text_hash([content, [os.fspath(part) for part in job.arm.command]])[:12]
    parts = (getattr(job.arm, part) for part in ("train", *LOOP_PARTS))
    return " ".join(name_of(part) for part in parts if part)


def _task_of(setup: Setup) -> dict[str, str]:
    arm, criteria, track = setup.jobs["baseline"].arm, setup.criteria, setup.track
    output = arm.output or Output()
    options = getattr(track, "options", None) or ""
    return {
        "track": f"{track.name} {options}".strip() if track else "none",
        "metric": track.metric_name if track else f"{output.val} and {output.test}, {output.pick}",
        "direction": criteria.direction,
        "list of protected paths": str(sorted(map(str, setup.trial.protect))),
        "equal work": "unchecked" if "unequal_budget" in criteria.allow else criteria.equal,
        "protection": "off" if "protected_path" in criteria.allow else "on",
    }
