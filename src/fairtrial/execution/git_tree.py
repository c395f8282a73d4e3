"""The content of a git working tree, whatever its path and its commit."""

import os
import subprocess

from fairtrial.training.external.revision import without_git_location


def git(folder: str, *arguments: str, given: str = "") -> str | None:
    """What git prints, or None if it fails. It leaves the index as it is."""
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", folder, *arguments]
    env = without_git_location(os.environ)
    try:
        done = subprocess.run(
            command, input=os.fsencode(given), capture_output=True, env=env, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout)


def tree_root(folder: str) -> str | None:
    root = git(folder, "rev-parse", "--show-toplevel")
    return os.path.normpath(root.removesuffix("\n")) if root else None


def tracked_files(root: str) -> dict[str, str]:
    """Git's hash of each tracked file as it is on disk, so that committing changes nothing."""
    files = {}
    for entry in _entries(root, "--stage"):
        details, _, path = entry.partition("\t")
        files[path] = details.split()[1]
    modified = _entries(root, "--modified")
    edited = [path for path in modified if os.path.isfile(os.path.join(root, path))]
    for path in set(modified) - set(edited):
        if not os.path.lexists(os.path.join(root, path)):
            files.pop(path, None)
    if edited:
        quoted = (
            name.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for name in edited
        )
        hashes = git(
            root,
            "hash-object",
            "--stdin-paths",
            given="".join(f'"{quoted_path}"\n' for quoted_path in quoted),
        )
        # If git fails, the tree must equal no other.
        files |= zip(edited, (hashes or os.urandom(8).hex()).split(), strict=False)
    return files


def _entries(root: str, option: str) -> list[str]:
    return (git(root, "ls-files", "-z", option) or "").split("\0")[:-1]
