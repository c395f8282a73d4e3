"""Reads the columns that describe a run: its hyperparameters, length and model size."""

from collections.abc import Iterator

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH, Side
from fairtrial.data.readers.cells import listed, quoted, to_number
from fairtrial.imported.scores import names
from fairtrial.imported.scores.arm_scores import ArmScores, Runs
from fairtrial.imported.scores.columns import is_known_setting, is_numeric, may_be_setting, unified
from fairtrial.imported.scores.layout import Layout
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.table import Amount, ArmRuns, Offer

_FACTORS = {"k": 1e3, "m": 1e6, "b": 1e9}


class SettingColumns:
    """The columns that may describe how a run was set up."""

    def __init__(self, layout: Layout, runs: Runs, *, every_row_a_run: bool) -> None:
        self._layout, self._runs = layout, runs
        self._columns = {
            column: unified(cells)
            for column, cells in layout.table.columns.items()
            if column not in layout.roles
            and may_be_setting(column, cells)
            and not (every_row_a_run and names.is_progress(column))
        }

    def refuse_sweeps(self) -> None:
        """Stop where one seed was run under several settings, since no one score stands for it."""
        for arm, groups in self._runs.items():
            for column, cells in self._columns.items():
                if not any(_tells_repeats_apart(group, cells) for group in groups.values()):
                    continue
                values = _values(groups, cells)
                advice = _advice(arm, column, values)
                raise InputError(
                    f"{quoted(arm)} has several scores for one run, which differ in "
                    f"{quoted(column)} ({listed(values, 6)}). {advice}"
                )

    def findings(self, idea: str) -> list[Finding]:
        arms = (self._layout.baseline, idea)
        return [*self._mixed(arms), *self._different_splits(idea)]

    def describe_arms(self, idea: str) -> dict[Side, ArmRuns]:
        """The sizes, lengths and batch sizes in which the baseline and this idea differ."""
        differing = self._differing(idea)
        return {
            side: _describe({column: cells[at] for column, cells in differing.items()})
            for at, side in enumerate(BOTH)
        }

    def _mixed(self, arms: tuple[str, str]) -> Iterator[Finding]:
        seeded = all(group.seeded for arm in arms for group in self._runs[arm].values())
        labelled = seeded or any(map(names.is_run_label, self._layout.table.columns))
        grave: list[str] = []
        slight: list[str] = []
        for column, cells in self._columns.items():
            if labelled and (names.is_progress(column) or names.is_budget(column)):
                continue  # early stopping ends each run at a step of its own
            for arm in arms:
                groups = self._runs[arm]
                if any(len(_values({"": group}, cells)) > 1 for group in groups.values()):
                    matters = is_known_setting(column) or not (seeded or is_numeric(cells))
                    if column == names.FILE or (seeded and self._same_in_pairs(arms, cells)):
                        matters = False
                    evidence = f"{column} in {arm} ({listed(_values(groups, cells), 4)})"
                    if matters or column != names.FILE:
                        (grave if matters else slight).append(evidence)
        if grave or slight:
            message = (
                f"Runs of one arm differ in {'; '.join((grave + slight)[:6])}, so its mean is of "
                "a mixture. Keep one value with --where, or choose from a sweep with --select-on. "
                "If each row is a run that chose its own on validation data, and both arms were "
                "tuned alike, use --allow mixed_settings."
            )
            yield finding("mixed_settings", message, bars=BOTH, mild=not grave)

    def _same_in_pairs(self, arms: tuple[str, str], cells: list[str]) -> bool:
        first, second = (
            {
                (task, seed): cells[rows[0]]
                for task, group in self._runs[arm].items()
                for seed, rows in group.rows.items()
            }
            for arm in arms
        )
        shared = first.keys() & second.keys()
        return bool(shared) and all(first[pair] == second[pair] for pair in shared)

    def _differing(self, idea: str) -> dict[str, tuple[str, str]]:
        """The columns that have one value for the baseline and another for the idea."""
        found = {}
        for column, cells in self._columns.items():
            first, second = (
                _values(self._runs[arm_name], cells) for arm_name in (self._layout.baseline, idea)
            )
            if len(first) == len(second) == 1 and first != second:
                found[column] = first[0], second[0]
        return found

    def _different_splits(self, idea: str) -> Iterator[Finding]:
        for column, (first, second) in self._differing(idea).items():
            if names.is_split(column):
                message = (
                    f"Column {quoted(column)} is {first} for {self._layout.baseline} and {second} "
                    f"for {idea}, which alone may decide the result. Match them, or accept the "
                    "difference with --allow mixed_settings."
                )
                yield finding("mixed_settings", message, bars=BOTH)


def _advice(arm: str, column: str, values: list[str]) -> str:
    """The flags that can settle a column with several values for one run."""
    if names.is_progress(column) or names.is_fold(column) or any(map(names.names_a_split, values)):
        return f'Keep one with --where "{column}=VALUE".'
    advice = "If this is a sweep, let validation scores choose with --select-on METRIC. "
    # As tasks, a sweep's configurations would count as further evidence.
    is_swept = names.is_setting(names.bare(column)) and not names.is_arm(column)
    if not (is_swept or names.is_budget(column) or names.bare(column) == "study"):
        advice += f"If these are tasks, use --task-column {column}. "
    return (
        f'{advice}Or keep one value with --where "{column}=VALUE", or "{arm}:{column}=VALUE" for '
        "one arm."
    )


def _describe(cells: dict[str, str]) -> ArmRuns:
    amounts = {
        f"column {quoted(column)}": (column, _amount(cell))
        for column, cell in cells.items()
        if cell
    }
    return ArmRuns(
        offers={
            column: Offer(kind="batch", used=[cell], values=frozenset([cell]))
            for column, cell in cells.items()
            if names.is_batch(column)
        },
        sizes={name: amount for name, (column, amount) in amounts.items() if names.is_size(column)},
        costs={
            name: amount for name, (column, amount) in amounts.items() if names.is_budget(column)
        },
    )


def _amount(cell: str) -> Amount:
    """The number in a cell, also from 10k or 1.5M, or else the cell's text."""
    factor = _FACTORS.get(cell[-1:].lower())
    number = to_number(cell[:-1] if factor else cell)
    return cell if number is None else number * (factor or 1)


def _values(groups: dict[str, ArmScores], cells: list[str]) -> list[str]:
    rows = (row for group in groups.values() for rows in group.rows.values() for row in rows)
    return list(dict.fromkeys(cells[row] for row in rows))


def _tells_repeats_apart(group: ArmScores, cells: list[str]) -> bool:
    return any(
        len({cells[row] for row in rows}) > 1 and len(set(group.scores[run])) > 1
        for run, rows in group.rows.items()
        if len(rows) > 1
    )
