"""`fairtrial.toml`: a repository's options for `run`, `diff` and `check`."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import typer

from fairtrial.core.errors import InputError, unknown

NAME = "fairtrial.toml"
Group = TypeVar("Group")


def read_project_file(base: str | None = None) -> dict[str, Any]:
    """With a `base` revision, its file comes first, so that an idea cannot change its own terms."""
    from fairtrial.data.readers.text import decode, read_text
    from fairtrial.execution.git_tree import git

    committed = base and git(".", "show", "--end-of-options", f"{base}:./{NAME}")
    if not (committed or Path(NAME).is_file()):
        return {}
    text = decode(os.fsencode(committed), NAME)[0] if committed else read_text(NAME)
    try:
        return {key.replace("-", "_"): value for key, value in tomllib.loads(text).items()}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{NAME} is not valid TOML: {error}.") from None


def require_known(table: Mapping[str, Any], *groups: Any) -> None:
    known = ["base", "command", *(field.name for group in groups for field in fields(group))]
    for key in table.keys() - {*known}:
        raise unknown(f"option in {NAME}:", key, known)


def with_defaults(context: typer.Context, options: Group, table: Mapping[str, Any]) -> Group:
    """The options, with the file's value for each flag that was not typed."""
    values = {}
    for field in fields(options):  # type: ignore[arg-type]
        if field.name in table and not was_typed(context, field.name):
            value = table[field.name]
            if isinstance(value, dict):
                value = [f"{key}={each}" for key, each in value.items()]
            values[field.name] = (
                [value] if field.default == () and isinstance(value, str) else value
            )
    return replace(options, **values)  # type: ignore[type-var]


def was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
