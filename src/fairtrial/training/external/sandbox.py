"""Seals a run with bubblewrap: it sees the machine as it is, and what it writes is thrown away."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache

from fairtrial.core.checkout import Checkout

UNSEALED_VARIABLE = "FAIRTRIAL_UNSEALED"
_BASE = [
    *("bwrap", "--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev", "--tmpfs", "/dev/shm"),
    *("--unshare-pid", "--proc", "/proc", "--die-with-parent"),
]


def can_seal() -> bool:
    return not os.environ.get(UNSEALED_VARIABLE) and _can_overlay(os.path.dirname(__file__))


def sealed(
    arguments: Sequence[str],
    folder: str,
    checkout: Checkout | None,
    inputs: Iterable[str],
    writable: Iterable[str],
    *,
    keeps_writes: bool = False,
) -> list[str]:
    """The command that runs `arguments` in `folder`, with the revision at the repository's path.

    With `keeps_writes`, what it writes to the repository goes to the revision's copy.
    """
    temporary = ["/tmp", "/var/tmp", tempfile.gettempdir(), os.path.expanduser("~")]
    # By where they appear. A folder is mounted before what lies in it.
    mounts = {
        path: _throwaway(path)
        for path in map(os.path.realpath, temporary if checkout else [*temporary, folder])
        if os.path.isdir(path) and path != "/"
    }
    if checkout:
        place = checkout.repository
        layer = ["--overlay-src", checkout.root, "--tmp-overlay", place]
        mounts[place] = ["--bind", checkout.root, place] if keeps_writes else layer
        mounts |= {path: ["--ro-bind", path, path] for path in checkout.installed}
    for path in inputs:
        own = checkout.in_copy(path) if checkout else path
        place = _place_of(path, own)
        mounts[place] = _throwaway(path, place, own if own != path and place == path else None)
    for path in writable:
        place = _place_of(path, checkout.in_copy(path) if checkout else path)
        mounts[place] = ["--bind", path, place]
    options = [option for place in sorted(mounts, key=len) for option in mounts[place]]
    return [*_BASE, *options, "--chdir", folder, "--", *arguments]


def _place_of(path: str, in_copy: str) -> str:
    """A link that the run sees too is followed, since nothing can be mounted on a link."""
    return os.path.realpath(path) if in_copy == path or os.path.islink(in_copy) else path


def _throwaway(path: str, place: str | None = None, tracked: str | None = None) -> list[str]:
    """A layer for writes over a path, with any `tracked` folder of the revision's between them."""
    source, place = os.path.realpath(path), place or path
    if not (os.path.isdir(source) and _can_overlay(source)):
        return ["--ro-bind", source, place]
    layers = [source, tracked] if tracked and os.path.isdir(tracked) else [source]
    return [
        *(part for layer in layers for part in ("--overlay-src", layer)),
        "--tmp-overlay",
        place,
    ]


@cache
def _can_overlay(folder: str) -> bool:
    """Not without namespaces or before bubblewrap 0.11, nor over some file systems."""
    command = [*_BASE, "--overlay-src", folder, "--tmp-overlay", folder, "true"]
    try:
        return not subprocess.run(command, capture_output=True, check=False).returncode
    except OSError:
        return False
