"""What decides a run's bits besides its code, and the settings under which runs train."""

import ctypes
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from functools import cache, reduce
from typing import Any

from fairtrial.core.seeding import globals_restored

# Under torch.backends, with their defaults.
_SWITCHES = {
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "mkldnn.enabled": True,
    "fp32_precision": "none",
    "cuda.matmul.fp32_precision": "none",
    "cudnn.conv.fp32_precision": "tf32",
    "cudnn.rnn.fp32_precision": "tf32",
    "mkldnn.matmul.fp32_precision": "none",
}
# The older TF32 flags. PyTorch raises on reading one that disagrees with the switches above.
_TF32_FLAGS = {"matmul_precision": "highest", "cudnn.allow_tf32": True}
_DEFAULTS = {
    "dtype": "float32",
    "device": "cpu",
    "deterministic": (False, False),
    **_TF32_FLAGS,
    **_SWITCHES,
}


def torch_settings() -> dict[str, Any]:
    """Those that differ from their defaults. Never imports torch."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    found = {
        "dtype": str(torch.get_default_dtype()).removeprefix("torch."),
        "device": str(torch.get_default_device()),
        "deterministic": (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        **{path: reduce(getattr, path.split("."), torch.backends) for path in _SWITCHES},
    }
    with suppress(RuntimeError):
        found["matmul_precision"] = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        found["cudnn.allow_tf32"] = torch.backends.cudnn.allow_tf32
    return {name: value for name, value in found.items() if value != _DEFAULTS[name]}


def apply_torch_settings(settings: dict[str, Any]) -> None:
    """Give a new process the settings that `torch_settings` found in another."""
    if not settings:
        return
    import torch

    if "dtype" in settings:
        torch.set_default_dtype(getattr(torch, settings["dtype"]))
    if "device" in settings:
        torch.set_default_device(settings["device"])
    if "deterministic" in settings:
        mode, warn_only = settings["deterministic"]
        torch.use_deterministic_algorithms(mode, warn_only=warn_only)
    # The older flags go first, since setting one also sets several switches.
    if "matmul_precision" in settings:
        torch.set_float32_matmul_precision(settings["matmul_precision"])
    if "cudnn.allow_tf32" in settings:
        torch.backends.cudnn.allow_tf32 = settings["cudnn.allow_tf32"]
    for path, default in _SWITCHES.items():
        *owners, switch = path.split(".")
        owner, value = reduce(getattr, owners, torch.backends), settings.get(path, default)
        if getattr(owner, switch) != value:
            setattr(owner, switch, value)


def hardware(device: str) -> str:
    """As far as it chooses the kernels."""
    import torch

    if device != "cpu":
        return torch.cuda.get_device_name() if torch.cuda.is_available() else "a cluster's GPUs"
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def training_conditions(*, threads: int = 1) -> Iterator[None]:
    """Small runs gain nothing from threads, and with one their rounding is the same everywhere."""
    import torch

    _keep_freed_memory()
    before = torch.get_num_threads()
    cudnn = torch.backends.cudnn
    kernels = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    torch.set_num_threads(threads)
    try:
        with chdir(os.getcwd()), globals_restored(), warnings.catch_warnings(), torch.enable_grad():
            # Schedules follow the samples taken, whoever calls the optimiser and however.
            warnings.filterwarnings("ignore", message=r".*`lr_scheduler\.step\(\)`")
            warnings.filterwarnings("ignore", message="RNN module weights are not part")
            yield
    finally:
        torch.set_num_threads(before)
        cudnn.deterministic, cudnn.benchmark = kernels


@cache
def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system at once, and each step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
