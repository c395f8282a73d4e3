"""Tables of real runs, trained by the engine that trains any trial."""

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from itertools import product

import numpy as np
from platformdirs import user_cache_path
from torch import Tensor, nn

from fairtrial.builtin.models import build_model
from fairtrial.calibration.scenarios import INPUT_SHIFT
from fairtrial.calibration.surfaces import ORDERS, Surface, Table
from fairtrial.core.arm import Arm
from fairtrial.core.records import Cfg, RunRequest
from fairtrial.core.space import log
from fairtrial.core.trial import Trial
from fairtrial.data.problem import Spec
from fairtrial.data.track import Track
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up
from fairtrial.experiment.runner import Runner
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.report.progress import Progress
from fairtrial.tuning.grid import Grid, Point
from fairtrial.tuning.search import search
from fairtrial.verdict.stats.permutation import Floats

POOL = 96

_BLOCK = 16
"""Seeds that are trained and cached together, so that an interrupted table is not lost."""
_SCOUTING_SEEDS = 8
_FINE_REACH, _FINE_PER_DOUBLING, _COARSE_REACH = 2, 4, 5
# A rate rescaled by a quarter starts its search here.
_LOWEST_START = -3

DECAY_POOL, _DECAY_ORDERS = 16, 3
_DECAY = log(0.005, 0.02)
_DECAY_AXES = (np.union1d(np.arange(-2, 8), np.arange(2.5, 5)), np.arange(-6.0, 7.0))
_FORMAT = 1


class _Shifted(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.inner(x - INPUT_SHIFT)
        return output


def trained_surface(track: Track, model: str | None, seeds: int, progress: Progress) -> Surface:
    """On `tabular` with its own model, a better variant is trained too."""
    name = model or str(track.model)

    def shifted(spec: Spec, cfg: Cfg) -> nn.Module:
        return _Shifted(build_model(name, spec, cfg))

    trial = Trial(track=track, baseline=Arm(model=name), idea=Arm(model=shifted))
    runs = TrialRuns(set_up(trial, CheckedOptions(device="cpu")), Runner(progress))
    steps = _lattice(runs)
    has_variant = track.name == "tabular" and name == track.model
    table, direction = (
        _table(runs, "baseline", [steps], seeds, ORDERS),
        runs.setup.criteria.direction,
    )
    variant = (
        (_table(runs, "idea", [steps], seeds, 1), table.first_order()) if has_variant else None
    )
    return Surface(
        name=track.name,
        description=(
            f"real runs of {name}: {seeds} seeds x {ORDERS} batch orders x {len(steps)} rates"
        ),
        space={"lr": runs.setup.spaces["baseline"]["lr"]},
        optimum=table.optimum(direction),
        direction=direction,
        baseline=table,
        variant=variant,
    )


def decay_surface(track: Track, seeds: int, progress: Progress) -> Surface:
    """Two dimensions: the learning rate and the weight decay, on a grid that suits `tabular`."""
    trial = Trial(track=track, baseline=Arm(space={"weight_decay": _DECAY}), idea=Arm())
    runs = TrialRuns(set_up(trial, CheckedOptions(device="cpu")), Runner(progress))
    table, (rates, decays) = (
        _table(runs, "baseline", _DECAY_AXES, seeds, _DECAY_ORDERS),
        _DECAY_AXES,
    )
    return Surface(
        name=f"{track.name}-decay",
        description=(
            f"real runs: {seeds} seeds x {_DECAY_ORDERS} batch orders x {len(rates)} rates x "
            f"{len(decays)} weight decays"
        ),
        space={key: runs.setup.spaces["baseline"][key] for key in ("lr", "weight_decay")},
        optimum=table.optimum("lower"),
        baseline=table,
    )


def _lattice(runs: TrialRuns) -> Floats:
    """The learning rates: close together near the best, and doublings apart further out."""
    grids = {"baseline": Grid(runs.setup.spaces["baseline"], shifted=False)}
    found = search(grids, range(_SCOUTING_SEEDS), runs, runs.setup.criteria.direction)
    best = found.sweeps["baseline"].best.steps[0]
    fine = np.linspace(-_FINE_REACH, _FINE_REACH, 2 * _FINE_REACH * _FINE_PER_DOUBLING + 1)
    coarse = np.arange(min(_LOWEST_START, best - _COARSE_REACH), best + _COARSE_REACH + 1)
    return np.union1d(best + fine, coarse)


def _table(runs: TrialRuns, role: str, axes: Sequence[Floats], seeds: int, orders: int) -> Table:
    space = runs.setup.spaces[role]
    grid = Grid(space, shifted=False)
    origin = (version("fairtrial"), version("torch"), space, _fingerprint(runs, role, grid))
    blocks = [range(start, min(seeds, start + _BLOCK)) for start in range(0, seeds, _BLOCK)]
    scores = [
        cached(
            (*origin, *(axis.tolist() for axis in axes), orders, block),
            (len(block), orders, *map(len, axes), 2),
            partial(_train, runs, role, grid, block, orders, axes),
        )
        for block in blocks
    ]
    return Table(axes, np.concatenate(scores))


def _fingerprint(runs: TrialRuns, role: str, grid: Grid) -> list[str]:
    """The scores of two stable runs, which change if the data, model or training does."""
    cfg = grid.cfg(Point((_LOWEST_START,) * len(grid.ranges), ()))
    records = runs.records(role, [RunRequest(cfg=cfg, seed=0, draw=draw) for draw in (0, 1)])
    return [f"{each.val:.4g} {each.test:.4g} {each.parameters}" for each in records]


def _train(
    runs: TrialRuns,
    role: str,
    grid: Grid,
    seeds: Sequence[int],
    orders: int,
    axes: Sequence[Floats],
) -> Floats:
    requests = [
        grid.request(Point(steps, (), draw), seed)
        for seed in seeds
        for draw in range(orders)
        for steps in product(*(axis.tolist() for axis in axes))
    ]
    scores = np.array([(each.val, each.test) for each in runs.records(role, requests)])
    return scores.reshape(len(seeds), orders, *map(len, axes), 2)


def cached(origin: object, shape: tuple[int, ...], make: Callable[[], Floats]) -> Floats:
    """The cache key is the `repr` of `origin`. A damaged file is recomputed."""
    digest = hashlib.blake2b(repr(origin).encode(), digest_size=16).hexdigest()
    path = user_cache_path("fairtrial") / f"calibration-{_FORMAT}" / f"{digest}.npz"
    with (
        contextlib.suppress(OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile),
        path.open("rb") as file,
        np.load(file, allow_pickle=False) as kept,
    ):
        scores: Floats = kept["scores"]
        if scores.shape == shape and scores.dtype == np.float64:
            return scores
    scores = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(unfinished, scores=scores)
        unfinished.replace(path)
    return scores
