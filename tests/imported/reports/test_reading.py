import json
import os

import pytest
from bench_reports import DELETE, edited, map_floats, saved, v1_result
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fairtrial as ft
from fairtrial.data.readers.json_text import Numeral
from fairtrial.imported.reports.audit import MAX_BYTES, read_report, reports_in
from fairtrial.imported.reports.fields import Field
from fairtrial.imported.reports.json_in_text import extract_report

RESULT = v1_result()
TEXT = json.dumps(RESULT, indent=2)
BARE = json.dumps(RESULT["bench_report"])
quick = settings(
    max_examples=80,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def shouted(value):
    if isinstance(value, dict):
        return {f" {key.upper()} ": shouted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [shouted(item) for item in value]
    return f" {value.upper()} " if isinstance(value, str) else value


def paths(value, prefix=""):
    children = value.items() if isinstance(value, dict) else enumerate(value[:2])
    for key, child in children:
        yield f"/{prefix}{key}"
        if isinstance(child, dict | list):
            yield from paths(child, f"{prefix}{key}.")


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        f"# Отчёт\n\nA set {{a, b}} and a call f({{'x': 1}}).\n```json\n{TEXT}\n```\nDone: {{",
        f'{{"epoch": 1, "loss": 0.5}}\n{{"epoch": 2, "loss": oops}}\n{TEXT}',
        f"{BARE}\nIn full:\n{TEXT}\nOnce more:\n{TEXT}",
        f'{{"answers": [{TEXT}]}}',
        json.dumps(map_floats(RESULT, repr)),
        json.dumps(map_floats(RESULT, lambda x: f" {x:.16E} ".replace("-", "\u2212", x < 0))),
        json.dumps(map_floats(RESULT, lambda x: repr(x).replace(".", ","))),
        json.dumps(shouted(RESULT)),
        TEXT.replace("true", '"True"').replace(": 8,", ': "8.0",'),
        TEXT.replace('"n": 8', '"n": 8,'),
        TEXT.replace("  ", "\u00a0 "),
        TEXT.replace('  "', '  \x1b[1;34m"').replace('":', '"\x1b[0m:'),
    ],
    ids=range(13),
)
def test_other_ways_to_write_one_report(tmp_path, text):
    assert ft.audit(saved(tmp_path, text)) == ft.audit(saved(tmp_path, TEXT))


@pytest.mark.parametrize(
    ("encoding", "named"), [("utf-8-sig", None), ("utf-16", "UTF-16"), ("cp1252", "Windows-1252")]
)
def test_encodings(tmp_path, encoding, named):
    clean, _ = read_report(str(saved(tmp_path, TEXT)))
    (tmp_path / "other.txt").write_text(f"Résumé\n{TEXT}", encoding=encoding, newline="\r\n")
    path = str(tmp_path / "other.txt")
    assert read_report(path)[0] == clean
    assert ft.audit(path)[0].notes == ([f"{path} is read as {named}."] if named else [])


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (" \n", "is empty"),
        ("seed,score\n0,1.5", "no JSON object"),
        (repr(RESULT), "straight double quotes"),
        ('{"baseline": [1, 2], "idea": [2, 3]}', "fairtrial compare"),
        (TEXT[:-30], "cut off"),
        (TEXT.replace('"worked": true,', '"worked": true,,'), "damaged at line 2"),
        (TEXT.replace('"n": 8', '"n": 8  // seeds'), "no comments"),
        (TEXT.replace('"n_seeds": 8,', '"n_seeds": 8, "n_seeds": 9,'), "'n_seeds' appears twice"),
        (TEXT + TEXT.replace('"toy"', '"other"'), "2 reports that differ"),
        (edited(RESULT, {"metric_direction": DELETE}), "metric_direction should be"),
        (edited(RESULT, {"metric_direction": "lower is worse"}), "metric_direction should be"),
        (edited(RESULT, {"bench_version": 2}), "bench_version should be 1"),
        (edited(RESULT, {"idea": DELETE}), "idea should be an object"),
        (edited(RESULT, {"idea.per_seed.2": "about 9"}), r"idea.per_seed\[2\] should be a number"),
        (edited(RESULT, {"idea.per_seed.2": True}), "should be a number"),
        (edited(RESULT, {"idea.per_seed.2": "9,125"}), "decimals or thousands"),
        (edited(RESULT, {"idea.per_seed.2": "9%"}), "mixes percentages"),
        (edited(RESULT, {"n_seeds": 7.5}), "whole number"),
        (edited(RESULT, {"idea.per_seed": [1] * 10_001}), "limit of 10,000 items"),
        ('{"a":' * 65 + "1" + "}" * 65, "limit of 64 levels"),
        ('{"a":' + "[" * 200_000, "limit of 64 levels"),
        ('{"a" ' * 200_000, "limit of 50 broken pieces"),
        ('{"a": [' + "1," * 250_000, "limit of 250,000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) and 8 < len(value) < 35 else "",
)
def test_what_cannot_be_read_names_the_file_and_the_cause(tmp_path, report, cause):
    with pytest.raises(ft.InputError, match=f"report.json cannot be audited.*{cause}"):
        ft.audit(saved(tmp_path, report))


def test_a_huge_file_is_refused(tmp_path):
    os.truncate(saved(tmp_path, TEXT), MAX_BYTES + 1)
    with pytest.raises(ft.InputError, match="limit of 16 MB"):
        ft.audit(tmp_path / "report.json")


@pytest.mark.parametrize(
    ("written", "value", "rounding"),
    [
        (["0.50"], 0.5, 0.005),
        (["0.5", "0.4375"], 0.5, 0.00005),
        (["9.266", "10.94"], 9.266, 0.005),
        (["1.5e-05"], 1.5e-5, 5e-7),
        (["86.5%"], 0.865, 0.0005),
        (["11"], 11, 0.055),
        (["1297"], 1297, 0.5),
        (["0.0"], 0, 0),
    ],
)
def test_the_digits_written_say_how_far_numbers_were_rounded(written, value, rounding):
    stated = Field("scores", written).numbers()
    assert (stated.value[0], stated.rounding) == pytest.approx((value, rounding))


def test_a_folder_is_searched_at_every_depth(tmp_path):
    for name in ("a.json", "deep/er/b.TXT", "train.py", ".git/c.json", ".d.json"):
        saved(tmp_path, "", name)
    assert reports_in(str(tmp_path)) == [str(tmp_path / "a.json"), str(tmp_path / "deep/er/b.TXT")]


@quick
@given(st.floats(-1e300, 1e300), st.sampled_from([str, Numeral]))
def test_every_float_is_read_back(value, kind):
    assert Field("x", kind(repr(value))).number().value == value


@quick
@given(st.text(st.characters(exclude_characters='"')), st.text())
def test_prose_around_the_json_changes_nothing(before, after):
    assert extract_report(f"{before}\n{TEXT}\n{after}") == extract_report(TEXT)


@quick
@given(st.integers(0, len(TEXT) - 1))
def test_a_file_cut_short_is_never_read(length):
    with pytest.raises(ft.InputError):
        extract_report(TEXT[:length])


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["1e999999999999999999999", "1e-9999999999999999999", "\ud800", "snan%"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@settings(quick, max_examples=250)
@given(st.sampled_from(list(paths(RESULT))), JSON | st.just(DELETE))
def test_any_value_in_any_field_gives_an_audit_or_a_cause(tmp_path, path, value):
    saved(tmp_path, TEXT, "sound.json")
    saved(tmp_path, edited(RESULT, {path: value}))
    for audited in ft.audit(tmp_path):
        assert (audited.error is None) != (audited.outcome is None)
        json.dumps(audited.to_dict(), allow_nan=False)
