"""What a track's data show before anything is trained."""

from itertools import combinations

from fairtrial.experiment.plan import Setup
from fairtrial.verdict.table import DataDescription, Overlap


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
    is_fixed = leaks.same_examples(problem.test, following.test)
    return DataDescription(
        overlaps=overlaps,
        target_copies=list(dict.fromkeys(copies)),
        fixed_test_size=len(problem.test) if is_fixed else None,
    )
