"""A copy of a git revision, from which an arm's runs start."""

import os
from dataclasses import dataclass

WORKING_TREE = "."
"""The `ref` of the working tree, with its uncommitted changes."""


@dataclass(frozen=True, kw_only=True)
class Checkout:
    repository: str
    """The root of the user's working tree."""
    root: str
    """The root of the copy. No run changes it."""
    commit: str
    """For the working tree, its HEAD. For a patch, the commit that it applies to."""
    content: str
    """A hash of its files."""
    is_commit: bool
    """The copy holds that commit and no further changes."""
    installed: tuple[str, ...] = ()
    """The folders in the user's tree that runs need: environments, and git's objects."""
    absent: tuple[str, ...] = ()
    """The user's paths that the copy lacks, which may explain a failed run."""

    def in_copy(self, path: str) -> str:
        """The copy's counterpart of a path in the repository. Any other path stays."""
        return moved(path, self.repository, self.root)


def moved(path: str, source: str, to: str) -> str:
    return to + path[len(source) :] if (path + os.sep).startswith(source + os.sep) else path
