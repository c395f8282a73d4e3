"""Finding the scores in what a command printed or wrote."""

import math
import re
from pathlib import Path
from typing import Any

from fairtrial.core.arm import Output
from fairtrial.core.curves import averaged, jitter
from fairtrial.core.errors import InputError
from fairtrial.core.param_names import plain, work_counters
from fairtrial.core.vocabulary import Direction, loss_sign
from fairtrial.data.readers.cells import is_missing, listed, to_number
from fairtrial.data.readers.logs import Log, parse_log

Row = dict[str, Any]

_END_CHARACTERS = 200_000
# Entries of a row that no log can name.
HISTORY, JITTER = "\0history", "\0jitter"
SPLIT_WORD = re.compile(r"(?<![a-z])(?:validation|valid|val|eval|dev|test)(?![a-z])", re.I)


def as_number(value: Any) -> float | None:
    """Convert a number, a numeric string or a one-element tensor to a float; else None."""
    if isinstance(value, str):
        return to_number(value)
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def wanted_names(output: Output) -> list[str]:
    """The names of the two scores. Unless the user names it, `val_loss` goes with `test_loss`."""
    if output.test != "test":
        return [output.val, output.test]
    matching, count = SPLIT_WORD.subn("test", output.val, count=1)
    return [output.val, matching if count else f"test_{output.val}"]


def metric_names(output: Output) -> tuple[str, str]:
    """What the validation and the test score measure: `loss` for `val_loss`."""
    val, test = (
        SPLIT_WORD.sub("", name, count=1).strip("_/-. ") for name in (output.val, output.test)
    )
    if not (val and test) or plain(val) == plain(test):
        return (name := val or test or "score"), name
    return val, test


def text_with_scores(path: Path, output: Output) -> str:
    """What a command printed. Of a long output: both ends, and the lines around each score."""
    size = path.stat().st_size
    with path.open(errors="replace") as file:
        if size <= 2 * _END_CHARACTERS:
            return file.read()
        names = (re.sub(r"[\W_]+", ".{0,3}", name) for name in wanted_names(output))
        is_score = re.compile(output.pattern or f"(?i){'|'.join(names)}").search
        kept, before, read = [], "", 0
        for line in file:
            read += len(line.encode())
            if not _END_CHARACTERS < read < size - _END_CHARACTERS or is_score(line):
                kept += [before, line]  # the line before may have the step
                line = ""
            before = line
    return "".join(kept)


def printed_log(printed: str, errors: str, output: Output, where: str) -> Log:
    """Standard output comes first. Python's `logging` writes to standard error."""
    wanted = wanted_names(output)

    def parsed(text: str, names: list[str]) -> Log:
        return parse_log(
            text, where, wanted=names if output.pattern is None else wanted, pattern=output.pattern
        )

    log = parsed(printed, wanted)
    if output.val == "val" and any(_key(log, name) for name in wanted):
        return log  # elsewhere, a bare "test: 500" is more likely the size of a split
    for name in wanted:
        others = (parsed(text, [name]) for text in (printed, errors))
        if not _key(log, name) and (
            other := next((other for other in others if other.find(name)), None)
        ):
            fresh = ({k: v for k, v in row.items() if not log.find(k)} for row in other.rows)
            log = Log(where, [*log.rows, *fresh])
    if '"test"' not in printed and "test" not in wanted and output.pattern is None:
        log = Log(where, [{k: v for k, v in row.items() if k != "test"} for row in log.rows])
    if not any(_key(log, name) for name in (*wanted, "test")):
        names = [*log.names, *parsed(errors, wanted).names]
        if not names or (output.val == "val" and "{" not in printed):
            raise InputError(
                f"{where} printed no result. It must print a line such as '{output.val}: 0.31', or "
                "you must name its score or its file with ft.Output, --metric or --file. "
                f"Its output ended: {(printed or errors)[-200:]!r}"
            )
        raise _missing(output.val, names, where)
    return log


def pick_scores(log: Log, output: Output, direction: Direction, where: str) -> Row:
    """Pick the last or the best row, and return it with its scores under `val` and `test`."""
    rows, keys = log.rows, _score_keys(log, output, where)
    chosen = last = {key: value for row in rows for key, value in row.items()}
    last |= {key: math.nan for key in keys.values() if _has_no_final_score(rows, key)}
    if output.pick == "best":
        best = _best_row(rows, keys, output, direction, where)
        # A run that ends without a score is not scored by an earlier epoch.
        finals = [as_number(last[key]) for key in keys.values()]
        if all(score is not None and math.isfinite(score) for score in finals):
            chosen = best
    elif output.pick != "last":
        chosen = last | {key: _average(rows, key, output.pick, last[key]) for key in keys.values()}
    rest = {key: value for key, value in chosen.items() if key not in ("val", "test")}
    counts = [_work_done(rows, key) for key in keys.values()]
    rest |= {key: max(count.get(key, 0.0) for count in counts) for key in counts[0]}
    if val := keys.get("val"):
        steps, scores = _curve(rows, val)
        rest |= {HISTORY: list(zip(steps, scores, strict=True))} if steps else {}
        rest.setdefault("curve", [] if steps else scores)
    if output.pick == "last":
        rest[JITTER] = jitter(_curve(rows, [*keys.values()][-1])[1])
    return rest | {name: chosen[key] for name, key in keys.items()}


def _curve(rows: list[Row], key: str) -> tuple[list[float], list[float]]:
    """A score's values, and their steps if each has one."""
    counter = work_counters({name for row in rows for name in row}).get("steps")
    steps, scores, step = [], [], None
    for row in rows:
        step = row.get(counter or "", step)
        if isinstance(row.get(key), float):
            steps.append(step)
            scores.append(row[key])
    counted = [step for step in steps if isinstance(step, float) and math.isfinite(step)]
    return counted if len(counted) == len(steps) and counted == sorted(counted) else [], scores


def _average(rows: list[Row], key: str, pick: str, last: Any) -> Any:
    """A run with no final score keeps that, and gets no average."""
    if not (isinstance(last, float) and math.isfinite(last)):
        return last
    steps, scores = _curve(rows, key)
    return averaged(pick, steps or range(len(scores)), scores)


def _has_no_final_score(rows: list[Row], key: str) -> bool:
    """Whether a word, such as "failed", is in its place. An unclear number is left as an error."""
    *earlier, final = (row[key] for row in rows if key in row)
    if not isinstance(final, str) or any(map(str.isdigit, final)):
        return False
    return is_missing(final) or any(isinstance(value, float) for value in earlier)


def _work_done(rows: list[Row], score: str) -> Row:
    """The counters, such as the step, as they stood when the last score was logged."""
    end = max(at for at, row in enumerate(rows) if score in row)
    values = {key: value for row in (*rows, *rows[: end + 1]) for key, value in row.items()}
    numeric = [key for key, value in values.items() if isinstance(value, float)]
    return {key: values[key] for key in work_counters(numeric).values()}


def _key(log: Log, name: str) -> str | None:
    """The log's spelling of a name, even if its values are not numbers."""
    return name if any(name in row for row in log.rows) else log.find(name)


def _score_keys(log: Log, output: Output, where: str) -> dict[str, str]:
    val, test = (_key(log, name) for name in wanted_names(output))
    if output.test == "test":
        is_apart = not any(val in row and test in row for row in log.rows)
        if test is None or test == val or (output.pick == "best" and is_apart):
            test = _key(log, "test")
    # Only a default name may be absent, and then there is a single score.
    if val is None and (output.val != "val" or test is None):
        raise _missing(output.val, log.names, where)
    if test is None and output.test != "test":
        raise _missing(output.test, log.names, where)
    return {name: key for name, key in (("val", val), ("test", test)) if key}


def _missing(name: str, names: list[str], where: str) -> InputError:
    return InputError(
        f"{where} reported no {name!r}. Name the scores with --metric or ft.Output(val=..., "
        f"test=...), from: {listed(dict.fromkeys(names), 30) or 'nothing'}."
    )


def _best_row(
    rows: list[Row], keys: dict[str, str], output: Output, direction: Direction, where: str
) -> Row:
    complete = [row for row in rows if all(key in row for key in keys.values())]
    if "val" not in keys or not complete:
        raise InputError(
            f'{where} uses pick="best", which needs {output.val!r} in the same row as any test '
            "score: choosing the best test score would flatter it."
        )

    def loss(row: Row) -> float:
        score = as_number(row[keys["val"]])
        return (
            loss_sign(direction) * score if score is not None and math.isfinite(score) else math.inf
        )

    return min(complete, key=loss)
