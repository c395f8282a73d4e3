"""Text as bytes, cut into windows for a language model."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from fairtrial.core.errors import InputError
from fairtrial.core.seeding import stream
from fairtrial.data.batches import Batch
from fairtrial.data.readers.cells import listed
from fairtrial.data.readers.text import read_text

VOCABULARY = 256
# No piece of the text is longer than this share of it, so that one file can be split too.
_FEWEST_PIECES = 50
_HELD_OUT_SHARE = 0.1
_SAMPLED_WINDOWS = 4096
_MOST_BYTES = 4 << 30


@dataclass(frozen=True)
class TextSplit:
    """Windows of a text. Each byte's target is the byte after it."""

    text: Tensor
    starts: Tensor
    context: int
    y: Tensor
    """The targets of the first windows, with a row for each byte."""
    one_target_each = False

    @classmethod
    def of(cls, text: Tensor, starts: Tensor, context: int) -> "TextSplit":
        sample = starts[:_SAMPLED_WINDOWS, None] + torch.arange(1, context + 1)
        return cls(text, starts, context, text[sample.flatten()].long())

    def __len__(self) -> int:
        return len(self.starts)

    def fetch(self, rows: Tensor) -> Batch:
        windows = self.text.unfold(0, self.context + 1, 1)[self.starts[rows]]
        return Batch(windows[:, :-1].long(), windows[:, 1:].long())

    def subset(self, rows: Tensor) -> "TextSplit":
        return self.of(self.text, self.starts[rows], self.context)


class Corpus:
    """`seed -> (train, val, test)`. Each seed holds out other files, or parts of a long one."""

    def __init__(
        self, documents: Iterable[bytes], name: str, *, context: int, n_val: int, n_test: int
    ) -> None:
        # A file that is there twice could land in two splits.
        distinct = list(dict.fromkeys(documents))
        total = sum(map(len, distinct))
        longest = max(context + 1, -(-total // _FEWEST_PIECES))
        cut = (
            piece[at : at + longest] for piece in distinct for at in range(0, len(piece), longest)
        )
        pieces = [piece for piece in dict.fromkeys(cut) if len(piece) > context]
        if len(pieces) < 1 / _HELD_OUT_SHARE:
            raise InputError(_too_short(name, total, context))
        self.text = torch.frombuffer(bytearray().join(pieces), dtype=torch.uint8)
        self._bounds = list(accumulate(map(len, pieces), initial=0))
        self._context, self._most_windows = context, (None, n_val, n_test)

    def __call__(self, seed: int) -> list[TextSplit]:
        rng = stream(seed, "data")
        order = rng.permutation(len(self._bounds) - 1).tolist()
        held_out = round(len(order) * _HELD_OUT_SHARE)
        parts = order[2 * held_out :], order[:held_out], order[held_out : 2 * held_out]
        splits = []
        for pieces, most in zip(parts, self._most_windows, strict=True):
            starts = self._starts(pieces)
            chosen = torch.from_numpy(rng.permutation(len(starts))[:most])
            splits.append(TextSplit.of(self.text, starts[chosen], self._context))
        return splits

    def _starts(self, pieces: Sequence[int]) -> Tensor:
        """Of windows that lie within one piece, and have no target in common."""
        bounds, context = self._bounds, self._context
        return torch.cat(
            [torch.arange(bounds[at], bounds[at + 1] - context, context) for at in pieces]
        )


def read_documents(path: str | os.PathLike[str]) -> tuple[list[bytes], list[str]]:
    """The UTF-8 bytes of a file, or of each text file in a folder, and notes on those skipped."""
    root = Path(path)
    if not root.is_dir():
        return [read_text(root, max_bytes=_MOST_BYTES).encode()], []
    documents, skipped = [], []
    for file in sorted(root.rglob("*")):
        name = file.relative_to(root)
        if file.is_file() and not any(part.startswith(".") for part in name.parts):
            try:
                documents.append(read_text(file, max_bytes=_MOST_BYTES).encode())
            except InputError:
                skipped.append(str(name))
    if not documents:
        raise InputError(f"The folder {root} holds no text file.")
    count = "1 file" if len(skipped) == 1 else f"{len(skipped):,} files"
    note = f"Left out {count} that could not be read as text: {listed(skipped)}."
    return documents, [note] if skipped else []


def _too_short(name: str, total: int, context: int) -> str:
    if not total:
        return f"{name} is empty."
    needed = round(1 / _HELD_OUT_SHARE)
    return (
        f"{name} is too short. Training, validation and test data need {needed} different passages "
        f"of over {context} bytes, the context, and it has {total:,} bytes in all. Give more text, "
        "or a shorter context."
    )
