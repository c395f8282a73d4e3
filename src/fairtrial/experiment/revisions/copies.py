"""Makes the copies of a trial's revisions, and removes them afterwards."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from fairtrial.core.arm import Arm
from fairtrial.core.checkout import WORKING_TREE, Checkout
from fairtrial.core.errors import InputError, UserCodeError
from fairtrial.core.locks import Locks
from fairtrial.core.options import Folder
from fairtrial.experiment.files import prepare_folder
from fairtrial.experiment.revisions.diff import tracked
from fairtrial.experiment.revisions.export import (
    export_commit,
    export_working_tree,
    make_repository,
)
from fairtrial.experiment.revisions.git import commit_of, entries
from fairtrial.experiment.revisions.working_tree import read_working_tree
from fairtrial.training.external import sandbox
from fairtrial.training.external.command import folder_of
from fairtrial.training.external.processes import run_to_end
from fairtrial.training.external.revision import without_git_location
from fairtrial.training.external.working_copy import link, remove

COPIES = ".fairtrial-copies"
BASE_COMMIT = "base-commit: "
"""Starts a patch that a ledger keeps. The path of such a file can stand as a `ref`."""


class Copies:
    def __init__(self, folder: Path, ledger: Folder | None) -> None:
        self._folder = folder
        self._ledger = None if ledger is None else Path(ledger).resolve()
        self._made: dict[object, Checkout] = {}

    def of(self, repository: Path, ref: str, arm: Arm | None = None) -> Checkout:
        """The revision's copy, with whatever the arm's `setup` writes."""
        setup = arm and arm.setup and (arm.setup, arm.cwd, *(arm.inputs or ()))
        if (key := (repository, ref, setup)) not in self._made:
            try:
                self._made[key] = self._make(repository, ref)
            except OSError as error:
                raise InputError(f"Cannot copy the revision {ref!r}: {error}.") from None
            if arm and arm.setup:
                _run_setup(arm, self._made[key])
        return self._made[key]

    def _make(self, repository: Path, ref: str) -> Checkout:
        commit, patch = resolve(repository, ref)
        tree, draft = read_working_tree(repository), self._folder / "draft"
        remove(draft)
        if ref == WORKING_TREE:
            export_working_tree(tree, draft)
            is_commit = not entries(repository, "status", "--untracked-files=no")
        else:
            export_commit(repository, commit, draft)
            is_commit = not patch
        if self._ledger and repository in self._ledger.parents:  # even where it was committed
            remove(draft / self._ledger.relative_to(repository))
        objects = make_repository(draft, repository, commit, patch)
        installed = tree.environments
        absent = [
            path.relative_to(repository)
            for path in tree.others
            if path not in installed and not self._folder.is_relative_to(path)
        ]
        absent = [name for name in absent if not os.path.lexists(draft / name)]
        for name in absent:  # a script may count on its folder for outputs
            if (repository / name).is_dir() and (draft / name).parent.resolve() == (
                draft / name
            ).parent:
                with suppress(OSError):
                    (draft / name).mkdir()
        # Named by content, so that a resumed trial finds its runs' checkpoints again.
        content = hashlib.sha256(ascii(tracked(draft)).encode()).hexdigest()[:12]
        root = self._folder / f"{len(self._made)}-{content}" / "source"
        remove(root)
        root.parent.mkdir(exist_ok=True)
        draft.rename(root)
        return Checkout(
            repository=str(repository),
            root=str(root),
            commit=commit,
            content=content,
            is_commit=is_commit,
            installed=tuple(map(str, [*installed, objects])),
            absent=tuple(map(str, absent)),
        )


def _run_setup(arm: Arm, checkout: Checkout) -> None:
    folder, inputs = folder_of(arm), [str(path) for path in arm.inputs or ()]
    writable = [os.path.normpath(Path(folder, path)) for path in arm.writable or ()]
    command = ["/bin/sh", "-c", str(arm.setup)]
    if sandbox.can_seal():
        command = sandbox.sealed(command, folder, checkout, inputs, writable, keeps_writes=True)
    else:
        for path in (*checkout.installed, *inputs, *writable):
            link(path, checkout.in_copy(path))
    outputs = [Path(checkout.root).with_name(name) for name in ("stdout", "stderr")]
    env = without_git_location({**os.environ, **(arm.env or {})})
    if status := run_to_end(command, outputs, cwd=checkout.in_copy(folder), env=env):
        printed = "".join(path.read_text(errors="replace")[-2000:] for path in outputs).rstrip()
        raise UserCodeError(f"The setup of {arm.ref!r} exited with status {status}:\n{printed}")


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
        number = stack.enter_context(closing(Locks(home / "locks"))).take_first_free()
        (folder := home / str(number)).mkdir(exist_ok=True)
        stack.callback(remove, folder)
        yield Copies(folder, ledger)
