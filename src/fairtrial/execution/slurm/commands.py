"""Calls sbatch, through submitit, and squeue and scancel. None needs Slurm's accounting."""

import contextlib
import math
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fairtrial.core.errors import InputError

Sbatch = dict[str, object]
"""Options for sbatch, with `_` for `-` in their names, and True for one that takes no value."""

_PATIENCE_SECONDS = 120
# These say which cluster to ask, and with which account, so sbatch needs them.
_CLIENT_SETTINGS = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}


class SlurmJob(NamedTuple):
    id: str
    restarts: str
    state: str
    reason: str
    name: str

    @property
    def holder(self) -> str:
        """A job that is requeued keeps its id, but not the task that it held."""
        return f"{self.id}.{self.restarts}"


def require_slurm() -> None:
    if find_spec("submitit") is None:
        raise InputError("--slurm needs submitit. In fairtrial's folder: pip install '.[slurm]'.")
    for program in ("sbatch", "squeue", "scancel", "srun"):
        if shutil.which(program) is None:
            raise InputError(f"--slurm needs {program}. Run this on the cluster's login node.")


def submit(function: Callable[[], None], count: int, options: Sbatch, logs: Path) -> None:
    """Start `count` jobs that call `function`, as one array."""
    import submitit

    executor = submitit.SlurmExecutor(logs, python=f"exec {shlex.quote(sys.executable)}")
    executor.update_parameters(
        time=None,
        wckey=None,
        array_parallelism=count,
        stderr_to_stdout=True,
        # A command may start job steps of its own. submitit's usual signal would kill them.
        use_srun=False,
        additional_parameters={"signal": "CONT@60", **options},
    )
    # Variables such as SBATCH_PARTITION would override the script's options.
    names = (
        f"SBATCH_{_VARIABLES.get(option, option.upper())}"
        for option in (*options, "output", "array")
    )
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    kept = {name: value for name, value in os.environ.items() if name.startswith(_CLIENT_SETTINGS)}
    try:
        # Inside a job, its own variables, such as its memory, would reach the jobs that it submits.
        with submitit.helpers.clean_env():
            os.environ.update(kept)
            executor.submit_array([function] * count)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"Slurm refused the job: {' '.join(str(error).split())}") from None
    finally:
        os.environ.update(hidden)


def jobs(prefix: str) -> list[SlurmJob] | None:
    """This user's unfinished jobs whose names start so. None if Slurm does not answer."""
    columns = "JobArrayID:|,RestartCnt:|,State:|,Reason:|,Name:"
    printed = _call("squeue", "--me", "--all", "--array", "--noheader", f"--Format={columns}")
    if printed is None:
        return None
    rows = (line.strip().split("|") for line in printed.splitlines())
    found = [SlurmJob(*row) for row in rows if len(row) == len(SlurmJob._fields)]
    return [job for job in found if job.name.startswith(prefix) and job.state != "COMPLETING"]


def cancel(name: str) -> bool:
    return _call("scancel", f"--user={os.getuid()}", f"--name={name}") is not None


def own_holder() -> str:
    """Inside a job: its `SlurmJob.holder`."""
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return f"{job}.{os.environ.get('SLURM_RESTART_COUNT', 0)}"


def own_end_time() -> float:
    """Inside a job: the Unix time at which its limit is reached."""
    job = own_holder().partition(".")[0]
    with contextlib.suppress(ValueError):
        return int(_call("squeue", "--noheader", f"--jobs={job}", "--format=%e") or "")
    return math.inf


def _call(*arguments: str) -> str | None:
    # A user's own defaults, such as SQUEUE_PARTITION, would hide jobs.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("SQUEUE_", "SCANCEL_"))
    }
    try:
        return subprocess.run(
            arguments,
            env={**environment, "SLURM_TIME_FORMAT": "%s"},
            capture_output=True,
            errors="replace",
            check=True,
            timeout=_PATIENCE_SECONDS,
            start_new_session=True,  # so that a second Ctrl-C does not stop scancel
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
