"""Does this ML idea beat a fairly tuned baseline, and for the reason claimed?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairtrial.errors import InputError, UserCodeError
    from fairtrial.result.result import Result

__all__ = ["InputError", "Result", "UserCodeError"]

# Names load on first use: importing torch takes seconds, and much of the package needs none of it.
_MODULES = {
    "InputError": "errors",
    "Result": "result.result",
    "UserCodeError": "errors",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")
    return getattr(import_module(f"fairtrial.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
