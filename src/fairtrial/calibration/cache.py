"""Caches tables of scores on disk, under a hash of what made them."""

import contextlib
import hashlib
import os
import zipfile
from collections.abc import Callable

import numpy as np
from platformdirs import user_cache_path

from fairtrial.verdict.stats.permutation import Floats

_FORMAT = 1


def cached(origin: object, shape: tuple[int, ...], make: Callable[[], Floats]) -> Floats:
    """The cache key is the `repr` of `origin`. A damaged file is recomputed."""
    digest = hashlib.blake2b(repr(origin).encode(), digest_size=16).hexdigest()
    path = user_cache_path("fairtrial") / f"calibration-{_FORMAT}" / f"{digest}.npz"
    with (
        contextlib.suppress(OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile),
        path.open("rb") as file,
        np.load(file, allow_pickle=False) as kept,
    ):
        scores: Floats = kept["scores"]
        if scores.shape == shape and scores.dtype == np.float64:
            return scores
    scores = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(unfinished, scores=scores)
        unfinished.replace(path)
    return scores
