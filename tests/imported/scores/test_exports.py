"""Trackers' exports and other tables that hide their arms, seeds or tasks."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import fairtrial as ft
from fairtrial.core.param_names import direction_of
from fairtrial.data.readers import load, table

LUCK = [0.31, 0.12, 0.45, 0.27, 0.08, 0.39, 0.2, 0.5, 0.15, 0.33]
FRAME = pd.DataFrame(
    {"arm": arm, "seed": seed, "loss": 1 + luck - gain * (1 + seed / 10)}
    for arm, gain in (("adam", 0), ("lion", 0.6))
    for seed, luck in enumerate(LUCK)
)
RUNS = list(FRAME.itertuples(index=False))


def compare(tmp_path, text, **options):
    (path := tmp_path / "runs.csv").write_text(text)
    return ft.compare(path, **{"baseline": "adam", "metric": "loss"} | options)


def assert_answer(result, paired=True):
    assert (result.outcome, result.paired, result.n_idea) == ("better", paired, 10)
    assert result.delta_mean == pytest.approx(-0.87)


@pytest.mark.parametrize(
    ("name", "paired"),
    [
        ("{}_seed{}", True),
        ("s{1}-{0}", True),
        ("{}/fold_{}", True),
        ("{}-run{}", False),
        ("{}_{}", False),
    ],
)
def test_the_arm_and_the_seed_inside_a_name(name, paired):
    rows = [{"Name": name.format(arm, seed), "loss": loss} for arm, seed, loss in RUNS]
    assert_answer(ft.compare(rows, baseline="adam"), paired)


def test_a_name_with_no_seed_among_others_is_pointed_out():
    rows = [{"Name": f"{arm}_seed{seed}", "loss": loss} for arm, seed, loss in RUNS]
    with pytest.raises(ft.InputError, match="but 'debug' does not"):
        ft.compare([*rows, {"Name": "debug", "loss": 1}], baseline="adam")


def test_numbered_arms_stay_arms():
    rows = FRAME.replace({"adam": "net_s1", "lion": "net_s2"}).rename(columns={"arm": "name"})
    assert_answer(ft.compare(rows, baseline="net_s1"))


@pytest.mark.parametrize("counter", ["repetition", "run_idx", "repeat"])
def test_a_repeat_counter_is_no_metric_and_no_seed(counter):
    assert_answer(
        ft.compare(FRAME.rename(columns={"seed": counter}), baseline="adam"), paired=False
    )


def test_columns_of_dicts(tmp_path):
    rows = [
        {"summary": {"loss": loss, "_step": 9}, "config": {"optimizer": arm, "seed": seed}}
        for arm, seed, loss in RUNS
    ]
    assert_answer(compare(tmp_path, pd.DataFrame(rows).to_csv()))
    rows[-1]["summary"]["loss"] = math.nan
    assert compare(tmp_path, pd.DataFrame(rows).to_csv()).findings[0].code == "diverged"


def test_a_chart_export(tmp_path):
    columns = {"Step": [0, 1, 2]} | {
        f"{arm}-seed{seed} - {name}": values
        for arm, seed, loss in RUNS
        for name, values in (
            ("_step", [0, 1, 2]),
            ("loss", [5, None, loss]),
            ("loss__MIN", [0, 0, 0]),
        )
    }
    assert_answer(compare(tmp_path, pd.DataFrame(columns).to_csv(index=False)))


@pytest.mark.parametrize(
    ("status", "outcome"),
    [("FINISHED", "inconclusive"), ("FAIL", "inconclusive"), ("killed", "better")],
)
def test_an_empty_score_of_a_run_that_ended_may_be_a_divergence(tmp_path, status, outcome):
    rows = FRAME.assign(state="FINISHED")
    rows.loc[19, ["loss", "state"]] = math.nan, status
    assert compare(tmp_path, rows.to_csv()).outcome == outcome
    assert compare(tmp_path, rows.to_csv(), allow="diverged").outcome == "better"


@pytest.mark.parametrize(
    "line", ['#{"start": 1.5, "env": "Maze"}', '# a note, "unclosed', '"Best" runs of the week']
)
def test_quotation_marks_in_comments_and_prose(tmp_path, line):
    assert_answer(compare(tmp_path, f"{line}\n{FRAME.to_csv(index=False, quoting=2)}"))
    assert_answer(compare(tmp_path, f'{FRAME.to_csv(index=False)}"Loss" is on held-out data\n'))
    with pytest.raises(ft.InputError, match="line 23: a quotation mark"):
        compare(tmp_path, f'{line}\n{FRAME.to_csv(index=False)}"adam,3,0.5\nlion,3,0.5\n')


def test_files_with_different_columns():
    first = {"adam": [1.2, 1.4, 1.1, 1.3], "lion": [0.5, 0.7, 0.4, 0.6]}
    second = {"adam": [1.5, 1.0, 1.6], "other": [1, 3, 2]}
    result = ft.compare(first, second, baseline="adam", idea="lion", direction="lower")
    assert (result.outcome, result.n_baseline, result.p_value) == (
        "better",
        7,
        1 / math.comb(11, 4),
    )
    assert [it.code for it in result.findings] == ["tuning_not_covered"]


def test_tasks_as_json_keys(tmp_path):
    def save(arm, inner):
        tasks = {f"quiz {seed}": inner(loss) for name, seed, loss in RUNS if name == arm}
        (tmp_path / arm).mkdir(exist_ok=True)
        document = {"results": tasks, "versions": dict.fromkeys(tasks, 1), "config": {"n": 0}}
        (tmp_path / arm / "results.json").write_text(json.dumps(document))
        return tmp_path / arm / "results.json"

    files = [save(arm, lambda loss: {"loss": loss, "loss_stderr": 0.1}) for arm in ("adam", "lion")]
    assert_answer(ft.compare(*files, metric="loss"))
    for arm in ("adam", "lion"):
        save(arm, lambda it: {"means": {"loss_mean": it}, "runs": {"loss": [it - 0.01, it + 0.01]}})
    for sources in (files, [file.parent for file in files]):
        result = ft.compare(*sources, metric="loss")
        assert (len(result.tasks), result.n_idea, result.delta_mean) == (
            10,
            20,
            pytest.approx(-0.87),
        )


@pytest.mark.parametrize(
    ("metric", "direction"),
    [
        *[(it, None) for it in ("step_val_acc_95", "epochs_acc", "acc90_epoch", "best_acc_epoch")],
        *[(it, "higher") for it in ("val_acc_epoch", "episode_reward", "best_acc", "epoch_f1")],
    ],
)
def test_no_direction_from_what_may_be_steps_to_a_score(metric, direction):
    assert direction_of(metric) == direction


def test_an_encoding_can_be_named(tmp_path):
    (path := tmp_path / "runs.csv").write_bytes(
        FRAME.replace("lion", "лев").to_csv().encode("koi8-r")
    )
    assert ft.compare(path, baseline="adam", encoding="koi8-r").idea == "лев"
    for encoding, message in (("utf-8", "not utf-8"), ("klingon", "not a text encoding")):
        with pytest.raises(ft.InputError, match=message):
            ft.compare(path, encoding=encoding)


def test_oversized_json_is_refused_before_it_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_CELLS", 100)
    monkeypatch.setattr(load, "parse_json", None)
    with pytest.raises(ft.InputError, match="more cells"):
        compare(tmp_path, json.dumps({"adam": list(np.ones(200))}))


def test_a_narrow_terminal_encoding_and_no_system_time_zones(tmp_path):
    rows = FRAME.replace("lion", "Adam-β2").assign(date=pd.Timestamp(0, tz="Europe/Paris"))
    rows.to_parquet(path := tmp_path / "runs.parquet")
    done = subprocess.run(
        [sys.executable, "-m", "fairtrial", "compare", path, "--baseline", "adam"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONTZPATH": ""},
        capture_output=True,
    )
    assert (done.returncode, b"Adam-\\u03b22" in done.stdout) == (0, True)
