"""Does this ML idea beat a fairly tuned baseline, and for the reason claimed?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairtrial.core.errors import needing_torch

if TYPE_CHECKING:
    from fairtrial.builtin.models import build_model
    from fairtrial.builtin.named_tracks import track
    from fairtrial.core.arm import Arm, Output, every
    from fairtrial.core.errors import InputError, UserCodeError
    from fairtrial.core.prediction import Guard, Prediction
    from fairtrial.core.space import choice, integer, linear, log, logit
    from fairtrial.core.trial import Trial
    from fairtrial.data.recipe import build_optimizer
    from fairtrial.data.splits import Stream
    from fairtrial.data.track import Track
    from fairtrial.experiment.api import run, run_all
    from fairtrial.experiment.models import train_model, widen_to_match
    from fairtrial.experiment.suite import run_suite
    from fairtrial.imported.reports.audit import audit
    from fairtrial.imported.scores.api import compare
    from fairtrial.report.result import Result
    from fairtrial.training.loop.run import Run

__all__ = [
    "Arm",
    "Guard",
    "InputError",
    "Output",
    "Prediction",
    "Result",
    "Run",
    "Stream",
    "Track",
    "Trial",
    "UserCodeError",
    "audit",
    "build_model",
    "build_optimizer",
    "choice",
    "compare",
    "every",
    "integer",
    "linear",
    "log",
    "logit",
    "run",
    "run_all",
    "run_suite",
    "track",
    "train_model",
    "widen_to_match",
]

# Names load on first use: importing torch takes seconds, and much of the package needs none of it.
_MODULES = {
    "Arm": "core.arm",
    "Guard": "core.prediction",
    "InputError": "core.errors",
    "Output": "core.arm",
    "Prediction": "core.prediction",
    "Result": "report.result",
    "Run": "training.loop.run",
    "Stream": "data.splits",
    "Track": "data.track",
    "Trial": "core.trial",
    "UserCodeError": "core.errors",
    "audit": "imported.reports.audit",
    "build_model": "builtin.models",
    "build_optimizer": "data.recipe",
    "choice": "core.space",
    "compare": "imported.scores.api",
    "every": "core.arm",
    "integer": "core.space",
    "linear": "core.space",
    "log": "core.space",
    "logit": "core.space",
    "run": "experiment.api",
    "run_all": "experiment.api",
    "run_suite": "experiment.suite",
    "track": "builtin.named_tracks",
    "train_model": "experiment.models",
    "widen_to_match": "experiment.models",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")
    with needing_torch():
        return getattr(import_module(f"fairtrial.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
