"""Keeps credentials out of the commands that results, pages and messages quote."""

import os
import re
from collections.abc import Sequence

MASK = "***"
_WORD = r"(?:api.?key|access.?key|token|secret|passw(?:or)?d|credentials?|auth(?:orization)?)"
_NAME = re.compile(rf"(?:^|[-_.]){_WORD}$|[-_.]key$|^--key$", re.IGNORECASE)
_INSIDE = re.compile(
    rf"(://)[^/@\s]+(?=@)|(\b\w*{_WORD}[\"']?\s*[=:]\s*[\"']?(?:Bearer\s+)?)[^\s\"'&,]+",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 8


def masked(arguments: Sequence[str]) -> list[str]:
    """The arguments, without the values of `--env` or of anything named like a credential."""
    exported = [
        value
        for name, value in os.environ.items()
        if _NAME.search(name) and len(value) >= _SHORTEST_SECRET
    ]
    shown = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        name, equals, value = argument.partition("=")
        if name == "--env":
            argument = f"--env={value.partition('=')[0]}={MASK}"
        elif equals and (before == "--env" or _NAME.search(name)):
            argument = f"{name}={MASK}"
        elif before.startswith("-") and "=" not in before and _NAME.search(before):
            argument = argument if argument.startswith("-") else MASK
        for secret in exported:
            argument = argument.replace(secret, MASK)
        shown.append(_INSIDE.sub(lambda match: (match[1] or match[2]) + MASK, argument))
    return shown
