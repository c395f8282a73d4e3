"""Serialises a job for a worker process, and loads it there.

The user's code is pickled by value, as it is in memory. So a worker runs no script a second time,
needs none of its files, and cannot pick up an edit made since the trial began.
"""

import functools
import io
import marshal
import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from fairtrial.execution.replies import Unshippable
from fairtrial.training.backend import Backend, Job, probes_of
from fairtrial.training.fingerprint import Fingerprint, Unreadable
from fairtrial.training.inputs.libraries import is_library, library_stamp
from fairtrial.training.inputs.states import file_state
from fairtrial.training.numerics import apply_torch_settings, torch_settings

_CACHED_FUNCTION = type(functools.cache(len))
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_NOT_SENT = ("__builtins__", "__loader__", "__spec__")


@dataclass(frozen=True, kw_only=True)
class Shipment:
    role: str
    track: int
    """Equal for jobs that share their data."""
    folder: str
    paths: list[str]
    software: dict[str, str]
    scripts: dict[str, str]
    """The digests of a command's files, which are not sent."""
    torch: dict[str, Any]
    contents: bytes


class Shipper:
    def __init__(self) -> None:
        self._modules: list[ModuleType] = []

    def job(self, job: Job, backend: Backend, *, check_scripts: bool) -> bytes:
        reading = Fingerprint()
        for part in (*backend.code(), probes_of(job), job.arm.space, backend.data_source()):
            with suppress(Unreadable):
                reading.of(part)
        self._modules = _users_modules()
        scripts = backend.scripts() if check_scripts else []
        shipment = Shipment(
            role=job.role,
            track=id(job.track),
            folder=os.getcwd(),
            paths=[os.path.abspath(path) for path in sys.path],
            software=_software(["fairtrial", "numpy", *backend.libraries]),
            scripts={path: file_state(path) for path in scripts},
            torch=torch_settings(),
            contents=self.value((job, reading.imported), job.role),
        )
        return pickle.dumps(shipment)

    def value(self, value: object, role: str) -> bytes:
        buffer = io.BytesIO()
        try:
            with _by_value(self._modules):
                _Pickler(buffer, self._modules).dump(value)
        except Exception as error:
            raise _unshippable(role, f"{type(error).__name__}: {error}") from None
        return buffer.getvalue()


def receive(sent: bytes) -> tuple[Job, int]:
    """In a worker: the job, and the number of its track."""
    shipment: Shipment = pickle.loads(sent)
    with suppress(OSError):  # another machine may have no such folder
        os.chdir(shipment.folder)
    sys.path += [path for path in shipment.paths if path not in sys.path]
    for name, stamp in _software(list(shipment.software)).items():
        if stamp != shipment.software[name]:
            raise _unshippable(shipment.role, f"the worker has another build of {name}")
    for path, digest in shipment.scripts.items():
        if file_state(path) != digest:
            raise _unshippable(shipment.role, f"on its node, {path} is missing or differs")
    try:
        apply_torch_settings(shipment.torch)
        job, imported = pickle.loads(shipment.contents)
    except Exception as error:
        raise _unshippable(shipment.role, f"{type(error).__name__}: {error}") from None
    sys.modules.update(imported)
    return job, shipment.track


def _software(names: list[str]) -> dict[str, str]:
    return {name: library_stamp(name) for name in names}


def _unshippable(role: str, reason: str) -> Unshippable:
    return Unshippable(
        f"The {role} arm cannot be sent to a worker ({reason}). It can train in this process, "
        "with --workers 1 and without --timeout, --ray or --slurm."
    )


def _users_modules() -> list[ModuleType]:
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and module.__name__ == name
        and (vars(module).get("__file__") or ".py").endswith(".py")
        and (vars(module).get("__file__") or "__path__" in vars(module))
        and not is_library(name)
    ]


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module.__name__ not in already]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, modules: list[ModuleType]) -> None:
        super().__init__(file)
        self._modules = set(modules)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is ModuleType and value in self._modules:
            # Filled after it is made, so that modules may refer to each other.
            space = {key: each for key, each in vars(value).items() if key not in _NOT_SENT}
            if "__path__" in space:
                space["__path__"] = list(space["__path__"])
            return _new_module, (value.__name__,), space
        if kind is _CACHED_FUNCTION and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is CodeType:  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if kind in _LOCKS:
            return _LOCKS[kind], ()
        if kind is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def _new_module(name: str) -> ModuleType:
    return ModuleType(name)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
