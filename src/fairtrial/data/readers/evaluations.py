"""Reading Inspect's logs as a table with a row for each sample."""

from collections.abc import Mapping
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import quoted
from fairtrial.data.readers.json_tables import flattened, table_of_records
from fairtrial.data.readers.table import Table

# Correct, partly correct, incorrect and no answer.
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}


def is_inspect_log(value: Any) -> bool:
    return isinstance(value, dict) and {"eval", "status", "samples"} <= value.keys()


def inspect_table(log: Mapping[str, Any], name: str) -> Table:
    """A scorer's grades are in `SCORER_accuracy`, and its numbers in `SCORER`."""
    if (status := str(log.get("status"))) != "success":
        raise InputError(f"{name} has the status {quoted(status)}. Finish or retry the evaluation.")
    try:
        task = log.get("eval", {}).get("task", "")
        records = [_record(sample, name) | {"task": task} for sample in log["samples"]]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{name} has a sample that cannot be read: {error!r}.") from None
    return table_of_records(records, name)


def _record(sample: Mapping[str, Any], name: str) -> dict[str, Any]:
    record = {"sample_id": sample["id"], "repeat": sample.get("epoch", 1)}
    values = {scorer: score["value"] for scorer, score in (sample.get("scores") or {}).items()}
    for scorer, value in flattened(values, name).items():
        is_grade = isinstance(value, str) and value in _GRADES
        record |= {f"{scorer}_accuracy": _GRADES[value]} if is_grade else {scorer: value}
    return record | flattened({"metadata": sample.get("metadata") or {}}, name)
