"""Merges the forms of one run's log, such as a CSV file and printed output, into one history."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import quoted
from fairtrial.data.readers.log_text import LogRow
from fairtrial.data.readers.logs import Log
from fairtrial.data.readers.tensorboard_events import is_event_file
from fairtrial.imported.logs.discovery import find_metric
from fairtrial.imported.scores import names
from fairtrial.imported.scores.curves import SAME_LENGTH

_STRUCTURED = re.compile(r"\.(?:[ct]sv|jsonl?|ndjson|parquet|xlsx)(?:\.gz)?$")
_EPISODE_LOG = {"r", "l", "t"}  # the return, length and time of Stable-Baselines3's Monitor


@dataclass(frozen=True)
class History:
    rows: list[LogRow]
    """Each has a wanted metric, under the user's name, and the latest step, time and seed."""
    sources: list[str]
    """The names of the files that the scores come from."""
    ends_before_plan: bool


def merged_history(logs: list[Log], wanted: Sequence[str]) -> History:
    """Each metric comes from the log that has most of it, or else the most digits."""
    metrics: dict[int, dict[str, str]] = {}
    finals = []
    for name in wanted:
        keys = {at: key for at, log in enumerate(logs) if (key := find_metric(log, name))}
        values = {at: list(logs[at].values(key).values()) for at, key in keys.items()}
        if not values:
            continue
        main = max(values, key=lambda at: (len(values[at]), _precision(logs[at])))
        metrics.setdefault(main, {})[name] = keys[main]
        others = [
            at for at in values if not any(_agree(values[at][-1], value) for value in values[main])
        ]
        for at in others:
            is_final = len(values[at]) == 1 < len(values[main]) and logs[at].name.endswith(".json")
            if not is_final or not _agree(values[at][0], values[others[0]][-1]):
                raise InputError(
                    f"{logs[main].name} and {logs[at].name} seem to be of one run, but disagree on "
                    f"{quoted(name)}. Choose the one to judge, with --log-name "
                    f"{Path(logs[main].name).name} or --log-name {Path(logs[at].name).name}."
                )
        finals += [(at, {name: keys[at]}) for at in others[:1]]  # an evaluation after training
    parts = sorted(metrics.items(), key=lambda part: -len(logs[part[0]].rows)) + finals
    return History(
        rows=[row for at, keys in parts for row in _rows(logs[at], keys)],
        sources=[logs[at].name for at, _ in parts],
        ends_before_plan=any(map(_ends_before_plan, logs)),
    )


def _precision(log: Log) -> int:
    """Tables and JSON keep every digit, event files keep seven, and printed text fewer."""
    return 2 if _STRUCTURED.search(log.name) else int(is_event_file(log.name))


def _agree(first: float, second: float) -> bool:
    """Whether they may be one number, printed to three digits or two decimals."""
    if not (math.isfinite(first) and math.isfinite(second)):
        return not (math.isfinite(first) or math.isfinite(second))
    return math.isclose(first, second, rel_tol=6e-3) or any(
        first == round(second, places) for places in (2, 3, 4)
    )


def _rows(log: Log, keys: dict[str, str]) -> list[LogRow]:
    carried = [*names.axes(log.names), *filter(names.is_seed, log.names)]
    carried = [key for key in carried if key not in keys.values()]
    counts_steps = set(log.names) >= _EPISODE_LOG
    swept = _swept(log, list(keys.values()))
    latest: dict[str, float] = {}
    rows = []
    for row in log.rows:
        latest |= {key: row[key] for key in carried if isinstance(row.get(key), float)}
        if counts_steps and isinstance(row.get("l"), float):
            latest["step"] = latest.get("step", 0.0) + row["l"]
        if scores := {name: row[key] for name, key in keys.items() if key in row}:
            labels = {
                key: cell for key, cell in row.items() if isinstance(cell, str) and _is_label(key)
            }
            rows.append(latest | labels | {key: row[key] for key in swept if key in row} | scores)
    return rows


def _swept(log: Log, metrics: list[str]) -> list[str]:
    """The columns whose values each have a curve of their own, as when one log holds a sweep."""
    axis = next(iter(names.axes(log.names)), None)
    rows = [row for row in log.rows if axis in row and any(key in row for key in metrics)]
    if axis is None or len({row[axis] for row in rows}) == len(rows):
        return []
    swept = []
    for key, value in rows[0].items():
        if key not in metrics and (isinstance(value, str) or names.is_setting(key)):
            first_steps = {str(row[key]): row[axis] for row in reversed(rows) if key in row}
            # A scheduled learning rate takes its later values at later steps.
            if len(first_steps) > 1 and len(set(map(str, first_steps.values()))) == 1:
                swept.append(key)
    return swept


def _is_label(name: str) -> bool:
    return names.is_split(name) or names.is_task(name) or names.is_json_key(name)


def _ends_before_plan(log: Log) -> bool:
    planned = dict(log.planned)
    if {"max_steps", "global_step"} <= set(log.names):  # Hugging Face's trainer_state.json
        planned["global_step"] = max(log.values("max_steps").values())
    for key, total in planned.items():
        steps = [row[key] for row in log.rows if isinstance(row.get(key), float)]
        # A counter that starts again in each epoch says nothing of the whole run.
        if steps and steps == sorted(steps) and steps[-1] + (steps[0] == 0) < SAME_LENGTH * total:
            return True
    return False
