"""Makes the copies of a trial's revisions, and removes them afterwards."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from fairtrial.core.checkout import WORKING_TREE, Checkout
from fairtrial.core.errors import InputError
from fairtrial.core.options import Folder
from fairtrial.experiment.files import prepare_folder
from fairtrial.experiment.revisions.diff import tracked
from fairtrial.experiment.revisions.export import (
    export_commit,
    export_working_tree,
    make_repository,
)
from fairtrial.experiment.revisions.git import commit_of, entries
from fairtrial.experiment.revisions.shared_files import share_files
from fairtrial.experiment.revisions.working_tree import COPIES, read_working_tree
from fairtrial.training.external.working_copy import remove

BASE_COMMIT = "base-commit: "
"""Starts a patch that a ledger keeps. The path of such a file can stand as a `ref`."""


class Copies:
    def __init__(self, folder: Path, ledger: Folder | None) -> None:
        self._folder = folder
        self._ledger = None if ledger is None else Path(ledger).resolve()
        self._made: dict[object, Checkout] = {}

    def of(self, repository: Path, ref: str, inputs: Sequence[Path]) -> Checkout:
        if (key := (repository, ref, *inputs)) not in self._made:
            try:
                self._made[key] = self._make(repository, ref, inputs)
            except OSError as error:
                raise InputError(f"Cannot copy the revision {ref!r}: {error}.") from None
        return self._made[key]

    def _make(self, repository: Path, ref: str, inputs: Sequence[Path]) -> Checkout:
        commit, patch = resolve(repository, ref)
        tree, draft = read_working_tree(repository, inputs), self._folder / "draft"
        remove(draft)
        if ref == WORKING_TREE:
            export_working_tree(tree, draft)
            changes = tree.untracked or entries(repository, "status", "--untracked-files=no")
        else:
            export_commit(repository, commit, draft)
        if self._ledger and repository in self._ledger.parents:  # even where it was committed
            remove(draft / self._ledger.relative_to(repository))
        make_repository(draft, repository, commit, patch)
        linked, left_out = share_files(tree, draft)
        # Named by content, so that a resumed trial finds its runs' checkpoints again.
        content = hashlib.sha256(ascii(tracked(draft)).encode()).hexdigest()[:12]
        root = self._folder / f"{len(self._made)}-{content}" / "source"
        remove(root)
        root.parent.mkdir(exist_ok=True)
        draft.rename(root)
        absent = (os.path.relpath(path, repository) for path in (*left_out, *tree.untracked))
        return Checkout(
            repository=str(repository),
            root=str(root),
            commit=commit,
            is_commit=not (changes if ref == WORKING_TREE else patch),
            linked=tuple(map(os.path.realpath, linked)),
            absent=tuple(path for path in absent if not os.path.lexists(root / path)),
        )


def resolve(repository: Path, ref: str) -> tuple[str, bytes]:
    """A revision's commit, and the patch to apply to it."""
    if ref.endswith(".patch") and os.path.isfile(ref):
        first, _, patch = Path(ref).read_bytes().partition(b"\n")
        if not (found := re.fullmatch(f"{BASE_COMMIT}([0-9a-f]+)", os.fsdecode(first))):
            raise InputError(f"{ref} is not a patch from a ledger: it names no base commit.")
        return commit_of(repository, found[1]), patch
    return commit_of(repository, "HEAD" if ref == WORKING_TREE else ref), b""


@contextmanager
def copies_in(parent: Folder | None, ledger: Folder | None) -> Iterator[Copies]:
    """`parent` is the store's folder, which a cluster's nodes reach. None is a temporary one."""
    with ExitStack() as stack:
        if parent is None:
            parent = stack.enter_context(tempfile.TemporaryDirectory(prefix="fairtrial-"))
        prepare_folder(home := Path(parent, COPIES).resolve())
        (home / ".gitignore").write_text("*\n")
        # The first number that no live trial holds, so that what a killed one left is removed too.
        for number in count(1):
            with suppress(Timeout):
                stack.enter_context(FileLock(home / f"{number}.lock", timeout=0))
                break
        (folder := home / str(number)).mkdir(exist_ok=True)
        stack.callback(remove, folder)
        yield Copies(folder, ledger)
