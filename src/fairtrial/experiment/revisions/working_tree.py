"""The files of the user's working tree: those that git tracks, and those that runs do not see."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.experiment.revisions.git import entries


@dataclass
class WorkingTree:
    """Every path is absolute. Submodules count as ordinary folders."""

    root: Path
    tracked: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    """Untracked and ignored paths. A folder with no tracked file stands for all that it holds."""
    sparse: dict[Path, list[str]] = field(default_factory=dict)
    """By repository, the tracked files that a sparse checkout leaves off the disk."""
    empty_submodules: list[Path] = field(default_factory=list)

    @property
    def environments(self) -> list[Path]:
        """Installed software, which may lie a few folders down, as in `.pixi/envs/default`."""
        marks = [f"{'*/' * depth}{mark}" for depth in range(3) for mark in _ENVIRONMENT_MARKS]
        hidden = (path for path in self.others if path.name.startswith(".") and path.is_dir())
        found = {match.parent for path in hidden for mark in marks for match in path.glob(mark)}
        return sorted({*found, *filter(_is_environment, self.others)})

    def require_submodules(self) -> None:
        for path in self.empty_submodules:
            raise InputError(f"The submodule {path} is empty. Run git submodule update --init.")


_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def read_working_tree(root: Path) -> WorkingTree:
    tree = WorkingTree(root)
    _add_repository(tree, root)
    return tree


def _is_environment(folder: Path) -> bool:
    has_mark = any(os.path.lexists(folder / mark) for mark in _ENVIRONMENT_MARKS)
    return has_mark or folder.name == "node_modules"


def _add_repository(tree: WorkingTree, repository: Path) -> None:
    for entry in entries(repository, "ls-files", "-t", "--stage"):
        details, _, name = entry.partition("\t")
        (tag, mode, *_), path = details.split(), repository / name
        if not os.path.lexists(path):
            if tag == "S":
                tree.sparse.setdefault(repository, []).append(name)
        elif path.is_symlink() or not path.is_dir():
            tree.tracked.append(path)
        elif os.path.lexists(path / ".git"):
            _add_repository(tree, path)
        elif mode == "160000":
            tree.empty_submodules.append(path)
    others = entries(repository, "ls-files", "--others", "--directory")
    tree.others += (repository / name for name in others if "__pycache__" not in name)
