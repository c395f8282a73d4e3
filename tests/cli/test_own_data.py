import json
from pathlib import Path

import numpy as np
import pytest

import fairtrial as ft
from fairtrial.cli import main

TRIAL = str(Path(__file__).parents[2] / "examples" / "nadam.py")


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    rows = [
        f"r{row};{int(row**0.6)};{x:.3f};{'big' if x > 0 else 'small'}"
        for row, x in enumerate(rng.normal(size=80))
    ]
    (path := tmp_path / "data.csv").write_text("\n".join(["label;site;x;size", *rows]))
    return str(path)


def call(capfd, *arguments):
    with pytest.raises(SystemExit) as exit:
        main(["run", TRIAL, "--json", *arguments])
    return exit.value.code, json.loads(capfd.readouterr().out)


def test_a_trial_file_runs_on_a_table(capfd, table, tmp_path):
    options = ["--target", "size", "--group-column", "site", "--seeds", "3", "--tuning", "per-seed"]
    status, result = call(capfd, "--data", table, *options, "--out", str(tmp_path / "out"))
    report = result["bench_report"]
    assert (status, report["track"]) == (0, "custom_data.csv")
    assert report["protocol_notes"]["resplit_ci"]
    assert "label (an ID)" in result["limitations"]


def test_data_and_target_need_each_other(capfd, table):
    assert call(capfd, "--target", "size") == (
        2,
        {"error": "--target needs --data FILE.", "next": "fix"},
    )
    assert "label, site, x, size" in call(capfd, "--data", table)[1]["error"]


def test_a_named_loss_sets_the_task(table):
    assert ft.Track.from_csv(table, target="site").metric == "accuracy"
    assert ft.Track.from_csv(table, target="site", loss="mae").metric == "mae"
