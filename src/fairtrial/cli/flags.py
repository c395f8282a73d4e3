"""Makes flags from dataclasses of options, such as `RunOptions`, and groups their help."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from typer.core import TyperCommand

from fairtrial.core.options import Option, RunOptions, declared_options

# A flag belongs to the topic that lists its first word. Any other comes first, under "Options".
_TOPICS = {
    "What counts as a win": "goal margin alpha equal allow confirm require",
    "Tuning and seeds": "tuning budget seeds first all protocol across",
    "Many attempts": "ledger retest",
    "Output and stored runs": "out json store fresh keep trust",
    "Where runs train": "device engine workers timeout",
    "Clusters": "ray slurm",
}


class CommandWithTopics(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        topic_of = {word: topic for topic, words in _TOPICS.items() for word in words.split()}
        groups: dict[str, list[Any]] = {topic: [] for topic in ("Arguments", "Options", *_TOPICS)}
        for param in self.get_params(ctx):
            flag = param.opts[0]
            topic = topic_of.get(flag.lstrip("-").partition("-")[0], "Options")
            if record := param.get_help_record(ctx):
                groups[topic if flag.startswith("-") else "Arguments"].append(record)
        for topic, records in groups.items():
            if records:
                with formatter.section(topic):
                    formatter.write_dl(records)


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each of a command's dataclass arguments with one flag for each of its fields.

    An argument of type `Annotated[RunOptions, "seeds", "tuning"]` gets only those two flags.
    """
    signature = inspect.signature(command)
    groups: dict[str, tuple[Any, list[Option]]] = {}
    parameters = []
    for parameter in signature.parameters.values():
        kind = parameter.annotation
        group, *names = get_args(kind) if get_origin(kind) is Annotated else [kind]
        if not is_dataclass(group):
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            continue
        declared = declared_options(group)
        options = [declared[name] for name in names or declared if declared[name].help.has_flag]
        groups[parameter.name] = group, options
        parameters += map(_parameter, options)

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def call(**given: Any) -> None:
        built = {
            name: group(
                **{option.name: _value(option, given.pop(option.name)) for option in options}
            )
            for name, (group, options) in groups.items()
        }
        command(**given, **built)

    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call


def run_flag(name: str) -> Any:
    """One run option's flag, for a command that takes it as an argument of its own."""
    return _flag(declared_options(RunOptions)[name])


def _flag(option: Option) -> Any:
    repeats = " May be repeated." if get_origin(option.type) is Sequence else ""
    name = f"--{option.name.replace('_', '-')}"
    return typer.Option(name, metavar=option.help.metavar, help=option.help.text + repeats)


def _parameter(option: Option) -> inspect.Parameter:
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if option.default == () else option.default,
        annotation=Annotated[_parsed_as(option), _flag(option)],
    )


def _parsed_as(option: Option) -> Any:
    """The type that Typer reads. Typer takes no unions, so those are read as a path or as text."""
    kinds = _alternatives(option)
    if get_origin(option.type) is Sequence:
        return list[str] | None
    if len(kinds) == 1:
        return option.type
    return Path | None if os.PathLike[str] in kinds else str | None


def _value(option: Option, parsed: Any) -> Any:
    if parsed is None:
        return option.default
    is_number = isinstance(parsed, str) and parsed.isdecimal() and int in _alternatives(option)
    return int(parsed) if is_number else parsed


def _alternatives(option: Option) -> list[Any]:
    is_union = get_origin(option.type) in (Union, UnionType)
    return (
        [arg for arg in get_args(option.type) if arg is not NoneType] if is_union else [option.type]
    )
