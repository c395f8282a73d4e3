"""A real Ray cluster of two nodes, on loopback."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from importlib.util import find_spec

import long_trials
import pytest
import ray_node
from long_trials import end_session, finish, held, lines, scores, start, status_of, wait_for

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not find_spec("ray"), reason="needs Ray, and /proc"
)
ENVIRONMENT = {**os.environ, **ray_node.ENVIRONMENT, "RAY_AUTH_TOKEN": secrets.token_hex()}


@pytest.fixture
def cluster():
    """Its address, and a function that adds a node with some pretend GPUs."""
    with ExitStack() as stack:
        # Short, since Ray keeps sockets there.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))

        def node(*head):
            process = subprocess.Popen(
                [sys.executable, ray_node.__file__, folder, *head],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=ENVIRONMENT,
                start_new_session=True,
            )
            stack.callback(end_session, process)
            return next(it.split()[1] for it in process.stdout if it.startswith("ready")), process

        address, _ = node()
        assert address.startswith("127.0.0.1:")
        yield address, lambda gpus: node(address, str(gpus))[1]


def test_ray_gives_the_same_scores_though_a_node_is_killed(cluster, tmp_path):
    address, add_node = cluster
    second = add_node(gpus=0)
    long_trials.write_trial(tmp_path)
    (tmp_path / "hold.log").touch()
    trial = start(tmp_path, "--ray", address, env=ENVIRONMENT)
    try:
        owners = [parent for _, parent in held(tmp_path, 2)]
        assert sum(status_of(owner)[-1] == second.pid for owner in owners) == 1
        # The nodes have the code, and need no file of it.
        (tmp_path / "mine.py").unlink()
        (tmp_path / "helper.py").unlink()
        end_session(second)
        (lost,) = [worker for worker, owner in held(tmp_path, 2) if not status_of(owner)]
        wait_for(lambda: not status_of(lost))
    finally:
        (tmp_path / "hold.log").unlink()
        status, result, err = finish(trial)
    assert status == 0, err
    assert scores(result) == long_trials.expected_scores()
    calls = lines(tmp_path / "calls.log")
    assert len(calls) == result["bench_report"]["protocol_notes"]["runs"] + 1
    wait_for(lambda: not any(status_of(call[0]) for call in calls))

    long_trials.write_trial(tmp_path)
    status, _, err = finish(start(tmp_path, "--ray", address, "--ray-gpus", "1", env=ENVIRONMENT))
    assert (status, "No node of the Ray cluster has 1 CPU(s) and 1 GPU(s)" in err) == (2, True)


# It stays connected after its last run, until it reads a line.
WATCHER = """
import fairtrial as ft
from fairtrial.execution.ray_cluster import RayCluster

close = RayCluster.close
RayCluster.close = lambda self: (print("idle", flush=True), input(), close(self))
arm = ft.Arm(command=["sh", "-c", "echo $PPID $CUDA_VISIBLE_DEVICES >> held.log; echo $0",
                      '{"val": {seed}}'])
trial = ft.Trial(baseline=arm, idea=ft.Arm(), direction="lower")
ft.run(trial, seeds=2, ray=ADDRESS, ray_wait=600, device="cuda")
"""


def test_a_command_waits_for_a_node_with_a_gpu_and_frees_it_when_idle(cluster, tmp_path):
    address, add_node = cluster
    (tmp_path / "go.py").write_text(WATCHER.replace("ADDRESS", repr(address)))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "go.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, text=True, **pipes) as trial:
        try:
            assert any(
                "Waiting for a Ray node with 1 CPU(s) and 1 GPU" in it for it in trial.stderr
            )
            add_node(gpus=1)
            assert "idle\n" in trial.stdout
            workers, gpus = zip(*held(tmp_path, 4), strict=True)
            assert set(gpus) == {0}
            wait_for(lambda: not any(map(status_of, workers)))
            trial.communicate("\n", timeout=long_trials.PATIENCE)
        finally:
            trial.kill()
    assert trial.returncode == 0


ON_A_TRACK = """
import os, fairtrial as ft
from torch import nn

def model(spec, cfg):
    with open("built.log", "a") as file:
        file.write(f"{os.getpid()}\\n")
    return nn.Sequential(nn.Linear(10, 4), nn.Tanh(), nn.Linear(4, 1))

baseline = ft.Arm(model=model, space={"lr": 0.01, "epochs": 1})
trial = ft.Trial(track="tabular", baseline=baseline, idea=ft.Arm(space={"weight_decay": 0.1}))
there = ft.run(trial, seeds=3, ray=ADDRESS).bench_report
assert str(os.getpid()) not in open("built.log").read().split()
assert there.idea.per_seed == ft.run(trial, seeds=3, workers=1).bench_report.idea.per_seed
"""


def test_a_track_is_rehearsed_on_a_node_and_no_bit_changes(cluster, tmp_path):
    script = long_trials.NO_COLLECTING + ON_A_TRACK.replace("ADDRESS", repr(cluster[0]))
    subprocess.check_call([sys.executable, "-c", script], cwd=tmp_path, env=ENVIRONMENT)


def test_an_address_without_a_cluster_is_refused(tmp_path):
    long_trials.write_trial(tmp_path)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        status, result, _ = finish(start(tmp_path, "--ray", address, env=ENVIRONMENT))
    assert status == 2
    assert f"Cannot join a Ray cluster at {address}" in result["error"]
