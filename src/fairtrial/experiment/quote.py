"""What a trial will cost. `check`, the progress bar and a budget's plan all quote from here."""

import math
from collections.abc import Sequence
from dataclasses import replace

from fairtrial.core.vocabulary import BOTH
from fairtrial.experiment.controls import runs_after_a_win, runs_before_search
from fairtrial.experiment.plan import Setup
from fairtrial.result.dry_run import DesignCost
from fairtrial.tuning.designs import default_tuning
from fairtrial.verdict.stats.student import FEWEST_PAIRS

# Up to this many seconds, per-seed tuning's power is worth its runs.
_WORTH_WAITING = 600


def fitted_to(setup: Setup, runs: float) -> Setup:
    """The setup with the design that fits into this many runs, controls included."""
    strategy = setup.strategy.for_budget(setup.contest_spaces, _room_to_search(setup, runs))
    return replace(setup, strategy=strategy)


def _room_to_search(setup: Setup, runs: float) -> float:
    """Each control arm and each ablation costs about what the baseline or the idea does."""
    controls = runs_before_search(setup) + runs_after_a_win(setup)
    return max(2, (runs - controls) * len(BOTH) / len(setup.jobs))


def quote(setup: Setup, seconds_a_run: float = 0.0) -> DesignCost:
    """For an idea that wins. With no run's cost, a budget of time sets no limit."""
    limit = min(
        setup.budget.runs, setup.budget.seconds / seconds_a_run if seconds_a_run else math.inf
    )
    setup = fitted_to(setup, limit)
    strategy, spaces = setup.strategy, setup.contest_spaces
    search = strategy.quote(spaces, _room_to_search(setup, limit))
    controls = runs_before_search(setup) + runs_after_a_win(setup)
    is_confirmed = setup.confirm and search.seeds >= FEWEST_PAIRS

    def in_all(runs: float) -> int:
        trial = max(2, min(limit, runs * len(setup.jobs) / len(BOTH) + controls))
        return int(trial + runs if is_confirmed else trial)

    runs, most = in_all(search.typical), search.most and in_all(search.most)
    all_seeds = strategy.all_seeds and strategy.name == "adaptive"
    is_sampled = strategy.name == "per-seed" and default_tuning(spaces) == "adaptive"
    return DesignCost(
        flags="--protocol v1"
        if setup.protocol == "v1"
        else f"--tuning {strategy.name}" + (" --all-seeds" if all_seeds else ""),
        seeds=search.seeds,
        runs=runs,
        most_runs=most,
        seconds=runs * seconds_a_run,
        calibrated=setup.protocol != "v1" and not is_sampled,
    )


def plan_sentence(setup: Setup, seconds_a_run: float) -> str:
    cost = quote(setup, seconds_a_run)
    most = "" if cost.most_runs is None else f", and at most {cost.most_runs:,}"
    return f"With {cost.flags}, a typical win takes about {cost.runs:,} runs{most}."


def recommended(costs: Sequence[DesignCost]) -> str | None:
    """The most thorough design that is quick, or else the cheapest."""
    usable = sorted((cost for cost in costs if cost.calibrated), key=lambda cost: cost.runs)
    quick = [quoted for quoted in usable if quoted.seconds <= _WORTH_WAITING]
    return next((quoted.flags for quoted in [*quick[::-1], *usable]), None)
