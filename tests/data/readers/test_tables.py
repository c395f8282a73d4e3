import json
import math
from datetime import UTC, datetime

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from fairtrial import InputError
from fairtrial.data.readers import table as limits
from fairtrial.data.readers.dates import read_times
from fairtrial.data.readers.load import read_table, table_from_text

CLEAN = "arm,seed,loss\na,0,0.5\na,1,0.75\nb,0,1.25\nb,1,0.125\n"
COLUMNS = {"arm": list("aabb"), "seed": [0, 1, 0, 1], "loss": [0.5, 0.75, 1.25, 0.125]}
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


def read(text):
    return table_from_text(text, "runs")


def assert_is_clean(table):
    assert table.columns[table.require("arm")] == COLUMNS["arm"]
    assert table.numbers(table.require("seed")) == COLUMNS["seed"]
    assert table.numbers(table.require("loss")) == COLUMNS["loss"]


SAME_TABLE = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned by spaces": CLEAN.replace(",", "    "),
    "markdown": "| arm | seed | loss |\n|---|--:|:-:|\n"
    + "".join(f"| {line.replace(',', ' | ')} |\n" for line in CLEAN.split()[1:]),
    "code fence": f"Here you go:\n```csv\n{CLEAN}```\nEnjoy.",
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Results, final\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-31\nRows,4\n\n" + CLEAN,
    "comments": "# made by train.py, v2, today\n" + CLEAN + "# done\n",
    "numpy header": "# " + CLEAN,
    "group names": ",Run,Result\n" + CLEAN,
    "units": CLEAN.replace("loss\n", "loss\n,,(nats)\n"),
    "dashes for units": CLEAN.replace("loss\n", "loss\n-,-,-\n"),
    "case and spaces": CLEAN.replace("arm,seed,loss", " ARM , Seed ,LOSS\u00a0"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "empty rows": CLEAN.replace("\nb", "\n,,\n\n \nb") + ",,\n",
    "joined files": CLEAN.replace("b,0", "arm,seed,loss\nb,0"),
    "summary rows": CLEAN + "Mean,,0.65625\nStd. dev.,,0.4\n",
    "summary by arm": CLEAN + "a,mean,0.625\nb,mean,0.6875\n",
    "bare mean": CLEAN + ",,0.65625\n",
    "footnote": CLEAN + "Source: the cluster logs\n",
    "percent": "arm,seed,loss\na,0,50%\na,1,75 %\nb,0,125%\nb,1,12.5%\n",
    "json records": json.dumps(RECORDS),
    "json wrapped": json.dumps({"version": 2, "config": {"lr": 1}, "runs": RECORDS}),
    "json commented": "// exported\n" + json.dumps(RECORDS),
    "json columns": json.dumps(COLUMNS),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json split": json.dumps(
        {"columns": list(COLUMNS), "data": [list(r.values()) for r in RECORDS]}
    ),
    "json by index": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
}


@pytest.mark.parametrize("text", SAME_TABLE.values(), ids=SAME_TABLE)
def test_other_forms_give_the_same_table(text):
    assert_is_clean(read(text))


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n0.75\n1.25\n",
        "loss\n0.5\n0.75\n1.25",
        "0.5, 0.75, 1.25",
        "0.5 0.75 1.25\n",
        "0,5\n0,75\n1,25\n",
        "val loss\n0,5\n0,75\n1,25\n",
        "My results\n\nloss\n0.5\n0.75\n1.25\n",
        "# val loss\n0.5\n0.75\n1.25\n",
        "[0.5, 0.75, 1.25]",
        "0.5\n0.75\n1.25\n0.8333333\n",
    ],
)
def test_plain_lists(text):
    table = read(text)
    assert [table.numbers(column) for column in table.columns] == [[0.5, 0.75, 1.25]]
    assert len(set(table.places)) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a,x\nu,"1,234.5"\nv,"2,000"\n', [1234.5, 2000]),
        ("a;x\nu;1.234,5\nv;2.000\n", [1234.5, 2000]),
        ("a;x\nu;1\u00a0234,5\nv;\u22122,5\n", [1234.5, -2.5]),
        ("a;x\nu;3,277\nv;3,280\n", [3.277, 3.28]),
        ("a;x\nu;3.277\nv;3.280\n", [3.277, 3.28]),
        ("a;x\n0,5;3.750\n0,25;950\n", [3750, 950]),
        ('a,x\n0.5,"3,750"\n0.25,950\n', [3750, 950]),
        ("a,x\nu,$12\nv,$1.5\n", [12, 1.5]),
    ],
)
def test_number_conventions(text, expected):
    assert read(text).numbers("x") == expected


def test_missing_and_diverged_differ():
    values = read("seed,x\n0,1\n1,\n2,NA\n3,nan\n4,-inf\n").numbers("x")
    assert values[:3] == [1, None, None]
    assert math.isnan(values[3])
    assert values[4] == -math.inf


def test_data_that_resemble_summaries_stay():
    assert len(read("pool,x\nmean,1\nmean,2\nmax,3\nmax,5\n")) == 4
    assert len(read("x\n0.1\n0.3\n0.5\n0.3\n")) == 4
    assert len(read("arm,x\nplain,1\nMean Teacher,2\n")) == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,x\n", "no rows"),
        ("a,x,x\nu,1,2\n", "2 columns named 'x'"),
        ("a,x\nu,0.5\nv,0,7\nw,0.6\n", "line 3 has 3 cell"),
        ("a,x\nu,0,5\nv,0,7\nw,0,6\n", "line 2 has 3 cell"),
        ("a,s,x\nu,0,0.5\nu,1,0.5\nv,1\n", "line 4 has 2 cell"),
        ('a,x\n"u,1\nv,2\n', "line 2: a quotation mark"),
        ("a,x\nu,0.5\nv,crashed\nw,0.6\n", "line 3: 'crashed'"),
        ("x\n0.5\n0.6\n\ncrashed\n0.7\n", "line 5: 'crashed'"),
        ("x\ncrashed\n0.5\n0.6\n0.7\n", "line 2: 'crashed'"),
        ('a,x\nu,"1,234"\nv,"2,345"\n', "may mean 1234 or 1.234"),
        ('a,x\nu,0.5\nv,"1,234"\n', "line 3: '1,234'.*may mean"),
        ("a;x\nu;0,5\nv;1.234\n", "line 3: '1.234'.*may mean"),
        ("a,x\nu,84%\nv,85\n", "line 3: '85' has no percent sign"),
        ("1,84\n2,85\n3,90\n", "decimal comma, or two columns"),
        ("0\n0.5\n0.7\n", "lone 0"),
        ('{"x": [1], "x": [2]}', "'x' appears twice"),
        ('{"x": [1,]}', "line 1, column .* not valid JSON"),
        ('{"seed": [1], "x": [1, 2]}', "differ in length"),
        ("[" * 100_000, "nested deeper"),
        ('{"a":' * 80 + "1" + "}" * 80, "nested deeper"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text).numbers("x")


@pytest.mark.parametrize("text", [CLEAN, json.dumps(RECORDS)])
def test_size_limit(monkeypatch, text):
    monkeypatch.setattr(limits, "MAX_CELLS", 10)
    with pytest.raises(InputError, match="limit of 10"):
        read(text)


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "Read me first"
    sheet = book.create_sheet("Runs")
    for row in [["Results"], [], list(COLUMNS), *map(dict.values, RECORDS), ["Mean", None, 0.66]]:
        sheet.append([None, *row])
    book.save(path := tmp_path / "runs.xlsx")
    assert_is_clean(read_table(path))

    book.copy_worksheet(sheet).title = "Old"
    book.save(path)
    with pytest.raises(InputError, match=r"Runs, Old.*--sheet"):
        read_table(path)
    assert_is_clean(read_table(path, sheet="runs"))

    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="not a readable workbook"):
        read_table(path)


def test_parquet(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table(COLUMNS), path := tmp_path / "runs.parquet")
    assert_is_clean(read_table(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="not a readable Parquet"):
        read_table(path)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y %H:%M", "%d %b %Y", "%Y-%m-%dT%H:%M%z"]
)
def test_dates(form):
    days = [datetime(2024, month, day, tzinfo=UTC) for month, day in [(2, 1), (1, 31), (1, 2)]]
    table = read("when;x\n" + "".join(f"{day:{form}};1\n" for day in days))
    assert read_times(table, "when") == [day.timestamp() for day in days]


def test_unclear_dates_are_refused():
    with pytest.raises(InputError, match="day or the month first"):
        read_times(read("when,x\n01/02/2024,1\n02/01/2024,2\n"), "when")
    with pytest.raises(InputError, match=r"line 3.*'soon'"):
        read_times(read("when,x\n2024-01-02,1\nsoon,2\n"), "when")
