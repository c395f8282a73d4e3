"""Runs a calibration over the chosen tracks and designs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from rich import progress as rich

from fairtrial.calibration.curves import CURVES, curve_surface
from fairtrial.calibration.measure import ALPHA, Design, measure
from fairtrial.calibration.scenarios import Scenario, scenarios_on
from fairtrial.calibration.surfaces import Surface
from fairtrial.calibration.synthetic import POOL, SURFACES, synthetic_surface
from fairtrial.core.catalogue import MODELS
from fairtrial.core.errors import InputError, unknown
from fairtrial.core.space import continuous_ranges
from fairtrial.core.vocabulary import Tuning
from fairtrial.report.console import make_console
from fairtrial.report.progress import Progress
from fairtrial.result.calibration import Calibration, Seeds
from fairtrial.verdict.stats.power import fewest_pairs

DEFAULT_SURFACES = ("sweeps", "rough", "plateau")
TRAINED_TRACKS = ("tabular", "vision", "tabular-decay")
_MOST_SEEDS = 1000


def calibrate(
    *,
    tracks: Sequence[str],
    protocols: Sequence[str],
    seeds: Sequence[str],
    budgets: Sequence[int],
    scenarios: Sequence[str],
    all_seeds: bool,
    one_score: bool,
    baseline_tuned: bool,
    replications: int,
    pool: int | None,
    model: str | None,
) -> Calibration:
    """An empty list means the default: three surfaces, every scenario, each protocol's seeds."""
    names = list(dict.fromkeys(tracks or DEFAULT_SURFACES))
    for name in names:
        if name not in (*CURVES, *SURFACES, *TRAINED_TRACKS):
            raise unknown("track to calibrate on", name, (*CURVES, *SURFACES, *TRAINED_TRACKS))
    if model is not None and model not in MODELS:
        raise unknown("model", model, MODELS)
    if model is not None and not set(names) & {"tabular", "vision"}:
        raise InputError("--model needs a track that trains, such as --track vision.")
    designs = [
        design._replace(all_seeds=all_seeds, one_score=one_score, baseline_tuned=baseline_tuned)
        for design in designs_for(protocols, seeds, budgets)
    ]
    results = []
    for name in names:
        surface = surface_named(name, model, pool)
        chosen = _scenarios(surface, scenarios)
        with _replication_bar() as bar:
            advance = partial(bar.advance, bar.add_task(name, total=replications))
            results.append(measure(surface, chosen, designs, replications, advance))
    return Calibration(replications=replications, alpha=ALPHA, tracks=results)


def designs_for(
    protocols: Sequence[str], seeds: Sequence[str], budgets: Sequence[int]
) -> list[Design]:
    known: list[Any] = ["v1", *get_args(Tuning)]
    counts: list[Seeds | None] = [*map(_seed_count, seeds)] or [None]
    limits: list[int | None] = [*budgets] or [None]
    designs = []
    for name in protocols or (["adaptive"] if budgets else known):
        if name not in known:
            raise unknown("protocol", name, known)
        if budgets and name == "v1":
            raise InputError("Protocol v1 has a fixed design, so it takes no --budget.")
        protocol = known[known.index(name)]
        designs += [Design(protocol, count, budget) for count in counts for budget in limits]
    designs = [design for design in dict.fromkeys(designs) if design != Design("v1", "auto")]
    if not designs:
        raise InputError("Protocol v1 has no automatic seeds. Give --seeds a number.")
    return designs


def _scenarios(surface: Surface, names: Sequence[str]) -> list[Scenario]:
    offered = {scenario.name: scenario for scenario in scenarios_on(surface)}
    for name in names:
        if name not in offered:
            raise unknown(f"scenario on {surface.name}:", name, offered)
    # A grid over further ranges takes thousands of runs, so those scenarios must be asked for.
    usual = [name for name, scenario in offered.items() if not continuous_ranges(scenario.own)]
    return [offered[name] for name in dict.fromkeys(names or usual)]


def _seed_count(given: str) -> Seeds:
    if given == "auto":
        return "auto"
    fewest = fewest_pairs(ALPHA)
    if not (given.isdecimal() and len(given) < 10 and fewest <= int(given) <= _MOST_SEEDS):
        raise InputError(
            f'--seeds must be "auto" or a whole number from {fewest}, the fewest that can win, '
            f"to {_MOST_SEEDS:,}; got {given!r}."
        )
    return int(given)


def surface_named(name: str, model: str | None, pool: int | None) -> Surface:
    if name in CURVES:
        return curve_surface(name)
    if name in SURFACES:
        return synthetic_surface(name, pool or POOL)
    from fairtrial.builtin.named_tracks import track
    from fairtrial.calibration import trained

    with Progress(shown=None) as progress:
        progress.announce(f"Training the table of runs for {name}, unless it is cached.")
        progress.stage(name)
        if name == "tabular-decay":
            return trained.decay_surface(track("tabular"), pool or trained.DECAY_POOL, progress)
        return trained.trained_surface(track(name), model, pool or trained.POOL, progress)


def _replication_bar() -> rich.Progress:
    console = make_console(stderr=True)
    return rich.Progress(console=console, transient=True, disable=not console.is_terminal)
