"""Sorts the files of the user's working tree by the arms that get them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from fairtrial.experiment.revisions.git import entries
from fairtrial.result.result import FILE_NAME

COPIES = ".fairtrial-copies"
_RESULT_FILES = ("runs.sqlite", "ledger.json", "bench_report.json", ".unfinished")


@dataclass
class WorkingTree:
    """Every path is absolute. Submodules count as ordinary folders."""

    root: Path
    inputs: Sequence[Path]
    tracked: list[Path] = field(default_factory=list)
    untracked: list[Path] = field(default_factory=list)
    """New files, which belong to the working tree's snapshot alone."""
    shared: list[Path] = field(default_factory=list)
    """What every revision gets: ignored paths, environments, declared inputs and links to data."""
    sparse: dict[Path, list[str]] = field(default_factory=dict)
    """By repository, the tracked files that a sparse checkout leaves off the disk."""

    def is_input(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.inputs))


def read_working_tree(root: Path, inputs: Sequence[Path]) -> WorkingTree:
    tree = WorkingTree(root, inputs)
    _add_repository(tree, root)
    return tree


def is_environment(folder: Path) -> bool:
    return folder.name == "node_modules" or _holds(folder, "pyvenv.cfg", "conda-meta")


def is_left_out(path: Path) -> bool:
    """Bytecode, git's own files, and fairtrial's results."""
    is_results = any(os.path.isfile(path / name) for name in _RESULT_FILES)
    is_results |= os.path.isfile(path / FILE_NAME) and os.path.isdir(path / "logs/baseline")
    return is_results or path.name in ("__pycache__", ".git", COPIES)


def _add_repository(tree: WorkingTree, repository: Path) -> None:
    tagged = {entry[2:]: entry[0] for entry in entries(repository, "ls-files", "-t")}
    folders = {repository / parent for name in tagged for parent in Path(name).parents}

    @cache
    def is_code(path: Path) -> bool:
        """Whether an untracked path is, or may hold, a part of the user's change."""
        if path == repository or path in folders:
            return True
        if not is_code(path.parent) or is_left_out(path):
            return False
        if is_environment(path):
            tree.shared.append(path)
            return False
        return True

    for name, tag in tagged.items():
        path = repository / name
        if not os.path.lexists(path):
            if tag == "S":
                tree.sparse.setdefault(repository, []).append(name)
        elif path.is_symlink() or not path.is_dir():
            tree.tracked.append(path)
        elif _holds(path, ".git"):
            _add_repository(tree, path)

    others = ("ls-files", "--others", "--exclude-standard")
    for path in (repository / name for name in entries(repository, *others)):
        if not is_code(path) or _is_our_output(path):
            continue
        leads_out = not Path(os.path.realpath(path)).is_relative_to(tree.root)
        is_nested_repository = path.is_dir() and not path.is_symlink()
        if leads_out or is_nested_repository or (tree.is_input(path) and path.suffix != ".py"):
            tree.shared.append(path)
        else:
            tree.untracked.append(path)

    ignored = (
        repository / entry for entry in entries(repository, *others, "--ignored", "--directory")
    )
    tree.shared += filter(is_code, ignored)
    # A script may count on an empty folder, which git does not track.
    new = (
        repository / entry
        for entry in entries(repository, *others, "--directory")
        if entry[-1] == "/"
    )
    tree.shared += (path for path in new if not any(path.iterdir()))


def _holds(folder: Path, *names: str) -> bool:
    return any(os.path.lexists(folder / name) for name in names)


def _is_our_output(path: Path) -> bool:
    """As in `fairtrial diff ... > verdict.json`."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False
