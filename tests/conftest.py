import sys
from pathlib import Path

import pytest

from fairtrial.cli import main

HEAD = "import fairtrial as ft\nfrom synthetic_arms import *\n"


@pytest.fixture
def call(tmp_path, monkeypatch, capfd):
    """Writes the given files, runs the command, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments, **files):
        for name, source in files.items():
            Path(f"{name}.py").write_text(HEAD + source)
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        return (ended.value.code, *capfd.readouterr())

    return run
