"""Arms that train themselves."""

import sys

import numpy as np
import pytest

import fairtrial as ft
from fairtrial.core.records import RunRequest
from fairtrial.training.backend import Job
from fairtrial.training.external.scores import pick_scores, printed_log
from fairtrial.training.registry import make_backend


def one_run(arm, direction="lower", **cfg):
    job = Job(role="idea", arm=arm, track=None, direction=direction)
    return make_backend(job).train([RunRequest(cfg=cfg, seed=7, draw=2)])[0]


def script(tmp_path, source, *arguments, **output):
    path = tmp_path / "train.py"
    path.write_text(f"import json, pathlib, sys\n{source}")
    command = [sys.executable, "-S", path, *arguments]
    return ft.Arm(command=command, env={"SEED": "{seed}"}, output=ft.Output(**output))


def test_train_gets_its_draw_and_may_report_costs():
    def train(cfg, seed):
        return {
            "val": np.float32(cfg["draw"]),
            "test": np.array([seed]),
            "parameters": 9,
            "by": "me",
        }

    record = one_run(ft.Arm(train=train))
    assert (record.val, record.test, record.parameters, record.single_score) == (2, 7, 9, False)


@pytest.mark.parametrize("reported", [None, {}, {"loss": 1}, {"val": "low", "test": 1}, (1, 2)])
def test_a_train_function_must_report_scores(reported):
    with pytest.raises(ft.InputError, match="must report numbers"):
        one_run(ft.Arm(train=lambda cfg, seed: reported))


def test_a_commands_values_stay_text_and_its_last_json_line_counts(tmp_path):
    source = (
        "assert sys.argv[2:] == ['--seed=7', '2', '$(false); {x} {lr}', '{kept}'], sys.argv\n"
        "print(json.dumps({'val': 9, 'test': 9}))\n"
        "print(json.dumps({'val': float(sys.argv[1]), 'test': 0.5}))\n"
        "print('{done')"
    )
    arm = script(tmp_path, source, "{lr}", "--seed={seed}", "{draw}", "{name}", "{{kept}}")
    record = one_run(arm, lr=0.25, name="$(false); {x} {lr}")
    assert (record.val, record.test) == (0.25, 0.5)


LOGS = {
    "log.csv": "epoch,v,t\n1,0.5,0.1\n2,0.2,0.6\n3,0.9,0.3\n4,0.4,0.7\n",
    "log.jsonl": '{"v":0.5,"t":0.1}\n{"v":0.2,"t":0.6}\n{"v":0.9,"t":0.3}\n{"v":0.4,"t":0.7}\n',
    "log.json": '{"v": [0.5, 0.2, 0.9, 0.4], "t": [0.1, 0.6, 0.3, 0.7]}',
}


@pytest.mark.parametrize("name", LOGS)
def test_a_file_gives_its_last_row_or_the_best_by_validation(tmp_path, name):
    source = f"pathlib.Path(sys.argv[1], {name!r}).write_text({LOGS[name]!r})"
    picked = []
    for pick, direction in (("last", "lower"), ("best", "lower"), ("best", "higher")):
        arm = script(
            tmp_path, source, "{out}", file=f"{{out}}/{name}", val="v", test="t", pick=pick
        )
        record = one_run(arm, direction)
        picked.append((record.val, record.test))
    assert picked == [(0.4, 0.7), (0.2, 0.6), (0.9, 0.3)]


def test_an_earlier_runs_rows_are_never_taken_for_this_ones(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("epoch,val\n1,0.1\n")
    with pytest.raises(ft.InputError, match="did not write"):
        one_run(script(tmp_path, "", file=log))
    appends = script(tmp_path, f"open({str(log)!r}, 'a').write('1,0.8\\n')", file=log, pick="best")
    assert one_run(appends).val == 0.8


def test_a_run_whose_last_row_is_nan_has_diverged(tmp_path):
    for name, log in (
        ("a.csv", "epoch,val\n1,0.3\n2,nan\n"),
        ("a.jsonl", '{"val":0.3}\n{"val":NaN}\n'),
    ):
        source = f"pathlib.Path(sys.argv[1]).write_text({log!r})"
        path = f"{{out}}/{name}"
        assert np.isnan(one_run(script(tmp_path, source, path, file=path)).val)
    printed = "print(json.dumps({'val': 0.3}))\nprint(json.dumps({'val': None}))"
    assert np.isnan(one_run(script(tmp_path, printed)).val)


FORMS = {
    "text": ("", "epoch {} val_loss: {}"),
    "words": ("", "Epoch {} | Train loss: 0.7 | Val loss: {} | lr 0.1"),
    "boxed": ("", "| epoch | {} |\n| val_loss | {} |"),
    "json": ("", '{{"epoch": {}, "val_loss": "{}"}}'),
    "csv": ("epoch,val_loss\n", "{},{}"),
}


def picked(text, **output):
    output = ft.Output(**{"val": "val_loss", **output})
    return pick_scores(printed_log(text, "", output, "It"), output, "lower", "It")


def logged(form, *scores):
    header, line = FORMS[form]
    return header + "".join(line.format(*row) + "\n" for row in enumerate(scores, 1))


@pytest.mark.parametrize("pick", ["last", "best"])
@pytest.mark.parametrize("form", FORMS)
def test_a_final_score_that_is_no_number_is_a_divergence(form, pick):
    for word in ("None", "N/A", "null", "nan", "--", "failed"):
        for earlier in ([0.3], [0.5, 0.3, 0.4]):
            assert np.isnan(picked(logged(form, *earlier, word), pick=pick)["val"]), word
    assert picked(logged(form, 0.5, "N/A", 0.3), pick=pick)["val"] == 0.3
    assert picked(logged(form, "N/A", 0.5, "N/A", 0.3, "N/A"), pick=pick)["val"] == 0.3


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("val: 0.3\nval: None", "val"),
        ("quality=0.3\nquality=?", "quality"),
        ("val loss 0.3\nval loss None", "val_loss"),
        ("loss: 0.3\nval_loss: None", "val_loss"),
        ("epoch,val_loss\n1,0.3\n2,\n", "val_loss"),
        ('{"val": "N/A"}', "val"),
    ],
)
def test_a_missing_final_score_is_seen_under_any_name(text, name):
    assert np.isnan(picked(text, val=name)["val"])


@pytest.mark.parametrize(
    "text",
    [
        "val_loss: None\nepoch 1 val_loss: 0.3",
        "val_loss: 0.3\nbest val_loss: None",
        "val_loss: 0.3 test_loss: N/A",
        "val_loss: 0.3\nEarly stopping on val_loss: no progress\nPlot of val loss: a.png",
        "Train loss: 0.5\nVal loss: tensor(0.3)\nTrain loss: None",
        "epoch,val_loss,test_loss\n1,0.5,NA\n2,0.3,NA\n2,NA,0.3\n",
    ],
)
def test_other_words_beside_a_score_are_no_divergence(text):
    scores = picked(text)
    assert (scores["val"], scores.get("test", 0.3)) == (0.3, 0.3)


@pytest.mark.parametrize("pick", ["last", "best"])
def test_work_is_counted_as_of_the_last_score(tmp_path, pick):
    lines = [f"step: {n} tokens: {8 * n} val_loss: {it}" for n, it in ((10, 0.2), (20, 0.4))]
    source = "print({!r})".format("\n".join([*lines, "step: 25 loss: 1"]))
    record = one_run(script(tmp_path, source, val="val_loss", pick=pick))
    assert record.val == {"last": 0.4, "best": 0.2}[pick]
    assert (record.logged["step"].last, record.logged["tokens"].last) == (20, 160)


@pytest.mark.parametrize(("at_test", "counted"), [(90, 90), (0, 20)])
def test_training_between_the_two_scores_is_counted(at_test, counted):
    assert picked(f"step: 20 val_loss: 0.4\nstep: {at_test} test_loss: 0.1")["step"] == counted


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("print('loss 0.3')", {}, "printed no result"),
        ("print(json.dumps({'loss': 1}))", {}, "no 'val'.*from: loss"),
        ("print(json.dumps({'val': 1}))", {"test": "tset"}, "no 'tset'"),
        ("print(json.dumps({'test': 1}))", {"pick": "best"}, "best test score would flatter"),
    ],
)
def test_a_missing_result_is_named(tmp_path, source, output, message):
    with pytest.raises(ft.InputError, match=message):
        one_run(script(tmp_path, source, **output))


def test_a_failing_command_shows_its_error(tmp_path):
    with pytest.raises(ft.UserCodeError, match=r"(?s)status 1.*ZeroDivisionError"):
        one_run(script(tmp_path, "1 / 0"))
    with pytest.raises(ft.InputError, match="cannot start 'no-such-program'"):
        one_run(ft.Arm(command=["no-such-program"]))
    with pytest.raises(ft.InputError, match="Unknown placeholder 'rate'"):
        one_run(script(tmp_path, "", "{rate}"), lr=1)


@pytest.mark.parametrize(
    ("printed", "logged", "output", "scores"),
    [
        ("epoch 1 val_loss: 0.9\nepoch 2 val_loss=0.4\nTest loss: 0.5", "", {}, (0.4, 0.5)),
        ("train: 800 test: 100\nval_loss: 0.4", "", {}, (0.4, 0.4)),
        ('{"val_loss": 0.4}\n{"test": 0.5}', "", {}, (0.4, 0.5)),
        ('val_loss: 0.4\n{"test_loss": 0.5}', "", {}, (0.4, 0.5)),
        ("test_loss: 0.5", "INFO:root:epoch 1 val_loss=0.4", {}, (0.4, 0.5)),
        ("val_loss: 0.4 final: 0.5 test_loss: 9", "", {"test": "final"}, (0.4, 0.5)),
        ('{"val": 0.4}\ntest: 100', "test: 100", {"val": "val"}, (0.4, 0.4)),
        ("got 0.4 and 0.5", "", {"pattern": r"got (\S+) and (\S+)"}, (0.4, 0.5)),
        ("got 0.9\ngot 0.4", "", {"pattern": r"got (\S+)", "val": "val"}, (0.4, 0.4)),
    ],
)
def test_scores_are_read_from_what_scripts_print(tmp_path, printed, logged, output, scores):
    source = f"print({printed!r})\nprint({logged!r}, file=sys.stderr)"
    record = one_run(script(tmp_path, source, **{"val": "val_loss", **output}))
    assert (record.val, record.test) == scores


def test_keys_may_have_dots_and_variables_may_have_placeholders(tmp_path):
    source = (
        "import os\nassert sys.argv[2] == '${model.width}'\n"
        "print('val:', sys.argv[1], 'test:', os.environ['A'] + open('b').read() + os.environ['C'])"
    )
    (tmp_path / "b").write_text(".2")
    arm = script(tmp_path, source, "{optim.lr}", "${model.width}")
    arm = arm.but(cwd=tmp_path, env={"A": "{seed}", "C": "0"}).but(env={"C": "5"})
    record = one_run(arm, **{"optim.lr": 0.5})
    assert (record.val, record.test, record.unread) == (0.5, 7.25, ())


def test_a_star_finds_the_file_that_this_run_wrote(tmp_path):
    (tmp_path / "version_0.csv").write_text("val_loss,test_loss\n9,9\n")
    source = "pathlib.Path('version_1.csv').write_text('val_loss,test_loss\\n1,\\n,2\\n')"
    record = one_run(
        script(tmp_path, source, file="version_*.csv", val="val_loss").but(cwd=tmp_path)
    )
    assert (record.val, record.test) == (1, 2)


def test_only_this_runs_tensorboard_events_are_read(tmp_path):
    from tensorboard.summary import Writer

    for folder, step, value in (("events/old", 100, 9), ("staged", 1, 0.5)):
        writer = Writer(str(tmp_path / folder))
        writer.add_scalar("loss/val", value, step)
        writer.add_scalar("loss/test", value / 2, step)
        writer.close()
    source = "pathlib.Path('staged').rename('events/new')"
    record = one_run(script(tmp_path, source, file="events", val="loss/val").but(cwd=tmp_path))
    assert (record.val, record.test) == (0.5, 0.25)
