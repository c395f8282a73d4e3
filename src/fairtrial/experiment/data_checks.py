"""What a track's data show before anything is trained."""

from collections.abc import Mapping
from contextlib import suppress
from inspect import isfunction
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from fairtrial.experiment.plan import Setup
from fairtrial.verdict.table import DataDescription, Overlap

if TYPE_CHECKING:
    from fairtrial.data.splits import FixedSplit


def describe_data(setup: Setup, seed: int) -> DataDescription:
    """From one seed's splits, and the next seed's test set. Empty where there is no track."""
    if setup.track is None:
        return DataDescription()
    from fairtrial.data import leaks
    from fairtrial.data.problem import problem_for
    from fairtrial.data.splits import Stream

    problem, following = (problem_for(setup.track, data_seed) for data_seed in (seed, seed + 1))
    splits = {"training": problem.sources["train"], "validation": problem.val, "test": problem.test}
    fixed = {name: split for name, split in splits.items() if not isinstance(split, Stream)}
    overlaps = [
        Overlap(first, second, shared, len(fixed[second]))
        for first, second in combinations(fixed, 2)
        if (shared := leaks.shared_examples(fixed[first], fixed[second]))
    ]
    columns = []
    # With its own loss and metric, a track's targets may be something else, such as rewards.
    if isinstance(setup.track.loss, str) or isinstance(setup.track.metric, str):
        columns = leaks.copies_of_target(next(iter(fixed.values())), problem.objective.classifies)
    names = getattr(setup.track.data, "input_names", None)
    copies = [repr(names[column]) if names else str(column) for column in columns]
    is_fixed = problem.test_digest == following.test_digest != ""
    return DataDescription(
        overlaps=overlaps,
        target_copies=list(dict.fromkeys(copies)),
        fixed_test_size=len(problem.test) if is_fixed else None,
        reached_split=_reached_split(setup, fixed),
        is_written_beside_idea=_is_written_beside_idea(setup),
    )


def _reached_split(setup: Setup, splits: Mapping[str, "FixedSplit"]) -> str | None:
    from torch import Tensor, strided

    from fairtrial.data.leaks import holds_examples_of
    from fairtrial.training.fingerprint import Unreadable
    from fairtrial.training.outside_state import OutsideState

    if "training" not in splits:
        return None
    idea, arrays = setup.jobs["idea"].arm, list[Tensor | np.ndarray]()
    own = [getattr(idea, part) for part in setup.changed_parts]
    for code in [*own, *((idea.space or {})[key] for key in setup.changed_keys)]:
        with suppress(Unreadable):
            for each in OutsideState({"idea": code}).objects:
                if isinstance(each, np.ndarray) or (
                    type(each) is Tensor and each.layout == strided
                ):
                    arrays.append(each)
    for name in ("test", "validation"):
        if any(holds_examples_of(array, splits[name], splits["training"]) for array in arrays):
            return name
    return None


def _is_written_beside_idea(setup: Setup) -> bool:
    """Whether one module of the user's has the idea's code and a function that makes the data."""
    idea, data = setup.jobs["idea"].arm, setup.track and setup.track.data
    code = [getattr(idea, part) for part in setup.changed_parts]
    modules = {getattr(part, "__module__", None) for part in code}
    is_users = isfunction(data) and not str(data.__module__).startswith("fairtrial.")
    return is_users and data.__module__ in modules
