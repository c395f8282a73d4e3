"""Writes the files of a commit, of a patched commit or of the working tree into a folder."""

import os
import shutil
import tempfile
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.experiment.revisions.git import (
    GitFailed,
    git,
    joined,
    line,
    start_repository,
)
from fairtrial.experiment.revisions.working_tree import WorkingTree

_SUBMODULE = "160000"


def export_commit(repository: Path, commit: str, to: Path) -> None:
    """With its own attributes and submodules, and the repository's filters, such as Git LFS."""
    _export(Path(line(repository, "rev-parse", "--absolute-git-dir")), repository, commit, to)


def _export(git_folder: Path, working_tree: Path, commit: str, to: Path) -> None:
    to.mkdir(parents=True, exist_ok=True)
    # In the user's working tree, git would read the attributes that are checked out there.
    place = (f"--git-dir={git_folder}", f"--work-tree={to}", "-c", "core.sparseCheckout=false")
    with tempfile.TemporaryDirectory(prefix="fairtrial-") as scratch:
        index = Path(scratch, "index")
        git(to, *place, "read-tree", "--no-recurse-submodules", commit, index=index)
        git(to, *place, "checkout-index", "--all", index=index)
    for entry in os.fsdecode(git(to, *place, "ls-tree", "-rz", commit)).split("\0")[:-1]:
        details, _, name = entry.partition("\t")
        mode, _, pinned = details.split()
        if mode != _SUBMODULE:
            continue
        try:
            inner = git_folder / "modules" / name  # which outlasts `git rm`
            if (working_tree / name / ".git").exists():
                inner = Path(line(working_tree / name, "rev-parse", "--absolute-git-dir"))
            _export(inner, working_tree / name, pinned, to / name)
        except GitFailed:
            raise InputError(
                f"{commit[:10]} needs the commit {pinned[:10]} of the submodule {name}, which is "
                "not here. With that revision checked out, run git submodule update --init."
            ) from None


def export_working_tree(tree: WorkingTree, to: Path) -> None:
    tree.require_submodules()
    to.mkdir(parents=True)
    for path in tree.tracked:
        copy = to / path.relative_to(tree.root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy, follow_symlinks=False)
    for repository, names in tree.sparse.items():
        prefix = f"--prefix={to / repository.relative_to(tree.root)}/"
        options = ("--ignore-skip-worktree-bits", "-z", "--stdin")
        git(repository, "checkout-index", prefix, *options, given=joined(names))


def make_repository(folder: Path, repository: Path, commit: str, patch: bytes) -> Path:
    """Track the folder's files, since the store keys a command on the tracked files around it.

    Returns the folder of the user's git objects, which it borrows.
    """
    for name in _files(folder):
        if (link := folder / name).is_symlink():
            target = link_target(repository / name, os.readlink(link), repository)
            link.unlink()
            link.symlink_to(target)
    start_repository(folder, repository)
    # For scripts that log their commit.
    objects = repository / line(repository, "rev-parse", "--git-path", "objects")
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    (folder / ".git/HEAD").write_text(f"{commit}\n")
    if patch:
        git(folder, "apply", "--whitespace=nowarn", given=patch)
    tracking = ("update-index", "--add", "--info-only", "-z", "--stdin")
    git(folder, *tracking, given=joined(_files(folder)))
    return objects


def link_target(link: Path, target: str, repository: Path) -> str:
    """For the link's copy: a target in the repository is the copy's own, and any other stays."""
    path = Path(os.path.normpath(link.parent / target))
    return os.path.relpath(path, link.parent) if path.is_relative_to(repository) else str(path)


def _files(folder: Path) -> list[str]:
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        found += [os.path.relpath(os.path.join(parent, name), folder) for name in files + links]
    return found
