"""fairtrial show, and the pages that compare and audit write."""

import json
from pathlib import Path

import pytest


@pytest.fixture
def stored(call):
    return call("run", "a.py", "--seeds", "8", "--out", "here", a="trial = trial_with_gain(0.2)")[1]


def test_show_gives_what_the_run_did(call, stored):
    assert stored.startswith(call("show", "here")[1])
    assert (
        call("show", "here/result.json", "--format", "html")[1]
        == Path("here/report.html").read_text()
    )


def test_the_runs_as_csv_give_the_same_comparison(call, stored):
    Path("runs.csv").write_text(call("show", "here", "--format", "csv")[1])
    flags = ("--direction", "lower", "--allow", "mixed_settings")  # each seed chose its own rate
    compared = json.loads(call("compare", "runs.csv", *flags, "--json", "--out", "page")[1])
    expected = json.loads(call("show", "here", "--json")[1])["bench_report"]["comparison"]
    assert compared["per_seed_diffs"] == expected["per_seed_diffs"]
    # A table of scores knows nothing of what more tuning could gain.
    (low, high), allowance = compared["ci"], expected["allowance"]
    assert [low - allowance["idea"], high + allowance["baseline"]] == pytest.approx(expected["ci"])
    page = Path("page/report.html").read_text()
    assert ("idea against baseline" in page, "Next: keep the idea." in page) == (True, True)
    assert "Next: keep the idea." in call("compare", "runs.csv", *flags)[1]


def test_an_audit_writes_its_page(call, stored):
    Path("here/notes.txt").write_text("no report")
    for target, words in (
        ("here/result.json", "The idea is better"),
        ("here/result.json", "Next: keep the idea."),
        ("here", "1 unreadable"),
    ):
        assert words in call("audit", target, "--out", "page")[1]
        assert words in Path("page/report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 1', '"format_version": 2', "newer format"),
        ('"format_version": 1', '"format_version": "1"', "(format_version: "),
        ('"outcome": "better"', '"outcome": 3', "(outcome: "),
        ("{", "", "Invalid JSON"),
    ],
)
def test_a_damaged_result_is_named(call, stored, old, new, message):
    Path("bad.json").write_text(Path("here/result.json").read_text().replace(old, new, 1))
    status, _, err = call("show", "bad.json")
    assert (status, message in err) == (2, True)
