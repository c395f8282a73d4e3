"""Local workers, failed runs and Ctrl-C, with arms that need no torch."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import long_trials
import pytest
from long_trials import finish, held, lines, rows, scores, start, status_of, wait_for
from synthetic_arms import surface, trial_with_gain

import fairtrial as ft
from fairtrial.cli.targets import load_trials
from fairtrial.execution.interface import Task
from fairtrial.execution.local import LocalWorkers
from fairtrial.execution.process import gpu_shares
from fairtrial.execution.worker_count import cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks for processes in /proc")


@pytest.fixture
def trial(tmp_path, monkeypatch):
    """Written to the working directory. Afterwards, no worker may be left."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    long_trials.write_trial(tmp_path)
    yield load_trials(Path("mine.py"))[0]
    del sys.modules["helper"]
    Path("hold.log").unlink(missing_ok=True)
    workers = {int(call[0]) for call in lines(tmp_path / "calls.log")} - {os.getpid()}
    wait_for(lambda: not any(map(status_of, workers)))


def against_surface(train):
    return ft.Trial(baseline=ft.Arm(train=surface), idea=ft.Arm(train=train), direction="lower")


def test_two_workers_give_the_same_scores_though_one_is_killed(trial, tmp_path):
    alone = ft.run(trial, seeds=6)
    assert {call[0] for call in lines(tmp_path / "calls.log")} == {str(os.getpid())}
    Path("hold.log").touch()
    process = start(tmp_path, "--workers", "2")
    try:
        (first, _), (second, _) = held(tmp_path, 2)
        Path("helper.py").write_text("raise SystemExit")  # the replacement must not read it
        os.kill(first, signal.SIGKILL)
        assert held(tmp_path, 3)[2][0] not in (first, second)
    finally:
        Path("hold.log").unlink()
        status, result, err = finish(process)
    assert status == 0, err
    assert scores(result) == scores(alone) == long_trials.expected_scores()


# The command's own child is in another session, as torchrun's are.
COMMAND = """
if [ "$1" -ge 2 ]; then
    touch "$2/weights"; setsid sleep 999 & echo $$ $PPID $! >> held.log; wait
fi
echo '{"val": 1}'
"""


@pytest.mark.parametrize(
    ("ending", "workers"),
    [(signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGTERM, 2), (signal.SIGKILL, 2)],
)
def test_a_stopped_trial_leaves_no_process_and_no_temporary_folder(
    trial, tmp_path, ending, workers
):
    Path("go.sh").write_text(COMMAND)
    (temporary := tmp_path / "temporary").mkdir()
    Path("mine.py").write_text(
        "import fairtrial as ft, signal\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
        "arm = ft.Arm(command=['sh', 'go.sh', '{seed}', '{out}'])\n"
        "trial = ft.Trial(baseline=arm, idea=ft.Arm(), direction='lower')"
    )
    environment = {**os.environ, "TMPDIR": str(temporary)}
    process = start(tmp_path, "--workers", str(workers), "--out", "here", env=environment)
    try:
        children = [pid for pids in held(tmp_path, workers) for pid in pids]
        assert len(list(temporary.rglob("weights"))) == workers
    finally:
        process.send_signal(ending)
        status, result, err = finish(process)
    wait_for(lambda: not any(map(status_of, children)))
    assert len(rows(tmp_path / "here", "runs")) == 4
    assert not list(temporary.iterdir())
    if ending != signal.SIGKILL:
        said = "Stopped. Finished runs are kept in here/runs.sqlite. Run it again to resume."
        assert (status, result["error"], err) == (128 + ending, said, said + "\n")


def test_sigterm_interrupts_a_trial_in_python_unless_the_program_handles_it(trial):
    def train(cfg, seed):
        signal.raise_signal(signal.SIGTERM)
        return {"val": seed, "test": seed}

    with pytest.raises(KeyboardInterrupt) as raised:
        ft.run(against_surface(train), seeds=2, out="here")
    assert "Run it again to resume" in raised.value.__notes__[0]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    received = []
    signal.signal(signal.SIGTERM, lambda *_: received.append(1))
    try:
        assert scores(ft.run(against_surface(train), seeds=2))[1] == [0, 1]
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    assert received


@pytest.mark.parametrize(
    ("fault", "settings", "message"),
    [
        ("raise", {}, "raised KeyError"),
        ("exit", {"workers": 2}, "ended its worker 3 times, the last with status 7"),
    ],
)
def test_a_failed_run_gives_no_verdict_and_is_tried_again(trial, fault, settings, message):
    Path("fault.log").write_text(fault)
    with pytest.raises(ft.UserCodeError, match=rf"(?s)seed 2, width=\d+\) {message}.*2 run\(s\)"):
        ft.run(trial, seeds=6, out="here", **settings)
    assert not Path("here/result.json").exists()
    failures = rows(Path("here"), "failures")
    assert {it[2] for it in failures} == {f"The idea arm (seed 2, width={it})" for it in (8, 16)}
    assert fault != "raise" or all('mine.py", line' in it[4] for it in failures)
    assert len(rows(Path("here"), "runs")) == 2 * 2 * 6 - 2

    Path("fault.log").unlink()
    resumed = ft.run(trial, seeds=6, out="here")
    assert resumed.bench_report.protocol_notes.stored_runs == 2 * 2 * 6 - 2
    assert scores(resumed) == scores(ft.run(trial, seeds=6))
    assert not rows(Path("here"), "failures")


def test_a_run_that_hangs_is_ended(trial):
    Path("fault.log").write_text("hang")
    hanging = ft.Trial(baseline=trial.idea, idea=trial.idea, direction="lower")
    with pytest.raises(ft.UserCodeError, match=r"seed 2, width=8\) did not finish within 0.3 s"):
        ft.run(hanging, seeds=1, first_seed=2, timeout=0.3)


@pytest.mark.parametrize(("working_seeds", "failed", "trained"), [(0, 1, 1), (1, 3, 4)])
def test_a_bug_in_run_after_run_stops_the_trial_at_once(
    trial, tmp_path, working_seeds, failed, trained
):
    idea = ft.Arm(train=lambda cfg, seed: {"val": 1 / (seed < working_seeds), "test": 1})
    broken = ft.Trial(baseline=trial.baseline, idea=idea, direction="lower")
    with pytest.raises(ft.UserCodeError, match=rf"{failed} run\(s\) failed") as raised:
        ft.run(broken, seeds=100, out="here")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert len(lines(tmp_path / "calls.log")) == trained


def test_an_error_in_a_worker_keeps_its_status_and_traceback(trial, tmp_path):
    Path("fault.log").write_text("raise")
    status, _, err = finish(start(tmp_path, "--timeout", "600"))
    assert status == 3
    assert err.startswith('Traceback (most recent call last):\n  File "' + str(tmp_path))
    assert 'raise KeyError("no such layer")' in err


def test_bad_input_in_a_worker_stays_bad_input():
    with pytest.raises(ft.InputError, match="must report numbers"):
        ft.run(against_surface(lambda cfg, seed: None), seeds=1, timeout=600)


def test_an_arm_that_cannot_travel_is_named():
    numbers = (it for it in range(9))
    with pytest.raises(ft.InputError, match=r"idea arm cannot be sent to a worker.*generator"):
        ft.run(against_surface(lambda cfg, seed: next(numbers)), seeds=1, workers=2)


UNGUARDED = """
import dataclasses, functools, os
import fairtrial as ft
import helper
print("top")
helper.GAIN = 3

@dataclasses.dataclass
class Model:
    seed: int
    @functools.cached_property
    def score(self):
        import helper as late
        return twice(self.seed) + late.GAIN

@functools.cache
def twice(x):
    return 2 * x

def train(cfg, seed):
    print("from a worker")
    return {"val": Model(seed).score, "threads": os.environ["OPENBLAS_NUM_THREADS"]}

baseline = ft.Arm(train=lambda cfg, seed: seed)
trial = ft.Trial(baseline=baseline, idea=ft.Arm(train=train), direction="lower")
report = ft.run(trial, seeds=3, workers=2).bench_report
print(report.idea.per_seed, report.logged["idea"]["threads"])
"""


@pytest.mark.parametrize("source", [["script.py"], ["-c", UNGUARDED]], ids=["script", "no file"])
def test_code_with_no_main_guard_runs_once(trial, source):
    Path("script.py").write_text(UNGUARDED)
    environment = {key: it for key, it in os.environ.items() if not key.endswith("_THREADS")}
    printed = subprocess.check_output([sys.executable, *source], text=True, env=environment)
    assert printed == f"top\n[3.0, 5.0, 7.0] {max(1, cores() // 2)}.0\n"


def test_each_workers_commands_see_its_own_gpus(trial, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    # Each waits until the other worker has started too.
    Path("go.sh").write_text(
        "echo $PPID $CUDA_VISIBLE_DEVICES >> seen.log\n"
        "until [ $(sort -u seen.log | wc -l) -ge 2 ]; do sleep 0.01; done; echo '{\"val\": 1}'"
    )
    arm = ft.Arm(command=["sh", "go.sh", "{seed}"])
    ft.run(ft.Trial(baseline=arm, idea=ft.Arm(), direction="lower"), seeds=2, workers=2)
    seen = {tuple(line) for line in lines(Path("seen.log"))}
    assert sorted(gpus for _, gpus in seen) == ["4,5", "6,7"]


@pytest.mark.parametrize(
    ("visible", "workers", "shares"),
    [
        ("2, 5", 3, ["2", "5", "2"]),
        ("GPU-a,GPU-b,GPU-c", 2, ["GPU-a", "GPU-b"]),
        ("0,1", 1, [None]),
        ("", 2, [None, None]),
        ("0,-1,2", 2, [None, None]),
        (None, 2, ["0", "1"]),
    ],
)
def test_gpus_are_shared_equally(tmp_path, monkeypatch, visible, workers, shares):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A\n  MIG 1g\nGPU 1: B'")
    (tmp_path / "nvidia-smi").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    if visible is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert gpu_shares(workers) == shares


def test_commands_that_write_the_same_file_take_turns(trial):
    Path("go.sh").write_text("""echo "{\\"val\\": $1$2}" > score.json; sleep 0.05""")
    output = ft.Output(file="score.json")
    arm = ft.Arm(command=["sh", "go.sh", "{k}", "{seed}"], output=output, space={"k": 1})
    both = ft.Trial(baseline=arm, idea=ft.Arm(space={"k": 2}), direction="lower")
    result = ft.run(both, seeds=4, workers=2)
    assert scores(result) == ([10, 11, 12, 13], [20, 21, 22, 23])


def test_runs_with_many_threads_take_turns():
    small, large = (
        Task(trial="", job="", pack=b"", where="", threads=threads) for threads in (1, 4)
    )
    pool = LocalWorkers(count=3, cores=4)
    assert pool.has_room(small, [small, small])
    assert not pool.has_room(small, [small] * 3)
    assert pool.has_room(large, [])
    assert not pool.has_room(small, [large])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workers": 0}, "workers must be"),
        ({"workers": 1.5}, "workers must be"),
        ({"timeout": 0}, "timeout must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"store": 3}, "store must be"),
        ({"ray": "local"}, "running cluster's HOST:PORT"),
        ({"ray": "auto", "workers": 2}, "not both"),
        ({"ray": "auto", "ray_gpus": 1.5}, "whole number or a fraction"),
        ({"ray_cpus": 2}, "need --ray"),
        ({"ray": "ray://127.0.0.1:1"}, "ray job submit"),
        ({"ray": "auto", "ray_wait": -1}, "ray_wait must be"),
        ({"slurm_gpus": 1}, "--slurm-gpus needs --slurm"),
        ({"slurm": "a b"}, "partition's name"),
        ({"slurm": "main", "ray": "auto"}, "not both"),
        ({"slurm": "main", "workers": 2}, "as --slurm-jobs"),
        ({"slurm": "main", "slurm_jobs": 0}, "slurm_jobs must be"),
        ({"slurm": "main", "slurm_gpus": 0, "device": "cuda"}, "needs a GPU"),
        ({"slurm": "main", "slurm_option": ["-A lab"]}, "as in account=lab"),
        ({"slurm": "main", "slurm_option": "--job-name=mine"}, "cannot be set"),
        ({"slurm": "main", "slurm_time": "1\nls"}, "one line of text"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ft.InputError, match=message):
        ft.run(trial_with_gain(0.1), **settings)
