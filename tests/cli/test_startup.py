"""Start-up leaves the garbage collector as the user would have it, and no write is lost."""

import gc
import gzip
import subprocess
import sys
import weakref
from pathlib import Path

import pytest

from fairtrial.cli.garbage import making_lasting_objects


class Cycle:
    def __init__(self):
        self.me = self


@pytest.fixture(autouse=True)
def collector_restored():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


def test_garbage_made_afterwards_is_collected_as_often_as_before_even_after_an_error():
    before = gc.get_threshold()
    with pytest.raises(ZeroDivisionError), making_lasting_objects():
        _ = 1 / 0
    later = weakref.ref(Cycle())
    gc.collect()
    assert later() is None
    assert gc.get_threshold() == before


def test_a_threshold_that_the_trial_file_sets_stays():
    with making_lasting_objects():
        gc.set_threshold(123)
    assert gc.get_threshold()[0] == 123


LEFT_OPEN = """
import gzip
import fairtrial as ft

plain, packed = open("plain.log", "w"), gzip.open("packed.log", "wt")
print("loaded", file=plain)
print("loaded", file=packed)

def train(cfg, seed):
    return seed

trial = ft.Trial(baseline=ft.Arm(train=train), idea=ft.Arm(), direction="lower")
"""


def test_files_that_a_trial_file_leaves_open_are_written(tmp_path):
    (tmp_path / "mine.py").write_text(LEFT_OPEN)
    command = [sys.executable, "-m", "fairtrial", "run", "mine.py", "--seeds", "1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "plain.log").read_text() == "loaded\n"
    assert gzip.decompress((tmp_path / "packed.log").read_bytes()) == b"loaded\n"


OPENED_ONCE = """
log = None

def train(cfg, seed):
    global log
    log = log or open("runs.log", "a")
    print(seed, file=log)
    return seed

trial = ft.Trial(baseline=ft.Arm(train=train), idea=ft.Arm(), direction="lower")
"""


def test_files_that_a_run_leaves_open_in_a_worker_are_written(call):
    assert call("run", "mine.py", "--seeds=3", "--workers=2", mine=OPENED_ONCE)[0] == 0
    assert set(Path("runs.log").read_text().split()) == {"0", "1", "2"}
