"""Makes a run import the repository's modules from its own copy, despite an editable install.

It runs in the user's own environment, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

REPOSITORY_VARIABLE, COPY_VARIABLE = "FAIRTRIAL_REPOSITORY", "FAIRTRIAL_COPY"


class Redirect:
    def __init__(self, repository: str, copy: str) -> None:
        self._repository, self._copy = repository + os.sep, copy + os.sep
        prefixes = (os.path.realpath(prefix) + os.sep for prefix in (sys.prefix, sys.base_prefix))
        self._staying = (
            self._copy,
            *(prefix for prefix in prefixes if not self._repository.startswith(prefix)),
        )

    def moved(self, path: str) -> str:
        """The copy's counterpart of a path in the repository. Any other path stays."""
        real = os.path.realpath(path) + os.sep
        is_own = (os.path.abspath(path) + os.sep).startswith(self._copy)
        if is_own or real.startswith(self._staying) or not real.startswith(self._repository):
            return path
        return os.path.normpath(self._copy + real[len(self._repository) :])

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if path is not None:  # a submodule follows its package
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, None) for finder in later if hasattr(finder, "find_spec"))
        if (spec := next(filter(None, specs), None)) is None:
            return None
        if spec.origin is None and spec.submodule_search_locations:  # a namespace package
            places = list(spec.submodule_search_locations)
            if (moved := list(map(self.moved, places))) != places:
                spec.submodule_search_locations = moved
        elif spec.has_location and spec.origin and self.moved(spec.origin) != spec.origin:
            return self._in_copy(name, self.moved(spec.origin), spec)
        return spec

    def _in_copy(self, name: str, origin: str, spec: ModuleSpec) -> ModuleSpec | None:
        if isinstance(spec.loader, SourceFileLoader) and os.path.isfile(origin):
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, origin)
        if found := PathFinder.find_spec(name, [os.path.dirname(origin)]):
            return found
        raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)


def _start() -> None:
    import importlib.util  # noqa: F401  (not from inside the finder)

    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if COPY_VARIABLE in os.environ:
        redirect = Redirect(os.environ[REPOSITORY_VARIABLE], os.environ[COPY_VARIABLE])
        sys.path[:] = map(redirect.moved, sys.path)
        sys.meta_path.insert(0, redirect)
    # Load the environment's own sitecustomize, which this one hides.
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _start()
