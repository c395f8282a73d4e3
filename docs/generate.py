"""Writes the reference pages that come from the code: python docs/generate.py"""

import inspect
import re
from pathlib import Path

import typer

import fairtrial as ft
from fairtrial.cli.app import app

NOTE = "<!-- Written by docs/generate.py. -->"


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def described(name, part, level="##"):
    """A docstring as Markdown, with its arguments as a table."""
    blocks = [f"{level} `{name}`"]
    for section in re.split(r"\n\n(?=\S)", inspect.getdoc(part)):
        title, _, body = section.partition(":\n")
        if title in ("Args", "Attributes", "Raises"):
            rows = re.findall(r"^    (\S[^:]*): (.*(?:\n        .*)*)", body, re.MULTILINE)
            lines = (f"| `{key}` | {cell(text)} |" for key, text in rows)
            blocks.append("\n".join([f"| {title.lower()} | |", "|---|---|", *lines]))
        elif title == "Returns":
            blocks.append(f"Returns: {cell(body)}")
        elif title != "Example":
            blocks.append(section)
    return blocks


def api():
    blocks = [
        "# Python API",
        NOTE,
        "`import fairtrial as ft`. `help()` adds signatures and examples.",
    ]
    for name in sorted(ft.__all__, key=str.lower):
        if not callable(part := getattr(ft, name)):
            continue
        own = described(f"ft.{name}", part)
        if name.startswith("run") or name == "compare":
            own = [block for block in own if not block.startswith("| args")]
            command = "compare" if name == "compare" else "run"
            own.append(f"Its keywords are the flags of [`{command}`](commands.md#{command}).")
        blocks += own
        for member in vars(part) if inspect.isclass(part) else ():
            value = getattr(part, member, None)
            if (
                not member.startswith(("_", "model_", "is_met_by"))
                and inspect.isroutine(value)
                and value.__doc__
            ):
                blocks += described(f"{name}.{member}", value, "###")
    return blocks


def commands():
    blocks, seen = ["# Commands", NOTE], set()
    group = typer.main.get_command(app)
    for name in sorted(group.commands, key=lambda name: name not in ("run", "diff", "compare")):
        command, rows, shared = group.commands[name], [], []
        for option in command.params:
            flag = (
                option.opts[0] if option.opts[0].startswith("-") else option.metavar or option.name
            )
            if (flag, option.help) in seen:
                shared.append(f"`{flag}`")
            elif not getattr(option, "hidden", False):
                seen.add((flag, option.help))
                choices = "|".join(getattr(getattr(option, "type", None), "choices", ()))
                value = (option.metavar or choices) if flag.startswith("-") else ""
                default = f" Default: `{option.default}`." if option.default else ""
                rows.append(f"| `{cell(f'{flag} {value}')}` | {cell(option.help or '')}{default} |")
        blocks += [f"## {name}", command.help]
        blocks += ["\n".join(["| | |", "|---|---|", *rows])] if rows else []
        blocks += [f"As above: {', '.join(shared)}."] if shared else []
    return blocks


PAGES = {"reference/api.md": api, "reference/commands.md": commands}


def text_of(page):
    return "\n\n".join(PAGES[page]()) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        Path(__file__).parent.joinpath(page).write_text(text_of(page))
