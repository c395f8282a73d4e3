"""Saves a long run on the loop now and then, and resumes it bit for bit or not at all."""

import os
import random
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairtrial.core.records import Cfg, RunRecord
from fairtrial.data.objective import Objective
from fairtrial.data.problem import Problem
from fairtrial.data.splits import TensorSplit
from fairtrial.data.text import TextSplit
from fairtrial.data.track import Track
from fairtrial.training.backend import CHECKPOINT_FOLDER, Job
from fairtrial.training.fingerprint import Unreadable
from fairtrial.training.loop.evaluation import digest_of
from fairtrial.training.loop.meters import BackwardMeter, GradientMeter, UpdateMeter
from fairtrial.training.loop.snapshot import Snapshot, Unsaveable
from fairtrial.training.loop.trainer import Loop
from fairtrial.training.numerics import torch_settings

INTERVAL_SECONDS = 10.0
TRAINING_PER_SAVE = 50
"""A run trains for this many times as long as its last save took, so saving costs under 2%."""

_FORMAT = 2
_UNCHANGING = (Job, Track, Problem, Objective, TensorSplit, TextSplit)
_METERS = (BackwardMeter, GradientMeter, UpdateMeter)


def run_with_checkpoints(make_loop: Callable[[], Loop]) -> RunRecord:
    loop, folder = make_loop(), CHECKPOINT_FOLDER.get()
    if folder is None:
        return loop.run()
    path = folder / "loop.pt"
    if not path.exists():
        return loop.run(_saver(loop, path))
    start_digest = digest_of(loop.training.params)
    try:
        _restore(loop, path)
    except Exception as error:  # whatever went wrong, the plain way is still open
        _warn(loop, "starts again", error)
        path.unlink()
        loop = make_loop()
    return replace(loop.run(_saver(loop, path)), start_digest=start_digest)


def _saver(loop: Loop, path: Path) -> Callable[[], None]:
    """A function to call between updates, which saves when it is time."""
    due = time.monotonic() + INTERVAL_SECONDS

    def save_if_due() -> None:
        nonlocal due
        if (now := time.monotonic()) < due or loop.training.clock.is_over:
            return
        try:
            _save(loop, path)
        except Exception as error:  # such as a full disk, which need not end the run
            _warn(loop, "keeps no checkpoint", error)
            due = float("inf")
        else:
            cost = time.monotonic() - now
            due = now + cost + max(INTERVAL_SECONDS, TRAINING_PER_SAVE * cost)

    return save_if_due


def _save(loop: Loop, path: Path) -> None:
    snapshot, draft = _snapshot(loop), path.with_suffix(".draft")
    saved = {
        "format": _FORMAT,
        "sources": list(loop.training.run._samplers),
        "outside": snapshot.outside,
        "digest": snapshot.digest,
        "state": snapshot.state,
        "generators": _generator_states(),
    }
    try:
        with draft.open("wb") as file:
            torch.save(saved, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _restore(loop: Loop, path: Path) -> None:
    saved = torch.load(path, weights_only=True)
    if saved["format"] != _FORMAT:
        raise Unsaveable("a checkpoint from another version of fairtrial")
    for source in saved["sources"]:
        loop.training.run._sampler(source)
    fresh = _snapshot(loop)
    if fresh.outside != saved["outside"]:
        raise Unsaveable("state outside the run, such as a global variable or a dataset's")
    fresh.restore(saved["state"], loop)
    if _snapshot(loop).digest != saved["digest"]:
        raise Unsaveable("state that could not be restored, such as a closure's")
    _set_generator_states(saved["generators"])


def _snapshot(loop: Loop) -> Snapshot:
    training = loop.training
    training.run._first_loss = None  # each update sets it anew
    problem, job = training.problem, training.job
    track = {name: value for name, value in vars(training.track).items() if name != "data"}
    data = problem.sources, problem.val, problem.test
    outside = job.arm, job.predictions, track, data, _values(training.request.cfg)
    return Snapshot((outside, torch_settings()), loop, (*_UNCHANGING, *_METERS))


def _generator_states() -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
    }


def _set_generator_states(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    torch.cuda.set_rng_state_all(states["cuda"])


def _warn(loop: Loop, what: str, error: Exception) -> None:
    cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
    reason = str(error) if isinstance(error, Unreadable) else f"of {cause}"
    if isinstance(error, Unsaveable):
        reason = f"it holds {error}"
    role = loop.training.job.role
    warnings.warn(f"A run of the {role} arm {what}, because {reason}.", stacklevel=1)


def _values(cfg: Cfg) -> list[Any]:
    """Past a watched configuration's own `values`, which would count as reading every key."""
    return list(dict.values(cfg) if isinstance(cfg, dict) else cfg.values())
