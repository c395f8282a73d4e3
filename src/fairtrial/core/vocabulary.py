"""The allowed values of options and result fields, as `Literal` types."""

from typing import Any, Literal, get_args

from fairtrial.core.errors import unknown

Direction = Literal["lower", "higher"]
Side = Literal["baseline", "idea"]
Outcome = Literal["better", "no_worse", "worse", "equivalent", "inconclusive", "invalid"]
Next = Literal["keep", "drop", "fix", "more_runs"]
Goal = Literal["better", "no-worse"]
Equal = Literal["steps", "time"]
Severity = Literal["invalid", "blocks", "warning"]
ProtocolName = Literal["fair", "v1"]
Task = Literal["regression", "classification"]
EngineName = Literal["auto", "batched", "loop"]

Tuning = Literal["per-seed", "adaptive"]

BOTH: tuple[Side, Side] = ("baseline", "idea")


def other(side: Side) -> Side:
    return "idea" if side == "baseline" else "baseline"


def require_one_of(kind: str, value: object, words: Any) -> None:
    """Reject a value that is not in the `Literal` type `words`."""
    if value not in get_args(words):
        raise unknown(kind, value, get_args(words))


def loss_sign(direction: Direction) -> int:
    """The factor that turns a score into one where lower is better."""
    return 1 if direction == "lower" else -1
