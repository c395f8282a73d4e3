"""Reading a file's bytes, and decoding them as text."""

import gzip
import io
import os
import re
import zlib
from typing import Any

from fairtrial.core.errors import InputError

MAX_BYTES = 256 * 2**20

_ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "latin-1",
]
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xd0\xcf\x11\xe0": "an old Office document",
    b"%PDF-": "a PDF",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format 3": "a SQLite database",
    **{bytes([0x80, version]): "a pickle, which is never loaded" for version in range(2, 6)},
}


def read_text(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> str:
    """Read a text file, without its byte-order mark and with Unix line endings."""
    return decode(read_bytes(path, max_bytes=max_bytes), os.fspath(path))[0]


def read_bytes(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> bytes:
    """Read a file or a pipe, and decompress it if it is gzipped."""
    name = os.fspath(path)
    if os.path.isdir(name):
        raise InputError(f"{name} is a folder, not a file.")
    try:
        with open(name, "rb") as file:
            data = _read_within(file, max_bytes, name)
    except FileNotFoundError:
        raise InputError(f"{name} does not exist.") from None
    except InputError:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {reason}.") from None
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return _read_within(gzip.GzipFile(fileobj=io.BytesIO(data)), max_bytes, name)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file: {error}.") from None


def decode(data: bytes, name: str, given: str | None = None) -> tuple[str, list[str]]:
    """Return the text, and a note that names the encoding if it is not UTF-8."""
    import chardet  # slow to import, and most trials read no text

    for signature, kind in _SIGNATURES.items():
        if data.startswith(signature):
            raise InputError(f"{name} is not text: it is {kind}.")
    options: dict[str, Any] = {"max_bytes": len(data) + 1, "prefer_superset": True}
    encoding = given or chardet.detect(data, include_encodings=_ENCODINGS, **options)["encoding"]
    encoding = encoding or "UTF-8"
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding that Python knows.") from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{name} is binary, damaged or not {encoding}: see byte {error.start}."
        ) from None
    # Concatenated files keep their byte-order marks, and old DOS tools end a file with Ctrl-Z.
    text = re.sub(r"\r\r?\n|\r", "\n", text.replace("\ufeff", "").rstrip("\x1a"))
    is_utf8 = encoding.upper().startswith("UTF-8") or (data.isascii() and b"\0" not in data)
    return text, [] if is_utf8 else [f"{name} is read as {encoding}."]


def _read_within(file: io.BufferedIOBase, max_bytes: int, name: str) -> bytes:
    data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(f"{name} is larger than the limit of {max_bytes / 2**20:g} MB.")
    return data
