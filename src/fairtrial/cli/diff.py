"""fairtrial diff"""

import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairtrial.cli.flags import with_flags
from fairtrial.cli.output import (
    JsonFlag,
    RequireOption,
    command_line,
    enforce,
    hide_from_git,
    print_one_or_list,
    results_folder,
    stdout_to_stderr,
    stopping_on_interrupt,
    with_shared_store,
)
from fairtrial.cli.project_file import read_project_file, require_known, was_typed, with_defaults
from fairtrial.core import space
from fairtrial.core.arm import Arm, Output
from fairtrial.core.checkout import WORKING_TREE
from fairtrial.core.errors import InputError
from fairtrial.core.options import Help, RunOptions
from fairtrial.core.trial import Trial
from fairtrial.core.vocabulary import Direction

if TYPE_CHECKING:
    from fairtrial.experiment.options import CheckedOptions

_LOOKS_LIKE_RANGE = re.compile(r"(?:[A-Za-z_-]+:)?-?[\d.]+(?:e-?\d+)?:-?[\d.]+(?:e-?\d+)?")


@dataclass(frozen=True, kw_only=True)
class DiffOptions:
    space: Annotated[
        Sequence[str],
        Help(
            "A hyperparameter of both arms, as in lr=log:1e-3:4e-3. The other kinds are linear, "
            "logit, integer, log-integer, choice:A,B and a fixed value.",
            "KEY=RANGE",
        ),
    ] = ()
    idea_space: Annotated[
        Sequence[str],
        Help("The idea's own hyperparameter. The baseline runs without its argument.", "KEY=RANGE"),
    ] = ()
    off: Annotated[
        Sequence[str], Help("A value under which the idea must equal the baseline.", "KEY=VALUE")
    ] = ()
    metric: Annotated[str, Help("The name of the validation score.", "NAME")] = "val"
    test_metric: Annotated[
        str | None, Help("The test score: by default test_loss for val_loss, and so on.", "NAME")
    ] = None
    direction: Annotated[
        Direction | None, Help("Which way is better: by default, what the metric's name implies.")
    ] = None
    file: Annotated[
        str | None,
        Help("Read the scores from this file or TensorBoard folder. It may hold a *.", "PATH"),
    ] = None
    pattern: Annotated[
        str | None, Help("A regular expression whose groups are the scores.", "REGEX")
    ] = None
    pick: Annotated[
        str, Help("Which of a run's scores count. best is by validation.", "last|best|mean:N|area")
    ] = "last"
    protect: Annotated[
        Sequence[str], Help("The idea cannot win if it changes this file or folder.", "PATH")
    ] = ()
    input: Annotated[
        Sequence[str], Help("Untracked or ignored data that both arms see.", "PATH")
    ] = ()
    writable: Annotated[
        Sequence[str], Help("A path that runs share on purpose, and may change.", "PATH")
    ] = ()
    setup: Annotated[
        str | None,
        Help(
            "A shell command to run once in each revision, to compile or prepare data.", "COMMAND"
        ),
    ] = None
    vary: Annotated[
        str | None,
        Help(
            "Compare values of the command's {KEY} in place of revisions, the baseline's first.",
            "KEY=A,B,...",
        ),
    ] = None
    env: Annotated[Sequence[str], Help("An environment variable for the runs.", "KEY=VALUE")] = ()


@with_flags
def diff(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="BASE [REF...] -- COMMAND...",
            help="The baseline's git revision, each idea's (by default the working tree), and the "
            "command that trains one run, with each tuned key, and any {seed}, in braces.",
        ),
    ] = None,
    *,
    given: DiffOptions,
    options: RunOptions,
    as_json: JsonFlag = False,
    require: RequireOption = None,
) -> None:
    """Test git revisions, or values of an argument, against a baseline, in sealed runs."""
    from fairtrial.experiment.api import run_trials
    from fairtrial.experiment.files import PAGE
    from fairtrial.report.console import make_console, text
    from fairtrial.report.trial_summary import print_results

    trials, settings = diff_trials(context, arguments or [], given, options)
    settings = with_shared_store(settings)

    command = command_line(context)
    out = None if settings.out is None else Path(settings.out)
    with (
        stopping_on_interrupt(as_json),
        stdout_to_stderr(),
        results_folder(out, "diff", command) as folder,
    ):
        try:
            results = run_trials(trials, replace(settings, out=folder), command)
        finally:
            if out is None and len(list(folder.iterdir())) > 1:  # or else the folder is removed
                hide_from_git(folder)

    if as_json:
        print_one_or_list([result.without_curves() for result in results])
    else:
        console = make_console()
        print_results(console, results)
        console.print(text(f"\nWritten: {folder / PAGE}"), soft_wrap=True)
    enforce(require, [result.outcome for result in results])


def diff_trials(
    context: typer.Context, arguments: list[str], given: DiffOptions, options: RunOptions
) -> tuple[list[Trial], "CheckedOptions"]:
    """The trials and options that the command line and `fairtrial.toml` ask for."""
    from fairtrial.experiment.options import CheckedOptions
    from fairtrial.experiment.plan import set_up
    from fairtrial.experiment.revisions.setups import check_revision

    typed = context.obj or ()  # the parser has dropped the `--`
    command = list(typed[typed.index("--") + 1 :]) if "--" in typed else []
    refs = arguments[: len(arguments) - len(command)]
    if not (refs or given.vary) and (base := read_project_file().get("base")):
        refs = [str(base)]
    table = read_project_file(refs[0] if refs else None)
    require_known(table, DiffOptions, RunOptions)
    given, options = with_defaults(context, given, table), with_defaults(context, options, table)
    stored = table.get("command", [])
    command = command or (shlex.split(stored) if isinstance(stored, str) else [*map(str, stored)])
    if not command or bool(refs) == bool(given.vary):
        raise InputError(
            "Give the revisions or else --vary, then --, then the command, as in: fairtrial diff "
            "main --metric val_loss -- python train.py --seed {seed}"
        )
    if given.vary:
        trials = _varied(_trial(None, None, command, given), given.vary)
    else:
        trials = [_trial(refs[0], ref, command, given) for ref in refs[1:] or [WORKING_TREE]]
        for arm in (trials[0].baseline, *(trial.idea for trial in trials)):
            check_revision(arm)

    settings = CheckedOptions(**vars(options))
    if settings.tuning is None and settings.protocol != "v1" and settings.ledger is None:
        settings = replace(settings, tuning="adaptive")
    has_terms = settings.ledger is not None and Path(settings.ledger, "ledger.json").exists()
    if not (was_typed(context, "first_seed") or "first_seed" in table or has_terms):
        settings = replace(settings, first_seed=1)  # some templates take 0 for no seed
    set_up(trials[0], settings)  # so that bad input makes no folder
    return trials, settings


def _varied(trial: Trial, vary: str) -> list[Trial]:
    from fairtrial.training.external.command import placeholders

    ((key, listed),) = key_values([vary], "--vary").items()
    first, *others = map(value_of, listed.split(","))
    if not others:
        raise InputError("--vary needs two values or more, as in --vary optimizer=adamw,lion.")
    templates = [*map(str, trial.baseline.command or ()), *(trial.baseline.env or {}).values()]
    if key not in placeholders(templates):
        raise InputError(f"The command has no {{{key}}}, so the values of --vary never reach it.")
    baseline = trial.baseline.but(name=f"{key}={first}", space={key: first}, sealed=True)
    ideas = (trial.idea.but(name=f"{key}={value}", space={key: value}) for value in others)
    return [replace(trial, baseline=baseline, idea=idea) for idea in ideas]


def _trial(base: str | None, ref: str | None, command: list[str], given: DiffOptions) -> Trial:
    shared, own = parse_space(given.space, "--space"), parse_space(given.idea_space, "--idea-space")
    env, own_keys = key_values(given.env, "--env"), own.keys() - shared.keys()
    test = given.test_metric or "test"
    baseline = Arm(
        ref=base,
        command=_without(own_keys, command),
        env={name: value for name, value in env.items() if _without(own_keys, [value])} or None,
        output=Output(
            file=given.file, val=given.metric, test=test, pick=given.pick, pattern=given.pattern
        ),
        inputs=given.input,
        setup=given.setup,
        writable=given.writable or None,
        space=shared or None,
    )
    off = {key: value_of(value) for key, value in key_values(given.off, "--off").items()}
    idea = Arm(ref=ref, command=command, env=env or None, space=own or None, off=off or None)
    return Trial(baseline=baseline, idea=idea, direction=given.direction, protect=given.protect)


def _without(keys: set[str], command: list[str]) -> list[str]:
    """The command, less the arguments that pass these keys: `gain={gain}` or `--gain {gain}`."""
    from fairtrial.training.external.command import placeholders

    kept: list[str] = []
    for part in command:
        if not placeholders([part]) & keys:
            kept.append(part)
        elif part.startswith("{") and kept and kept[-1].startswith("-") and "=" not in kept[-1]:
            kept.pop()
    return kept


_RANGES: dict[str, Callable[..., space.Range]] = {
    "log": space.log,
    "linear": space.linear,
    "logit": space.logit,
    "integer": space.integer,
    "log-integer": partial(space.integer, log=True),
}
_FORMS = f"KIND:LOW:HIGH with a kind among {', '.join(_RANGES)}; choice:A,B; or a fixed value"


def parse_space(pairs: Sequence[str], flag: str) -> dict[str, Any]:
    return {key: _entry(text, f"{flag} {key}") for key, text in key_values(pairs, flag).items()}


def key_values(pairs: Sequence[str], flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InputError(f"{flag} takes KEY=VALUE, got {pair!r}.")
        if key in found:
            raise InputError(f"{flag} names {key} twice.")
        found[key] = text
    return found


def value_of(text: str) -> int | float | str:
    """A number where the text is one. Other text, such as `007`, reaches the command as it is."""
    if re.fullmatch(r"-?(0|[1-9]\d*)", text):
        return int(text)
    with suppress(ValueError):
        if re.fullmatch(r"-?(0|[1-9]\d*)?(\.\d*)?([eE][-+]?\d+)?", text):
            return float(text)
    return text


def _entry(text: str, where: str) -> Any:
    kind, colon, rest = text.partition(":")
    if colon and kind == "choice":
        return space.choice(*map(value_of, rest.split(",")))
    if colon and kind == "fixed":
        return rest
    if not (colon and kind in _RANGES):
        if _LOOKS_LIKE_RANGE.fullmatch(text):
            raise InputError(f"{where} takes {_FORMS}. To pass {text} as text, write fixed:{text}.")
        return value_of(text)
    low, high, *limits = [*rest.split(":"), ""][: max(2, rest.count(":") + 1)]
    bounds = {name: value_of(limit) for name, _, limit in (it.partition("=") for it in limits)}
    numbers = [value_of(low), value_of(high), *bounds.values()]
    allowed = set() if kind == "logit" else {"min", "max"}
    if any(isinstance(number, str) for number in numbers) or not bounds.keys() <= allowed:
        raise InputError(f"{where} takes {_FORMS}; got {text!r}.")
    try:
        return _RANGES[kind](*numbers[:2], **bounds)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
