"""Runs an arm's command in a git revision: sealed where that is possible, or else in a copy."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from fairtrial.core.checkout import Checkout, moved
from fairtrial.core.errors import InputError, UserCodeError
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.data.readers.cells import listed
from fairtrial.training.external.command import CommandBackend, folder_of
from fairtrial.training.external.startup import sitecustomize
from fairtrial.training.external.working_copy import restore, working_root
from fairtrial.training.inputs.states import file_state

_GIT_LOCATION = re.compile("GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|PREFIX)")


class RevisionBackend(CommandBackend):
    """For `Arm(command=, ref=)`."""

    has_fixed_folder = True

    @property
    def is_stored(self) -> bool:
        return True  # the checks need the files that a run opened, even without a store

    @property
    def _checkout(self) -> Checkout:
        assert self._job.checkout is not None
        return self._job.checkout

    def folder(self) -> str:
        return self._checkout.in_copy(folder_of(self._job.arm))

    def train(self, pack: Sequence[RunRequest], plan: None = None) -> list[RunRecord]:
        return [self._train_in_revision(request) for request in pack]

    def _train_in_revision(self, request: RunRequest) -> RunRecord:
        if not self._is_sealed:
            restore(self._checkout, self._shared_paths())
        try:
            (record,) = super().train([request])
        except UserCodeError as error:
            raise UserCodeError(f"{error}{self._absent_files(str(error))}") from None
        self._require_own_files(record)
        return record

    def _shared_paths(self) -> list[str]:
        """The paths in the user's tree that runs see as they are."""
        inputs = map(str, self._job.arm.inputs or ())
        return [*self._checkout.installed, *inputs, *self._writable()]

    @property
    def _root(self) -> str:
        """Where a run sees its revision."""
        return self._checkout.repository if self._is_sealed else working_root(self._checkout)

    def _outside(self, path: str) -> str:
        users, own = (
            moved(path, self._root, to) for to in (self._checkout.repository, self._checkout.root)
        )
        is_shared = any(Path(users).is_relative_to(shared) for shared in self._shared_paths())
        return users if is_shared and not os.path.isfile(own) else own

    def _own_folders(self, writable: list[str]) -> list[str]:
        return [self._root, *writable]

    def _working_folder(self) -> str:
        return moved(self.folder(), self._checkout.root, self._root)

    def _localised(self, text: str) -> str:
        """An absolute path to one of the repository's files stands for the copy's."""
        start = rf"(?<![^\s=:,]){re.escape(self._checkout.repository)}(?![^\s/:,])"
        return re.sub(start, lambda _: self._root, text)

    def _variables(self, given: Mapping[str, str], scratch: Path) -> dict[str, str]:
        variables = without_git_location(super()._variables(given, scratch))
        if not self._is_sealed:
            variables[sitecustomize.REPOSITORY_VARIABLE] = self._checkout.repository
            variables[sitecustomize.COPY_VARIABLE] = self._root
        return variables

    def _absent_files(self, error: str) -> str:
        absent = self._checkout.absent
        named = [path for path in absent if Path(path).stem in error]
        if not (named or (absent and re.search("(?i)no such|not ?found|not exist", error))):
            return ""
        return (
            f"\nRuns do not see untracked or ignored files, such as {listed(named or absent, 5)}. "
            "Give data to both arms with --input PATH, or Arm(inputs=). Add new code with git add."
        )

    def _require_own_files(self, record: RunRecord) -> None:
        checkout, where = self._checkout, self._job.where(record.request)
        for name, state in record.inputs.items():
            kind, _, path = name.partition(":")
            folder, package = os.path.split(path)
            if kind == "package" and package in _installed_from(folder, checkout.repository):
                raise InputError(
                    f"{where} imported {path}, which was installed from this repository, so both "
                    "arms would run the same code. Install it with pip install -e instead."
                )
            if kind not in ("file", "module") or path.startswith(os.path.dirname(checkout.root)):
                continue
            own = checkout.in_copy(path)
            if own != path and os.path.isfile(own) and file_state(own) != state:
                raise InputError(
                    f"{where} read {path} from your working tree, where it differs from "
                    f"{self._job.arm.ref!r}. Make the script reach it by a relative path."
                )


def without_git_location(variables: Mapping[str, str]) -> dict[str, str]:
    """Inside a git hook, these variables would point git at the user's own index."""
    return {
        name: variable for name, variable in variables.items() if not _GIT_LOCATION.fullmatch(name)
    }


@cache
def _installed_from(folder: str, repository: str) -> set[str]:
    """The packages that `pip install .` made, which are fixed copies of some revision."""
    names = set()
    for path in Path(folder).glob("*.dist-info/direct_url.json"):
        with suppress(OSError, ValueError, KeyError):
            origin = json.loads(path.read_bytes())
            is_ours = f"{origin['url']}/".startswith(f"{Path(repository).as_uri()}/")
            if is_ours and not origin["dir_info"].get("editable"):
                lines = (path.parent / "RECORD").read_text().splitlines()
                files = (line.partition(",")[0] for line in lines)
                names |= {file.partition("/")[0] for file in files if file.endswith(".py")}
    return names
