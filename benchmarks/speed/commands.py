"""Wall time of whole commands, from start to exit."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

_HERE = Path(__file__).parent
_FAIRTRIAL = [sys.executable, "-m", "fairtrial"]
_TRIAL = _HERE.parents[1] / "examples" / "nadam.py"
COMMANDS = {
    "fair trial": [
        *_FAIRTRIAL,
        "run",
        _TRIAL,
        "--device",
        "cpu",
        "--store",
        "runs",
        "--out",
        "out",
    ],
    "v1 script": [sys.executable, _HERE / "v1_script.py"],
    "--help": [*_FAIRTRIAL, "--help"],
}


def seconds_of_each():
    seconds = {}
    for name, command in COMMANDS.items():
        with tempfile.TemporaryDirectory() as folder:  # with an empty store
            started = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            seconds[name] = time.perf_counter() - started
    return seconds
