"""Trials on a real Slurm cluster of one node, on loopback."""

import os
import signal
import subprocess
from pathlib import Path

import long_trials
import pytest
import slurm_node
from engine_helpers import SMALL
from long_trials import finish, held, lines, scores, start, status_of, wait_for

import fairtrial as ft
from fairtrial.execution.slurm import commands, executor
from fairtrial.experiment import stages

pytestmark = pytest.mark.skipif(bool(slurm_node.why_not()), reason=slurm_node.why_not() or "")
SLURM = "--slurm", "main", "--slurm-jobs", "2", "--out", "here"


@pytest.fixture(scope="module")
def cluster():
    with slurm_node.cluster() as configuration:
        yield configuration


@pytest.fixture(autouse=True)
def _on_the_cluster(cluster, tmp_path, monkeypatch):
    """No test may leave a job or a process behind."""
    monkeypatch.setenv("SLURM_CONF", cluster)
    monkeypatch.chdir(tmp_path)
    long_trials.write_trial(tmp_path)
    yield
    Path("hold.log").unlink(missing_ok=True)
    assert set(queued("%T")) <= {"COMPLETING"}
    wait_for(lambda: not any(status_of(call[0]) for call in lines(tmp_path / "calls.log")))


def queued(column="%i"):
    return subprocess.check_output(["squeue", "-h", "-r", "-o", column], text=True).split()


def test_the_scores_are_the_same_though_jobs_are_cancelled_and_requeued(tmp_path):
    Path("hold.log").touch()
    trial = start(tmp_path, *SLURM)
    try:
        workers = [worker for worker, _ in held(tmp_path, 2)]
        first, second = queued()
        assert first.partition("_")[0] == second.partition("_")[0]  # one array
        subprocess.check_call(["scontrol", "requeue", first])  # what pre-emption does
        subprocess.check_call(["scancel", second])
        wait_for(lambda: not any(map(status_of, workers)))
    finally:
        Path("hold.log").unlink()
        status, result, err = finish(trial)
    assert status == 0, err
    assert scores(result) == long_trials.expected_scores()
    calls = lines(tmp_path / "calls.log")
    assert len(calls) == result["bench_report"]["protocol_notes"]["runs"] + 2
    assert len({call[0] for call in calls}) <= 4  # short runs share a job, in every round
    assert {it.name for it in Path("here/slurm").iterdir()} == {"logs"}


def test_a_killed_trial_finds_its_jobs_and_trains_nothing_twice(tmp_path):
    Path("hold.log").touch()
    killed = start(tmp_path, *SLURM)
    try:
        held(tmp_path, 2)
    finally:
        killed.kill()
        finish(killed)
    before = queued()
    trial = start(tmp_path, *SLURM)
    try:
        assert "Found Slurm jobs" in trial.stderr.readline()
        assert queued() == before
    finally:
        Path("hold.log").unlink()
        status, result, err = finish(trial)
    assert status == 0, err
    assert scores(result) == long_trials.expected_scores()
    late = [tuple(call[1:]) for call in lines(tmp_path / "calls.log") if int(call[2]) >= 3]
    assert len(late) == len(set(late)) == 2 * 2 * 3


SCRIPT = """
import json, os, pathlib, sys, time
gain, state = float(open("gain.txt").read()), pathlib.Path(sys.argv[2], "state")
if not state.exists():
    state.write_text(str(gain + int(sys.argv[1])))
    print(os.getpid(), file=open("held.log", "a"), flush=True)
while os.path.exists("hold.log"):
    time.sleep(0.01)
print(json.dumps({"val": float(state.read_text())}))
"""


def write_command():
    Path("train.py").write_text(SCRIPT)
    Path("gain.txt").write_text("10")
    Path("hold.log").touch()
    Path("mine.py").write_text(
        "import fairtrial as ft\n"
        "arm = ft.Arm(command=['python', 'train.py', '{seed}', '{checkpoint}'])\n"
        "trial = ft.Trial(baseline=arm, idea=ft.Arm(), direction='lower')"
    )


def test_a_cancelled_command_goes_on_from_its_checkpoint(tmp_path):
    write_command()
    trial = start(tmp_path, *SLURM, "--seeds", "1")
    try:
        commands = [pid for (pid,) in held(tmp_path, 2)]
        subprocess.check_call(["scancel", *queued()])
        wait_for(lambda: not any(map(status_of, commands)))
    finally:
        Path("hold.log").unlink()
        status, result, err = finish(trial)
    assert (status, scores(result)) == (0, ([10], [10])), err
    assert len(lines(Path("held.log"))) == result["bench_report"]["protocol_notes"]["runs"]


def test_what_a_killed_trials_jobs_finished_is_dropped_if_a_file_has_changed(tmp_path):
    write_command()
    killed = start(tmp_path, *SLURM, "--seeds", "1")
    try:
        held(tmp_path, 2)
    finally:
        killed.kill()
        finish(killed)
    Path("hold.log").unlink()
    wait_for(lambda: len(list(Path("here/slurm/done").glob("[!.]*"))) == 2)
    Path("gain.txt").write_text("20")
    status, result, err = finish(start(tmp_path, *SLURM, "--seeds", "1"))
    assert (status, scores(result)) == (0, ([20], [20])), err


def test_jobs_get_what_was_asked_for_and_sigterm_cancels_them(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "another")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    Path("go.sh").write_text("echo $$ $CUDA_VISIBLE_DEVICES >> held.log; exec sleep 999")
    Path("mine.py").write_text(
        "import fairtrial as ft\n"
        "arm = ft.Arm(command=['sh', 'go.sh', '{seed}'])\n"
        "trial = ft.Trial(baseline=arm, idea=ft.Arm(), direction='lower')"
    )
    asked = "--slurm-gpus 1 --slurm-memory 1G --slurm-time 1:30:00 --slurm-option comment=mine"
    trial = start(tmp_path, *SLURM, *asked.split())
    try:
        commands, gpus = zip(*held(tmp_path, 2), strict=True)
        assert sorted(gpus) == [0, 1]
        assert queued("%C,%m,%l,%k") == ["1,1G,1:30:00,mine"] * 2
    finally:
        trial.send_signal(signal.SIGTERM)
        status, _, err = finish(trial)
    assert (status, "Run it again to resume" in err) == (143, True)
    wait_for(lambda: not any(map(status_of, commands)) and not list(tmp_path.glob("fairtrial-*")))


def test_nothing_trains_in_the_trials_own_process_and_no_bit_changes(monkeypatch):
    def model(spec, cfg):
        from torch import nn

        with open("built.log", "a") as file:
            file.write(f"{os.getpid()}\n")
        return nn.Sequential(nn.Linear(10, 4), nn.Tanh(), nn.Linear(4, 1))

    baseline = ft.Arm(model=model, space={"lr": 0.01})
    ideas = ft.Arm(space={"weight_decay": 0.1}, off={"weight_decay": 0.0})
    trial = ft.Trial(track=ft.track("tabular", **SMALL), baseline=baseline, idea=ideas)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "fit_reference", None)
        there = ft.run(trial, seeds=12, slurm="main", slurm_jobs=1, out="here")
    (worker,) = {int(pid) for (pid,) in lines(Path("built.log"))}
    assert worker != os.getpid()
    here = ft.run(trial, seeds=12, workers=1)
    assert scores(there) == scores(here)
    assert there.bench_report.reference == here.bench_report.reference is not None
    assert there.bench_report.protocol_notes.engines["idea"].engine == "batched"
    notes = ft.run(trial, seeds=12, workers=1, out="here").bench_report.protocol_notes
    assert notes.stored_runs == notes.runs  # the queue's files were not taken for inputs


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--slurm", "absent"], "Slurm refused the job: sbatch: error: invalid partition"),
        (["--slurm", "main", "--slurm-option", "export=NONE,PYTHONHOME=/absent"], "without taking"),
    ],
)
def test_jobs_that_cannot_start_end_the_trial_with_the_cause(tmp_path, flags, message):
    status, result, _ = finish(start(tmp_path, *flags, "--slurm-jobs", "1"))
    assert status == 2
    assert message in result["error"]
    assert "absent" in result["error"]


def test_a_limit_on_jobs_is_waited_out_and_an_outer_jobs_variables_stay_behind(monkeypatch):
    def train(cfg, seed):
        return seed + cfg["gain"] + 100 * ("SLURM_MEM_PER_CPU" in os.environ)

    def limited(*arguments):
        monkeypatch.setattr(commands, "submit", submit)
        raise ft.InputError("Slurm refused the job: sbatch: error: QOSMaxSubmitJobPerUserLimit")

    submit = commands.submit
    monkeypatch.setattr(commands, "submit", limited)
    monkeypatch.setattr(executor, "_RETRY_SECONDS", 0)
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "12345")
    baseline = ft.Arm(train=train, space={"gain": 0})
    trial = ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 1}), direction="lower")
    result = ft.run(trial, seeds=2, slurm="main", slurm_jobs=1, out="here")
    assert (commands.submit, result.bench_report.idea.per_seed) == (submit, [1, 2])
