"""A pack's outcome as plain JSON, so that it crosses processes whatever the user's code raised."""

import base64
import json
import pickle
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from fairtrial.core.errors import InputError, UserCodeError, WorkerTraceback, users_traceback
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.execution.checkpoints import are_unchanged
from fairtrial.execution.codec import decode, encode
from fairtrial.execution.interface import Reply
from fairtrial.training.device_memory import OutOfDeviceMemory

Outcome = list[RunRecord] | UserCodeError | OutOfDeviceMemory


class Unshippable(InputError):
    """A job cannot be rebuilt in another process."""


def success(records: Sequence[RunRecord], seconds: float) -> Reply:
    return {"records": [encode(record) for record in records], "seconds": seconds}


def adopted(reply: Reply, variables: Mapping[str, str]) -> Reply | None:
    """A reply to an earlier trial, if its runs finished and nothing that they read has changed."""
    try:
        records = [json.loads(text) for text in reply["records"]]
        inputs = {**reply["cached"], **records[0]["inputs"]}
        if not are_unchanged(inputs, reply["variables"], variables):
            return None
    except (LookupError, TypeError, ValueError):
        return None
    return {**reply, "records": [json.dumps({**record, "inputs": inputs}) for record in records]}


def returned(value: object) -> Reply:
    """The reply to a `Call`."""
    return {"value": base64.b64encode(pickle.dumps(value)).decode()}


def value_of(reply: Reply) -> Any:
    """Unpickles, so it is only for the reply to a `Call` that this process made."""
    if "value" not in reply:
        raise _error_of(reply)
    return pickle.loads(base64.b64decode(reply["value"]))


def failure(error: BaseException) -> Reply:
    if isinstance(error, UserCodeError):
        return {"error": "user", "message": str(error), "trace": users_traceback(error.__cause__)}
    if isinstance(error, InputError):
        kind = "unshippable" if isinstance(error, Unshippable) else "input"
        return {"error": kind, "message": str(error)}
    if isinstance(error, OutOfDeviceMemory):
        return {"error": "memory", "message": str(error), "width": error.width}
    trace = "".join(traceback.format_exception(error))
    return {"error": "ours", "message": f"{type(error).__name__}: {error}", "trace": trace}


def opened(reply: Reply, pack: Sequence[RunRequest]) -> Outcome:
    """A reply's records, or how its runs failed, so that others can go on."""
    if "records" in reply:
        return list(map(decode, reply["records"], pack))
    if isinstance(error := _error_of(reply), UserCodeError | OutOfDeviceMemory):
        return error
    raise error


def _error_of(reply: Reply) -> BaseException:
    kind, message = reply["error"], reply["message"]
    if kind == "memory":
        return OutOfDeviceMemory(message, reply["width"])
    if kind == "ours":
        error: Exception = RuntimeError(f"A worker failed with {message}")
    else:
        error = {"user": UserCodeError, "unshippable": Unshippable}.get(kind, InputError)(message)
    error.__cause__ = WorkerTraceback(reply["trace"]) if reply.get("trace") else None
    return error
