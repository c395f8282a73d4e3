"""Arranges the scores of single examples as one grid of seeds by examples for each arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import identity, listed, quoted
from fairtrial.data.readers.table import Table
from fairtrial.imported.scores import columns, names
from fairtrial.imported.scores.arm_scores import finished_scores
from fairtrial.imported.scores.filters import parse_condition
from fairtrial.imported.scores.layout import Layout, lay_out
from fairtrial.imported.scores.request import Request
from fairtrial.verdict.stats.permutation import Floats

Codes = NDArray[np.intp]
# The names under which these columns pass through the layout, as numbers that it ignores.
_EXAMPLE, _CLUSTER, _CONTENT = "example id", "cluster id", "content id"
_TRUTH = {"True": "1", "False": "0", "true": "1", "false": "0", "TRUE": "1", "FALSE": "0"}
_MOST_LABELS = 100


@dataclass(frozen=True, kw_only=True)
class Grids:
    layout: Layout
    column: str
    ids: Sequence[str]
    tasks: Sequence[str]
    """For each example, as `ids` and `clusters` are."""
    clusters: Codes | None
    scores: dict[str, dict[str, Floats]]
    """By arm and seed: each example's mean over its samples, or NaN where it has none."""
    score_filters: list[str]
    notes: list[str]


def example_column_of(table: Table, request: Request) -> str | None:
    if request.example_column is not None:
        return columns.require_column(table, request.example_column)
    found = [
        column
        for column in table.columns
        if names.is_example(column) and column not in request.named_columns
    ]
    if len(found) > 1:
        raise InputError(
            f"Which column is the example? Choose with --example-column: {listed(found)}."
        )
    if not found and request.cluster_column:
        raise InputError("--cluster-column groups examples. Name them with --example-column.")
    return found[0] if found else None


def arrange(table: Table, column: str, request: Request) -> Grids:
    if request.select_on or request.needs_curves or request.pick != "last":
        raise InputError(
            f"Column {quoted(column)} names examples, which have no curves or sweeps. Keep one "
            "step or configuration with --where."
        )
    if "" in table.columns[column]:
        place = table.places[table.columns[column].index("")]
        raise InputError(f"{place}: column {quoted(column)} names no example. Fill it in.")
    spellings, codes = _coded(table.columns[column])
    kept = _kept_columns(table, column, request) | {_EXAMPLE: list(map(str, codes.tolist()))}
    cluster = request.cluster_column and columns.require_column(table, request.cluster_column)
    for name, source in ((_CLUSTER, cluster), (_CONTENT, table.find("doc_hash"))):
        if source:
            kept[name] = list(map(str, _coded(table.columns[source])[1].tolist()))
    if cluster and "" in table.columns[cluster]:
        place = table.places[table.columns[cluster].index("")]
        raise InputError(f"{place}: column {quoted(cluster)} names no cluster. Fill it in.")
    metrics = [name for name in kept if names.is_metric(name) and columns.is_numeric(kept[name])]
    metric = request.metric or (metrics[0] if len(metrics) == 1 else None)
    request = replace(request, example_column=None, cluster_column=None, paired=None, metric=metric)
    layout, score_filters = lay_out(replace(table, columns=kept), request)
    table = layout.table
    task_names, tasks = _coded(layout.tasks)
    own = np.array(table.columns[_EXAMPLE], dtype=np.intp)
    _, first, examples = np.unique(
        tasks * len(spellings) + own, return_index=True, return_inverse=True
    )
    labels = {}
    for name in {_CLUSTER, _CONTENT} & table.columns.keys():
        values = np.array(table.columns[name], dtype=np.intp)
        labels[name] = values[first]
        if len(rows := np.flatnonzero(values != values[first][examples])):
            raise InputError(
                f"{table.places[rows[0]]}: example {quoted(spellings[own[rows[0]]])} has another "
                f"{cluster if name == _CLUSTER else 'doc_hash'} than at "
                f"{table.places[first[examples[rows[0]]]]}, so it is not the same example."
            )
    scores, notes = _grids(layout, examples, len(first))
    return Grids(
        layout=layout,
        column=column,
        ids=[spellings[code] for code in own[first].tolist()],
        tasks=[task_names[code] for code in tasks[first].tolist()],
        clusters=labels.get(_CLUSTER),
        scores=scores,
        score_filters=score_filters,
        notes=notes,
    )


def _kept_columns(table: Table, example: str, request: Request) -> dict[str, list[str]]:
    """The numbers and the labels. Questions and answers are left out, since they are slow."""
    named = [*request.named_columns, *(parse_condition(it, table).column for it in request.where)]
    asked = {columns.find_column(table, name) for name in named if name != request.example_column}
    kept = {}
    for column, cells in table.columns.items():
        start = set(cells[: 2 * _MOST_LABELS])
        is_truth = start - {"0", "1", "0.0", "1.0", ""} <= _TRUTH.keys()
        if column not in asked and column != example and is_truth:
            kept[column] = [_TRUTH.get(cell, cell) for cell in cells]
        elif column in asked or (
            column != example and (len(start) <= _MOST_LABELS or columns.is_numeric(cells))
        ):
            kept[column] = cells
    return kept


def _grids(
    layout: Layout, examples: Codes, count: int
) -> tuple[dict[str, dict[str, Floats]], list[str]]:
    table = layout.table
    arms, arm_of = _coded(table.columns[layout.arm])
    seeds, seed_of = _coded(table.columns[layout.seed] if layout.seed else [""] * len(table))
    runs, run_of = np.unique(arm_of * len(seeds) + seed_of, return_inverse=True)
    if len(runs) * count > 100 * len(table):
        raise InputError(
            f"Each value of {quoted(layout.seed or layout.arm)} has few of the examples. A seed "
            "must name a whole evaluation; if it names one sample, remove that column."
        )
    cells = run_of * count + examples
    values, notes = finished_scores(layout)
    scores = np.array(values, dtype=float)
    is_scored = np.isfinite(scores)
    samples = np.bincount(cells[is_scored], minlength=len(runs) * count)
    if samples.max() > 1:
        _require_samples(layout, cells)
        notes.append(f"An example counts at the mean of its samples, up to {samples.max()}.")
    totals = np.bincount(cells[is_scored], scores[is_scored], len(samples))
    # A sample that failed may have been a bad one, so its example has no score.
    is_whole = (samples > 0) & (samples == np.bincount(cells, minlength=len(samples)))
    means = np.where(is_whole, totals / np.maximum(samples, 1), np.nan)
    grids: dict[str, dict[str, Floats]] = {arm: {} for arm in arms}
    for run, row in zip(runs.tolist(), means.reshape(-1, count), strict=True):
        grids[arms[run // len(seeds)]][identity(seeds[run % len(seeds)])] = row
    return grids, notes


def _require_samples(layout: Layout, cells: Codes) -> None:
    """Rows of one example that a label tells apart, such as a filter or a step, are no samples."""
    most, distinct = np.bincount(cells).max(), len(np.unique(cells))
    for column, values in layout.table.columns.items():
        counts_samples = names.is_run_label(column) or names.bare(column) in (
            "sample",
            "epoch",
            "generation",
            "completion",
            "response",
        )
        if column in layout.roles or counts_samples or len(set(values)) > most:
            continue
        labels, codes = _coded(values)
        if distinct < len(np.unique(cells * len(labels) + codes)) == len(cells):
            raise InputError(
                f"An example has several scores, which differ in {quoted(column)} "
                f'({listed(labels, 6)}). Keep one with --where "{column}=VALUE", or name tasks '
                'with --task-column. If it counts samples, call it "sample".'
            )


def _coded(cells: Sequence[str]) -> tuple[list[str], Codes]:
    """The distinct cells, and each cell's place among them. 7.0 is the same as 7."""
    places: dict[str, int] = {}
    codes = [places.setdefault(cell.removesuffix(".0"), len(places)) for cell in cells]
    return list(places), np.array(codes, dtype=np.intp)
