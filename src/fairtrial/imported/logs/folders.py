"""Turns folders of run logs into one table, with a row for each score that a run logged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import plain
from fairtrial.data.readers.cells import clean, identity, listed, quoted
from fairtrial.data.readers.logs import Log
from fairtrial.data.readers.table import Table
from fairtrial.imported.logs.configs import path_settings, read_config, without_settings
from fairtrial.imported.logs.discovery import Finder, Run, is_log, name_form
from fairtrial.imported.logs.forms import History, merged_history
from fairtrial.imported.scores import names
from fairtrial.imported.scores.curves import CUT_SHORT
from fairtrial.imported.scores.request import Request
from fairtrial.imported.scores.run_names import split_seed

Labels = dict[str, str]


def read_folders(
    roots: Sequence[Path], arms: Sequence[str], request: Request
) -> tuple[Table | list[str], Request]:
    """Each folder is an arm. In a single folder, each subfolder or each name beside a seed is.

    If each folder holds just one file with no steps, which may list several runs, those files are
    returned in place of a table.
    """
    if request.log_name is None and all(map(_has_only_arrays, roots)):
        request = replace(request, log_name="*.np[yz]")
    request = replace(request, metric=request.metric or _only_metric(roots, request))
    wanted = wanted_names(request)
    finder = Finder(request, wanted)
    found = finder.runs(roots)
    for root, runs in zip(roots, found, strict=True):
        if not any(run.logs for run in runs):
            raise _nothing_found(root, wanted[0], finder)
    runs = [run for own in found for run in own]
    histories = [merged_history(run.logs, wanted) for run in runs]
    files = [Path(name) for history in histories for name in history.sources]
    has_steps = any(names.axes(row) for history in histories for row in history.rows[:1])
    if len(runs) == len(files) == len(roots) and not has_steps:
        return list(map(str, files)), request
    if request.rows == "runs":
        raise InputError("--rows runs is for tables. In a folder, each log is one run.")
    labels = [
        _labels(run, root, arm if len(roots) > 1 else None, request, finder.unread)
        for root, arm, own in zip(roots, arms, found, strict=True)
        for run in own
    ]
    _keep_shared_axes(histories, wanted)
    _add_logged_seeds(labels, histories)
    _add_subfolders(labels, histories)
    _drop_idle_settings(labels, request)
    if not request.early_stopping and request.reach is None:
        _mark_cut_short(labels, histories, wanted)
    table = _table(listed(map(str, roots), 3), runs, labels, histories, wanted)
    sources = {name_form(file): file.name for file in reversed(files)}.values()
    notes = [f"Found {len(runs):,} runs, with scores in files such as {listed(sources, 3)}."]
    if finder.summaries:
        notes.append(f"Left out, as no single run's log: {listed(finder.summaries, 3)}.")
    if finder.unread:
        notes.append(f"{len(finder.unread):,} file(s) are left out. The first: {finder.unread[0]}")
    arm_column = request.arm_column or names.FILE
    return table.noting(*notes), replace(request, arm_column=arm_column, rows="steps")


def _has_only_arrays(root: Path) -> bool:
    """Beside logs, arrays are likelier to be weights or predictions than scores."""
    return any(root.rglob("*.np[yz]")) and not any(map(is_log, root.rglob("*")))


def wanted_names(request: Request) -> list[str]:
    return list(dict.fromkeys(name for name in (request.metric, request.select_on) if name))


def table_of_log(log: Log, request: Request) -> Table:
    """One run's log as a table, whose rows are marked as steps."""
    wanted = wanted_names(request)
    history = merged_history([log], wanted)
    steps = {} if any(names.axes(row) for row in history.rows) else {"step": 0.0}
    rows = [dict.fromkeys(steps, float(at)) | row for at, row in enumerate(history.rows, 1)]
    return _table(log.name, [Run(Path(log.name), [])], [{}], [replace(history, rows=rows)], wanted)


def _only_metric(roots: Sequence[Path], request: Request) -> str:
    finder = Finder(request, [])
    finder.runs(roots[:1])
    axes = names.axes(finder.names)
    metrics = [name for name in finder.names if name not in axes and names.is_metric(name)]
    if len(metrics) == 1:
        return metrics[0]
    if not finder.names:
        raise _nothing_found(roots[0], "score", finder)
    raise InputError(f"Which metric? Choose with --metric: {listed(metrics or finder.names, 30)}.")


def _nothing_found(root: Path, metric: str, finder: Finder) -> InputError:
    others = [name for name in finder.names if plain(name) != plain(metric)]
    others.sort(key=lambda name: names.is_time(name) or not names.is_metric(name))
    message = f"No log in {root} has {quoted(metric)}."
    message += f" The logs have: {listed(others, 30)}." if others else ""
    if not others and (
        kinds := sorted({file.suffix for file in root.rglob("*.*") if not is_log(file)})
    ):
        message += (
            f" Files that end in {listed(kinds, 6)} are not read. Save the scores as CSV or JSON "
            "or, if these are text, name them with --log-name."
        )
    return InputError(" ".join([message, *finder.unread[:1]]))


def _labels(run: Run, root: Path, arm: str | None, request: Request, unread: list[str]) -> Labels:
    """The run's arm, name, seed and hyperparameters."""
    path = run.path.relative_to(root).as_posix()
    config = _logged_settings(run, request) | path_settings(path)
    for file in reversed(run.configs):
        try:
            config |= read_config(file)
        except InputError as error:
            unread.append(str(error))
    labels = {f"config.{key}": value for key, value in config.items() if not names.is_seed(key)}
    seeds = [
        key
        for key, value in config.items()
        if names.is_seed(key) and value.removeprefix("-").isdecimal()
    ]
    if numbered := split_seed(path):
        labels[numbered.kind] = numbered.number
    elif seeds:
        labels["seed"] = config[
            min(seeds, key=lambda key: (plain(key).split()[-1] != "seed", len(key)))
        ]
    rest = numbered.rest if numbered else path
    if arm is None:
        arm, _, rest = rest.partition("/")
    return {names.FILE: arm or root.name, "run": path, "folder": rest} | labels


def _logged_settings(run: Run, request: Request) -> Labels:
    """The values that the log's lines repeat, where they are settings or the user names them."""
    asked = f" {plain(' '.join([*request.where, *request.named_columns]))} "
    values: dict[str, set[str]] = {}
    for log in run.logs:
        keys = {key for row in log.rows for key in row} - {
            *wanted_names(request),
            *names.axes(log.names),
        }
        for key in keys:
            is_setting = ("." in key and names.is_in_config(key)) or names.is_arm(key)
            is_setting = is_setting or f" {plain(key)} " in asked
            if is_setting and not (names.is_seed(key) or names.is_task(key) or names.is_split(key)):
                cells = (row[key] for row in log.rows if isinstance(row.get(key), str | float))
                values.setdefault(key, set()).update(map(_cell, cells))
    return {key: cells.pop() for key, cells in sorted(values.items()) if len(cells) == 1}


def _add_subfolders(labels: list[Labels], histories: list[History]) -> None:
    """Reduce `folder` to the parts of the path that group runs, such as a task's name."""
    parts = [[(run[names.FILE], part) for part in run["folder"].split("/")] for run in labels]
    uses, sizes = Counter[tuple[str, str]](), Counter[str]()
    for run, path, history in zip(labels, parts, histories, strict=True):
        runs = (
            len({row.get("seed") for row in history.rows} - {None}) or 1
        )  # one log may hold several
        uses.update(dict.fromkeys(path, runs))
        sizes[run[names.FILE]] += runs
    for run, path in zip(labels, parts, strict=True):
        groups = [part for arm, part in path if 1 < uses[arm, part] < sizes[arm]]
        run["folder"] = "/".join(filter(None, map(without_settings, groups)))


def _keep_shared_axes(histories: list[History], wanted: list[str]) -> None:
    """Runs are compared along what all of them log, as they may be read from different forms."""
    logged = [{key for row in history.rows for key in row} for history in histories if history.rows]
    unshared = set(names.axes(set.union(*logged))) - set.intersection(*logged) - set(wanted)
    for row in (row for history in histories for row in history.rows) if unshared else ():
        for key in unshared:
            row.pop(key, None)


def _add_logged_seeds(labels: list[Labels], histories: list[History]) -> None:
    """Use the seeds in the logs if they differ. A constant one may be a default in printed code."""
    key = next(
        (
            column
            for h in histories
            for row in h.rows[:1]
            for column in row
            if names.is_seed(column)
        ),
        "",
    )
    logged = {row.get(key) for history in histories for row in history.rows} - {None}
    for run, history in zip(labels, histories, strict=True):
        folds = {row.get("fold") for row in history.rows} - {None}
        for row in history.rows:
            seeds = {name: row.pop(name) for name in list(row) if names.is_seed(name)}
            if len(logged) > 1 and key in seeds and not run.keys() & {"seed", "fold"}:
                row["seed"] = seeds[key]
            elif len(folds) > 1 and "fold" in seeds and "fold" not in run:
                row["fold"] = seeds["fold"]


def _drop_idle_settings(labels: list[Labels], request: Request) -> None:
    """Drop what all runs share, and unknown values that are each run's own, such as its name."""
    asked = plain(" ".join([*request.where, *request.named_columns]))
    for key in {
        key for run in labels for key in run if key.startswith("config.") or key == "folder"
    }:
        name = key.removeprefix("config.")
        values = Counter((run[names.FILE], run.get(key, "")) for run in labels)
        last = name.rsplit(".", 1)[-1]
        is_known = key == "folder" or names.is_budget(last)
        is_known |= names.is_setting(last) and not names.is_run_name(last)
        varies = len({identity(value) for _, value in values}) > 1
        is_idle = not varies or not (is_known or max(values.values()) > 1)
        if is_idle and f" {plain(name)} " not in f" {asked} ":
            for run in labels:
                run.pop(key, None)


def _mark_cut_short(labels: list[Labels], histories: list[History], wanted: list[str]) -> None:
    """If all runs are short of their plan by as much, that is how they are logged."""
    lengths = {sum(wanted[0] in row for row in history.rows) for history in histories}
    if len(lengths) > 1 or not all(history.ends_before_plan for history in histories):
        for run, history in zip(labels, histories, strict=True):
            run["status"] = CUT_SHORT if history.ends_before_plan else ""


def _table(
    name: str, runs: list[Run], labels: list[Labels], histories: list[History], wanted: list[str]
) -> Table:
    logged = [history.rows or [{}] for history in histories]
    keys = dict.fromkeys([*wanted, *(key for rows in logged for row in rows for key in row)])
    columns = {
        key: [
            _cell(row[key]) if key in row else run.get(key, "")
            for run, rows in zip(labels, logged, strict=True)
            for row in rows
        ]
        for key in dict.fromkeys(key for run in labels for key in run) | keys
    }
    places = [str(run.path) for run, rows in zip(runs, logged, strict=True) for _ in rows]
    return Table(name, columns, places)


def _cell(value: float | str) -> str:
    return clean(value) if isinstance(value, str) else repr(value).removesuffix(".0")
