"""Every edit that can change a score changes the key, and a new process finds the same key."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fairtrial as ft
from fairtrial.core.records import RunRequest
from fairtrial.execution.store.keys import ArmKeys
from fairtrial.training.backend import Job, Placement
from fairtrial.training.fingerprint import Fingerprint, Unreadable
from fairtrial.training.inputs import libraries

# In each, N stands for the number that is edited. Other files follow "# name" lines.
CODE = {
    "constant": "def train(): return N",
    "global": "GAIN = N\ndef train(): return GAIN",
    "global in a comprehension": "GAIN = N\ndef train(): return [GAIN for _ in 'ab']",
    "helper": "def inner(): return N\ndef outer(): return inner()\ntrain = lambda: outer()",
    "closure": "def make(gain): return lambda: gain\ntrain = make(N)",
    "default": "def train(*, gain=N): return gain",
    "attribute": "def train(): return train.gain\ntrain.gain = N",
    "partial": "from functools import partial\ntrain = partial(max, N)",
    "cached": "from functools import cache\n@cache\ndef f(): return N\ntrain = lambda: f()",
    "decorated": "from contextlib import contextmanager\n@contextmanager\ndef train(): yield N",
    "dispatch": "import functools\n@functools.singledispatch\ndef train(x): pass\n"
    "train.register(int, lambda x: N)",
    "base class": "class A:\n def f(self): return N\nclass B(A): pass\ntrain = B().f",
    "property": "class A:\n f = property(lambda self: N)\ntrain = lambda: A().f",
    "static": "class A:\n f = staticmethod(lambda: N)\ntrain = lambda: A.f()",
    "slots": "class A:\n __slots__ = ['x']\na = A()\na.x = N\ntrain = lambda: a.x",
    "hidden state": "class A:\n def __getstate__(self): return {}\na = A()\na.x = N\n"
    "train = lambda: a.x",
    "dataclass": "import dataclasses as d\n@d.dataclass\nclass C:\n x: int = N\ntrain = C",
    "named tuple": "from typing import NamedTuple\nclass C(NamedTuple):\n x: int = N\n"
    "train = lambda: C()",
    "enum": "import enum\nclass E(enum.Enum):\n A = N\ntrain = lambda: E.A.value",
    "set": "S = {'a', 'b', 'c', frozenset({'d', N})}\ntrain = lambda: S",
    "array": "import numpy as np\nX = np.zeros(5000)\nX[2500] = N\ntrain = lambda: X",
    "generator": "import numpy as np\nrng = np.random.default_rng(N)\ntrain = lambda: rng.random()",
    "global generator": "from random import gauss\ntrain = lambda: gauss(N, 1)",
    "logger": "import logging\nlog = logging.getLogger('a')\ntrain = lambda: log.info(N)",
    "globals()": "GAIN = N\ndef train(): return globals()['GA' + 'IN']",
    "module": "import part\ntrain = lambda: part.f()\n# part.py\ndef f(): return N",
    "module, set": "import part\npart.X = N\ntrain = lambda: part.X\n# part.py\nX = 0",
    "late import": "def train():\n from pack import part\n# pack/part.py\ndef f():\n"
    " from .deep import X\n# pack/deep.py\nX = N",
    "pydantic model": "import pydantic\nclass C(pydantic.BaseModel):\n x: int = N\n"
    "train = lambda: C()",
    "pydantic validator": "import pydantic as p\nclass D(p.BaseModel):\n y: list[int] = []\n"
    "class C(p.BaseModel):\n x: D | None\n @p.field_validator('x')\n def f(cls, x): return N\n"
    "train = lambda: C()",
    "made class": "import types\ntrain = types.new_class('C', exec_body=lambda it: it.update(x=N))",
    "variable": "import os\nos.environ['A_GAIN'] = 'N'\ntrain = lambda: os.getenv('A_GAIN')",
}
REQUEST = RunRequest(cfg={"name": "wide"}, seed=3)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("A_GAIN", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def written(text, number):
    main, *files = re.sub(r"\bN\b", str(number), text).split("\n# ")
    for file in files:
        name, _, content = file.partition("\n")
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    return main


def digest(source):
    space = {"__name__": "__main__"}
    sys.path_importer_cache.pop(os.getcwd(), None)
    try:
        exec(source, space)
        return Fingerprint().of(space["train"])
    finally:
        for name in ("part", "pack", "pack.part", "pack.deep"):
            sys.modules.pop(name, None)


def key(arm, request=REQUEST, placement=Placement(), role="idea"):  # noqa: B008
    keys = ArmKeys(Job(role=role, arm=arm, track=None, direction="lower"), {})
    return keys.key(request, placement)


@pytest.mark.parametrize("case", CODE)
def test_an_edit_to_code_is_seen(case):
    first, edited, again = (digest(written(CODE[case], number)) for number in (1, 2, 1))
    assert first == again != edited


def test_comments_and_other_code_make_no_difference():
    plain = "def train(): return 1"
    assert digest(plain) == digest(f"# a remark\nOTHER = 2\n\n{plain}  # another")


def test_another_process_finds_the_same_digests():
    sources = [written(text, 1) for text in CODE.values() if "\n# " not in text]
    code = (
        "from fairtrial.training.fingerprint import Fingerprint\n"
        f"for source in {sources!r}:\n"
        "    exec(source, space := {'__name__': '__main__'})\n"
        "    print(Fingerprint().of(space['train']))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [digest(source) for source in sources]


def test_what_cannot_be_read_has_no_digest():
    with pytest.raises(Unreadable, match="generator"):
        digest("batches = (it for it in 'ab')\ntrain = lambda: next(batches)")
    with pytest.raises(Unreadable, match="names that it computes"):
        digest("import importlib\ntrain = lambda name: importlib.import_module(name)")


def test_each_distinction_between_runs_is_in_the_key():
    arm = ft.Arm(train=max)
    changes = [{}, {"seed": 1}, {"draw": 1}, {"repeat": 1}, {"alone": True}, {"probed": True}]
    changes += [{"cfg": {"a": it}} for it in (1, 1.0, True, "1", [1], lambda: 1, lambda: 2)]
    keys = [key(arm, RunRequest(**{"cfg": {}, "seed": 0, **each})) for each in changes]
    keys += [key(arm, placement=Placement(**{name: 2})) for name in Placement._fields]
    keys += [key(arm)]
    assert len(set(keys)) == len(keys)
    assert key(arm) == key(arm.but(name="renamed", space={"lr": ft.log(1, 2)}), role="baseline")


def test_the_order_of_a_configuration_makes_no_difference():
    orders = [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert len({key(ft.Arm(train=max), RunRequest(cfg=cfg, seed=0)) for cfg in orders}) == 1


def test_an_upgrade_retires_runs_only_if_it_changes_training(monkeypatch):
    arm = ft.Arm(train=lambda cfg, seed: ft.log(1, 2).centre)
    before = key(arm)
    monkeypatch.setattr(
        libraries, "_stamp", lambda top, real=libraries._stamp: real(top)[top == "fairtrial" :]
    )
    assert key(arm) == before
    monkeypatch.setattr("fairtrial.execution.store.keys.TRAINING_VERSION", 0)
    assert key(arm) != before


def test_a_package_installed_with_pip_target_is_a_library(tmp_path):
    for name in ("installed/__init__.py", "mine.py", "installed-1.dist-info/RECORD"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("installed/__init__.py,sha256=a,1\n")
    assert libraries.is_library_path(str(tmp_path / "installed/__init__.py"))
    assert not libraries.is_library_path(str(tmp_path / "mine.py"))
