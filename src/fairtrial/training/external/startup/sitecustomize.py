"""Starts in each Python process of a command, to seed it and to keep it apart from other runs.

It runs in the user's own environment, so it uses only the standard library of Python 3.8.
"""

from __future__ import annotations

import errno
import functools
import os
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False  # importing typing would slow the start of every run
if TYPE_CHECKING:
    from typing import Any

REPOSITORY_VARIABLE, COPY_VARIABLE = "FAIRTRIAL_REPOSITORY", "FAIRTRIAL_COPY"
WRITABLE_VARIABLE = "FAIRTRIAL_WRITABLE"
SEED_VARIABLE, SEED_LOG_VARIABLE = "FAIRTRIAL_SEED", "FAIRTRIAL_SEED_LOG"
PORT_VARIABLES = ("FAIRTRIAL_PORT", "MASTER_PORT", "PET_MASTER_PORT")

# By module, the functions that seed its global generators, and those that make a generator.
_SEEDERS = {
    "random": ("seed",),
    "numpy.random": ("seed", "default_rng"),
    "torch": ("manual_seed",),
    "torch.random": ("manual_seed",),
    "torch.cuda": ("manual_seed", "manual_seed_all"),
}


class Seeding:
    """Logs the seeds that a script sets. Given the run's seed, it mixes that into each."""

    def __init__(self, log: str, run_seed: str | None) -> None:
        self._log, self._run_seed = log, run_seed
        self._logged: set[str] = set()
        open(log, "a").close()

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name not in _SEEDERS or (spec := _found_after(self, name, path)) is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_wrap(module: Any) -> None:
            load(module)
            self.wrap(module)

        loader.exec_module = load_and_wrap
        return spec

    def wrap(self, module: Any) -> None:
        for name in _SEEDERS[module.__name__]:
            function = getattr(module, name)
            if not hasattr(function, "is_wrapped"):
                setattr(module, name, self._wrapped(function, name == "default_rng"))
        if module.__name__ == "random":
            module.Random.__init__ = self._wrapped(module.Random.__init__, True, position=1)
        if self._run_seed is not None and module.__name__ in ("random", "numpy.random", "torch"):
            getattr(module, _SEEDERS[module.__name__][0])(0)  # for a script that never seeds

    def _wrapped(self, function: Any, is_own_generator: bool, position: int = 0) -> Any:
        @functools.wraps(function)
        def seeded(*args: Any, **kwargs: Any) -> Any:
            # A library's own generator, such as for a fixed split, is not the script's luck.
            if not (is_own_generator and _is_library(sys._getframe(1).f_code.co_filename)):
                args = (
                    *args[:position],
                    *map(self._mixed, args[position:][:1]),
                    *args[position + 1 :],
                )
                kwargs.update(
                    {k: self._mixed(kwargs[k]) for k in ("seed", "a", "x") if k in kwargs}
                )
            return function(*args, **kwargs)

        seeded.is_wrapped = True  # type: ignore[attr-defined]
        return seeded

    def _mixed(self, seed: Any) -> Any:
        if not (isinstance(seed, (str, float)) or hasattr(seed, "__index__")):
            return seed
        if self._run_seed is not None:
            from hashlib import sha256  # only here, since it is slow to import

            return int(sha256(f"{self._run_seed} {seed}".encode()).hexdigest(), 16) % 2**31
        if len(self._logged) < 100 and (text := ascii(seed)) not in self._logged:
            self._logged.add(text)
            with open(self._log, "a") as log:
                log.write(text + "\n")
        return seed


def _is_library(file: str) -> bool:
    return "-packages" in file or file.startswith(os.path.dirname(os.__file__))


def _found_after(first: object, name: str, path: Any) -> ModuleSpec | None:
    later = sys.meta_path[sys.meta_path.index(first) + 1 :]  # type: ignore[arg-type]
    specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)


def _keep_port(port: str) -> None:
    """Scripts often set MASTER_PORT to one number, on which runs that train at once would meet."""
    kind: Any = type(os.environ)
    assign = kind.__setitem__
    kind.__setitem__ = lambda self, key, value: assign(
        self, key, port if key == "MASTER_PORT" else value
    )


def _refuse_writes_outside(folders: list[str]) -> None:
    """For a run that could not be sealed. It sees only what Python itself writes."""
    allowed = ("/dev/", "/proc/", *(os.path.realpath(folder) + os.sep for folder in folders))

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        is_write = event == "open" and (arguments[2] or 0) & (os.O_WRONLY | os.O_RDWR)
        paths = arguments[:2] if event == "os.rename" else arguments[:1]
        for path in paths if is_write or event in ("os.rename", "os.remove") else ():
            if isinstance(path, int):
                continue
            real = os.path.realpath(os.fsdecode(path))
            if not (real + os.sep).startswith(allowed):
                raise OSError(errno.EROFS, "Read-only for this run", real)

    sys.addaudithook(hook)


class Redirect:
    """Makes a run in a copy import the repository's modules from there, despite an install."""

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
        if (spec := _found_after(self, name, None)) is None:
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
    if SEED_LOG_VARIABLE in os.environ:
        with suppress(OSError):  # a process may outlive its run's folder
            seeding = Seeding(os.environ[SEED_LOG_VARIABLE], os.environ.get(SEED_VARIABLE))
            sys.meta_path.insert(0, seeding)
            for name in _SEEDERS.keys() & sys.modules.keys():
                seeding.wrap(sys.modules[name])
        _keep_port(os.environ[PORT_VARIABLES[0]])
    if WRITABLE_VARIABLE in os.environ:
        _refuse_writes_outside(os.environ[WRITABLE_VARIABLE].split(os.pathsep))
    # Load the environment's own sitecustomize, which this one hides.
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    _start()
