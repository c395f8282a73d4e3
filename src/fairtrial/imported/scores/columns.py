"""Which column holds the arm, the seed, the task and the metric."""

from collections.abc import Callable, Iterable

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import plain
from fairtrial.data.readers.cells import identity, is_missing, listed, quoted
from fairtrial.data.readers.number_forms import looks_numeric
from fairtrial.data.readers.table import Table
from fairtrial.imported.scores import names
from fairtrial.imported.scores.request import Request


def distinct(cells: Iterable[str]) -> list[str]:
    """The first spelling of each value that is not blank."""
    return [cell for cell in dict.fromkeys(unified(list(cells))) if cell]


def unified(cells: list[str]) -> list[str]:
    """The cells, with each value in its first spelling."""
    first: dict[str, str] = {}
    spelling = {cell: first.setdefault(identity(cell), cell) for cell in dict.fromkeys(cells)}
    return [spelling[cell] for cell in cells]


def is_numeric(cells: list[str]) -> bool:
    filled = list(filter(None, cells))
    filled = [cell for cell in filled[:: max(1, len(filled) // 10_000)] if not is_missing(cell)]
    sample = filled[:: max(1, len(filled) // 200)]
    return bool(sample) and 2 * sum(map(looks_numeric, sample)) >= len(sample)


def is_category(cells: list[str]) -> bool:
    """Whether the column has several values, and they recur."""
    count = len(distinct(cells))
    return count > 1 and 3 * count <= 2 * sum(map(bool, cells))


def is_known_setting(column: str) -> bool:
    return names.is_setting(column) or names.is_progress(column) or names.is_budget(column)


def may_be_setting(column: str, cells: list[str]) -> bool:
    if names.is_seed(column):
        return is_category(cells)  # a fold, or a second kind of seed
    if names.is_bookkeeping(column) or (names.is_metric(column) and is_numeric(cells)):
        return False
    return is_known_setting(column) or is_category(cells)


def find_column(table: Table, name: str) -> str | None:
    """The column of that name, with or without a tracker's prefix."""
    if (column := table.find(name)) is not None:
        return column
    matches = [column for column in table.columns if names.bare(column) == plain(name)]
    return matches[0] if len(matches) == 1 else None


def require_column(table: Table, name: str) -> str:
    return find_column(table, name) or table.require(name)


def seed_column(table: Table, request: Request) -> str | None:
    if request.seed_column is not None:
        return require_column(table, request.seed_column)
    found = [
        column for column in _free(table, request, names.is_seed) if any(table.columns[column])
    ]
    varying = [column for column in found if len(distinct(table.columns[column])) > 1] or found[:1]
    exact = [column for column in varying if names.bare(column) == "seed"]
    return _only(table, exact or varying, "seed", "--seed-column")


def task_column(table: Table, request: Request) -> str | None:
    if request.task_column is not None:
        return require_column(table, request.task_column)
    found = _free(table, request, names.is_task) or ["key"] * keys_are_tasks(table, request)
    varying = [column for column in found if len(distinct(table.columns[column])) > 1]
    return _only(table, varying, "task", "--task-column")


def study_column(table: Table, request: Request) -> str | None:
    if request.study_column is not None:
        return require_column(table, request.study_column)
    return find_column(table, "study") if request.select_on else None


def keys_are_tasks(table: Table, request: Request) -> bool:
    """Whether each file is an arm, and holds its metrics under the same JSON keys."""
    if names.FILE not in table.columns or "key" not in table.columns or "value" in table.columns:
        return False
    keys = distinct(table.columns["key"])
    named = set(map(identity, request.named_arms))
    if any(map(names.names_a_split, keys)):
        return False
    if any(identity(key) in named or names.is_baseline(key) or names.is_idea(key) for key in keys):
        return False
    pairs = set(zip(table.columns[names.FILE], table.columns["key"], strict=True))
    return len(pairs) > len(keys) > 1 and "key" not in request.named_columns


def arm_column(table: Table, request: Request, taken: set[str | None]) -> str | None:
    """The column that names each row's arm, or None where each arm has a column of its own."""
    if request.arm_column is not None:
        return require_column(table, request.arm_column)
    free = {column: cells for column, cells in table.columns.items() if column not in taken}
    if request.named_arms:
        wanted = set(map(identity, request.named_arms))
        holding = [column for column, cells in free.items() if wanted <= set(map(identity, cells))]
        if holding:
            return _only(table, _likeliest(holding), "arm", "--arm-column")
        if any(table.find(arm) for arm in request.named_arms):
            return None
    text = [column for column, cells in free.items() if not is_numeric(cells)]
    with_baseline = [
        column
        for column in text
        if (names.is_arm(column) or column == names.FILE or not _has_other_role(column))
        and len(values := distinct(free[column])) > 1
        and any(map(names.is_baseline, values))
    ]
    one_row_per_arm = sum(names.numbered_run(column) is not None for column in free) > 1
    groups = [
        column
        for column in text
        if is_category(free[column]) or (one_row_per_arm and len(distinct(free[column])) > 1)
    ]
    named = [column for column in text if names.is_arm(column) and _splits(column, free, groups)]
    has_metric = request.metric is not None and table.find(request.metric) is not None
    if not (named or has_metric) and any(map(names.is_baseline, free)):
        return None
    telling = with_baseline or [column for column in named if any(map(names.is_idea, free[column]))]
    if names.FILE in telling or (
        names.FILE in free and not telling and _alike(table, [names.FILE, *named])
    ):
        return names.FILE
    candidates = (
        _likeliest([column for column in named if column in telling] or named)
        or telling
        or [column for column in groups if not _has_other_role(column)]
    )
    return _only(
        table, candidates or list(filter(names.is_run_name, groups)), "arm", "--arm-column"
    )


def metric_column(table: Table, request: Request, arm: str, taken: set[str | None]) -> str:
    if request.metric is not None:
        column = require_column(table, request.metric)
        if column in taken:
            raise InputError(f"Column {quoted(column)} tells runs apart, so it is not a metric.")
        return column
    numeric = [
        column
        for column, cells in table.columns.items()
        if column not in taken and is_numeric(cells)
    ]
    arms = unified(table.columns[arm])
    measured = [
        column
        for column in numeric
        if not _has_other_role(column)
        # An unknown quantity that never changes within an arm is a setting.
        and (names.is_metric(column) or not determines(arms, table.columns[column]))
    ]
    candidates = measured or numeric
    if not candidates:
        for column in filter(names.is_metric, table.columns):
            table.numbers(column)  # names the first cell that is no number
        raise InputError(
            f"{table.name} has no column of scores. Its columns: {listed(table.columns)}."
        )
    if len(candidates) > 1 or (not measured and _has_other_role(candidates[0])):
        raise InputError(
            f"Which column is the metric? Choose with --metric: {listed(candidates, 30)}."
        )
    return candidates[0]


def _has_other_role(column: str) -> bool:
    checks = (names.is_bookkeeping, names.is_setting, names.is_progress, names.is_budget)
    return any(check(column) for check in checks)


def _splits(column: str, free: dict[str, list[str]], groups: list[str]) -> bool:
    # A run's name may be unique to it, but two methods are arms even with one run each.
    return column in groups or (
        not names.is_bookkeeping(column) and len(distinct(free[column])) > 1
    )


def _free(table: Table, request: Request, suits: Callable[[str], bool]) -> list[str]:
    given = (*request.named_columns, request.metric)
    taken = {find_column(table, name) for name in given if name is not None}
    return [column for column in table.columns if column not in taken and suits(column)]


def _likeliest(candidates: list[str]) -> list[str]:
    exact = [column for column in candidates if names.bare(column) == "arm"]
    return exact or [column for column in candidates if names.is_arm(column)] or candidates


def determines(first: list[str], second: list[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first))


def _alike(table: Table, columns: list[str]) -> bool:
    """Whether the columns all group the rows in one way."""
    first, *others = (unified(table.columns[column]) for column in columns)
    return all(determines(first, cells) and determines(cells, first) for cells in others)


def _only(table: Table, candidates: list[str], role: str, flag: str) -> str | None:
    if len(candidates) > 1 and not _alike(table, candidates):
        shown = (
            f"{column} ({listed(distinct(table.columns[column]), 3)})" for column in candidates
        )
        raise InputError(f"Which column is the {role}? Choose with {flag}: {'; '.join(shown)}.")
    return min(candidates, key=names.is_bookkeeping, default=None)
