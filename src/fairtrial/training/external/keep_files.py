"""Runs a command inside the seal, and then copies its files of scores out.

python keep_files.py PATTERN COPY COMMAND...
"""

import glob
import os
import shutil
import subprocess
import sys


def copy_matches(pattern: str, copy: str) -> None:
    """Both paths may hold a `*`, in a part that they share."""
    folder, to = (path.partition("*")[0].rpartition(os.sep)[0] for path in (pattern, copy))
    for match in glob.glob(glob.escape(pattern).replace("[*]", "*")):
        events = glob.glob(f"{glob.escape(match)}/**/*tfevents*", recursive=True)
        for file in events if os.path.isdir(match) else [match]:
            target = to + file.removeprefix(folder)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy2(file, target)


if __name__ == "__main__":
    pattern, copy, *command = sys.argv[1:]
    status = subprocess.call(command)
    copy_matches(pattern, copy)
    sys.exit(status if status >= 0 else 128 - status)
