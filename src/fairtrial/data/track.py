"""A task on which arms are compared."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from fairtrial.core.arm import Arm, inherit
from fairtrial.core.errors import InputError, unknown
from fairtrial.core.records import Cfg
from fairtrial.core.space import Space, log
from fairtrial.core.vocabulary import Direction, Task, Tuning, require_one_of
from fairtrial.data import resplit
from fairtrial.data.metrics import LOSSES, METRICS
from fairtrial.data.recipe import recipe as standard_recipe
from fairtrial.data.text import VOCABULARY, Corpus, read_documents

MetricLike = str | Callable[[Any, Any], Any]

_EVALUATIONS_BY_STEPS = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Track:
    """A task: data for each seed, a loss, a metric, and the baseline's model and recipe.

    Args:
        name: What reports call the track.
        data: `seed -> (train, val, test)`, each `(x, y)` or a `Dataset`. Or a dict with those
            keys, whose further entries are sources for `run.take`.
        domain: The field that the task comes from, for the report.
        loss: `"mse"`, `"mae"`, `"cross_entropy"`, or `(outputs, targets) -> Tensor`.
        metric: The score that chooses and judges: a loss's name, `"accuracy"`, `"auc"`, `"f1"`,
            `"ece"`, `"bits_per_byte"`, or `(outputs, targets) -> float`. By default the loss, or
            accuracy for classes.
        metrics: Further metrics to report, as a list or by name.
        direction: Whether `"lower"` or `"higher"` is better. A metric function needs it.
        model: A built-in model's name, or `(spec, cfg) -> nn.Module`.
        recipe: An arm with the baseline's optimiser, schedule and so on. By default, plain Adam.
        space: Hyperparameters for both arms, over the default `lr`, `epochs` and `batch`.
        steps: Train for this many updates, in place of epochs. It becomes `cfg["steps"]`.
        evaluations: How often a run is scored on the validation data, the last time at its end.
            By default once, or four times on a track with `steps`.
        collate: `items -> batch`, as a DataLoader's `collate_fn`.
        forward: `(model, x) -> outputs`. By default a dict `x` is passed as keywords, a tuple as
            positional arguments, and anything else as it is.
        output_size: The model's outputs. By default, the number of classes or of target columns.
        standardize_targets: Train on targets scaled by the training split. Scores stay in the
            original units.
        ordered: Serve the training data in their own order, without shuffling.
        augment: `(x) -> x` or `(x, rng) -> x` on each training batch, seeded alike for both arms.
        resplits: The seeds re-split one finite data set, so a result speaks of that data set only.
        tuning: The default tuning strategy, such as `"adaptive"` where runs are slow.
        notes: Sentences for the report's reader.

    Example:
        >>> def data(seed):
        ...     inputs = [torch.randn(n, 4) for n in (256, 64, 64)]
        ...     return [(x, (x[:, 0] > 0).long()) for x in inputs]
        >>> track = ft.Track(name="signs", data=data, loss="cross_entropy", metrics=["auc"])
        >>> ft.train_model(track).scores["test_auc"] > 0.9
        True
    """

    name: str
    data: Callable[[int], Any]
    domain: str = "custom"
    loss: str | Callable[[Any, Any], Any] = "mse"
    metric: MetricLike | None = None
    metrics: Sequence[MetricLike] | Mapping[str, MetricLike] = ()
    direction: Direction | None = None
    model: str | Callable[[Any, Cfg], Any] = "mlp_tiny"
    recipe: Arm | None = None
    space: Space | None = None
    steps: int | None = None
    evaluations: int | None = None
    collate: Callable[[list[Any]], Any] | None = None
    forward: Callable[[Any, Any], Any] | None = None
    output_size: int | None = None
    standardize_targets: bool = False
    ordered: bool = False
    augment: Callable[..., Any] | None = None
    resplits: bool = False
    tuning: Tuning | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._check_types()
        if self.tuning is not None:
            require_one_of("tuning", self.tuning, Tuning)
        if self.metric is None:
            default = "accuracy" if self.loss == "cross_entropy" else self.loss
            object.__setattr__(self, "metric", default)
            object.__setattr__(self, "direction", self.direction or self._own_direction or "lower")
        for metric in self.named_metrics.values():
            if not callable(metric) and metric not in METRICS:
                raise unknown("metric", metric, METRICS)
        self._settle_direction()
        self.default_arm()  # checks the model and the space

    @classmethod
    def from_arrays(
        cls,
        x: Any,
        y: Any,
        *,
        task: Task | None = None,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        name: str = "arrays",
        **options: Any,
    ) -> "Track":
        """A track from arrays, which each seed splits afresh. Classes keep their shares.

        Args:
            x: The inputs, with a row per example: an array, or a dict or tuple of arrays.
            y: The targets.
            task: `"classification"` or `"regression"`. By default, integer and text targets are
                classes, and floats are numbers.
            val_fraction: The share of the examples that choose a configuration.
            test_fraction: The share that judge it.
            name: What reports call the track.
            **options: The other arguments of `Track`.

        Example:
            >>> x = torch.randn(200, 3)
            >>> ft.Track.from_arrays(x, x.sum(1) > 0, metric="f1").direction
            'higher'
        """
        cls._check_options(options)
        data, implied = resplit.of_arrays(x, y, task, val_fraction, test_fraction, options)
        return cls(name=name, data=data, **{"resplits": True, **implied, **options})

    @classmethod
    def from_datasets(
        cls,
        train: Any,
        test: Any,
        val: Any = None,
        *,
        augment: Callable[..., Any] | None = None,
        task: Task | None = None,
        val_fraction: float = 0.2,
        name: str = "datasets",
        **options: Any,
    ) -> "Track":
        """A track from PyTorch `Dataset`s, which are read a batch at a time.

        A batch is a tuple that ends with the targets, a dict with `"labels"`, or an object with
        `.y`. Items that cannot be stacked, such as texts of different lengths, need `collate=`.

        Args:
            train: The training data.
            test: The test data, which are the same for every seed.
            val: The validation data. Without them, each seed holds out its own part of `train`.
            augment: `(x) -> x` or `(x, rng) -> x` on each training batch.
            task: As in `from_arrays`.
            val_fraction: The share of `train` to hold out where there is no `val`.
            name: What reports call the track.
            **options: The other arguments of `Track`.

        Example:
            >>> items = [{"x": torch.randn(3), "labels": index % 2} for index in range(60)]
            >>> ft.Track.from_datasets(items[:40], items[40:]).output_size
            2
        """
        cls._check_options(options)
        data, implied = resplit.of_datasets(train, test, val, task, val_fraction, options)
        note = "The test set is fixed, so the result speaks of that test set alone."
        return cls(name=name, data=data, augment=augment, **{"notes": [note], **implied, **options})

    @classmethod
    def from_csv(
        cls,
        path: str | os.PathLike[str],
        target: str,
        *,
        task: Task | None = None,
        group_column: str | None = None,
        time_column: str | None = None,
        drop: Sequence[str] = (),
        categorical: Sequence[str] = (),
        sheet: str | None = None,
        val_fraction: float = 0.2,
        test_fraction: float = 0.2,
        name: str | None = None,
        **options: Any,
    ) -> "Track":
        """A track that predicts one column of a table from the others.

        Each seed splits the rows afresh, and fits the preprocessing on its training rows. The
        track's `notes` name the columns that were left out.

        Args:
            path: A CSV, TSV, JSON, xlsx or Parquet file.
            target: The column to predict.
            task: As in `from_arrays`.
            group_column: Rows that share this value, such as one patient's, stay in one split. A
                random split would reward memorising them.
            time_column: Train on the earliest rows, and test on the latest.
            drop: Columns to leave out.
            categorical: Columns of numbers to read as categories.
            sheet: The sheet of a workbook that has several.
            val_fraction: The share of the rows that choose a configuration.
            test_fraction: The share that judge it.
            name: What reports call the track. By default, the file's name.
            **options: The other arguments of `Track`.

        Example:
            >>> rows = [f"{area},{area % 7},{3.5 * area}" for area in range(50, 150)]
            >>> _ = Path("houses.csv").write_text("\\n".join(["area,rooms,price", *rows]))
            >>> ft.Track.from_csv("houses.csv", target="price").metric
            'mse'
        """
        from fairtrial.data import table_data

        cls._check_options(options)
        if options.get("ordered") and time_column is None:
            raise InputError("ordered=True needs a time_column that gives the rows' order.")
        data, implied = table_data.of_file(
            path,
            target=target,
            task=task or resplit.implied_task(options),
            group_column=group_column,
            time_column=time_column,
            drop=drop,
            categorical=categorical,
            sheet=sheet,
            val_fraction=val_fraction,
            test_fraction=test_fraction,
        )
        return cls(name=name or os.path.basename(path), data=data, **{**implied, **options})

    @classmethod
    def from_text(
        cls,
        path: str | os.PathLike[str],
        *,
        steps: int = 1000,
        width: int = 64,
        depth: int = 2,
        context: int = 32,
        batch: int = 32,
        n_val: int = 2048,
        n_test: int = 4096,
        name: str | None = None,
        **options: Any,
    ) -> "Track":
        """A track that predicts the next byte of a text, with a small GPT and AdamW.

        Each seed holds out a tenth of the files for validation, and another for testing. A long
        file counts as several. The metric is bits per byte.

        Args:
            path: A text file, or a folder of them. Hidden files are skipped.
            steps: The updates in a run.
            width: The GPT's width.
            depth: Its layers.
            context: The bytes in a window.
            batch: The windows in a batch.
            n_val: The most windows that choose a configuration.
            n_test: The most windows that judge it.
            name: What reports call the track. By default, the file's or folder's name.
            **options: The other arguments of `Track`.

        Example:
            >>> _ = Path("squares.txt").write_text(" ".join(str(n * n) for n in range(2000)))
            >>> ft.Track.from_text("squares.txt", steps=200).metric
            'bits_per_byte'
        """
        cls._check_options(options)
        sizes = {"width": width, "depth": depth, "batch": batch}
        for key, size in {**sizes, "context": context, "n_val": n_val, "n_test": n_test}.items():
            _require_count(key, size)
        documents, notes = read_documents(path)
        corpus = Corpus(documents, os.fspath(path), context=context, n_val=n_val, n_test=n_test)
        name = name or os.path.basename(os.path.abspath(path))
        return language_track(corpus, sizes, **{"notes": notes, **options}, name=name, steps=steps)

    @property
    def metric_name(self) -> str:
        """What reports call the metric."""
        return _name_of(self.metric) or "score"

    @property
    def main_metric(self) -> dict[str, MetricLike]:
        """The metric that chooses and judges, under its name."""
        assert self.metric is not None
        return {self.metric_name: self.metric}

    @property
    def named_metrics(self) -> dict[str, MetricLike]:
        """Every metric under its name, with the main one first."""
        given, named = self.metrics, self.main_metric
        pairs = (
            given.items()
            if isinstance(given, Mapping)
            else ((_name_of(metric), metric) for metric in given)
        )
        for name, metric in pairs:
            if not name or named.setdefault(name, metric) != metric:
                raise InputError(
                    f"The metric {metric!r} has no name of its own. Name the metrics with a dict, "
                    'as in metrics={"recall": function}.'
                )
        return named

    @property
    def length_key(self) -> str:
        """`steps` or `epochs`: the key of the configuration that says how long a run trains."""
        return "steps" if self.steps else "epochs"

    @property
    def evaluation_count(self) -> int:
        """How often a run is scored on the validation data."""
        return self.evaluations or (_EVALUATIONS_BY_STEPS if self.steps else 1)

    def default_arm(self) -> Arm:
        """The baseline of a trial that names none."""
        defaults = {"lr": log(0.0015, 0.006), self.length_key: self.steps or 18, "batch": 128}
        recipe = inherit(self.recipe or Arm(), Arm(model=self.model, space=defaults))
        return inherit(Arm(space=self.space), recipe)

    @classmethod
    def _check_options(cls, options: Mapping[str, Any]) -> None:
        known = [each.name for each in fields(cls)]
        for name in options:
            if name not in known:
                raise unknown("argument of a track:", name, known)

    def _check_types(self) -> None:
        if not callable(self.data):
            raise InputError(
                "Track(data=) must be a function seed -> (train, val, test). For arrays in hand, "
                "use Track.from_arrays(x, y)."
            )
        if not callable(self.loss) and self.loss not in list(LOSSES):
            raise unknown("loss", self.loss, LOSSES)
        if not (isinstance(self.metric, str | None) or callable(self.metric)):
            raise InputError(
                f"Track(metric=) is the one metric that decides, but got {self.metric!r}. Put "
                'further ones in metrics=, as in metric="accuracy", metrics=["f1", "ece"].'
            )
        if isinstance(self.metrics, str) or callable(self.metrics):
            object.__setattr__(self, "metrics", (self.metrics,))
        for name in ("steps", "evaluations"):
            if getattr(self, name) is not None:
                _require_count(name, getattr(self, name))
        for name, form in {"collate": "items -> batch", "forward": "(model, x) -> outputs"}.items():
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                raise InputError(f"Track({name}=) must be a function {form}.")
        if not isinstance(self.recipe, Arm | None) or (self.recipe and self.recipe.is_external):
            raise InputError("Track(recipe=) must be an ft.Arm(...) with no train or command.")

    @property
    def _own_direction(self) -> Direction | None:
        return METRICS[self.metric].direction if isinstance(self.metric, str) else None

    def _settle_direction(self) -> None:
        direction = self.direction or self._own_direction
        if direction is None:
            raise InputError('A track with its own metric needs direction="lower" or "higher".')
        require_one_of("direction", direction, Direction)
        if self._own_direction not in (None, direction):
            raise InputError(
                f"For {self.metric}, {self._own_direction} is better, but direction={direction!r}."
            )
        object.__setattr__(self, "direction", direction)


def language_track(corpus: Corpus, sizes: Mapping[str, int], **options: Any) -> Track:
    """The track of `Track.from_text`, for a text that has been read."""
    space = {**sizes, **(options.pop("space", None) or {})}
    defaults: dict[str, Any] = {
        "domain": "language",
        "loss": "cross_entropy",
        "metric": "bits_per_byte",
        "model": "gpt_tiny",
        "recipe": standard_recipe("language"),
        "output_size": VOCABULARY,
        "resplits": True,
        "tuning": "adaptive",
    }
    return Track(data=corpus, space=space, **defaults | options)


def _name_of(metric: object) -> str:
    name = metric if isinstance(metric, str) else getattr(metric, "__name__", "")
    return name if name.isidentifier() else ""


def _require_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{name} must be a positive whole number, got {value!r}.")
