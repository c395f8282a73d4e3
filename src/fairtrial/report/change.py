"""The revisions of a trial, and the summary of their diff."""

from fairtrial.core.checkout import WORKING_TREE
from fairtrial.report.console import Table
from fairtrial.report.page.document import Section
from fairtrial.result.comparison import Change, Revision

_MOST_FILES = 30


def change_text(change: Change) -> str:
    count = len(change.files)
    added = sum(file.added or 0 for file in change.files)
    removed = sum(file.removed or 0 for file in change.files)
    size = f"{count:,} file{'s' * (count != 1)} changed, +{added:,} -{removed:,}"
    if change.behind:
        size += f"; the idea lacks {change.behind:,} of the baseline's commits"
    return f"{_revision_text(change.idea)} against {_revision_text(change.baseline)}: {size}"


def change_section(change: Change) -> Section:
    files = sorted(change.files, key=lambda file: not file.protected)
    rows = [
        [
            file.path + " (protected)" * file.protected,
            "binary" if file.added is None else f"+{file.added} -{file.removed}",
        ]
        for file in files[:_MOST_FILES]
    ]
    if rest := files[_MOST_FILES:]:
        rows.append([f"and {len(rest):,} more", ""])
    return Section(
        title="The change",
        paragraphs=[f"Compared {change_text(change)}."],
        table=Table(["file", "lines"], rows) if rows else None,
    )


def revision_name(ref: str) -> str:
    return "working tree" if ref == WORKING_TREE else ref


def _revision_text(revision: Revision) -> str:
    changes = " with changes" * revision.uncommitted
    return f"{revision_name(revision.ref)} ({revision.commit[:10]}{changes})"
