"""Finds the runs in a folder. A run is a file, or a folder whose files are forms of one log."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import plain
from fairtrial.data.readers.json_text import parse_json
from fairtrial.data.readers.logs import Log, read_log, with_numbers
from fairtrial.data.readers.tensorboard_events import is_event_file, merged_events
from fairtrial.data.readers.text import decode, read_bytes
from fairtrial.imported.logs.configs import is_config
from fairtrial.imported.logs.resumed import continues, joined, steps_of
from fairtrial.imported.scores.nested import metric_records
from fairtrial.imported.scores.request import Request
from fairtrial.imported.scores.run_names import split_seed

_LOG = re.compile(
    r".*\.(?:[ct]sv|jsonl?|ndjson|txt|log|out|parquet|xlsx)(?:\.gz)?|(?:std)?(?:log|out)"
)
# A vocabulary has "loss" among its keys.
_NO_LOG = re.compile(r"(?:tokenizer|vocab|added_tokens)\.json|(?:vocab|merges)\.txt|[.~].*")
_PROCESS = re.compile(r"(?:(?<=rank)|(?<=rank[_-])|(?<=worker[_-]))\d+|^\d+(?=\.monitor)")
_CHECKPOINT = re.compile(r"checkpoint[-_](\d+)")
_SPLIT = re.compile(r"(?:.* )?(?:train|training|val|valid|validation|eval|test)")
_IDENTIFIER = re.compile(r"[0-9a-f-]{6,}|\d+")


@dataclass
class Run:
    path: Path
    """Its folder, or its file's path without the suffix."""
    logs: list[Log]
    """Empty if it logged none of the metrics."""
    configs: list[Path] = field(default_factory=list)
    """The nearest first."""


class Finder:
    def __init__(self, request: Request, wanted: Sequence[str]) -> None:
        self._request, self._wanted = request, wanted
        self.names: dict[str, None] = {}
        """Every name that a log has."""
        self.unread: list[str] = []
        """Why each unreadable file is so."""
        self.summaries: list[str] = []
        self._scoreless: list[Path] = []
        self._configs: dict[Path, list[Path]] = {}

    def runs(self, roots: Sequence[Path]) -> list[list[Run]]:
        """The runs under each folder, with those that ended before they logged a score."""
        found = [self._below(root, set()) for root in roots]
        forms = {name_form(Path(log.name)) for runs in found for run in runs for log in run.logs}
        for root, runs in zip(roots, found, strict=True):
            runs += self._crashed(root, runs, forms)
            self._attach_configs(root, runs)
        return found

    def read(self, path: Path, events: Sequence[Path] = ()) -> Log | None:
        """The file's log, or that of the event files, if it has a wanted metric."""
        try:
            if events:
                log = Log(str(events[0]), merged_events(events))
            else:
                log = read_log(path, wanted=self._wanted, encoding=self._request.encoding)
                log = self._by_key(log) if path.suffix == ".json" else log
        except InputError as error:
            self.unread.append(str(error))
        else:
            self.names |= dict.fromkeys(log.names)
            if any(find_metric(log, name) for name in self._wanted):
                return log
        self._scoreless.append(path)
        return None

    def _by_key(self, log: Log) -> Log:
        """Give each task a row, where a summary has the metric under each task's name."""
        metric = self._request.metric
        if metric is None or sum(name.endswith(f".{metric}") for name in log.names) < 2:
            return log
        text, _ = decode(read_bytes(log.name), log.name, self._request.encoding)
        records = metric_records(parse_json(text, log.name, repeated_keys=True), metric, log.name)
        return Log(log.name, with_numbers(records)) if records and "key" in records[0] else log

    def _below(self, folder: Path, seen: set[str]) -> list[Run]:
        if (real := os.path.realpath(folder)) in seen:  # a link to a folder already read
            return []
        seen.add(real)
        files, folders = _contents(folder)
        self._configs[folder] = [file for file in files if is_config(file)]
        pattern = self._request.log_name
        files = [
            file for file in files if (fnmatch(file.name, pattern) if pattern else is_log(file))
        ]
        files = _first_processes(files)
        events = [file for file in files if is_event_file(file.name)]
        logs = [self.read(file) for file in files if not is_event_file(file.name)]
        logs += [self.read(events[0], events)] if events else []
        own = list(_grouped(folder, [log for log in logs if log]))
        deeper = [run for child in folders for run in self._below(child, seen)]
        own, deeper = _with_resumed_joined(own, folder), _with_resumed_joined(deeper, folder)
        whole = next((run for run in own if run.path == folder), None)
        if own in ([], [whole]) and _are_forms_of_one_run(deeper, folder):
            return [Run(deeper[0].path, [log for run in deeper + own for log in run.logs])]
        if whole and (deeper or len(own) > 1):
            self.summaries += [log.name for log in whole.logs]
            own.remove(whole)
        return own + deeper

    def _crashed(self, root: Path, runs: list[Run], forms: set[str]) -> list[Run]:
        """A file with no score is a run too, if it is named like the other runs' logs."""
        paths = {run.path for run in runs}
        above = {parent for path in paths for parent in path.parents}
        crashed = {}
        for file in self._scoreless:
            if root in file.parents and name_form(file) in forms:
                shares_folder = file.parent in above or split_seed(file.name) is not None
                path = _without_suffix(file) if shares_folder else file.parent
                if paths.isdisjoint([path, *file.parents]):
                    crashed[path] = Run(path, [])
        return list(crashed.values())

    def _attach_configs(self, root: Path, runs: list[Run]) -> None:
        """A config file is a run's if it has the run's name, or no other run is beside or below."""
        below = Counter(folder for run in runs for folder in (run.path, *run.path.parents))
        by_name = {
            _without_suffix(file): file for files in self._configs.values() for file in files
        }
        for run in runs:
            run.configs += [by_name[run.path]] if run.path in by_name else []
            for folder in (run.path, *run.path.parents):
                if below[folder] > 1:
                    break
                run.configs += self._configs.get(folder, [])
                if folder == root:
                    break


def find_metric(log: Log, name: str) -> str | None:
    """The log's spelling of a metric, which may have a group, as `rollout/ep_rew_mean` does."""
    grouped = [key for key in log.names if key.endswith((f"/{name}", f".{name}"))]
    grouped = [key for key in grouped if not key.startswith("config")]
    return log.find(name) or (grouped[0] if len(grouped) == 1 else None)


def _with_resumed_joined(runs: list[Run], folder: Path) -> list[Run]:
    """A run that was resumed goes on in a new file or folder, beside the first."""
    kept: list[Run] = []
    for run in sorted(runs, key=lambda run: steps_of(run.logs)[:1]):
        steps = steps_of(run.logs)
        is_late = bool(kept) and steps[:1] != steps_of(kept[0].logs)[:1]
        earlier = [
            other
            for other in (kept if is_late else ())
            if other.path.parent == run.path.parent == folder
            and _seed_in(other.path.name) == _seed_in(run.path.name)
            and continues(steps_of(other.logs), steps)
        ]
        if len(earlier) > 1:
            raise InputError(
                f"{run.path} starts in the middle of training, and may resume {earlier[0].path} or "
                f"{earlier[1].path}. Put the parts of each run in a folder of their own."
            )
        if not earlier:
            kept.append(run)
            continue
        parts = {name_form(Path(log.name)): log for log in earlier[0].logs}
        earlier[0].logs = [
            joined(parts.get(name_form(Path(log.name)), earlier[0].logs[0]), log)
            for log in run.logs
        ]
    whole = set(map(id, kept))
    return [run for run in runs if id(run) in whole]


def _seed_in(name: str) -> str | None:
    return numbered.number if (numbered := split_seed(name)) else None


def is_log(file: Path) -> bool:
    if is_event_file(file.name):
        return True
    return bool(_LOG.fullmatch(file.name.lower())) and not (
        _NO_LOG.fullmatch(file.name) or is_config(file)
    )


def _first_processes(files: list[Path]) -> list[Path]:
    """Beside `rank0.log`, `rank1.log` is another process of the same run."""
    names = {file.name for file in files}
    first = {file: _PROCESS.sub("0", file.name) for file in files}
    return [file for file in files if first[file] == file.name or first[file] not in names]


def _are_forms_of_one_run(runs: list[Run], folder: Path) -> bool:
    """Whether each logger has a subfolder of its own, such as `csv/` and `tensorboard/`."""
    paths = [run.path.relative_to(folder) for run in runs]
    if not runs or any(split_seed(str(path)) for path in paths):
        return False
    forms = [form for run in runs for form in {name_form(Path(log.name)) for log in run.logs}]
    loggers = {path.parts[0] for path in paths if not any(map(str.isdigit, path.parts[0]))}
    return len(runs) == 1 or (len(loggers) == len(runs) and len(set(forms)) == len(forms))


def _listing(folder: Path) -> tuple[list[Path], list[Path]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (entry.is_symlink(), entry.name))
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from None
    files = [folder / entry.name for entry in entries if entry.is_file()]
    return files, [folder / entry.name for entry in entries if entry.is_dir()]


def _contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files, with those of subfolders that are parts of the same run, and other subfolders."""
    files, children = _listing(folder)
    has_events = any(is_event_file(file.name) for file in files)
    checkpoints, folders = {}, []
    for child in children:
        if match := _CHECKPOINT.fullmatch(child.name):
            checkpoints[int(match[1])] = child
        elif child.name == ".hydra":
            files += [file for file in _listing(child)[0] if file.name == "config.yaml"]
        elif child.name.startswith("."):
            continue
        elif events := _events_of_a_split(child, has_events):
            files += events
        else:
            folders.append(child)
    if checkpoints:
        own = {file.name for file in files}
        files += [
            path for path in _listing(checkpoints[max(checkpoints)])[0] if path.name not in own
        ]
    return files, folders


def _events_of_a_split(folder: Path, beside_events: bool) -> list[Path]:
    """Keras and `add_scalars` write one run's events to a subfolder for each split or series."""
    is_series = beside_events and not any(map(str.isdigit, folder.name))
    if not (is_series or _SPLIT.fullmatch(plain(folder.name))) or split_seed(folder.name):
        return []
    files, _ = _listing(folder)
    return files if all(is_event_file(file.name) for file in files) else []


def _grouped(folder: Path, logs: list[Log]) -> Iterator[Run]:
    """Files are separate runs if they are numbered, or alike in all but their values."""
    alike: dict[tuple[str, frozenset[str]], list[Log]] = {}
    for log in logs:
        alike.setdefault((Path(log.name).suffix, frozenset(log.names)), []).append(log)
    forms = Counter(name_form(Path(log.name)) for log in logs)
    separate = {
        _without_suffix(file)
        for group in alike.values()
        for log in group
        if (file := Path(log.name)).parent == folder and not is_event_file(file.name)
        if split_seed(file.name)
        or forms[name_form(file)] > 1
        or (group[0].rows != group[-1].rows and not _names_a_split(file))
    }
    runs: dict[Path, list[Log]] = {}
    for log in logs:
        path = _without_suffix(Path(log.name))
        runs.setdefault(path if path in separate else folder, []).append(log)
    return (Run(path, own) for path, own in runs.items())


def _names_a_split(file: Path) -> bool:
    return any(
        _SPLIT.fullmatch(word) or word in ("best", "last") for word in plain(file.stem).split()
    )


def _without_suffix(file: Path) -> Path:
    return file.with_name(Path(file.name.removesuffix(".gz")).stem)


def name_form(file: Path) -> str:
    """A file's name without the numbers and hashes that differ between runs."""
    return "tfevents" if is_event_file(file.name) else _IDENTIFIER.sub("#", file.name)
