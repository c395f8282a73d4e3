"""Joins the logs of a run that was stopped and resumed."""

from itertools import pairwise

from fairtrial.data.readers.logs import Log
from fairtrial.imported.scores import names


def steps_of(logs: list[Log]) -> list[float]:
    """The steps in a run's first log, in order. Empty if it counts none."""
    axis = _axis(logs[0]) if logs else None
    rows = logs[0].rows if axis else []
    return sorted({row[axis] for row in rows if axis and isinstance(row.get(axis), float)})


def continues(first: list[float], second: list[float]) -> bool:
    """Whether the second steps take up about where the first left off."""
    gaps = [after - before for steps in (first, second) for before, after in pairwise(steps)]
    if not (first and second and gaps):
        return False
    middle = (first[0] + first[-1]) / 2
    return middle < second[0] <= first[-1] + 1.5 * max(gaps) and second[-1] > first[-1]


def joined(first: Log, second: Log) -> Log:
    """Steps that were trained twice count as the second time, and the clock runs on."""
    if not (axis := _axis(second)):
        return second
    start, rows = steps_of([second])[0], []
    for row in first.rows:
        if isinstance(step := row.get(axis), float) and step >= start:
            break
        rows.append(row)
    later = [dict(row) for row in second.rows]
    for clock in filter(names.is_time, second.names):
        spent = max((row[clock] for row in rows if isinstance(row.get(clock), float)), default=0)
        timed = [row for row in later if isinstance(row.get(clock), float)]
        for row in timed if timed[0][clock] < spent else ():
            row[clock] += spent
    return Log(second.name, rows + later, first.planned | second.planned)


def _axis(log: Log) -> str | None:
    return next((axis for axis in names.axes(log.names) if not names.is_time(axis)), None)
