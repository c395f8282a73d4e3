"""A ledger's folder. Its one JSON file is replaced whole, under a lock, so a kill loses nothing."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairtrial.core.errors import InputError
from fairtrial.core.locks import Locks
from fairtrial.data.readers.text import read_text
from fairtrial.experiment.files import prepare_folder, write_page, write_whole
from fairtrial.report.page.of_ledger import ledger_page
from fairtrial.result.ledger import Ledger, Terms

FILE_NAME = "ledger.json"
_RESTORE = "Restore it, or start a ledger in another folder: this one would reuse its seeds."


def read_ledger(folder: Path) -> Ledger:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"{folder} holds no ledger. Start one with fairtrial run --ledger DIR.")
    try:
        ledger = Ledger.model_validate_json(text := read_text(path))
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("ledger_version",):
            raise InputError(f"{path} has a newer format than this fairtrial reads.") from None
        place = ".".join(map(str, problem["loc"])) or "the file"
        raise InputError(f"{path} is damaged ({place}: {problem['msg']}).") from None
    kept = (int(name.name) for name in folder.glob("attempts/*") if name.name.isdecimal())
    is_edited = ledger.ledger_version > 1 and ledger.checksum != _checksum(json.loads(text))
    if is_edited or max(kept, default=0) > len(ledger.attempts):
        raise InputError(f"{path} was edited, or replaced by an older copy. {_RESTORE}")
    return ledger


def open_ledger(folder: Path, terms: Terms) -> Ledger:
    """The folder's ledger, which is started on these terms if there is none."""
    prepare_folder(folder)
    with _lock(folder):
        if not (folder / FILE_NAME).exists():
            if (folder / "attempts").exists():
                raise InputError(f"{folder} has attempts, but its {FILE_NAME} is gone. {_RESTORE}")
            _write(folder, Ledger(terms=terms))
        return read_ledger(folder)


def update_ledger(folder: Path, change: Callable[[Ledger], Ledger]) -> Ledger:
    with _lock(folder):
        ledger = change(read_ledger(folder))
        _write(folder, ledger)
        return ledger


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    with closing(Locks(folder / ".locks")) as locks, locks.holding("ledger"):
        yield


def _write(folder: Path, ledger: Ledger) -> None:
    fields = json.loads(ledger.model_dump_json()) | {"ledger_version": 2}
    fields["checksum"] = _checksum(fields)
    write_whole(folder / FILE_NAME, json.dumps(fields, indent=2) + "\n")
    write_page(ledger_page(ledger), folder)


def _checksum(fields: dict[str, Any]) -> str:
    content = json.dumps({**fields, "checksum": None}, sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()[:16]
