"""Small git repositories for tests."""

import subprocess
import sys
from pathlib import Path

COMMAND = [sys.executable, "train.py", "{seed}"]
HEAD = "import os, sys\nseed = int(sys.argv[1])\n"
REPORT = (
    "\nprint(f'step: 10 val_loss: {LOSS + seed % 7 / 100}')"
    "\nprint(f'test_loss={LOSS + seed % 7 / 50}')\n"
)


def script(body="from model import LOSS"):
    """A script whose test loss is `LOSS` on seed 0."""
    return HEAD + body + REPORT


def git(*arguments):
    settings = ["user.name=Test", "user.email=test@example.com", "commit.gpgsign=false"]
    options = [part for it in [*settings, "protocol.file.allow=always"] for part in ("-c", it)]
    done = subprocess.run(["git", *options, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def commit(files=()):
    write(dict(files))
    git("add", "-A")
    git("commit", "-qm", "Change")
    return git("rev-parse", "HEAD")


def start(folder, monkeypatch, files):
    """A repository with one commit on main, as the working directory."""
    folder.mkdir()
    monkeypatch.chdir(folder)
    git("init", "-qb", "main")
    return commit(files)


def everything(folder):
    """Each file's bytes and time, and each folder, also those of git."""
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) if path.is_file() else None
        for path in folder.rglob("*")
    }
