"""Each arm's scores, by task and by seed."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import is_time_to_target
from fairtrial.data.readers.cells import fold, identity, is_missing, listed, quoted
from fairtrial.imported.scores import names
from fairtrial.imported.scores.layout import Layout
from fairtrial.verdict.stats.rounding import LARGEST_SCORE

_SEED_WORD = re.compile(r"^seed[ _=-]?(?=-?\d)")
# Any other status is no success. Search loops mark finished runs `keep` or `discard`.
_SUCCESS = re.compile(
    "|finished|completed?|succeeded|success(ful)?|done|ok|pass(ed)?|terminated|keep|kept|"
    "discard(ed)?|converged|early.?stopp?(ed|ing)?"
)
_ENDED = re.compile("finished|completed?|succeeded|success|done|terminated|fail(ed)?")


@dataclass
class ArmScores:
    """One arm on one task. A run is keyed by its seed or, failing that, by its place."""

    seeded: bool
    scores: dict[str, list[float]] = field(default_factory=dict)
    """Several where the run is repeated, and none where it is missing."""
    rows: dict[str, list[int]] = field(default_factory=dict)
    """The table's row for each score."""
    retried: set[str] = field(default_factory=set)
    """Runs that failed at least once."""
    unfinished: int = 0
    """The rows with no final score."""
    blank: set[str] = field(default_factory=set)
    """Runs that finished or failed with an empty score, which is how trackers export NaN."""

    def present(self) -> list[str]:
        return [run for run, scores in self.scores.items() if scores]


Runs = dict[str, dict[str, ArmScores]]
"""By arm, then by task. The task is "" where there is one only."""


def collect_runs(layout: Layout) -> tuple[Runs, list[str]]:
    """The runs, and notes on those that did not finish."""
    table = layout.table
    arms, tasks = table.columns[layout.arm], layout.tasks
    scores, notes = finished_scores(layout)
    seeds = _seeds(layout)
    seeded = {arm for arm, seed in zip(arms, seeds, strict=True) if seed}
    labels, blank = _run_labels(layout), _blank_rows(layout)
    runs: Runs = {arm: {} for arm in (layout.baseline, *layout.ideas)}
    for row, (arm, task, seed, score) in enumerate(zip(arms, tasks, seeds, scores, strict=True)):
        if arm in seeded and not seed and score is not None:
            raise InputError(
                f"{table.places[row]}: the score has no seed, though others of {quoted(arm)} do. "
                "Fill it in, or remove the row if it is a summary."
            )
        if task not in runs[arm]:
            runs[arm][task] = ArmScores(seeded=arm in seeded)
        group, run = runs[arm][task], seed or labels[row]
        group.scores.setdefault(run, [])
        if score is None:
            group.retried.add(run)
            group.unfinished += 1
            group.blank |= {run} if row in blank else set()
        else:
            group.scores[run].append(score)
            group.rows.setdefault(run, []).append(row)
    for arm, groups in runs.items():
        if not any(group.present() for group in groups.values()):
            subject = quoted(layout.metric or layout.score)
            problem = f"{quoted(arm)} has no finished run with a value for {subject}."
            raise InputError(" ".join([problem, *notes]))
    return runs, notes


def _seeds(layout: Layout) -> list[str]:
    if layout.seed is None:
        return [""] * len(layout.table)
    cells = layout.table.columns[layout.seed]
    seeds = {
        cell: "" if is_missing(cell) or fold(cell) == "nan" else _SEED_WORD.sub("", fold(cell))
        for cell in set(cells)
    }
    seeds = {cell: identity(seed) for cell, seed in seeds.items()}
    return [seeds[cell] for cell in cells]


def _run_labels(layout: Layout) -> list[str]:
    """What names a run that has no seed: its number or identifier, else its place."""
    table = layout.table
    taken = (layout.arm, layout.score, layout.task)
    labelled = [name for name in table.columns if names.is_run_label(name) and name not in taken]
    if not labelled:
        return table.places
    cells = max((table.columns[name] for name in labelled), key=lambda column: len(set(column)))
    files = table.columns.get(names.FILE) if names.FILE not in taken else None
    # Counters start again in each file.
    return [
        (f"{cell} of {files[row]}" if files and cell.isdecimal() else cell) or table.places[row]
        for row, cell in enumerate(cells)
    ]


def finished_scores(layout: Layout) -> tuple[list[float | None], list[str]]:
    """A run that stopped early has no final score, whatever it logged last."""
    table = layout.table
    scores = [
        math.copysign(math.inf, score) if score and abs(score) > LARGEST_SCORE else score
        for score in table.numbers(layout.score)
    ]
    stopped: dict[int, str] = {}
    for column in filter(names.is_status, table.columns):
        for row, cell in enumerate(table.columns[column]):
            status, score = _status(cell), scores[row]
            if status == "diverged":
                scores[row] = math.nan
            elif not _SUCCESS.fullmatch(status) and not _has_diverged(score, layout):
                scores[row] = None
                stopped[row] = status
    if not stopped:
        return scores, []
    counts = Counter(stopped.values())
    note = "Runs that did not finish count as missing: "
    note += listed(f"{count} {status}" for status, count in counts.items()) + "."
    if "cut short" in counts:
        note += " If they stopped early on purpose, use --early-stopping."
    elif all(score is None for score in scores):
        note += ' If such a status means success, write "finished" in its place.'
    return scores, [note]


def _has_diverged(score: float | None, layout: Layout) -> bool:
    if score == math.inf and is_time_to_target(layout.metric or ""):
        return False  # it may yet have reached the target
    return score is not None and not math.isfinite(score)


def _blank_rows(layout: Layout) -> set[int]:
    table = layout.table
    return {
        row
        for column in filter(names.is_status, table.columns)
        for row, cell in enumerate(table.columns[column])
        if _ENDED.fullmatch(_status(cell)) and is_missing(table.columns[layout.score][row])
    }


def _status(cell: str) -> str:
    return cell.casefold().rsplit(".", 1)[-1]  # Optuna may write TrialState.FAIL
