"""Checks the Slurm options, and turns them into options for sbatch."""

import hashlib
import os
import re
import sys

from fairtrial.core.errors import InputError
from fairtrial.core.options import RunOptions, declared_options, is_whole
from fairtrial.execution.slurm.commands import Sbatch

_OPTION = re.compile(r"(?:--)?([a-z][a-z_-]+)(?:=(.*))?")
# fairtrial finds its jobs and their logs by these.
_RESERVED = ("job-name", "array", "output", "error", "wrap", "wait", "clusters", "test-only")
# These differ between two logins, and mean nothing to a run.
_LOGIN_VARIABLE = re.compile(
    r"(SSH_|TMUX|TERM|XDG_|DBUS_|VSCODE_|KRB5CC|SLURM|WINDOW).*|STY|DISPLAY|OLDPWD|SHLVL|_"
)


def check(options: RunOptions) -> None:
    if options.slurm is None:
        for name, option in declared_options(RunOptions).items():
            if name.startswith("slurm_") and getattr(options, name) not in (option.default, []):
                raise InputError(f"--{name.replace('_', '-')} needs --slurm PARTITION.")
        return
    if not (isinstance(options.slurm, str) and re.fullmatch(r"\w[\w.,+-]*", options.slurm)):
        raise InputError(f"slurm must be a partition's name, got {options.slurm!r}.")
    if options.ray is not None:
        raise InputError("Give --ray or --slurm, not both.")
    if options.workers is not None:
        raise InputError("With --slurm, give the number of jobs as --slurm-jobs, not --workers.")
    for name, least in (("slurm_jobs", 1), ("slurm_cpus", 1), ("slurm_gpus", 0)):
        value = getattr(options, name)
        if not (is_whole(value, least, 1000) or (value is None and name == "slurm_gpus")):
            raise InputError(f"{name} must be a whole number from {least} to 1,000, got {value!r}.")
    if options.device == "cuda" and options.slurm_gpus == 0:
        raise InputError("--device cuda needs a GPU, but --slurm-gpus is 0.")
    for name, value in sbatch_options(options).items():
        if not str(value).isprintable():  # a line break would end the script's #SBATCH line
            raise InputError(f"Slurm's {name} must be one line of text, got {value!r}.")


def has_gpus(options: RunOptions) -> bool:
    return bool(_gpus(options)) or _names_gpus(options)


def sbatch_options(options: RunOptions) -> Sbatch:
    values = {
        "partition": options.slurm,
        "cpus_per_task": options.slurm_cpus,
        "gres": f"gpu:{_gpus(options)}" if _gpus(options) else None,
        "mem": options.slurm_memory,
        "time": options.slurm_time,
        "export": "ALL",
    }
    return {name: value for name, value in values.items() if value is not None} | _further(options)


def setup_of(options: RunOptions) -> str:
    """Equal for two trials whose jobs would have the same resources, Python and environment."""
    variables = sorted(
        variable for variable in os.environ.items() if not _LOGIN_VARIABLE.fullmatch(variable[0])
    )
    return short_hash(sbatch_options(options), sys.executable, os.getcwd(), variables)


def short_hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:10]


def _gpus(options: RunOptions) -> int:
    if options.slurm_gpus is not None:
        return options.slurm_gpus
    return int(options.device == "cuda" and not _names_gpus(options))


def _names_gpus(options: RunOptions) -> bool:
    further = _further(options)
    return "gpu" in str(further.get("gres")) or any(name.startswith("gpus") for name in further)


def _further(options: RunOptions) -> Sbatch:
    given = options.slurm_option
    found: Sbatch = {}
    for option in [given] if isinstance(given, str) else given:
        if not (match := isinstance(option, str) and _OPTION.fullmatch(option)):
            raise InputError(
                f"A Slurm option is one of sbatch's long ones, as in account=lab, got {option!r}."
            )
        if match[1].replace("_", "-") in _RESERVED:
            raise InputError(f"sbatch's --{match[1]} cannot be set, or the jobs would be lost.")
        found[match[1].replace("-", "_")] = True if match[2] is None else match[2]
    return found
