"""`ft.audit`: finds and reads reports, examines each, and corrects over all of them."""

import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH
from fairtrial.data.readers.text import decode, read_bytes
from fairtrial.imported.reports.examine import Tested, examine
from fairtrial.imported.reports.fields import encodable
from fairtrial.imported.reports.json_in_text import extract_report
from fairtrial.imported.reports.model import Report, parse_report
from fairtrial.result.imported import Audit
from fairtrial.verdict.codes import finding
from fairtrial.verdict.stats.multiplicity import q_values

_RANKS = ("better", "equivalent", "inconclusive", "worse", "invalid", None)
MAX_BYTES = 16 * 2**20
SUFFIXES = (".json", ".jsonl", ".txt", ".md", ".log")
_BATCH = 100


def audit(*reports: str | os.PathLike[str], fdr: float = 0.05) -> list[Audit]:
    """Recompute and judge bench reports, given as files or folders. Returns one `Audit` a file.

    Files are judged one by one, in the order given. With a folder among them, all are judged
    together and ranked, the strongest win first, and a win or a loss stands only at the
    false-discovery rate `fdr`. That rate assumes that the folder holds every experiment that was
    run, and not only the promising ones.

    A file that cannot be read has its `error` set. If none can be read, `InputError` is raised.

    Args:
        reports: Paths of reports, or of folders that hold them.
        fdr: The false-discovery rate: the expected share of a folder's wins that are luck.

    Example:
        A report that shows no sweep for its baseline cannot win, whatever its scores:

        >>> import json, pathlib, tempfile
        >>> report = {
        ...     "metric_direction": "lower is better",
        ...     "baseline": {"per_seed": [0.61, 0.58, 0.66, 0.60, 0.63, 0.59]},
        ...     "idea": {"per_seed": [0.57, 0.55, 0.61, 0.58, 0.57, 0.58]},
        ... }
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "bench_report.json")
        ...     _ = path.write_text(json.dumps(report))
        ...     (audited,) = ft.audit(path)
        >>> audited.outcome, audited.findings[0].code
        ('inconclusive', 'untuned_baseline')
    """
    if not (isinstance(fdr, Real) and 0 < fdr < 1):
        raise InputError(f"fdr is a rate between 0 and 1, such as 0.05; got {fdr!r}.")
    paths = _existing(reports)
    files = [one for path in paths for one in (reports_in(path) if os.path.isdir(path) else [path])]
    examined = examine_files(list(dict.fromkeys(files)))
    errors = [item.error for item in examined if isinstance(item, Audit) and item.error]
    if len(errors) == len(examined):
        others = f" Nor can the other {len(errors) - 1:,} be read." if len(errors) > 1 else ""
        raise InputError(errors[0] + others)
    if not any(map(os.path.isdir, paths)):
        return [item if isinstance(item, Audit) else item.to_audit() for item in examined]
    tested = [item for item in examined if isinstance(item, Tested)]
    untested = [item for item in examined if isinstance(item, Audit)]
    tested = control_false_discoveries(tested, len(untested) - len(errors), fdr)
    return sorted([*(item.to_audit() for item in tested), *untested], key=_rank)


def _existing(reports: tuple[object, ...]) -> list[str]:
    if not reports:
        raise InputError("Name at least one report, or a folder of them.")
    paths = []
    for report in reports:
        if not isinstance(report, str | os.PathLike):
            raise InputError(
                f"audit takes paths, one an argument, but got a {type(report).__name__}."
            )
        paths.append(os.fsdecode(report))
        if not os.path.exists(paths[-1]):
            raise InputError(f"{encodable(paths[-1])} does not exist.")
    return paths


def _rank(item: Audit) -> tuple[int, float, float, str]:
    """By outcome; within one, from the surest gain to the surest loss."""
    gain = item.gain_pct or 0.0
    p_value = item.comparison.p_value if item.comparison else None
    sureness = 0.0 if p_value is None or not gain else 1 - p_value
    return _RANKS.index(item.outcome), -sureness if gain > 0 else sureness, -gain, item.file


def read_report(path: str) -> tuple[Report, list[str]]:
    """Read the report in a file. Also return notes on how the file was decoded."""
    text, notes = decode(read_bytes(path, max_bytes=MAX_BYTES), path)
    try:
        return parse_report(extract_report(text)), notes
    except InputError as error:
        raise InputError(f"{path} cannot be audited. {error}") from None


def reports_in(folder: str) -> list[str]:
    """List the files that may hold a report, recursively, skipping hidden ones."""
    found = sorted(_candidates(folder))
    if not found:
        raise InputError(f"{folder} holds no file that ends in {', '.join(SUFFIXES)}.")
    return found


def _candidates(folder: str) -> Iterator[str]:
    unreadable: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=unreadable.append):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for name in files:
            path = Path(parent, name)
            wanted = name.lower().removesuffix(".gz").endswith(SUFFIXES)
            # Opening a pipe would block.
            if wanted and not name.startswith(".") and not path.is_fifo():
                yield str(path)
    yield from (error.filename for error in unreadable)


FILES_PER_WORKER = 1_000
"""With fewer files, starting a process takes longer than it saves."""


def examine_files(files: list[str]) -> list[Tested | Audit]:
    batches = [files[start : start + _BATCH] for start in range(0, len(files), _BATCH)]
    workers = len(files) // FILES_PER_WORKER
    done = _in_parallel(batches, workers) if workers > 1 else map(_examine_batch, batches)
    return [item for batch in done for item in batch]


def _in_parallel(batches: list[list[str]], workers: int) -> list[list[Tested | Audit]]:
    from joblib import Parallel, cpu_count, delayed

    jobs = (delayed(_examine_from)(os.getcwd(), batch) for batch in batches)
    return list(Parallel(n_jobs=min(workers, cpu_count()), backend="loky")(jobs))


def _examine_from(folder: str, files: list[str]) -> list[Tested | Audit]:
    os.chdir(folder)  # a reused worker may have another working directory
    return _examine_batch(files)


def _examine_batch(files: list[str]) -> list[Tested | Audit]:
    # Reading them all before judging any keeps each stage's code in the processor's cache.
    reports = [_read(file) for file in files]
    return [
        read if isinstance(read, Audit) else _examine(encodable(file), *read)
        for file, read in zip(files, reports, strict=True)
    ]


def _read(file: str) -> tuple[Report, list[str]] | Audit:
    try:
        return read_report(file)
    except InputError as error:
        return Audit(file=encodable(file), error=encodable(str(error)))


def _examine(file: str, report: Report, notes: list[str]) -> Tested | Audit:
    try:
        examined = examine(file, report)
    except InputError as error:
        return Audit(file=file, error=f"{file} cannot be audited. In protocol_notes, {error}")
    notes = list(map(encodable, notes))
    if isinstance(examined, Audit):
        return examined.model_copy(update={"notes": notes})
    return replace(examined, notes=tuple(notes))


def control_false_discoveries(reports: list[Tested], untested: int, rate: float) -> list[Tested]:
    """Benjamini-Hochberg, over wins and over losses apart, with copies counted once.

    Only a report that is a win on its own brings its p-value to the wins; any other counts as
    p = 1. Otherwise real losses and unfair gains would lower the bar for lucky wins.
    """
    controlled = list(reports)
    for outcome in ("better", "worse"):
        p_values = dict.fromkeys((report.scores for report in reports), 1.0)
        claims = [i for i, report in enumerate(reports) if report.judgement.outcome == outcome]
        for index in claims:
            p_values[reports[index].scores] = reports[index].judgement.comparison.p_value
        family = [*p_values.values(), *[1.0] * untested]
        adjusted = dict(zip(p_values, q_values(family), strict=False))
        for index in claims:
            q_value = adjusted[reports[index].scores]
            controlled[index] = _judged(reports[index], q_value, len(family), rate)
    return controlled


def _judged(report: Tested, q_value: float, experiments: int, rate: float) -> Tested:
    report = replace(report, q_value=q_value)
    if q_value <= rate:
        return report
    message = (
        f"On its own this report is {report.judgement.outcome} "
        f"(p = {report.judgement.comparison.p_value:.2g}), but among {experiments:,} experiments "
        f"luck could explain it: q = {q_value:.2g} is above the false-discovery rate of {rate:g}. "
        "Run it again on fresh seeds, and on more of them."
    )
    return report.with_findings([finding("multiple_testing", message, bars=BOTH)])
