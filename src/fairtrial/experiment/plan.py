"""Checks a trial and fills in what it inherits, giving one job for each arm."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal

from fairtrial.core.arm import LOOP_PARTS, Arm, Output, inherit
from fairtrial.core.checkout import WORKING_TREE
from fairtrial.core.errors import InputError, needing_torch, unknown
from fairtrial.core.param_names import direction_of, is_batch_size, is_length, learning_rate_key
from fairtrial.core.space import Space, centre_of, tuned_keys
from fairtrial.core.trial import NO_IDEA, Trial, ablation_role
from fairtrial.core.vocabulary import BOTH, Direction, ProtocolName
from fairtrial.execution.registry import chosen_executor
from fairtrial.experiment.guards import with_guards_checked
from fairtrial.experiment.options import CheckedOptions
from fairtrial.result.comparison import Change
from fairtrial.training.backend import Backend, Job
from fairtrial.training.external.scores import metric_names
from fairtrial.training.registry import backend_class, make_backend
from fairtrial.tuning import v1
from fairtrial.tuning.budget import Budget
from fairtrial.tuning.designs import STRATEGIES, default_tuning
from fairtrial.tuning.strategy import Strategy
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.mechanism import roles_of

if TYPE_CHECKING:
    from fairtrial.data.track import Track
    from fairtrial.experiment.revisions.copies import Copies

STANDARD_RECIPE = "standard recipe"
"""The role of the track's own baseline, in a trial that changes it."""


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A trial with its options resolved. The stages read nothing else."""

    trial: Trial
    track: "Track | None"
    jobs: Mapping[str, Job]
    """By role: `baseline`, `idea`, each control's name, and each ablation's role."""
    criteria: Criteria
    strategy: Strategy
    """Its threshold is the strictest that a correction for several trials could ask for."""
    protocol: ProtocolName
    budget: Budget
    """This trial's share, which its confirmation gets again."""
    equal_compute: bool
    confirm: bool
    is_attempt: bool
    """A ledger fixes its seeds, so it cannot be given more."""
    recipe: Literal["tuned", "untuned"] | None = None
    """On a track with the standard recipe: whether that was tuned for these sizes and data."""
    untuned: Mapping[str, Space] = field(default_factory=dict)
    """By role: inherited ranges that the arm never reads, each fixed at its centre."""
    fallback: str | None = None
    """What was done because the GPU ran out of memory."""
    change: Change | None = None
    """For arms with a `ref`, once they are checked out: the diff between them."""
    copies: "Copies | None" = None

    @cached_property
    def spaces(self) -> dict[str, Space]:
        return {
            role: {**(job.arm.space or {}), **self.untuned.get(role, {})}
            for role, job in self.jobs.items()
        }

    @property
    def contest_spaces(self) -> dict[str, Space]:
        return {side: self.spaces[side] for side in BOTH}

    @cached_property
    def common_keys(self) -> set[str]:
        """What is set alike in both arms before their runs are compared bit for bit."""
        space = self.spaces["baseline"]
        keys = {*tuned_keys(space), learning_rate_key(space)}
        if self.equal_compute:
            keys.add(self.jobs["baseline"].length_key)
        return {key for key in space if key in keys}

    @property
    def recipe_keys(self) -> set[str]:
        """The fixed keys that come from the standard recipe alone."""
        if not (self.recipe and self.track and self.track.recipe):
            return set()
        named = {key for arm in self.trial.arms.values() for key in arm.space or {}}
        return {*(self.track.recipe.space or {})} - named - {*tuned_keys(self.spaces["baseline"])}

    @property
    def own_tuned_keys(self) -> set[str]:
        return set(tuned_keys(self.spaces["idea"])) - self.common_keys

    @property
    def changed_parts(self) -> list[str]:
        """The parts of the idea, such as its optimiser, that are not the baseline's."""
        baseline, idea = (self.jobs[side].arm for side in BOTH)
        parts = (
            field.name for field in fields(Arm) if field.name not in ("name", "off", "space", "ref")
        )
        return [part for part in parts if getattr(idea, part) != getattr(baseline, part)]

    @property
    def changed_keys(self) -> list[str]:
        before, after = (self.jobs[side].arm.space or {} for side in BOTH)
        return [key for key in after if key not in before or repr(before[key]) != repr(after[key])]

    @property
    def is_same_code(self) -> bool:
        """Whether the arms differ at most in where their searches start."""
        has_diff = self.change is not None and bool(self.change.files)
        return not (has_diff or self.changed_parts or set(self.changed_keys) - self.common_keys)

    def backend(self, role: str) -> Backend:
        """A backend for this arm, to ask what it can do."""
        return make_backend(self.jobs[role])

    def with_space(self, role: str, entries: Space) -> "Setup":
        job = self.jobs[role]
        longer = replace(job.arm, space={**(job.arm.space or {}), **entries})
        return replace(self, jobs={**self.jobs, role: replace(job, arm=longer)})

    def without_tuning(self, role: str, keys: Sequence[str]) -> "Setup":
        centres = centre_of({key: self.spaces[role][key] for key in keys})
        return replace(self, untuned={**self.untuned, role: centres})


def set_up(trial: Trial, options: CheckedOptions, trials: int = 1) -> Setup:
    """Resolve the options, once. `trials` is how many share the error rate and the budget."""
    if not isinstance(trial, Trial):
        raise InputError(f"Expected an ft.Trial, got a {type(trial).__name__}.")
    if trial.idea is NO_IDEA:
        raise InputError("The trial has no idea. Give it one, as in ft.Trial(idea=ft.Arm(...)).")
    track = None
    if trial.track is not None:
        track = resolve_track(trial.track, v1_sizes=options.protocol == "v1")
    trial, track = with_guards_checked(trial, track)
    arms = resolve_arms(trial, track)
    arms |= _ablated_arms(trial, arms["idea"])
    _check_off_switch(trial, arms)
    _check_measured_at(trial, arms)
    val_direction, direction = _directions(trial, track, arms)
    criteria = Criteria(
        direction=direction,
        alpha=options.alpha,
        margin=trial.margin if options.margin is None else options.margin,
        goal=options.goal,
        equal=options.equal,
        allow=sorted({*trial.allow, *options.allow}),
    )
    recipe, standard = _standard_recipe(trial, track, options)
    allowance = 0.0
    if standard:
        arms[STANDARD_RECIPE] = standard
    elif recipe == "tuned" and track:
        from fairtrial.data.recipe import tuned_recipes

        options = replace(options, baseline_tuned=True)
        allowance = tuned_recipes()[track.name]["allowance"]
    name = _strategy_name(options, track, arms)
    strategy = STRATEGIES[name](
        name=name,
        criteria=replace(criteria, alpha=criteria.alpha / trials),
        val_direction=val_direction,
        seeds=options.seeds if options.seeds in (None, "auto") else int(options.seeds),
        first_seed=int(options.first_seed),
        all_seeds=options.all_seeds,
        baseline_tuned=options.baseline_tuned,
        baseline_allowance=allowance,
        has_budget=options.budget is not None,
    )
    budget = Budget() if options.budget is None else Budget.parse(options.budget)
    manages_device = backend_class(arms["baseline"]).manages_device
    device = _device(options) if manages_device else "cpu"
    results = options.store if options.out is None else options.out
    logs = None if results is None else os.path.abspath(os.path.join(results, "logs"))
    jobs = {
        role: Job(
            role=role,
            arm=arm,
            track=track,
            direction=val_direction,
            predictions=[each for each in trial.predictions if role in roles_of(each)],
            engine=options.engine,
            device=device,
            seeds_at_once=strategy.seeds_at_once,
            logs=logs,
            is_stored=options.out is not None or options.store is not None,
        )
        for role, arm in arms.items()
    }
    return Setup(
        trial=trial,
        track=track,
        jobs=jobs,
        criteria=criteria,
        strategy=strategy,
        protocol=options.protocol,
        budget=budget * (1 / trials / (1 + options.confirm)),
        equal_compute=options.equal_compute,
        confirm=options.confirm,
        is_attempt=options.ledger is not None,
        recipe=recipe,
    )


def _standard_recipe(
    trial: Trial, track: "Track | None", options: CheckedOptions
) -> tuple[Literal["tuned", "untuned"] | None, Arm | None]:
    """Whether the recipe is tuned here, and the track's own baseline if the trial changes it."""
    if track is None or track.recipe is None or options.protocol == "v1":
        return None, None
    from fairtrial.builtin.named_tracks import has_shipped_recipe
    from fairtrial.data.recipe import SETTINGS, build_optimizer

    if track.recipe.optimizer is not build_optimizer:
        return None, None
    standard, own = track.default_arm(), trial.baseline.space or {}
    sizes = {key: own[key] for key in own.keys() & (standard.space or {}).keys() - {*SETTINGS}}
    is_changed = own.keys() & {*SETTINGS} or any(
        getattr(trial.baseline, part) not in (None, getattr(standard, part)) for part in LOOP_PARTS
    )
    recipe: Literal["tuned", "untuned"] = "untuned"
    if has_shipped_recipe(track) and not (sizes or options.equal_compute):
        recipe = "tuned"
    return recipe, inherit(Arm(space=sizes or None), standard) if is_changed else None


def _strategy_name(options: CheckedOptions, track: "Track | None", arms: Mapping[str, Arm]) -> str:
    if options.protocol == "v1":
        return "fixed-grid"
    if options.tuning is None and (options.budget is not None or options.baseline_tuned):
        return "adaptive"
    spaces: dict[str, Space] = {side: arms[side].space or {} for side in BOTH}
    return options.tuning or (track and track.tuning) or default_tuning(spaces)


@needing_torch()
def resolve_track(given: "str | Track", *, v1_sizes: bool = False) -> "Track":
    from fairtrial.builtin.named_tracks import BuiltinTrack, default_options
    from fairtrial.data.track import Track

    if isinstance(given, str):
        given = _builtin(given)
    if not isinstance(given, Track):
        raise InputError(f"track must be a name or an ft.Track, got a {type(given).__name__}.")
    if v1_sizes and isinstance(given, BuiltinTrack):
        sizes = {key: size for key, size in v1.SIZES.items() if key in default_options(given.name)}
        return _builtin(given.name, **{**sizes, **given.options})
    return given


def _device(options: CheckedOptions) -> str:
    """A cluster's nodes may have GPUs where this machine has none, or the reverse."""
    executor = chosen_executor(options) if options.device in ("auto", "cuda") else None
    return (executor and executor.device(options)) or resolve_device(options.device)


def resolve_device(given: str) -> str:
    import torch

    if given == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if given not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {given!r}. Choose from: auto, cpu, cuda.")
    if given == "cuda" and not torch.cuda.is_available():
        raise InputError("The device cuda was asked for, but PyTorch finds no GPU.")
    return given


def resolve_arms(trial: Trial, track: "Track | None") -> dict[str, Arm]:
    for role, arm in trial.arms.items():
        _check_kind(role, arm, trial.baseline, has_track=track is not None)
    baseline = inherit(trial.baseline, track.default_arm()) if track else trial.baseline
    arms = {role: inherit(arm, baseline) for role, arm in trial.arms.items()}
    arms = _with_revisions(trial, arms)
    for role, arm in arms.items():
        # An arm with its own command need not pass on what only the baseline's uses.
        own = trial.arms[role]
        inherited = centre_of(baseline.space or {}) if own.command and role != "baseline" else {}
        space = {**(arm.space or {}), **inherited, **(own.space or {})}
        backend_class(arm).check(replace(arm, space=space or None), role)
    can_probe = backend_class(arms["idea"]).can_probe
    if not can_probe and any(prediction.probe for prediction in trial.predictions):
        raise InputError(
            "A probe needs a track. An arm that trains itself reports its measurements beside "
            'its scores, as in {"val": ..., "test": ..., "sharpness": ...}.'
        )
    return arms


def _ablated_arms(trial: Trial, idea: Arm) -> dict[str, Arm]:
    """An unknown key is rejected, since the part would stay on and seem not to matter."""
    known = {**(idea.space or {}), **(idea.off or {})}
    for name, values in trial.ablations.items():
        for key in values.keys() - known.keys():
            raise unknown(f"setting in the ablation {name!r}:", key, known)
    return {
        ablation_role(name): idea.but(space=ablation) for name, ablation in trial.ablations.items()
    }


def _with_revisions(trial: Trial, arms: dict[str, Arm]) -> dict[str, Arm]:
    """Beside an arm with a `ref`, a command that has none runs in a copy of the working tree."""
    for role, own in trial.arms.items():
        for part in ("cwd", "env", "ref", "setup", "writable", "sealed"):
            if getattr(own, part) and arms[role].command is None:
                raise InputError(f"The {role} arm has {part}=, which needs a command.")
    has_refs = any(arm.ref for arm in arms.values())
    if not has_refs and any(arm.setup for arm in arms.values()):
        raise InputError("setup needs a git revision to prepare. Without one, run it yourself.")
    if trial.protect and not (has_refs and all(arms[side].command for side in BOTH)):
        raise InputError('protect needs commands in git revisions, as in ft.Arm(ref="main", ...).')
    return {
        role: replace(arm, ref=arm.ref or WORKING_TREE) if has_refs and arm.command else arm
        for role, arm in arms.items()
    }


def _directions(
    trial: Trial, track: "Track | None", arms: Mapping[str, Arm]
) -> tuple[Direction, Direction]:
    """Which way is better for the validation score, and for the test score."""
    given = trial.direction
    if track is not None and track.direction:
        if given not in (None, track.direction):
            raise InputError(f"On this track {track.direction} is better, but direction={given!r}.")
        return track.direction, track.direction
    found = {_directions_of(arm.output if arm.command else None, given) for arm in arms.values()}
    if len(found) > 1:
        raise InputError("The arms name scores that are better in opposite directions.")
    return found.pop()


def _directions_of(output: Output | None, given: Direction | None) -> tuple[Direction, Direction]:
    """Of two different metrics, `given` speaks for those whose names leave it open."""
    val, test = metric_names(output) if output else ("the score", "the score")
    directions = {name: direction_of(name) or given for name in (val, test)}
    if val == test:
        directions[test] = given or directions[test]
    elif given and all(map(direction_of, directions)) and given != directions[test]:
        raise InputError(
            f"The direction is given as {given}, but the judged score, {test}, is better when "
            f"{directions[test]}. Leave the direction out: both names say theirs."
        )
    first, second = directions[val], directions[test]
    if first is None or second is None:
        raise InputError(
            f"Is a lower or a higher value of {val if second else test} better? Say so, with "
            'direction="lower" or "higher" in the trial, or with --direction.'
        )
    return first, second


def _check_kind(role: str, arm: Arm, baseline: Arm, *, has_track: bool) -> None:
    if has_track and arm.is_external:
        raise InputError(
            f"The {role} arm trains itself, so the trial can have no track. Remove track=, and "
            "give the baseline its own train or command too."
        )
    if not has_track and not baseline.is_external:
        raise InputError(
            'The trial needs a track, such as track="tabular", or else a baseline with its own '
            "train or command."
        )
    if not has_track and (part := next((part for part in LOOP_PARTS if getattr(arm, part)), None)):
        raise InputError(f"The {role} arm has a {part}, which needs a track to train on.")


def _check_off_switch(trial: Trial, arms: Mapping[str, Arm]) -> None:
    """Reject an off switch that resets a shared key: it would hide an unfair change."""
    inherited = set(arms["baseline"].space or {}) - set(trial.idea.space or {})
    rate = learning_rate_key(arms["baseline"].space or {})
    for key in trial.idea.off or {}:
        if key in inherited or is_length(key) or is_batch_size(key) or key == rate:
            raise InputError(
                f"off may set only the idea's own keys, but {key!r} is the baseline's too."
            )


def _check_measured_at(trial: Trial, arms: Mapping[str, Arm]) -> None:
    """Reject an unknown key in a prediction's `at`, which would otherwise be ignored."""
    for prediction in trial.predictions:
        keys = {key: None for role in roles_of(prediction) for key in arms[role].space or {}}
        for key in prediction.at or {}:
            if key not in keys:
                raise unknown(f"setting in at= of the prediction on {prediction.key!r}:", key, keys)


@lru_cache(maxsize=8)
def _builtin(name: str, **options: object) -> "Track":
    """A built-in track, cached so that trials on it share their data and their baseline."""
    from fairtrial.builtin.named_tracks import track

    return track(name, **options)
