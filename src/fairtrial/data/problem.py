"""One seed's data, checked and ready to train on."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, proxy

import torch
from torch import Tensor

from fairtrial.core.errors import InputError, user_code
from fairtrial.core.seeding import globals_seeded, stream_seed
from fairtrial.data.arrays import as_batch
from fairtrial.data.batches import IGNORED, Batch, tensors_in
from fairtrial.data.datasets import DatasetSplit
from fairtrial.data.leaks import sample_digest
from fairtrial.data.metrics import METRICS
from fairtrial.data.objective import Objective, Predicted, score, shaped_targets
from fairtrial.data.splits import FixedSplit, Split, Stream, TensorSplit, as_split
from fairtrial.data.text import TextSplit
from fairtrial.data.track import Track

_SPLITS = ("train", "val", "test")
_STREAM_SAMPLE = 1024
# Small examples are evaluated many at a time, up to this many inputs or outputs.
_EVALUATION_VALUES = 1 << 18
_MOST_BYTES = 1 << 30
_MOST_SEEDS = 256


@dataclass(frozen=True)
class Spec:
    """What a model must fit."""

    input_shape: tuple[int, ...]
    """Of one example. It is empty where the input is not one tensor."""
    output_size: int


@dataclass(frozen=True)
class Problem:
    spec: Spec
    objective: Objective
    sources: Mapping[str, Split]
    """`train`, and whatever else the track offers to `run.take`."""
    val: FixedSplit
    test: FixedSplit
    constant: Tensor | None
    """The output of a constant predictor fitted on the training targets."""
    evaluation_batch: int
    """How many examples surely fit in memory at once; 1 where their size is unknown."""

    @property
    def is_plain(self) -> bool:
        """Whether an input is one tensor of a fixed shape, which the model takes as it is."""
        track = self.objective.track
        return bool(self.spec.input_shape) and track.collate is None and track.forward is None

    def batches(self, split: FixedSplit, batch_size: int, seed: int) -> Iterator[Batch]:
        """A split's examples in order, for evaluation."""
        size, objective = max(batch_size, self.evaluation_batch), self.objective
        for start in range(0, len(split), size):
            rows = torch.arange(start, min(start + size, len(split)))
            if not isinstance(split, DatasetSplit):
                yield split.fetch(rows)
                continue
            with globals_seeded(stream_seed(seed, "evaluation", start)):
                x, y = split.fetch(rows)
            yield Batch(x, shaped_targets(y, objective.classifies, objective.track))

    @cached_property
    def test_digest(self) -> str:
        return sample_digest(self.test)

    @cached_property
    def constant_test(self) -> float | None:
        if (constant := self.constant) is None:
            return None
        objective, labels = self.objective, self.test.y
        rows = max(1, _EVALUATION_VALUES // (labels[0].numel() * self.spec.output_size))
        batches = (
            Predicted(
                constant.expand(*(y.shape if objective.classifies else [len(y)]), *constant.shape),
                y,
            )
            for y in labels.split(rows)
        )
        try:
            (value,) = score(objective, objective.track.main_metric, batches).values()
        except (RuntimeError, ValueError):  # a metric of the user's may have no value here
            return None
        return value if math.isfinite(value) else None

    @cached_property
    def val_spread(self) -> Tensor:
        return self.val.y.std(0).mean()

    @property
    def bytes_held(self) -> int:
        splits = [*self.sources.values(), self.val, self.test]
        held = [(split.x, split.y) for split in splits if isinstance(split, TensorSplit)]
        held += [(split.starts, split.y) for split in splits if isinstance(split, TextSplit)]
        return sum(tensor.nbytes for tensor in tensors_in(held))


def load_problem(track: Track, seed: int) -> Problem:
    with globals_seeded(stream_seed(seed, "data")):
        with user_code(f"The data function of track {track.name!r}, on seed {seed},"):
            given = _named(track.data(seed), track)
        splits = {name: as_split(data, name, track.collate) for name, data in given.items()}
        val, test = splits.pop("val"), splits.pop("test")
        if isinstance(val, Stream) or isinstance(test, Stream):
            raise InputError("The val and test data must be fixed examples, not a Stream.")
        _require_same_shift({"train": splits["train"], "val": val, "test": test})
        sample = _training_sample(splits["train"], seed)
        first_val, first_test = (split.fetch(torch.arange(1)) for split in (val, test))
    shape = _input_shape(track, {"train": sample.x, "val": first_val.x, "test": first_test.x})

    classifies = _classifies(track, sample.y)
    targets = shaped_targets(sample.y, classifies, track)
    val, test = (replace(part, y=shaped_targets(part.y, classifies, track)) for part in (val, test))
    size = _output_size(track, classifies, [targets, val.y, test.y])
    objective = Objective(track, size, classifies, *_scaling(track, classifies, targets))
    values = max(math.prod(shape), first_val.y.numel() * (size if classifies else 1))
    at_once = max(1, _EVALUATION_VALUES // values) if shape and track.collate is None else 1
    constant = _constant(track, classifies, targets, size)
    return Problem(Spec(shape, size), objective, splits, val, test, constant, at_once)


def _named(given: Any, track: Track) -> Mapping[str, Any]:
    if isinstance(given, tuple | list) and len(given) == len(_SPLITS):
        return dict(zip(_SPLITS, given, strict=True))
    if isinstance(given, Mapping) and set(_SPLITS) <= set(given):
        return given
    raise InputError(
        f"The data function of track {track.name!r} must return (train, val, test), or a dict "
        "with those keys. Validation data choose a configuration; test data only score it."
    )


def _require_same_shift(splits: Mapping[str, Split]) -> None:
    shifted = [name for name, split in splits.items() if getattr(split, "is_shifted", False)]
    if shifted and (others := [name for name in splits if name not in shifted]):
        raise InputError(
            f"The labels of the {' and '.join(shifted)} data equal input_ids, so they are shifted "
            f"by one, but those of the {' and '.join(others)} data are not. Give every split the "
            "next tokens as its labels."
        )


def _input_shape(track: Track, inputs: Mapping[str, Any]) -> tuple[int, ...]:
    x = inputs["train"]
    if track.forward is None and not (tensors_in(x) or hasattr(x, "to")):
        raise InputError(
            f"The inputs of track {track.name!r} hold no tensor, but {x!r:.60}. Make tensors of "
            "them with collate=, as a tokenizer does, or pass them to the model with forward=."
        )
    shapes = {
        name: tuple(x.shape[1:]) if isinstance(x, Tensor) else () for name, x in inputs.items()
    }
    if len(set(shapes.values())) > 1 and track.collate is None:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"The splits' inputs differ in shape: {listed}.")
    return shapes["train"]


def _training_sample(split: Split, seed: int) -> Batch:
    """At least one input, and enough targets to describe them all."""
    if isinstance(split, Stream):
        rng = torch.Generator().manual_seed(stream_seed(seed, "sample"))
        with user_code("The Stream's draw"):
            return as_batch(*split.draw(_STREAM_SAMPLE, rng), "train")
    return Batch(split.fetch(torch.arange(1)).x, split.y)


def _classifies(track: Track, targets: Tensor) -> bool:
    names = [
        named for named in (track.loss, *track.named_metrics.values()) if isinstance(named, str)
    ]
    classifies = METRICS[names[0]].classifies if names else not targets.is_floating_point()
    for name in names:
        # The cross-entropy also takes probabilities as targets.
        if METRICS[name].classifies != classifies and name != "cross_entropy":
            kinds = ("numbers", "classes") if classifies else ("classes", "numbers")
            raise InputError(
                f"{name} is for {kinds[0]}, but the track's {names[0]} is for {kinds[1]}."
            )
    return classifies


def _output_size(track: Track, classifies: bool, targets: list[Tensor]) -> int:
    if not all(part.numel() for part in targets):
        raise InputError(f"The train, val and test data of track {track.name!r} all need targets.")
    if not classifies:
        return track.output_size or targets[0].shape[-1]
    labels = torch.cat([_without_padding(part) for part in targets])
    lowest, highest = int(labels.min()), int(labels.max())
    size = track.output_size or highest + 1
    named = [metric for metric in track.named_metrics.values() if isinstance(metric, str)]
    if size == 1 and named:
        raise InputError(
            f"{named[0]} needs an output for each class, also for two. For one logit, give "
            'the track a metric function of its own, and task="regression" for float targets.'
        )
    if isinstance(track.loss, str) and (lowest < 0 or highest >= size):
        raise InputError(f"Class labels must lie in 0..{size - 1}, but span {lowest}..{highest}.")
    return size


def _without_padding(labels: Tensor) -> Tensor:
    return labels[labels != IGNORED]


def _scaling(
    track: Track, classifies: bool, targets: Tensor
) -> tuple[Tensor, Tensor] | tuple[None, None]:
    if not track.standardize_targets:
        return None, None
    if classifies:
        raise InputError(f"Track {track.name!r} classifies, so it cannot standardise its targets.")
    deviation = targets.std(0)
    return targets.mean(0), torch.where(deviation > 0, deviation, 1.0)


def _constant(track: Track, classifies: bool, targets: Tensor, size: int) -> Tensor | None:
    if classifies:
        labels = _without_padding(targets)
        if labels.min() < 0 or labels.max() >= size:
            return None
        return (labels.bincount(minlength=size) + 0.5).log()
    if size != targets.shape[-1]:
        return None
    return targets.median(0).values if track.metric == "mae" else targets.mean(0)


_kept: WeakKeyDictionary[Track, dict[int, Problem]] = WeakKeyDictionary()


def problem_for(track: Track, seed: int) -> Problem:
    kept = _kept.setdefault(track, {})
    if seed not in kept:
        # Through a proxy, since a problem that held its track would keep this entry alive.
        kept[seed] = load_problem(proxy(track), seed)
        while len(kept) > 1 and (
            len(kept) > _MOST_SEEDS or sum(each.bytes_held for each in kept.values()) > _MOST_BYTES
        ):
            del kept[next(iter(kept))]
    return kept[seed]
