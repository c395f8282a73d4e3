"""Calls git, with none of the user's hooks, and without refreshing their index."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.training.external.revision import without_git_location

_OLDEST = (2, 29)  # which added --object-format
_SETTINGS = ("fsmonitor=false", f"hooksPath={os.devnull}", "splitIndex=false")


class GitFailed(InputError):
    pass


def git(folder: Path, *arguments: str, given: bytes = b"", index: Path | None = None) -> bytes:
    settings = [part for setting in _SETTINGS for part in ("-c", f"core.{setting}")]
    command = ["git", "--no-optional-locks", *settings, "-C", str(folder), *arguments]
    env = without_git_location(os.environ) | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        done = subprocess.run(command, input=given, capture_output=True, env=env, check=False)
    except OSError as error:
        raise InputError(f"Cannot start git: {error.strerror}.") from None
    if done.returncode:
        raise GitFailed(f"git failed in {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def line(folder: Path, *arguments: str, index: Path | None = None) -> str:
    return os.fsdecode(git(folder, *arguments, index=index)).removesuffix("\n")


def entries(folder: Path, command: str, *arguments: str) -> list[str]:
    return os.fsdecode(git(folder, command, "-z", *arguments)).split("\0")[:-1]


def joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def repository_of(folder: Path) -> Path:
    version = line(folder, "version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise InputError(f"Revisions need git 2.29 or newer, but this is {version}.")
    try:
        return Path(line(folder, "rev-parse", "--show-toplevel")).resolve()
    except GitFailed as error:
        if "dubious ownership" in str(error):
            raise
        raise InputError(f"{folder} is not inside a git repository's working tree.") from None


def commit_of(repository: Path, ref: str) -> str:
    verify = ("rev-parse", "--verify", "--end-of-options")
    try:
        # In two steps, since a suffix would become part of a search such as ":/fix".
        return line(repository, *verify, line(repository, *verify, ref) + "^{commit}")
    except GitFailed:
        newest = ("--count=10", "--sort=-committerdate", "--format=%(refname:short)")
        branches = line(repository, "for-each-ref", *newest, "refs/heads", "refs/remotes").split()
        raise InputError(
            f"{repository} has no revision {ref!r}. Its branches: {', '.join(branches) or 'none'}."
        ) from None


def start_repository(folder: Path, like: Path) -> None:
    """A repository that hashes as `like` does, and takes files byte for byte."""
    hashing = line(like, "rev-parse", "--show-object-format")
    git(folder, "init", "--quiet", "--template=", f"--object-format={hashing}")
    (folder / ".git/info").mkdir(exist_ok=True)
    (folder / ".git/info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
