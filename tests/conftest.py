import gc
import os
import sys
import traceback
from pathlib import Path

import pytest

from fairtrial.cli import main

HEAD = "import fairtrial as ft\nfrom synthetic_arms import *\n"


def pytest_collection():
    # Idle threads would spin, and take the cores from the other test processes.
    os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
    gc.disable()


def pytest_collection_modifyitems(items):
    # Clusters mostly wait, so they go first, while other tests keep the cores busy.
    items.sort(key=lambda item: item.path.stem not in ("test_ray", "test_slurm"))


def pytest_collection_finish():
    # Otherwise each full collection walks all that PyTorch and the other libraries imported.
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    # `torch.manual_seed` formats the stack for each kind of device, and pytest's stack is deep.
    traceback.format_stack = lambda *_, **__: []


@pytest.fixture(autouse=True)
def _figures_are_plotted_but_not_rendered(request, monkeypatch):
    """Rendering is matplotlib's work, and slow. The tests of reports do render."""
    if request.path.parent.name != "report":
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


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
