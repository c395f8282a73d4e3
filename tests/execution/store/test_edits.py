"""No ordinary edit yields a stale verdict, and an unchanged trial resumes.

In each case the idea's loss is N, which is edited from 0.5 to 1.5. The baseline's is 1.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from long_trials import NO_COLLECTING

import fairtrial as ft
from fairtrial.cli.targets import load_trials

# Other files follow "# name" lines. Each defines `loss()`.
FUNCTIONS = {
    "constant": "def loss(): return N",
    "helper module": "from part import loss\n# part.py\ndef loss(): return N",
    "joined path": "D = Path('data')\ndef loss(): return float((D / 'a.csv').read_text())\n"
    "# data/a.csv\nN",
    "formatted name": "def loss(): return float(open(f'{1 + 1}.txt').read())\n# 2.txt\nN",
    "config that includes another": "def loss(): return float(open(open('a.yaml').read()).read())\n"
    "# a.yaml\nconf/b.yaml\n# conf/b.yaml\nN",
    "data folder": "def loss(): return sum(float(p.read_text()) for p in Path('d').iterdir())\n"
    "# d/one\n0\n# d/two\nN",
    "file added to a folder": "def loss(): return len(os.listdir('d')) - 0.5\n# d/N.png\n",
    "numpy": "import numpy\ndef loss(): return float(numpy.loadtxt('x' + os.extsep + 'tsv'))\n"
    "# x.tsv\nN",
    "read at import": "import logging\nlogging.root.gain = float(open('g').read())\n"
    "def loss(): return logging.root.gain\n# g\nN",
    "cached by the baseline": "from functools import cache\n@cache\n"
    "def loss(): return float(open('g').read())\nwarm = loss\n# g\nN",
    "kept in a dict by the baseline": "C = {}\ndef loss():\n if not C: C[0] = open('g').read()\n"
    " return float(C[0])\nwarm = loss\n# g\nN",
    "module that a library imports": "import pydoc\nwarm = loss = lambda: pydoc.locate('part.X')\n"
    "# part.py\nX = N",
    "subprocess": "import subprocess\n"
    "def loss(): return float(subprocess.check_output([sys.executable, 'go.py']))\n"
    "# go.py\nprint(open('g').read())\n# g\nN",
    "forked loader": "def loss():\n r, w = os.pipe()\n if not (pid := os.fork()):\n"
    "  os.write(w, open('g', 'rb').read())\n  os._exit(0)\n os.waitpid(pid, 0)\n"
    " return float(os.read(r, 9))\n# g\nN",
    "variable": "os.environ['A_LOSS'] = 'N'\ndef loss(): return float(os.environ['A_LOSS'])",
    "declared input": "def loss(): return float(os.popen('cat d/g').read())\n"
    "more = {'inputs': ['d']}\n# d/g\nN",
    "path in the configuration": "def loss(): return float(os.popen('cat g').read())\n"
    "more = {'space': {'weights': 'g'}}\n# g\nN",
}
# Each defines the words of a `command` that prints the loss.
COMMANDS = {
    "script": "python go.py\n# go.py\nprint(N)",
    "script's import": "python s/go.py\n# s/go.py\nfrom b.c import d; print(d)\n# s/b/c.py\nd = N",
    "script's config": "python go.py\n# go.py\nprint(open('conf/' + 'a.yaml').read())\n"
    "# conf/a.yaml\nN",
    "script's variable": "python go.py\n# go.py\nimport os; print(os.environ['A_LOSS'])",
    "optional file": "python go.py\n# go.py\ntry: print(open('1.5.ini').read())\n"
    "except OSError: print(0.5)\n# N.ini\nN",
    "argument": "cat g\n# g\nN",
    "another checkout": "env -C idea python -S go.py\n# idea/go.py\nfrom a import X; print(X)\n"
    "# idea/a.py\nX = N",
    "git tree": "sh go.sh\n# go.sh\ncat lib/g\n# lib/g\nN",
}
FUNCTION_TRIAL = """
import os, random, sys
from pathlib import Path
import fairtrial as ft
warm, more = int, {{}}
{}
def scores(name, seed, loss):
    with open("calls.log", "a") as file:
        file.write(name + "\\n")
    return loss + random.Random(f"{{name}}{{seed}}").random() / 100
def plain(cfg, seed):
    warm()
    return scores("baseline", seed, 1)
idea = ft.Arm(train=lambda cfg, seed: scores("idea", seed, loss()), **more)
trial = ft.Trial(baseline=ft.Arm(train=plain), idea=idea, direction="lower")
"""
COMMAND_TRIAL = """
import fairtrial as ft
def arm(name, *words):
    line = 'echo %s >> calls.log; s=$1; shift; echo "{{\\\\"val\\\\": $("$@")$s}}"' % name
    return ft.Arm(command=["sh", "-c", line, "sh", "00{{seed}}", *words])
baseline, idea = arm("baseline", "echo", "1.0"), arm("idea", *{!r}.split())
trial = ft.Trial(baseline=baseline, idea=idea, direction="lower")
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("A_LOSS", "")


def write(case, loss):
    main, *files = re.sub(r"\bN\b", loss, (FUNCTIONS | COMMANDS)[case]).split("\n# ")
    for file in files:
        name, _, content = file.partition("\n")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    template = FUNCTION_TRIAL if case in FUNCTIONS else COMMAND_TRIAL
    Path("trial.py").write_text(template.format(main))
    os.environ["A_LOSS"] = loss


def run(**options):
    """Whether the idea is ahead, and the arms that were trained, with a new process's modules."""
    Path("calls.log").write_text("")
    sys.path_importer_cache.pop(os.getcwd(), None)
    try:
        result = ft.run(load_trials(Path("trial.py"))[0], seeds=2, store="kept", **options)
    finally:
        sys.modules.pop("part", None)
    return result.bench_report.comparison.delta_mean < 0, Path("calls.log").read_text().split()


def git(*arguments):
    author = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run(["git", *author, *arguments], check=True, capture_output=True)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("case", FUNCTIONS | COMMANDS)
def test_an_edit_is_seen_without_the_retraining_check(case, capsys):
    write(case, "0.5")
    if case == "git tree":
        git("init")
        git("add", "go.sh", "lib")
    assert run()[0]
    assert run(trust_store=True) == (True, [])
    assert capsys.readouterr().err == ""
    write(case, "1.5")
    assert not run(trust_store=True)[0]
    assert "The idea arm's stored runs are not reused, because" in capsys.readouterr().err


def test_an_edited_file_retrains_only_the_arm_that_read_it_and_is_named(capsys):
    write("joined path", "0.5")
    run()
    write("joined path", "1.5")
    assert set(run(trust_store=True)[1]) == {"idea"}
    assert "the file data/a.csv has changed" in capsys.readouterr().err
    write("joined path", "0.5")
    assert run(trust_store=True) == (True, [])


def test_a_workers_files_are_seen():
    write("joined path", "0.5")
    run(workers=2)
    assert run(trust_store=True) == (True, [])
    write("joined path", "1.5")
    assert not run(trust_store=True)[0]


def test_the_retraining_check_catches_what_nothing_else_sees(capsys):
    write("git tree", "0.5")  # but in no repository
    run()
    assert run() == (True, ["baseline", "idea"])
    write("git tree", "1.5")
    assert run(trust_store=True)[0]
    is_ahead, trained = run()
    assert (is_ahead, trained.count("baseline")) == (False, 1)
    assert "came out differently when retrained" in capsys.readouterr().err
    assert run(trust_store=True) == (False, [])


def test_a_merged_ideas_runs_serve_the_baseline_in_another_copy(tmp_path, monkeypatch):
    def stored_runs(baseline, idea):
        arms = [ft.Arm(command=["sh", "go.sh", "{seed}", it]) for it in (baseline, idea)]
        trial = ft.Trial(baseline=arms[0], idea=arms[1].but(name=idea), direction="lower")
        notes = ft.run(trial, seeds=2, store=tmp_path / "kept").bench_report.protocol_notes
        return notes.stored_runs / notes.runs

    Path("first").mkdir()
    monkeypatch.chdir("first")
    Path("go.sh").write_text('echo $1 > last; echo "{\\"val\\": $2.$1}"')
    git("init")
    git("add", "go.sh")
    git("commit", "-m", "a")
    Path("go.sh").write_text(Path("go.sh").read_text() + "\n")
    assert stored_runs("1", "2") == 0
    git("commit", "-am", "b")
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "second"))
    assert stored_runs("2", "3") == 0.5


def test_a_tracked_file_that_runs_write_is_no_input_nor_is_the_trial_file():
    write("script", "0.5")
    Path("go.py").write_text("import os; print(0.5, file=open('last', 'a')); print(0.5)")
    Path("last").touch()
    git("init")
    git("add", "go.py", "last", "trial.py")
    run()
    Path("trial.py").write_text(Path("trial.py").read_text() + "\n")
    assert "idea" not in run(trust_store=True)[1]


def test_a_file_that_is_named_and_then_written_unseen_is_no_input():
    write("argument", "0.5")
    Path("trial.py").write_text(COMMAND_TRIAL.format("sh go.sh best.pt"))
    Path("go.sh").write_text("echo $$ > $1; echo 0.5")
    run()
    assert run(trust_store=True) == (True, [])


def test_the_environments_own_sitecustomize_still_loads(monkeypatch):
    write("script", "0.5")
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import builtins; builtins.LOSS = 0.5")
    Path("go.py").write_text("print(LOSS)")
    monkeypatch.setenv("PYTHONPATH", "site")
    assert run()[0]
    assert os.environ["PYTHONPATH"] == "site"


def test_an_input_that_does_not_exist_is_refused():
    with pytest.raises(ft.InputError, match="inputs name nowhere, which does not exist"):
        ft.run(
            ft.Trial(
                baseline=ft.Arm(train=max, inputs=["nowhere"]), idea=ft.Arm(), direction="lower"
            ),
            store="s",
        )
    with pytest.raises(ft.InputError, match="must be a list of paths"):
        ft.Arm(inputs="data")


def test_what_fairtrial_reads_for_itself_is_no_input(tmp_path):
    """In a new process, whose caches of installed packages are still empty."""
    Path("own.py").write_text(
        f"{NO_COLLECTING}import fairtrial as ft, torch\n"
        "idea = ft.Arm(optimizer=lambda params, cfg: torch.optim.Adam(params, lr=cfg['lr']))\n"
        "trial = ft.Trial(track=ft.track('regression', steps=4, n_train=128), idea=idea)\n"
        f"result = ft.run(trial, seeds=2, budget=4, store={str(tmp_path / 's')!r})\n"
        "notes = result.bench_report.protocol_notes\n"
        "print(notes.stored_runs / notes.runs)"
    )
    command = [sys.executable, tmp_path / "own.py"]
    assert float(subprocess.check_output(command)) == 0
    Path("elsewhere").mkdir()
    Path("elsewhere/notes.txt").write_text("new")
    assert float(subprocess.check_output(command, cwd="elsewhere")) == 1
