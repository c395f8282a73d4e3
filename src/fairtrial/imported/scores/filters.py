"""Which rows count: `--where`, and which arms are the baseline and the ideas."""

import operator
import re
from dataclasses import dataclass
from pathlib import Path

from fairtrial.core.errors import InputError, unknown
from fairtrial.core.param_names import plain, words
from fairtrial.data.readers.cells import clean, identity, listed, quoted, to_number
from fairtrial.data.readers.table import Table
from fairtrial.imported.scores import names
from fairtrial.imported.scores.columns import distinct, find_column, require_column
from fairtrial.imported.scores.request import Request

_CONDITION = re.compile(r"(.+?)(!=|<=|>=|==|=|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
MOST_IDEAS = 1_000


@dataclass(frozen=True)
class Condition:
    text: str
    arm: str | None
    column: str
    relation: str
    value: str

    def met_by(self, cells: list[str]) -> list[bool]:
        verdicts = {cell: self._holds(cell) for cell in set(cells)}
        return [verdicts[cell] for cell in cells]

    def _holds(self, cell: str) -> bool:
        if self.relation in _ORDERS:
            number, bound = to_number(cell), to_number(self.value)
            return number is not None and _ORDERS[self.relation](number, bound or 0.0)
        wanted = {identity(option.strip()) for option in self.value.split("|")}
        return (identity(cell) in wanted) == (self.relation != "!=")


def parse_condition(text: str, table: Table) -> Condition:
    match = _CONDITION.fullmatch(text)
    if match is None:
        raise InputError(
            f"--where {quoted(text)} is not a condition. Write COLUMN=VALUE, with one of "
            "= != < <= > >=, or ARM:COLUMN=VALUE for one arm."
        )
    subject, relation, value = map(clean, match.groups())
    if len(value) > 1 and value[0] == value[-1] in "'\"":
        value = value[1:-1]
    if relation in _ORDERS and to_number(value) is None:
        raise InputError(f"--where {quoted(text)}: {relation} needs a number.")
    arm = None
    if ":" in subject and find_column(table, subject) is None:
        arm, subject = subject.rsplit(":", 1)
    return Condition(text, arm, require_column(table, subject), relation, value)


def keep_rows(table: Table, condition: Condition, among: list[bool] | None = None) -> Table:
    """Drop the rows that fail the condition; with `among`, only from the rows marked there."""
    cells = table.columns[condition.column]
    subject = among or [True] * len(table)
    met = condition.met_by(cells)
    if not any(map(operator.and_, met, subject)):
        present = distinct(cell for cell, counts in zip(cells, subject, strict=True) if counts)
        raise InputError(
            f"No row meets --where {quoted(condition.text)}. "
            f"Column {quoted(condition.column)} holds: {listed(present) or 'nothing'}."
        )
    rows = [row for row in range(len(table)) if met[row] or not subject[row]]
    note = f"--where {condition.text} keeps {len(rows):,} of {len(table):,} rows."
    return table.take(rows).noting(note)


def choose_arms(
    arms: list[str], request: Request, *, first_is_baseline: bool
) -> tuple[str, list[str]]:
    if len(arms) < 2:
        raise InputError(f"There is one arm only, {listed(arms)}. A comparison needs two.")
    ideas = list(dict.fromkeys(match_arm(idea, arms) for idea in request.ideas))
    if request.baseline is not None:
        baseline = match_arm(request.baseline, arms)
    else:
        baseline = _infer_baseline([arm for arm in arms if arm not in ideas], first_is_baseline)
    if baseline in ideas:
        raise InputError(f"{quoted(baseline)} cannot be both the baseline and an idea.")
    ideas = ideas or [arm for arm in arms if arm != baseline]
    if len(ideas) > MOST_IDEAS:
        raise InputError(f"There are {len(ideas):,} ideas, over the limit of {MOST_IDEAS:,}.")
    return baseline, ideas


def match_arm(name: str, arms: list[str]) -> str:
    """The arm of that name, in any letter case. An arm that is a file also goes by its path."""
    for spelling in (name, Path(name).stem, Path(name).parent.name):
        for arm in arms:
            if identity(arm) == identity(spelling):
                return arm
        if not Path(name).suffix[1:].isalpha():
            break
    raise unknown("arm", name, arms[:50])


def _infer_baseline(arms: list[str], first_is_baseline: bool) -> str:
    # What all names share says nothing: resnet_baseline and resnet_ours are baseline and ours.
    shared = set.intersection(*(set(words(arm)) for arm in arms)) if arms else set()
    own = {arm: " ".join(word for word in words(arm) if word not in shared) for arm in arms}
    # Order does not overrule a later name that hints at being the baseline.
    in_order = first_is_baseline and not any("baseline" in own[arm] for arm in arms[1:])
    for candidates in (
        [arm for arm in arms if plain(arm) == "baseline"],
        [arm for arm in arms if names.is_baseline(arm) or names.is_baseline(own[arm])],
        [arm for arm in arms if not names.is_idea(own[arm])],
        arms[:1] if in_order else [],
    ):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(f"Which arm is the baseline? Choose with --baseline: {listed(arms, 30)}.")
