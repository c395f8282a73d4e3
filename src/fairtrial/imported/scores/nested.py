"""Finds a metric at any depth of a JSON value, and gives each of its values a row."""

from collections.abc import Iterator
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import fold
from fairtrial.data.readers.json_tables import Record, flattened, is_by_seed, key_column
from fairtrial.data.readers.json_text import MAX_DEPTH, TOO_DEEP
from fairtrial.imported.scores import names

_CONTAINERS = {dict, list}


def metric_records(value: Any, metric: str, name: str) -> list[Record]:
    """A row for each value of the metric, or none if no key has its name.

    A row has the scalars of every object around it, the keys that tell it from the metric's other
    values, and its own entry of each parallel list. Lists that hold no metric are not read.
    """
    search = _Search(metric, name)
    return list(search.rows(value, {}, "", 1)) if search.leads_on(value, "", 0) else []


class _Search:
    def __init__(self, metric: str, name: str) -> None:
        self._metric, self._name = metric, name
        self._matches: dict[str, bool] = {}

    def leads_on(self, node: Any, path: str, depth: int) -> bool:
        if depth > MAX_DEPTH:
            raise InputError(f"{self._name} cannot be read. {TOO_DEEP}")
        if isinstance(node, list):
            return any(isinstance(it, dict) and self.leads_on(it, path, depth + 1) for it in node)
        return isinstance(node, dict) and any(
            self._is_metric(path + key, item) or self.leads_on(item, f"{path}{key}.", depth + 1)
            for key, item in node.items()
        )

    def rows(self, node: Any, around: Record, path: str, level: int) -> Iterator[Record]:
        if isinstance(node, list):
            for number, item in enumerate(node, 1):
                if not isinstance(item, dict):
                    continue
                if self._metric in item and _CONTAINERS.isdisjoint(map(type, item.values())):
                    yield around | item  # as below, but a million flat records are common
                    continue
                # A record with no score may be a run that crashed, so it keeps its row.
                rows = list(self.rows(item, around, path, level))
                has_history = len(rows) > 1 and names.axes(rows[0])
                yield from ({"run number": number} | row for row in rows) if has_history else rows
            return
        own = next((key for key, item in node.items() if self._is_metric(path + key, item)), None)
        branches = [] if own else self._branches(node, path)
        around = around | self._scalars(node, [own, *branches])
        if own is None and not branches:
            yield around
        elif own is not None and isinstance(node[own], list):
            yield from self._parallel(node, own, around, path)
        elif own is not None:
            yield around | {self._metric: node[own]}
        for key in branches:
            label = {key_column(level): key} if len(branches) > 1 and not is_by_seed(node) else {}
            seed = {"seed": key} if is_by_seed(node) else {}
            yield from self.rows(
                node[key], around | label | seed, f"{path}{key}.", level + len(label)
            )

    def _branches(self, node: Record, path: str) -> list[str]:
        if is_by_seed(node):
            return [key for key, item in node.items() if isinstance(item, dict | list)]
        return [key for key, item in node.items() if self.leads_on(item, f"{path}{key}.", 0)]

    def _scalars(self, node: Record, left_out: list[str | None]) -> Record:
        rest = flattened({key: node[key] for key in node if key not in left_out}, self._name)
        return {key: item for key, item in rest.items() if not isinstance(item, list)}

    def _parallel(self, node: Record, own: str, around: Record, path: str) -> Iterator[Record]:
        scores = node[own]
        columns = {
            self._metric if key == own else key: item
            for key, item in node.items()
            if _is_list_of_scalars(item) and len(item) == len(scores)
        }
        if any(
            names.is_seed(key) and _is_list_of_scalars(node[key]) for key in node.keys() - columns
        ):
            raise InputError(f"{self._name}: the lists of seeds and of {own!r} differ in length.")
        is_one_run = "history" in path or any(map(names.is_seed, around))
        if is_one_run and not names.axes(columns) and not any(map(names.is_seed, columns)):
            columns["step"] = list(range(1, len(scores) + 1))
        for cells in zip(*columns.values(), strict=True):
            yield around | dict(zip(columns, cells, strict=True))

    def _is_metric(self, path: str, value: Any) -> bool:
        if path not in self._matches:
            self._matches[path] = f".{fold(path)}".endswith(f".{fold(self._metric)}")
        is_scalar = not isinstance(value, dict | list)
        return self._matches[path] and (is_scalar or _is_list_of_scalars(value))


def _is_list_of_scalars(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)
