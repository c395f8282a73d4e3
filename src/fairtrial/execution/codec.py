"""A run's record as JSON text. Floats come back bit for bit, NaN and infinity included."""

import json
from dataclasses import fields

from fairtrial.core.records import RunRecord, RunRequest, Series

_FIELDS = {field.name for field in fields(RunRecord)}


def encode(record: RunRecord) -> str:
    """Without its request, whose configuration may hold any Python object."""
    values = {name: value for name, value in vars(record).items() if name != "request"}
    logged = [(key, vars(series)) for key, series in record.logged.items()]
    return json.dumps({**values, "logged": logged}, separators=(",", ":"), default=_plain)


def decode(text: str, request: RunRequest) -> RunRecord:
    values = json.loads(text)
    values["logged"] = {key: Series(**series) for key, series in values["logged"]}
    values["curve"] = tuple(values["curve"])
    values["history"] = tuple(map(tuple, values.get("history", ())))
    if values.get("unread") is not None:
        values["unread"] = tuple(values["unread"])
    for name in ("outputs", "test_parts"):
        values[name] = tuple(values.get(name, ()))
    # Another release of fairtrial may have stored other fields.
    return RunRecord(request=request, **{name: values[name] for name in values.keys() & _FIELDS})


def _plain(value: object) -> object:
    """A NumPy or PyTorch scalar's number, or the text of a key that is none."""
    return value.item() if hasattr(value, "item") else str(value)
