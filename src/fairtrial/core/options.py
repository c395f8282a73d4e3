"""The run options, each declared once. `ft.run` and the command line are both built from them."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Annotated, Any, Literal, NamedTuple, get_args

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import EngineName, Equal, Goal, ProtocolName, Tuning, require_one_of

_MOST_SEEDS = 100_000
_MOST_WORKERS = 1024

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Help:
    """Describes an option, for `--help` and for the docstring of `ft.run`."""

    text: str
    metavar: str | None = None
    has_flag: bool = True


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How to run a trial. Each field is a keyword of `ft.run` and a flag of `fairtrial run`."""

    seeds: Annotated[
        int | Literal["auto"] | None,
        Help(
            "The paired seeds. Per-seed tuning takes 16 by default; auto stops it at 8, 16, 24 or "
            "32. Adaptive tuning stops as soon as it knows, and takes at most this many.",
            "N|auto",
        ),
    ] = None
    first_seed: Annotated[int, Help("Seeds count up from here.", "N")] = 0
    protocol: Annotated[
        ProtocolName, Help("v1 reproduces an earlier bench, where a placebo nearly always wins.")
    ] = "fair"
    tuning: Annotated[
        Tuning | None,
        Help(
            "The tuning strategy. adaptive needs the fewest runs, and is the default with a "
            "budget, on slow tracks, and for three or more tuned hyperparameters. Otherwise it is "
            "per-seed, which finds smaller gains."
        ),
    ] = None
    baseline_tuned: Annotated[
        bool,
        Help(
            "You have tuned the baseline already: run it at its fixed values and at the centre of "
            "its ranges. The verdict says so."
        ),
    ] = False
    all_seeds: Annotated[
        bool,
        Help("Under adaptive tuning, never stop early: run 8 seeds, or --seeds, and test once."),
    ] = False
    budget: Annotated[
        int | str | None,
        Help(
            "The most runs or time to spend, such as 200 or 10h. Less gives a wider interval.",
            "RUNS|TIME",
        ),
    ] = None
    goal: Annotated[
        Goal,
        Help("no-worse suits a simplification or a speed-up: it must lose less than the margin."),
    ] = "better"
    equal: Annotated[
        Equal,
        Help("What both arms must get equally. time suits scripts that train for a fixed time."),
    ] = "steps"
    engine: Annotated[
        EngineName,
        Help(
            "auto trains several runs as one batch where it can. batched fails where it cannot, "
            "and loop trains one run at a time."
        ),
    ] = "auto"
    device: Annotated[str, Help("Where to train.", "auto|cpu|cuda")] = "auto"
    margin: Annotated[
        float | None,
        Help("The smallest effect that matters, as a fraction of the baseline's mean."),
    ] = None
    alpha: Annotated[float, Help("The two-sided significance threshold.")] = 0.05
    allow: Annotated[Sequence[str], Help("Blocking findings to accept on purpose.", "CODE")] = ()
    equal_compute: Annotated[
        bool, Help("Train the cheaper arm for longer, until both do as many gradient evaluations.")
    ] = False
    confirm: Annotated[
        bool, Help("Repeat a win on fresh seeds. It stands only if it wins again.")
    ] = False
    across: Annotated[
        str | Mapping[str, Sequence[Any]] | None,
        Help(
            "Repeat the trial, tuned again, at each value of a key of the space or an option of "
            "the track, such as steps=500,1000,2000. Across lengths, it gives the speed-up. In "
            "Python, it needs run_all.",
            "KEY=V1,V2,...",
        ),
    ] = None
    ledger: Annotated[
        Folder | None,
        Help(
            "A folder that records every attempt, and limits false wins over all of them. Each "
            "win is confirmed on seeds that no attempt has used.",
            "DIR",
        ),
    ] = None
    retest: Annotated[
        bool,
        Help(
            "With a ledger: this is its champion against its first baseline, and no new attempt. "
            "Measure it on seeds that no attempt has used."
        ),
    ] = False
    out: Annotated[
        Folder | None,
        Help(
            "A folder for the results. By default the command makes one under runs/, and Python "
            "writes nothing.",
            "DIR",
        ),
    ] = None
    store: Annotated[
        Folder | None,
        Help("A folder in which to keep and reuse finished runs: by default the results'.", "DIR"),
    ] = None
    fresh: Annotated[bool, Help("Delete these arms' stored runs first.")] = False
    keep_runs: Annotated[
        bool,
        Help(
            "Reuse the arms' finished runs although their code or files have changed, as after "
            "fixing a failure. The result records it."
        ),
    ] = False
    trust_store: Annotated[
        bool, Help("Reuse stored runs without first retraining one of each arm to check them.")
    ] = False
    workers: Annotated[
        int | None,
        Help(
            "The number of local processes. By default they start only where they save time, and "
            "never for train or command arms.",
            "N",
        ),
    ] = None
    timeout: Annotated[float | None, Help("Seconds after which a run fails.", "SECONDS")] = None
    ray: Annotated[
        str | None, Help("Train on the running Ray cluster at this address.", "HOST:PORT|auto")
    ] = None
    ray_cpus: Annotated[float, Help("CPUs for each Ray task.", "N")] = 1
    ray_gpus: Annotated[
        float | None, Help("GPUs for each Ray task: by default 1 if it may use one.", "N")
    ] = None
    ray_wait: Annotated[
        float, Help("How long an autoscaler may take to add a node that fits.", "SECONDS")
    ] = 0
    slurm: Annotated[str | None, Help("Train in Slurm jobs on this partition.", "PARTITION")] = None
    slurm_jobs: Annotated[int, Help("The most Slurm jobs at once.", "N")] = 16
    slurm_cpus: Annotated[int, Help("CPUs for each Slurm job.", "N")] = 1
    slurm_gpus: Annotated[
        int | None, Help("GPUs for each Slurm job: by default 1 with --device cuda, else 0.", "N")
    ] = None
    slurm_memory: Annotated[str | None, Help("Memory for each Slurm job, such as 16G.", "SIZE")] = (
        None
    )
    slurm_time: Annotated[
        str | None, Help("The time limit of each Slurm job, such as 4:00:00.", "TIME")
    ] = None
    slurm_option: Annotated[
        Sequence[str], Help("A further option for sbatch, such as account=lab.", "KEY=VALUE")
    ] = ()
    progress: Annotated[
        bool | None,
        Help("Show a progress bar on stderr: by default, if that is a terminal.", has_flag=False),
    ] = None

    def __post_init__(self) -> None:
        require_one_of("protocol", self.protocol, ProtocolName)
        require_one_of("engine", self.engine, EngineName)
        require_one_of("goal", self.goal, Goal)
        require_one_of("equal", self.equal, Equal)
        if self.tuning is not None:
            require_one_of("tuning", self.tuning, Tuning)
        if self.seeds not in (None, "auto") and not is_whole(self.seeds, 1, _MOST_SEEDS):
            raise InputError(
                f'seeds must be "auto" or a whole number from 1 to {_MOST_SEEDS:,}, '
                f"got {self.seeds!r}."
            )
        fair_only = (self.tuning, self.budget, self.seeds == "auto", self.goal != "better")
        if self.protocol == "v1" and any(fair_only):
            raise InputError(
                "Protocol v1 has a fixed design: no tuning, budget, goal or automatic seeds."
            )
        if self.fresh and self.keep_runs:
            raise InputError("fresh deletes the runs that keep_runs would keep. Choose one.")
        if self.retest and self.ledger is None:
            raise InputError("--retest needs the --ledger whose champion it tests.")
        if isinstance(self.allow, str):
            object.__setattr__(self, "allow", (self.allow,))
        for name, folder in (("out", self.out), ("store", self.store), ("ledger", self.ledger)):
            if not isinstance(folder, str | os.PathLike | None):
                raise InputError(f"{name} must be a folder's path, got {folder!r}.")
        workers: object = self.workers
        is_count = isinstance(workers, Integral) and 1 <= int(workers) <= _MOST_WORKERS
        if workers is not None and not is_count:
            raise InputError(
                f"workers must be a whole number from 1 to {_MOST_WORKERS:,}, got {workers!r}."
            )
        if self.timeout is not None and not is_positive(self.timeout):
            raise InputError(f"timeout must be a positive number of seconds, got {self.timeout!r}.")


class Option(NamedTuple):
    name: str
    type: Any
    default: Any
    help: Help


def declared_options(group: Any) -> dict[str, Option]:
    """The options of a dataclass whose fields are `Annotated[type, Help(...)]`."""
    options = {}
    for field in fields(group):
        kind, described = get_args(field.type)
        options[field.name] = Option(field.name, kind, field.default, described)
    return options


def is_whole(value: object, least: int, most: int) -> bool:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    return is_integer and least <= int(value) <= most  # type: ignore[call-overload]


def is_positive(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf
