"""Run options after the checks that need tuning and execution, and as keywords of `ft.run`."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from fairtrial.core.errors import InputError, unknown
from fairtrial.core.options import RunOptions, declared_options, is_whole
from fairtrial.execution.registry import chosen_executor
from fairtrial.tuning.budget import Budget
from fairtrial.tuning.strategy import TUNING_SEEDS_START

_Keywords = ParamSpec("_Keywords")
_First = TypeVar("_First")
_Returned = TypeVar("_Returned")


@dataclass(frozen=True, kw_only=True)
class CheckedOptions(RunOptions):
    """Run options that are fully checked."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not is_whole(self.first_seed, 0, 2**32 - 2 * TUNING_SEEDS_START):
            raise InputError(f"first_seed must be a 32-bit whole number, got {self.first_seed!r}.")
        if self.budget is not None:
            Budget.parse(self.budget)
        chosen_executor(self)

    @classmethod
    def from_keywords(cls, given: Mapping[str, Any]) -> "CheckedOptions":
        known = declared_options(cls)
        for name in given:
            if name not in known:
                raise unknown("option", name, known)
        return cls(**given)


def keywords_of(
    group: Callable[_Keywords, RunOptions],
) -> Callable[
    [Callable[Concatenate[_First, ...], _Returned]],
    Callable[Concatenate[_First, _Keywords], _Returned],
]:
    """Show a function's `**options` as the fields of `group`, to type checkers and to `help()`.

    The docstring's one-line entry for `**options` is replaced by an entry for each option.
    """
    options = declared_options(group).values()
    keywords = [
        inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=option.default,
            annotation=option.type,
        )
        for option in options
    ]
    entries = "\n".join(
        textwrap.fill(f"    {option.name}: {option.help.text}", 92, subsequent_indent=" " * 8)
        for option in options
    )

    def decorate(function: Any) -> Any:
        signature = inspect.signature(function)
        first, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=[first, *keywords])
        described = inspect.getdoc(function) or ""
        function.__doc__ = re.sub(r" +\*\*options: .*", lambda _: entries, described)
        return function

    return decorate
