"""One side of a comparison."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Literal

from fairtrial.core.curves import require_pick
from fairtrial.core.errors import InputError
from fairtrial.core.records import Cfg
from fairtrial.core.space import Space, check_space
from fairtrial.core.vocabulary import require_one_of

Precision = Literal["float32", "bfloat16", "float16"]
LOOP_PARTS = (
    "model",
    "optimizer",
    "scheduler",
    "loss",
    "step",
    "hooks",
    "clip_grad_norm",
    "accumulate",
    "precision",
    "compile",
)
_SIGNATURES = {
    "optimizer": "(params, cfg) -> Optimizer",
    "scheduler": "(optimizer, cfg, total_steps) -> LRScheduler",
    "loss": "(run, batch) -> Tensor",
    "step": "(run) -> None",
    "train": '(cfg, seed) -> {"val": ..., "test": ...}',
}


@dataclass(frozen=True)
class Every:
    period: float
    action: Callable[[Any], object]

    def is_due(self, steps: int, progress_before: float, progress: float) -> bool:
        if isinstance(self.period, int):
            return steps % self.period == 0
        return math.floor(progress / self.period + 1e-9) > math.floor(
            progress_before / self.period + 1e-9
        )


def every(period: float, action: Callable[[Any], object]) -> Every:
    """Make a hook, which calls a function now and then during training.

    The arm stays on the batched engine if what differs between runs is kept in the model's
    parameters and buffers, or in a `run.state` that only hooks use.

    Args:
        period: A whole number of updates, or a share of training such as 0.1.
        action: `(run) -> None`.

    Example:
        >>> def log_norm(run):
        ...     run.log(norm=run.model.head.weight.norm())
        >>> idea = ft.Arm(hooks=[ft.every(0.25, log_norm)])
    """
    check_period(period)
    if not callable(action):
        raise InputError(f"every() needs a function of the run, got {action!r}.")
    return Every(period, action)


def check_period(period: object) -> None:
    is_count = type(period) is int and period >= 1
    if not (is_count or (isinstance(period, float) and 0 < period <= 1)):
        raise InputError(
            f"A period is a number of updates, such as 25, or a share of training, such as 0.1; "
            f"got {period!r}."
        )


@dataclass(frozen=True, kw_only=True)
class Output:
    """Where an arm's command leaves its scores.

    Args:
        file: A text, JSON, JSON Lines or CSV file, or a TensorBoard folder. Its path may use the
            command's placeholders, and `*`. By default, what the command prints is read.
        val: The name of the validation score.
        test: The name of the test score. By default it follows `val`: `test_loss` for `val_loss`.
        pick: Of several rows, take the `"last"`, the one with the `"best"` validation score, the
            mean of the last N, as in `"mean:20"`, or the `"area"` under the curve over its length.
        pattern: A regular expression for text in which scores are not written as `name: 1.23`.
            Its groups are the validation score and then the test score, unless they have names.

    Example:
        >>> output = ft.Output(file="{out}/log.csv", val="val_loss", test="test_loss")
        >>> arm = ft.Arm(command=["python", "train.py", "{seed}", "{out}"], output=output)
    """

    file: str | os.PathLike[str] | None = None
    val: str = "val"
    test: str = "test"
    pick: str = "last"
    pattern: str | None = None

    def __post_init__(self) -> None:
        require_pick(self.pick)
        if not isinstance(self.pattern, str | None):
            raise InputError(f"Output(pattern=) must be a string, got {self.pattern!r}.")


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One side of a comparison: a way to train. It names only what it changes.

    The rest comes from the baseline, and then from the track.

    Args:
        name: What reports call the arm.
        model: A built-in model's name, or `(spec, cfg) -> nn.Module`.
        optimizer: `(params, cfg) -> Optimizer`, or a list of them. `params.named` has the names.
        scheduler: `(optimizer, cfg, total_steps) -> LRScheduler`, stepped after every update.
        loss: `(run, batch) -> Tensor`, the training loss. The metric stays the track's.
        step: `(run) -> None`, one whole update. It is called until the samples are used up.
        hooks: Functions that run now and then during training, each made with `every`.
        clip_grad_norm: Before each update, scale the gradients down to this total norm. A
            string names the key of `cfg` that holds it.
            `math.inf` turns inherited clipping off.
        accumulate: Make each update from this many batches of `cfg["batch"]` examples.
        precision: `"bfloat16"` or `"float16"` runs the forward pass under autocast, and scales
            the loss for float16. The default is `"float32"`.
        compile: Compile the model with `torch.compile`: `True`, or the name of its backend.
        train: `(cfg, seed) -> {"val": ..., "test": ...}`: your own loop, in any framework.
            If it has an argument `checkpoint`, that gets a folder which survives an interruption.
        command: Arguments with placeholders such as `{lr}`, `{seed}`, `{out}` and
            `{checkpoint}`, run with no shell.
        output: Where `command` leaves its scores. By default, in what it prints.
        cwd: The folder in which `command` runs. By default, the current one.
        env: Environment variables for `command`, added to inherited ones. They may use its
            placeholders.
        ref: A git revision, such as `"main"`, or `"."` for a snapshot of the working tree.
            `command` runs in a copy of it.
        inputs: Files and folders that decide the result. The store sees the files that Python
            opens by itself, so name those that compiled code reads. With a `ref`, they are also
            all that a run sees of untracked and ignored files.
        setup: A shell command that runs once in the revision, to compile or to prepare data. That
            revision's runs see what it writes.
        writable: Paths that sealed runs share on purpose, such as a cache of downloads.
        sealed: Throw away what `command` writes. By default, only with a `ref`.
        space: Hyperparameters: fixed values, ranges and choices. They override inherited ones.
        off: The `cfg` values under which the idea must equal the baseline.

    Example:
        >>> def sgd(params, cfg):
        ...     return torch.optim.SGD(params, lr=cfg["lr"], momentum=0.9)
        >>> idea = ft.Arm(optimizer=sgd, clip_grad_norm=1.0, space={"lr": ft.log(0.01, 0.1)})
    """

    name: str | None = None
    model: str | Callable[[Any, Cfg], Any] | None = None
    optimizer: Callable[[Any, Cfg], Any] | None = None
    scheduler: Callable[[Any, Cfg, int], Any] | None = None
    loss: Callable[[Any, Any], Any] | None = None
    step: Callable[[Any], object] | None = None
    hooks: Sequence[Every] | None = None
    clip_grad_norm: float | str | None = None
    accumulate: int | None = None
    precision: Precision | None = None
    compile: bool | str | None = None
    train: Callable[..., Any] | None = None
    command: Sequence[str | os.PathLike[str]] | None = None
    output: Output | None = None
    cwd: str | os.PathLike[str] | None = None
    env: Mapping[str, str] | None = None
    ref: str | None = None
    inputs: Sequence[str | os.PathLike[str]] | None = None
    setup: str | None = None
    writable: Sequence[str | os.PathLike[str]] | None = None
    sealed: bool | None = None
    space: Space | None = None
    off: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._check_types()
        self._check_place()
        self._check_recipe()
        if self.space is not None:
            check_space(self.space)
        own = [part for part in ("train", "command", *LOOP_PARTS) if getattr(self, part)]
        if self.is_external and len(own) > 1:
            raise InputError(
                f"An arm with {own[0]} does all its own training, so it cannot also have {own[1]}."
            )

    @property
    def is_external(self) -> bool:
        """Whether the arm trains itself, through `train` or `command`."""
        return self.train is not None or self.command is not None

    def but(self, **changes: Any) -> "Arm":
        """Copy this arm, with some parts replaced.

        Args:
            **changes: Arguments of `Arm`. The entries of a `space` are added to this arm's. The
                name and the off switch are kept too, unless they are replaced or set to None.

        Example:
            >>> ft.Arm(space={"lr": 0.1}).but(space={"batch": 32}).space
            {'lr': 0.1, 'batch': 32}
        """
        return inherit(Arm(**{"name": self.name, "off": self.off, **changes}), self)

    def _check_place(self) -> None:
        if not isinstance(self.cwd, str | os.PathLike | None):
            raise InputError(f"Arm(cwd=) must be a folder's path, got {self.cwd!r}.")
        if self.ref is not None and not (isinstance(self.ref, str) and self.ref):
            raise InputError(f'Arm(ref=) must be a git revision such as "main", got {self.ref!r}.')
        env = {} if self.env is None else self.env
        if not isinstance(env, Mapping) or not all(
            isinstance(text, str) for pair in env.items() for text in pair
        ):
            raise InputError(f'Arm(env=) must be a dict of strings, as {{"A": "1"}}; got {env!r}.')

    def _check_recipe(self) -> None:
        clip = None if isinstance(self.clip_grad_norm, str) else self.clip_grad_norm
        accumulate = self.accumulate
        if clip is not None and (
            isinstance(clip, bool) or not (isinstance(clip, Real) and clip > 0)
        ):
            raise InputError(
                "Arm(clip_grad_norm=) must be a positive number, or math.inf for no clipping; "
                f"got {clip!r}."
            )
        if accumulate is not None and (type(accumulate) is not int or accumulate < 1):
            raise InputError(
                f"Arm(accumulate=) must be a positive whole number, got {accumulate!r}."
            )
        if self.precision is not None:
            require_one_of("precision", self.precision, Precision)
        if not isinstance(self.compile, bool | str | None):
            raise InputError(
                f"Arm(compile=) must be True or a backend's name, got {self.compile!r}."
            )
        if self.step and ((accumulate or 1) > 1 or self.precision == "float16"):
            raise InputError(
                "An arm with its own step takes its own batches and calls backward itself, so it "
                'needs accumulate=1, and a precision other than "float16", whose loss is scaled.'
            )

    def _check_types(self) -> None:
        for part, signature in _SIGNATURES.items():
            value = getattr(self, part)
            if value is not None and not callable(value):
                raise InputError(f"Arm({part}=) must be a function {signature}, got {value!r}.")
        if isinstance(self.optimizer, type) and hasattr(self.optimizer, "zero_grad"):
            name = self.optimizer.__name__
            raise InputError(
                f"Arm(optimizer=) takes a function, not the class {name}: write "
                f'lambda params, cfg: {name}(params, lr=cfg["lr"]).'
            )
        is_built = hasattr(self.model, "state_dict") and not isinstance(self.model, type)
        if is_built or not (isinstance(self.model, str | None) or callable(self.model)):
            raise InputError(
                "Arm(model=) must be a built-in name or a function (spec, cfg) -> nn.Module that "
                f"builds a fresh model for each run, got a {type(self.model).__name__}."
            )
        if self.command is not None and not _is_list_of(self.command, (str, os.PathLike)):
            raise InputError(
                'Arm(command=) must be a list of strings such as ["python", "train.py", "--lr", '
                f'"{{lr}}"], since no shell is used; got {self.command!r}.'
            )
        for part in ("inputs", "writable"):
            paths = getattr(self, part)
            if paths not in (None, [], ()) and not _is_list_of(paths, (str, os.PathLike)):
                raise InputError(
                    f'Arm({part}=) must be a list of paths such as ["data"], got {paths!r}.'
                )
        if self.hooks and not _is_list_of(self.hooks, (Every,)):
            raise InputError(f"Arm(hooks=) must be a list of ft.every(...), got {self.hooks!r}.")
        if not isinstance(self.output, Output | None):
            raise InputError(f"Arm(output=) must be an ft.Output(...), got {self.output!r}.")
        if self.off is not None and not (isinstance(self.off, Mapping) and self.off):
            raise InputError(f'Arm(off=) must be a dict such as {{"gain": 0}}, got {self.off!r}.')


def inherit(arm: Arm, parent: Arm) -> Arm:
    """`arm`, with whatever it leaves open taken from `parent`, except the name and off switch."""
    private = {"name", "off", "space", *(("train", "command") if arm.is_external else ())}
    inherited = {
        part.name: getattr(parent, part.name)
        for part in fields(Arm)
        if part.name not in private and getattr(arm, part.name) is None
    }
    if arm.env and parent.env:
        inherited["env"] = {**parent.env, **arm.env}
    return replace(arm, **inherited, space={**(parent.space or {}), **(arm.space or {})} or None)


def _is_list_of(values: object, kinds: tuple[type, ...]) -> bool:
    if not isinstance(values, list | tuple):
        return False
    return bool(values) and all(isinstance(value, kinds) for value in values)


def max_grad_norm(arm: Arm, cfg: Mapping[str, Any]) -> float:
    """The norm to which gradients are clipped under this configuration; infinite for none."""
    clip = arm.clip_grad_norm
    if isinstance(clip, str) and clip not in cfg:
        raise InputError(f"clip_grad_norm names the key {clip!r}, which the space lacks.")
    return (cfg[clip] if isinstance(clip, str) else clip) or math.inf
