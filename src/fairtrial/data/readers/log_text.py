"""Finding named numbers in the lines that a training script prints."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import direction_of, plain
from fairtrial.data.readers.cells import clean, is_missing, quoted, to_number
from fairtrial.data.readers.number_forms import looks_numeric

LogRow = dict[str, Any]

_TERMINAL_CODE = re.compile("\x1b\\[[0-9;?]*[A-Za-z]|\x08")
_PAIR = re.compile(
    r"""
    (?<![\w./@-])-{0,2}(?P<name>[^\W\d][\w./@-]{0,100}+)
    (?:["']?[ \t]*+(?P<mark>[:=])[ \t]*+|[ \t]++)
    ["'\[]?(?:(?:tensor|array|np\.float\d+)\(\[?)?[ ]*+
    (?P<number>[-+]?(?:(?:\d++(?:[.,]\d++)*+|\.\d++)(?:e[-+]?\d++)?|nan|inf(?:inity)?))
    (?:[ ]?/[ ]?(?P<total>\d++(?:,\d{3})*+))?
    (?P<unit>[ ]?%|[^\W\d_]*+)(?![:-]\d|\w)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NO_NUMBER = re.compile(
    r"""
    (?<![\w./@-])(?P<name>[^\W\d][\w./@-]{0,100}+)
    (?:["']?[ \t]*+[:=][ \t]*+(?![\[("']?[-+.]?\d)|[ \t]++(?=(?:none|null|n/a)\b))
    """,
    re.VERBOSE | re.IGNORECASE,
)
# "Early stopping on val_loss: no progress" speaks of a score, and reports none.
_MENTION = re.compile(r"\b(?:of|on|for|in|by|to|monitor\w*) +(?:\w+ +)?$", re.IGNORECASE)
_BOXED = re.compile(r"\s*+[|\u2502]\s*+(\S++)\s*+[|\u2502]\s*+(\S++)\s*+[|\u2502]\s*+")
_SAVED_FILE = re.compile(r"(?<!\S)\S+\.(?:ckpt|pth?|h5|hdf5|keras|safetensors|bin|pkl|npz)\b")
# A traceback or a warning quotes the line of source that it came from.
_BEFORE_SOURCE = re.compile(r'", line \d+(?:, in \S+)?$|\.py:\d+: \w*Warning: ')
_INDENTED = re.compile(r"(?:\[\w+\]:)?  ")
_SPLIT = re.compile(
    r"(?<![\w/.-])(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test|eval)(?![\w/.-])", re.IGNORECASE
)
_NAMES_A_SPLIT = re.compile(r"\b(?:train(?:ing)?|val(?:id(?:ation)?)?|dev|test|eval)\b")
_HELD_OUT = re.compile(r"\b(?:val(?:id(?:ation)?)?|dev|test|eval)\b")
_RECORD = re.compile(r"\b(?:best|lowest|highest|min|max|target|previous|ema) +$", re.IGNORECASE)
_COUNTER = re.compile(r"(?:global.?)?(?:step|epoch|iter|iteration|episode|update)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}


def split_lines(text: str) -> list[str]:
    """Split into lines without color codes. Each redraw of a progress bar is a line."""
    text = _TERMINAL_CODE.sub("", text.removeprefix("\ufeff"))
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def printed_pairs(
    lines: list[str], wanted: Sequence[str] = ()
) -> tuple[dict[int, LogRow], dict[str, float]]:
    """The row of each line that has one, and the planned totals, such as 10 in "epoch 3/10".

    "val_loss: None" gives a null, so that the score before it cannot stand in.
    """
    rows: dict[int, LogRow] = {}
    planned: dict[str, float] = {}
    scores: set[str] = set()
    never_scored: dict[int, LogRow] = {}
    asked = set(map(plain, wanted))
    for at, line in enumerate(lines):
        if at and _BEFORE_SOURCE.search(lines[at - 1]) and _INDENTED.match(line):
            continue
        for name, value, total in _pairs(line):
            if value is not None:
                rows.setdefault(at, {})[name] = value
                if name not in scores and (direction_of(name) or plain(name) in asked):
                    scores.add(name)
            elif name in scores:
                rows.setdefault(at, {}).setdefault(name, None)
            elif plain(name) in asked and is_missing(line.split()[-1]):
                never_scored[at] = {name: None}
            if total is not None:
                planned[name] = total
    # Beside a validation score, "test_loss: N/A" only says that the script has no test.
    if not any(name in asked or _HELD_OUT.search(name) for name in map(plain, scores)):
        rows = {
            at: rows.get(at, {}) | never_scored.get(at, {}) for at in sorted(rows | never_scored)
        }
    _drop_preamble(list(rows.values()))
    return rows, planned


def matched_rows(text: str, pattern: str, wanted: Sequence[str]) -> list[LogRow]:
    """One row for each match of the user's regular expression."""
    compiled = compile_pattern(pattern)
    groups = dict(compiled.groupindex) or dict(
        zip(wanted or ["value"], range(1, compiled.groups + 1), strict=False)
    )
    return [
        {name: clean(match[group]) for name, group in groups.items() if match[group]}
        for match in compiled.finditer(text)
    ]


def compile_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise InputError(f"{quoted(pattern)} is not a regular expression: {error}.") from None
    if not compiled.groups:
        raise InputError(
            f"The pattern {quoted(pattern)} needs parentheses around the score, as in "
            r"'loss is (\S+)'."
        )
    return compiled


def _pairs(line: str) -> Iterator[tuple[str, float | str | None, float | None]]:
    """Each name, its value or None if that is no number, and its planned total."""
    line = _SAVED_FILE.sub("", clean(line))  # a checkpoint's name repeats an earlier score
    if boxed := _BOXED.fullmatch(line):
        line = f"{boxed[1]}: {boxed[2]}"
    split, end = "", 0
    found = {match.start("name"): match for match in _NO_NUMBER.finditer(line)}
    for pair in _PAIR.finditer(line):
        if not (pair["number"][-1].isalpha() and pair["unit"].isalpha()):  # "info" is not "inf"
            found[pair.start("name")] = pair
    for _, match in sorted(found.items()):
        name, before = match["name"], line[end : match.start()]
        is_counter, is_score = bool(_COUNTER.fullmatch(name)), direction_of(name) is not None
        if match.re is _NO_NUMBER:
            if not _MENTION.search(before):
                yield _full_name(name, before, split)[0], None, None
            continue
        # With no colon or equals sign, only "step 100" and "loss 1.23" are told from prose.
        if not (match["mark"] or is_counter or (is_score and not match["number"].isdecimal())):
            continue
        end = match.end()
        name, split = _full_name(name, before, split)
        is_counter = is_counter and name == match["name"]
        total = float(match["total"].replace(",", "")) if match["total"] else None
        value = _value(match["number"], match["unit"].strip(), is_counter)
        if total and not is_counter and isinstance(value, float):
            value /= total  # accuracy: 9912/10000
        yield name, value, total if is_counter else None


def _full_name(name: str, before: str, split: str) -> tuple[str, str]:
    """The name with the words before it that qualify it, and the split that holds from here on."""
    # In "Val loss: 0.3 acc: 0.9" and "[test] loss=0.3", a word names the scores' split.
    splits = list(_SPLIT.finditer(before))
    split = splits[-1][0] if splits else split
    if splits and not before[splits[-1].end() :].strip():
        before = before[: splits[-1].start()]
    if split and direction_of(name) and not _NAMES_A_SPLIT.search(plain(name)):
        name = f"{split} {name}"
    if record := _RECORD.search(before):
        name = f"{record[0].strip()} {name}"
    return name, split


def _value(number: str, unit: str, is_counter: bool) -> float | str:
    """The number, with a duration in seconds. One that is ambiguous, like 1,234, stays text."""
    if _THOUSANDS.fullmatch(number) and (is_counter or number.count(",") + number.count(".") > 1):
        number = number.replace(",", "")
    value = to_number(number + "%" * (unit == "%"))
    if value is None or unit not in ("", "%", *_SECONDS):
        return number + unit
    return value * _SECONDS.get(unit, 1.0)


def _drop_preamble(rows: list[LogRow]) -> None:
    """A score counts from when it is first logged beside a step, or else as a number.

    Scripts print their settings or their source first, where `val_loss = 0` is no result.
    """
    first: dict[str, int] = {}
    for at, row in enumerate(rows):
        if any(map(_COUNTER.fullmatch, row)):
            for name in row:
                first.setdefault(name, at)
    for at, row in enumerate(rows):
        for name, value in row.items():
            if isinstance(value, float) or looks_numeric(value or ""):
                first.setdefault(name, at)
    for at, row in enumerate(rows):
        for name in [name for name in row if at < first.get(name, 0)]:
            del row[name]
