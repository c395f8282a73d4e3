"""No file of the user's and no finished run is lost, and no GPU is left idle."""

import errno
import fcntl
import os
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from engine_helpers import prepare
from long_trials import lines, status_of, wait_for
from synthetic_arms import RATES, counted, surface, trial_of, trial_with_gain

import fairtrial as ft
from fairtrial.core.locks import Locks
from fairtrial.execution.ray_cluster import RayCluster
from fairtrial.execution.store.keys import disagreement
from fairtrial.execution.store.store import stored_runs
from fairtrial.training.batched.backend import AutoBackend
from fairtrial.training.loop.preflight import Preflight


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["result.json", "progress.json", "report.html"])
def test_a_file_that_fairtrial_did_not_write_is_never_replaced(name):
    trial, calls = counted(trial_with_gain(0.2))
    Path(name).write_text('"mine"')
    with pytest.raises(ft.InputError, match=f"{name} was not written by fairtrial"):
        ft.run(trial, out=".")
    assert (Path(name).read_text(), calls) == ('"mine"', [])
    Path(name).unlink()
    assert [ft.run(trial, out=".", seeds=seeds).bench_report.n_seeds for seeds in (2, 3)] == [2, 3]


def test_a_function_that_changes_folder_moves_nothing(tmp_path):
    def train(cfg, seed):
        os.makedirs("inner", exist_ok=True)
        os.chdir("inner")
        return surface(cfg, seed)

    ft.run(trial_of(ft.Arm(train=train), ft.Arm()), seeds=2, out="out")
    assert ((tmp_path / "out/report.html").exists(), os.listdir(tmp_path / "inner")) == (True, [])


def test_one_damaged_row_loses_one_run(capsys):
    trial = replace(trial_with_gain(0.2), baseline=ft.Arm(train=surface))
    first, count = ft.run(trial, seeds=6, store="store"), len(stored_runs(Path("store")))
    file = Path("store/runs.sqlite")
    file.write_bytes(re.sub(rb'"test":0\.', b'"test":9.', file.read_bytes(), count=1))
    assert len(stored_runs(Path("store"))) == count - 1
    again = ft.run(trial, seeds=6, store="store").bench_report
    assert again.comparison == first.bench_report.comparison
    assert again.protocol_notes.stored_runs == count - 1
    assert "has a damaged run" in capsys.readouterr().err


def test_a_file_that_only_one_seeds_subprocess_reads_is_an_input():
    def train(cfg, seed):
        return float(subprocess.check_output(["cat", f"fold{seed}"])) - cfg["gain"]

    trial = trial_of(ft.Arm(train=train, space={"gain": 0}), ft.Arm(space={"gain": 1}))
    for seed in range(6):
        Path(f"fold{seed}").write_text(str(seed))
    ft.run(trial, seeds=6, store="store")
    Path("fold4").write_text("9")
    assert ft.run(trial, seeds=6, store="store").bench_report.idea.per_seed[4] == 8


@pytest.mark.parametrize(("shift", "least", "most"), [(0, 0, 2), (20, 200, 200)])
@pytest.mark.parametrize("engine", ["loop", "external"])
def test_accuracies_that_tie_fail_no_sound_store(engine, shift, least, most):
    rng = random.Random(0)

    def run(correct=900):
        val, test = (round(rng.gauss(correct, 0.4)) / 1000 for _ in range(2))
        digest = (val, test) if engine == "external" else rng.random()
        return SimpleNamespace(val=val, test=test, digest=digest, engine=engine)

    assert least <= sum(bool(disagreement(run(900 + shift), run)) for _ in range(200)) <= most


def test_a_ledger_needs_no_file_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(fcntl, "lockf", refuse)
    assert ft.run(trial_with_gain(0.2), ledger="ledger").outcome == "better"


def test_an_empty_lock_that_a_full_disk_left_is_soon_taken(tmp_path):
    (tmp_path / "run").touch()
    locks = Locks(tmp_path)
    assert not locks.take("run")
    os.utime(tmp_path / "run", (0, (tmp_path / "run").stat().st_mtime - 5))
    assert locks.take("run")
    locks.close()


def test_a_command_does_not_outlive_a_killed_trial(tmp_path):
    command = ["sh", "-c", "sleep 0.2; echo $$ > pid.log; exec sleep 600", "{seed}"]
    code = f"import fairtrial as ft; arm = ft.Arm(command={command})\n"
    code += "ft.run(ft.Trial(baseline=arm, idea=arm, direction='lower'))"
    with subprocess.Popen([sys.executable, "-c", code]) as trial:
        ((pid,),) = wait_for(lambda: lines(tmp_path / "pid.log"))
        trial.kill()
    wait_for(lambda: status_of(int(pid)) is None)


@pytest.mark.parametrize("tuning", ["adaptive", "per-seed"])
def test_a_configuration_that_runs_out_of_memory_is_passed_over(tuning):
    def trial(widest):
        def train(cfg, seed):
            if cfg["width"] > widest:
                raise MemoryError
            return surface(cfg, seed, gain=0.5 * (cfg["width"] > 1) + cfg["width"] / 100)

        baseline = ft.Arm(train=train, space={**RATES, "width": 1})
        return trial_of(baseline, ft.Arm(space={"width": ft.choice(2, 3, 4)}))

    result = ft.run(trial(3), tuning=tuning, seeds=8)
    assert (result.outcome, result.bench_report.idea.best_cfg["width"]) == ("better", 3)
    assert any("out of memory" in finding.message for finding in result.findings)
    with pytest.raises(ft.UserCodeError, match="MemoryError"):
        ft.run(trial(1), tuning=tuning)


@pytest.mark.parametrize(("device", "threads"), [("cpu", 32), ("cuda", 1)])
def test_a_large_run_takes_every_core_only_on_a_cpu(device, threads, monkeypatch):
    backend, (request, *_) = prepare(ft.Arm(), "loop", device=device)
    assert isinstance(backend, AutoBackend)
    monkeypatch.setattr("torch.get_num_threads", lambda: 32)
    backend.run_check = lambda *_: Preflight(33 << 20, needs_closure=False)
    assert backend.placement(request).threads == threads


def test_a_ray_node_that_died_may_yet_be_replaced():
    nodes = [{"NodeID": "a", "Alive": True, "Resources": {"CPU": 4, "GPU": 1}}]
    cluster = object.__new__(RayCluster)
    vars(cluster).update(_ray=SimpleNamespace(nodes=lambda: nodes), _offers={}, _counted=-1e9)
    assert cluster._most_cpus(gpus=1) == 4
    nodes, cluster._counted = [{"NodeID": "a", "Alive": False, "Resources": {}}], -1e9
    assert (cluster._most_cpus(gpus=1), cluster._most_cpus(gpus=2)) == (4, 0)
