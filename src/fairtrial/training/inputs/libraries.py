"""Tells the user's code, which is hashed, from installed libraries, whose build is recorded."""

import hashlib
import os
import sys
import sysconfig
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from fairtrial.training.inputs.hook import unwatched
from fairtrial.training.inputs.startup.sitecustomize import stamp_of

FAIRTRIAL = Path(__file__).resolve().parents[2]
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def package_of(path: str) -> str | None:
    """The installed top-level package or module that holds this path, if one does.

    That covers `pip install --target`. An editable install lies elsewhere, so it is the user's.
    """
    folder, name = os.path.split(path)
    if not name:
        return None
    if package := _package_of_folder(folder):
        return package
    is_site = os.path.basename(folder) in ("site-packages", "dist-packages")
    return path if is_site or name in _installed_once(folder) else None


def build_of(package: str) -> str:
    """A hash of an installed package's files, from the list that its installer left."""
    folder, name = os.path.split(package)
    return _installed(folder, stamp_of(folder)).get(name, "")


_package_of_folder = cache(package_of)


@cache
def _installed_once(folder: str) -> dict[str, str]:
    return _installed(folder, stamp_of(folder))


@lru_cache(maxsize=64)
@unwatched()
def _installed(folder: str, stamp: str) -> dict[str, str]:
    files: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        for record in Path(folder).glob("*.dist-info/RECORD"):
            for line in record.read_text(errors="replace").splitlines():
                if "sha256=" in line and "__pycache__" not in line:
                    files.setdefault(line.partition("/")[0].partition(",")[0], []).append(line)
    return {
        name: hashlib.sha256("".join(sorted(lines)).encode()).hexdigest()
        for name, lines in files.items()
    }


_packages_distributions = cache(metadata.packages_distributions)


@cache
def is_library_path(path: str) -> bool:
    """An editable install lies elsewhere, so it counts as the user's."""
    place = Path(path).resolve()
    is_ours = place.is_relative_to(FAIRTRIAL) or place.is_relative_to(STANDARD_LIBRARY)
    return is_ours or package_of(str(place)) is not None


def is_library(name: object) -> bool:
    """Whether the module of this name is installed. It need not be imported, and will not be."""
    top = str(name).partition(".")[0]
    if top == "__main__":
        return False
    module = sys.modules.get(top)
    if isinstance(module, ModuleType) and (file := vars(module).get("__file__")):
        return is_library_path(str(file))
    places = places_of(top)
    return is_library_path(places[0]) if places else top in sys.stdlib_module_names


def places_of(top: str) -> list[str]:
    """A top-level package's folders, or a module's file."""
    try:
        spec: ModuleSpec | None = find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    own = [spec.origin] if spec.has_location and spec.origin else []
    return list(spec.submodule_search_locations or own)


def library_stamp(name: str) -> str:
    """Changes whenever the library is installed with other files, even under the same version."""
    return _stamp(name.partition(".")[0])


@cache
def source_stamp(folder: str) -> str:
    """A hash of the source files in one of fairtrial's own folders."""
    files = sorted((FAIRTRIAL / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


@cache
@unwatched()
def _stamp(top: str) -> str:
    if top in sys.stdlib_module_names:
        return sys.version
    if top == "fairtrial":
        return source_stamp("")
    digest = hashlib.sha256()
    for distribution in _distributions(top):
        digest.update("\n".join([distribution.version, *_files(distribution, top)]).encode())
    return digest.hexdigest()


def _distributions(top: str) -> list[metadata.Distribution]:
    with suppress(metadata.PackageNotFoundError):  # the full search takes a second
        if _files(namesake := metadata.distribution(top), top):
            return [namesake]
    names = sorted(set(_packages_distributions().get(top, ())))
    return [metadata.distribution(name) for name in names]


def _files(distribution: metadata.Distribution, top: str) -> list[str]:
    """With their digests, less those that differ between two installs of the same build."""
    lines = (distribution.read_text("RECORD") or "").splitlines()
    own = [line for line in lines if line.startswith(top) and ".dist-info/" not in line]
    return sorted(line for line in own if "sha256=" in line and "__pycache__" not in line)
