"""The strategies by name, and which one a trial gets."""

from fairtrial.core.space import tuned_keys
from fairtrial.tuning.adaptive import Adaptive
from fairtrial.tuning.per_seed import PerSeed
from fairtrial.tuning.strategy import Spaces, Strategy
from fairtrial.tuning.v1 import FixedGrid

STRATEGIES: dict[str, type[Strategy]] = {
    "per-seed": PerSeed,
    "adaptive": Adaptive,
    "fixed-grid": FixedGrid,
}
# A grid over more hyperparameters than this costs too much to be the default.
_MOST_FOR_A_GRID = 2


def default_tuning(spaces: Spaces) -> str:
    keys = {key for space in spaces.values() for key in tuned_keys(space)}
    return "adaptive" if len(keys) > _MOST_FOR_A_GRID else "per-seed"
