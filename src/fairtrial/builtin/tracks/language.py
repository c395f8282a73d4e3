"""Predicting the next byte of Python's own standard library, or of another text."""

import os
import platform
import sysconfig
from dataclasses import replace
from functools import cache
from pathlib import Path

from fairtrial.data.recipe import also_tuned
from fairtrial.data.text import Corpus
from fairtrial.data.track import Track, language_track

# Tests, generated tables, and packages that some distributions leave out.
_SKIPPED = {
    *("site-packages", "dist-packages", "test", "tests", "encodings", "pydoc_data"),
    *("idlelib", "tkinter", "turtledemo", "turtle.py", "lib2to3", "distutils", "ensurepip", "venv"),
}


def build(
    *,
    steps: int = 1000,
    width: int = 64,
    depth: int = 2,
    context: int = 32,
    batch: int = 32,
    n_val: int = 2048,
    n_test: int = 4096,
    text: str = "",
    tune: str = "lr",
) -> Track:
    space = also_tuned("language", tune) or None
    sizes = {"width": width, "depth": depth, "batch": batch}
    windows = {"context": context, "n_val": n_val, "n_test": n_test}
    if text:
        track = Track.from_text(text, steps=steps, space=space, **sizes, **windows)  # type: ignore[arg-type]
        return replace(track, notes=[f"The text is {track.name}.", *track.notes])
    source = f"the standard library of Python {platform.python_version()}"
    corpus = Corpus(_standard_library(), source.capitalize(), **windows)
    return language_track(
        corpus, sizes, name="language", steps=steps, space=space, notes=[f"The text is {source}."]
    )


@cache
def _standard_library() -> list[bytes]:
    root = Path(sysconfig.get_path("stdlib"))
    files = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [
            subfolder
            for subfolder in subfolders
            if subfolder not in _SKIPPED and subfolder.isidentifier()
        ]
        files += [
            Path(folder, name) for name in names if name.endswith(".py") and name not in _SKIPPED
        ]
    # The build's settings hold this machine's paths.
    return [
        file.read_bytes() for file in sorted(files) if not file.name.startswith("_sysconfigdata")
    ]
