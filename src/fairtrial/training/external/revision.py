"""Runs an arm's command in a copy of a git revision, and checks that it stayed there."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from fairtrial.core.checkout import Checkout
from fairtrial.core.errors import InputError, UserCodeError
from fairtrial.core.records import RunRecord, RunRequest
from fairtrial.data.readers.cells import listed
from fairtrial.training.external.command import CommandBackend, folder_of
from fairtrial.training.external.startup import sitecustomize
from fairtrial.training.external.working_copy import restore, working_root
from fairtrial.training.inputs.startup.sitecustomize import stamp_of
from fairtrial.training.inputs.states import file_state

_GIT_LOCATION = re.compile("GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR|PREFIX)")


class RevisionBackend(CommandBackend):
    """For `Arm(command=, ref=)`."""

    @property
    def is_stored(self) -> bool:
        return True  # the checks need the files that a run opened, even without a store

    @property
    def _checkout(self) -> Checkout:
        assert self._job.checkout is not None
        return self._job.checkout

    def folder(self) -> str:
        return _moved(folder_of(self._job.arm), self._checkout.repository, self._checkout.root)

    def train(self, pack: Sequence[RunRequest], plan: None = None) -> list[RunRecord]:
        return [self._train_in_copy(request) for request in pack]

    def _train_in_copy(self, request: RunRequest) -> RunRecord:
        checkout, own = self._checkout, working_root(self._checkout)
        restore(checkout)
        stamps = {path: stamp_of(path) for path in checkout.linked}
        try:
            (record,) = super().train([request])
        except UserCodeError as error:
            raise UserCodeError(f"{error}{self._absent_files(str(error))}") from None
        self._require_links_unchanged(record, stamps)
        self._require_own_files(record)
        # The store knows the revision's copy, and not this process's.
        inputs = {
            f"{kind}:{_moved(path, own, checkout.root)}": state
            for name, state in record.inputs.items()
            for kind, _, path in [name.partition(":")]
        }
        outputs = tuple(_moved(path, own, checkout.root) for path in record.outputs)
        return replace(record, inputs=inputs, outputs=outputs)

    def _working_folder(self) -> str:
        return _moved(self.folder(), self._checkout.root, working_root(self._checkout))

    def _localised(self, text: str) -> str:
        """An absolute path to one of the repository's files stands for the copy's."""
        start = rf"(?<![^\s=:,]){re.escape(self._checkout.repository)}(?![^\s/:,])"
        return re.sub(start, lambda _: working_root(self._checkout), text)

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        variables = without_git_location(super()._variables(given))
        paths = [os.path.dirname(sitecustomize.__file__), variables.get("PYTHONPATH")]
        return variables | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            sitecustomize.REPOSITORY_VARIABLE: self._checkout.repository,
            sitecustomize.COPY_VARIABLE: working_root(self._checkout),
        }

    def _absent_files(self, error: str) -> str:
        named = [path for path in self._checkout.absent if os.path.basename(path) in error]
        if not named:
            return ""
        return (
            f"\nThis revision's copy lacks {listed(named, 5)}, as it does any untracked file and "
            "any large checkpoint. To give it to both arms, name it with --input or Arm(inputs=)."
        )

    def _require_links_unchanged(self, record: RunRecord, stamps: Mapping[str, str]) -> None:
        inside = tuple(path + os.sep for path in stamps)
        changed = [path for path, stamp in stamps.items() if stamp_of(path) != stamp]
        changed += [
            real
            for real in map(os.path.realpath, record.outputs)
            if real.startswith(inside) and "__pycache__" not in real
        ]
        if changed:
            raise InputError(
                f"{changed[0]} changed during a run of the {self._job.role} arm. It is an input, "
                "or too large to copy, so all runs share it with your own tree. Make the script "
                "write to {out}, or to a folder of its own."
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
            own = _moved(path, checkout.repository, checkout.root)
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


def _moved(path: str, source: str, to: str) -> str:
    return to + path[len(source) :] if (path + os.sep).startswith(source + os.sep) else path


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
