"""Gives each arm with a `ref` its copy, and each trial the diff between its arms."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fairtrial.core.arm import Arm, Output
from fairtrial.core.checkout import Checkout
from fairtrial.core.errors import InputError
from fairtrial.core.options import Folder
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.revisions.copies import Copies, copies_in, resolve
from fairtrial.experiment.revisions.diff import changed_files
from fairtrial.experiment.revisions.git import entries, line, repository_of
from fairtrial.result.comparison import Change, Revision
from fairtrial.training.backend import Job
from fairtrial.training.external.command import folder_of
from fairtrial.training.external.scores import wanted_names


@contextmanager
def checked_out(
    setups: Sequence[Setup], parent: Folder | None, ledger: Folder | None = None
) -> Iterator[list[Setup]]:
    """The copies lie under `parent`, and last until the block ends."""
    arms = [job.arm for setup in setups for job in setup.jobs.values() if has_revision(job.arm)]
    for arm in arms:
        check_revision(arm)
    if not arms:
        yield list(setups)
        return
    with copies_in(parent, ledger) as copies:
        yield [_with_copies(setup, copies) for setup in setups]


def has_revision(arm: Arm) -> bool:
    return arm.ref is not None and arm.command is not None


def check_revision(arm: Arm) -> None:
    resolve(_repository(arm), str(arm.ref))


def _repository(arm: Arm) -> Path:
    folder = Path(folder_of(arm))  # which may exist only in the revision
    return repository_of(next(parent for parent in (folder, *folder.parents) if parent.is_dir()))


def _with_copies(setup: Setup, copies: Copies) -> Setup:
    jobs = {role: _with_copy(job, copies) for role, job in setup.jobs.items()}
    baseline, idea = jobs["baseline"], jobs["idea"]
    if not (baseline.checkout and idea.checkout):
        return replace(setup, jobs=jobs)
    protected = _protected(setup.trial.protect, folder_of(baseline.arm), baseline, idea)
    protected |= _reporting_the_score(baseline, idea)
    change = Change(
        baseline=_revision(baseline.arm, baseline.checkout),
        idea=_revision(idea.arm, idea.checkout),
        files=changed_files(baseline.checkout, idea.checkout, protected),
        behind=_commits_behind(idea.checkout, baseline.checkout),
    )
    return replace(setup, jobs=jobs, change=change, copies=copies)


def _with_copy(job: Job, copies: Copies) -> Job:
    if not has_revision(arm := job.arm):
        return job
    repository, folder = _repository(arm), folder_of(arm)
    inputs = [Path(os.path.normpath(Path(folder, path))) for path in arm.inputs or ()]
    arm = replace(arm, cwd=folder, inputs=inputs or None)
    checkout = copies.of(repository, str(arm.ref), arm)
    inside = os.path.relpath(folder, repository)
    if not Path(checkout.root, inside).is_dir():
        raise InputError(f"The {job.role} arm runs in {inside}, which {arm.ref!r} does not have.")
    return replace(job, arm=arm, checkout=checkout)


def _reporting_the_score(baseline: Job, idea: Job) -> set[str]:
    """The files in which the idea rewrites a line that prints or logs a score."""
    assert baseline.checkout is not None
    assert idea.checkout is not None
    output = baseline.arm.output or Output()
    names = [re.escape(name) for name in wanted_names(output) if output.val != "val"]
    if not names:
        return set()
    either = "|".join(names)
    reports = re.compile(rf"""(print|log|write)\w*\W.*["'].*\b({either})\b""")
    found = set()
    for file in changed_files(baseline.checkout, idea.checkout, ()):
        if file.removed and file.path.endswith(".py"):
            paths = (Path(job.root, file.path) for job in (baseline.checkout, idea.checkout))
            old, new = (
                {line.strip() for line in path.read_text(errors="replace").splitlines()}
                if path.is_file()
                else set()
                for path in paths
            )
            found |= {file.path for line in old - new if reports.search(line)}
    return found


def _commits_behind(idea: Checkout, baseline: Checkout) -> int:
    if idea.repository != baseline.repository:
        return 0
    return int(
        line(Path(idea.repository), "rev-list", "--count", f"{idea.commit}..{baseline.commit}")
    )


def _revision(arm: Arm, checkout: Checkout) -> Revision:
    return Revision(ref=str(arm.ref), commit=checkout.commit, uncommitted=not checkout.is_commit)


def _protected(patterns: Sequence[Folder], folder: str, *jobs: Job) -> set[str]:
    """The files that git's pathspecs match in either arm, from the repository's root."""
    found: set[str] = set()
    for pattern in (os.fspath(pattern) for pattern in patterns):
        path = os.path.normpath(os.path.join(folder, pattern))
        matches = {
            name
            for copy in (job.checkout for job in jobs if job.checkout)
            if Path(path).is_relative_to(copy.repository)
            for name in entries(
                Path(copy.root), "ls-files", "--", os.path.relpath(path, copy.repository)
            )
        }
        if not matches and not os.path.exists(path):  # an ignored path is the same in both arms
            raise InputError(f"The protected path {pattern!r} matches no file in either revision.")
        found |= matches
    return found
