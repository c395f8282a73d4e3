"""One run's log, in each format, as rows of named numbers."""

import json
import math

import pandas as pd
import pytest

from fairtrial import InputError
from fairtrial.data.readers.logs import parse_log, read_log

FRAME = pd.DataFrame({"epoch": [1, 2, 3], "val_loss": [0.5, 0.25, 0.375]})
LINES = {
    "colon": "epoch: {} val_loss: {}",
    "equals": "epoch={}, val_loss={}",
    "logging": "2026-01-02 10:11:12,345 INFO epoch {} | val_loss = {} | lr 1e-3",
    "words": "step {}: train loss 9.5, val loss {}",
    "heading": "Epoch [{}/3] Train: loss=9.5 acc=0.1 Val: loss={} acc=0.2",
    "keras": "Epoch {}/3\n\x1b[1m4/4\x1b[0m - 0s 4ms/step - loss: 9.5 - val_loss: {}",
    "bar": "\rEpoch {}: 100%|##| 4/4 [00:01<00:00, 3.1it/s, val_loss={}]",
    "dict": "{{'epoch': {}, 'val_loss': '{}'}}",
    "tensor": "epoch {} val_loss: tensor({}, device='cuda:0')",
    "boxed": "| epoch | {} |\n|    val_loss | {} |\n------",
    "json": 'loading\n{{"epoch": {}, "val": {{"loss": {}}}}}\n{{done',
    "best": "epoch {} val_loss: {} (best val_loss: 0.1)\nsaved epoch=1-val_loss=0.12.ckpt",
    "sentence": "After epoch {}, val_loss: {}.",
}
TEXTS = {
    **{
        name: "Starting a long run\n"
        + "\n".join(line.format(*row) for row in FRAME.to_numpy(object))
        for name, line in LINES.items()
    },
    "csv": FRAME.to_csv(),
    "semicolons": FRAME.to_csv(sep=";", decimal=","),
    "aligned": FRAME.to_string(index=False),
    "jsonl": FRAME.to_json(orient="records", lines=True),
    "columns": json.dumps(FRAME.to_dict("list") | {"loss": [1, 2], "seed": 4}),
    "history": json.dumps({"log_history": FRAME.to_dict("records"), "best": None}, indent=1),
    "nested": json.dumps({"history": FRAME.to_dict("list")}),
    **{orient: FRAME.to_json(orient=orient) for orient in ("records", "split", "index")},
    "pandas": FRAME.to_json(),
}


def values(text, name, **options):
    return list(parse_log(text, "log", wanted=[name], **options).values(name).values())


@pytest.mark.parametrize("form", TEXTS)
def test_each_format_gives_the_same_curve(form):
    assert values(TEXTS[form], "val_loss") == [0.5, 0.25, 0.375]
    assert list(parse_log(TEXTS[form], "log").values("val_loss").values()) == [0.5, 0.25, 0.375]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("x: -1.5e-3", -0.0015),
        ("x=91.5%", 0.915),
        ("x: 75/100 (75%)", 0.75),
        ("x:1500ms", 1.5),
        ("x: 1,234.5", 1234.5),
        ("x: -inf", -math.inf),
        ("x: info\nx: 2\nx: 12:30:01\nx: 2026-01-02\nmax_x: 3\na/x: 4", 2),
    ],
)
def test_numbers_in_text(line, value):
    assert values(line, "x") == [value]


@pytest.mark.parametrize("written", ["1,234", "0,5", "12k"])
def test_an_unclear_number_is_not_replaced_by_an_earlier_one(written):
    with pytest.raises(InputError, match=f"'{written}' is logged as 'x'"):
        values(f"x: 1\nx: {written}", "x")


def test_source_code_above_the_log_is_no_result():
    log = parse_log("val_loss = 0\nstep:5/20 val_loss:3.5\nfinal val_loss: nan", "log")
    first, last = log.values("val_loss").values()
    assert (first, math.isnan(last), log.planned) == (3.5, True, {"step": 20})


def test_json_lines_outrank_text_and_keep_their_other_values():
    text = '{"val": 1, "curve": [3, 1], "by": "me"}\nval: 7 test: 8'
    for given in (text, text.split("\n")[0]):
        rows = parse_log(given, "log", wanted=["val", "test"]).rows
        assert rows == [{"val": 1, "curve": [3, 1], "by": "me"}]
    assert values('{"val": 1}\n{"val": 2,}\n{"val": 3', "val") == [1, 2]
    assert values('{"lr": 0.1}\nval: 7', "val") == [7]


def test_null_is_a_divergence_unless_the_log_uses_it_for_gaps():
    def last(*logged):
        return values("\n".join(json.dumps({"v": value}) for value in logged), "v")[-1]

    assert math.isnan(last(3, 2, None))
    assert last(None, 3, None, 2, None) == 2
    assert math.isnan(last(3, None, 2, None, None))


def test_a_pattern_names_its_groups_or_takes_the_wanted_names():
    text = "got 0.5 and 0.7\ngot 0.25 and 0.1"
    assert values(text, "v", pattern=r"^got (\S+)") == [0.5, 0.25]
    assert values(text, "t", pattern=r"(?P<v>\S+) and (?P<t>\S+)$") == [0.7, 0.1]
    for pattern, message in (("(", "not a regular expression"), ("got", "needs parentheses")):
        with pytest.raises(InputError, match=message):
            values(text, "v", pattern=pattern)


def test_a_missing_name_and_a_broken_table_are_explained():
    with pytest.raises(InputError, match=r"has no 'acc'. It has: loss"):
        values("loss: 1", "acc")
    with pytest.raises(InputError, match=r"line 4 .* cut short"):
        values("step,loss,acc\n1,2,3\n2,3,4\n3,4", "acc")
    assert parse_log("", "log").rows == parse_log("Hello, world", "log", wanted=["v"]).rows == []


def test_files_of_other_encodings_and_binary_tables(tmp_path):
    (tmp_path / "log").write_bytes("損失: 0.5".encode("shift_jis"))
    assert read_log(tmp_path / "log", encoding="shift_jis").rows == [{"損失": 0.5}]
    FRAME.to_parquet(tmp_path / "table")
    assert read_log(tmp_path / "table").rows == FRAME.to_dict("records")


def test_tensorboard_folders_merge_by_step(tmp_path):
    from tensorboard.summary import Writer

    for folder, losses in (("train", [4, 3]), ("validation", [0.5, 0.25])):
        writer = Writer(str(tmp_path / folder))
        for step, loss in enumerate(losses):
            writer.add_scalar("loss", loss, step)
        writer.close()
    log = read_log(tmp_path)
    assert (log.values("validation_loss"), log.values("step")) == ({0: 0.5, 1: 0.25}, {0: 0, 1: 1})
    assert read_log(next((tmp_path / "train").iterdir())).values("loss") == {0: 4, 1: 3}
