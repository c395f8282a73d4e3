"""Does this ML idea beat a fairly tuned baseline, and for the reason claimed?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fairtrial.auditing.audit import audit
    from fairtrial.comparing.api import compare
    from fairtrial.driver.models import train_model, widen_to_match
    from fairtrial.driver.study import run, run_all
    from fairtrial.engine.run import Run
    from fairtrial.errors import InputError, UserCodeError
    from fairtrial.models import build_model
    from fairtrial.result.result import Result
    from fairtrial.tracks.builtin import track
    from fairtrial.tracks.splits import Stream
    from fairtrial.tracks.track import Track
    from fairtrial.trial.arm import Arm, Output
    from fairtrial.trial.hooks import every
    from fairtrial.trial.prediction import Prediction
    from fairtrial.trial.space import choice, log
    from fairtrial.trial.trial import Trial

__all__ = [
    "Arm",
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
    "choice",
    "compare",
    "every",
    "log",
    "run",
    "run_all",
    "track",
    "train_model",
    "widen_to_match",
]

# Names load on first use: importing torch takes seconds, and much of the package needs none of it.
_MODULES = {
    "Arm": "trial.arm",
    "InputError": "errors",
    "Output": "trial.arm",
    "Prediction": "trial.prediction",
    "Result": "result.result",
    "Run": "engine.run",
    "Stream": "tracks.splits",
    "Track": "tracks.track",
    "Trial": "trial.trial",
    "UserCodeError": "errors",
    "audit": "auditing.audit",
    "build_model": "models",
    "choice": "trial.space",
    "compare": "comparing.api",
    "every": "trial.hooks",
    "log": "trial.space",
    "run": "driver.study",
    "run_all": "driver.study",
    "track": "tracks.builtin",
    "train_model": "driver.models",
    "widen_to_match": "driver.models",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fairtrial' has no attribute {name!r}")
    return getattr(import_module(f"fairtrial.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
