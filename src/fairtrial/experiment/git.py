"""The git commit that a result came from."""

from fairtrial.execution.git_tree import git


def git_commit() -> str | None:
    """The working directory's commit, with `-dirty` if tracked files have changed."""
    status = git(".", "status", "--porcelain=v2", "--branch", "--untracked-files=no")
    lines = (status or "").splitlines()
    commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid")), "")
    if not commit.isalnum():  # there is no commit yet
        return None
    return commit + ("-dirty" if any(not line.startswith("#") for line in lines) else "")
