"""The diff between two copies. It covers submodules and uncommitted files like any others."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from fairtrial.core.checkout import Checkout
from fairtrial.experiment.revisions.git import entries, git, joined, line, start_repository
from fairtrial.result.comparison import ChangedFile


def changed_files(old: Checkout, new: Checkout, protected: Collection[str]) -> list[ChangedFile]:
    lines = os.fsdecode(_diff(old, new, "--numstat", "-z")).split("\0")[:-1]
    return [
        ChangedFile(
            path=os.fsencode(path).decode(errors="replace"),
            added=int(added) if added.isdecimal() else None,
            removed=int(removed) if removed.isdecimal() else None,
            protected=path in protected,
        )
        for added, removed, path in (line.split("\t", 2) for line in lines)
    ]


def patch_between(old: Checkout, new: Checkout) -> bytes:
    return _diff(old, new, "--patch", "--binary")


def tracked(root: Path) -> dict[str, str]:
    """Each file's mode and hash."""
    pairs = (entry.partition("\t") for entry in entries(root, "ls-files", "--stage"))
    return {path: details for details, _, path in pairs}


def _diff(old: Checkout, new: Checkout, *options: str) -> bytes:
    before, after = tracked(Path(old.root)), tracked(Path(new.root))
    with tempfile.TemporaryDirectory(prefix="fairtrial-") as folder:
        scratch = Path(folder)
        trees: list[str] = []
        start_repository(scratch, Path(old.repository))
        for copy, own, other in ((old, before, after), (new, after, before)):
            index = scratch / f"index-{len(trees)}"
            changed = joined(path for path in own if own[path] != other.get(path))
            adding = (f"--git-dir={scratch / '.git'}", "--work-tree=.", "update-index", "--add")
            git(Path(copy.root), *adding, "-z", "--stdin", given=changed, index=index)
            trees.append(line(scratch, "write-tree", index=index))
        return git(scratch, "diff-tree", "-r", "--no-renames", *options, *trees)
