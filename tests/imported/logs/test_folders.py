"""Folders of runs, as libraries and scripts write them."""

import json
from pathlib import Path

import numpy as np
import pytest

import fairtrial as ft
from fairtrial.cli import main

WRITTEN = Path(__file__).parent / "written"
LUCK = [0.31, 0.12, 0.45, 0.27, 0.08, 0.39]
FINAL = {
    "baseline": [1 + luck for luck in LUCK],
    "idea": [0.4 + luck + seed / 100 for seed, luck in enumerate(LUCK)],
}


@pytest.mark.parametrize(
    ("library", "metric", "log_name"),
    [
        ("lightning", "val_loss", None),
        ("lightning", "test_loss", None),
        ("transformers", "eval_loss", None),
        ("transformers", "eval_loss", "all_results.json"),
        ("tensorboard", "Loss/val", None),
        ("keras", "val_loss", None),
        ("stable_baselines3", "ep_rew_mean", None),
        ("stable_baselines3", "ep_rew_mean", "log.txt"),
        *[("ray_tune", "val_loss", name) for name in (None, "result.json", "events*")],
    ],
)
def test_files_that_libraries_wrote(library, metric, log_name):
    expected = json.loads((WRITTEN / "expected.json").read_text())[library]
    folders = (WRITTEN / library / arm for arm in ("baseline", "idea"))
    result = ft.compare(*folders, metric=metric, direction="lower", log_name=log_name)
    differences = [expected["idea"][seed] - expected["baseline"][seed] for seed in "34"]
    tolerance = 0.06 if log_name == "log.txt" else 1e-5  # which prints three digits
    assert result.per_seed_diffs == pytest.approx(differences, abs=tolerance)
    assert {it.code for it in result.findings} == {"too_few_seeds", "tuning_not_covered"}


def test_a_monitors_episodes_are_one_run():
    arms = [WRITTEN / "stable_baselines3" / arm for arm in ("baseline", "idea")]
    assert ft.compare(*arms, metric="r", direction="higher").n_pairs == 2
    files = [arm / "seed_3/monitor.csv" for arm in arms]
    assert ft.compare(*files, metric="r", direction="higher").n_idea == 1


def table(loss):
    return f"step,train_loss,val_loss\n1,3,\n2,,2.5\n3,2,\n4,,{loss}\n"


def printed(loss):
    return f"val_loss = 0\nstep:2/4 val_loss:2.5\nstep:4/4 val_loss:{loss:.3f}\ndone\n"


def write(root, files):
    """`files(seed, loss)` gives one run's files, by their paths within its arm."""
    for arm, losses in FINAL.items():
        for seed, loss in enumerate(losses):
            for name, text in files(seed, loss).items():
                (path := root / arm / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
    return root / "baseline", root / "idea"


def assert_answer(result, paired=True):
    assert (result.outcome, result.paired, result.n_baseline, result.n_idea) == (
        "better",
        paired,
        6,
        6,
    )
    assert result.delta_mean == pytest.approx(np.mean(FINAL["idea"]) - np.mean(FINAL["baseline"]))
    assert result.p_value == pytest.approx(2 / 64 if paired else 2 / 924)
    assert [it.code for it in result.findings] == ["tuning_not_covered"]


PAIRED = {
    "deep": lambda s, x: {f"a/seed_{s}/logs/version_0/metrics.csv": table(x)},
    "in names": lambda s, x: {f"net-s{s}.log": printed(x), f"net-s{s}.csv": table(x)},
    "two forms": lambda s, x: {f"seed{s}/out.log": printed(x), f"seed{s}/csv/log.csv": table(x)},
    "hydra": lambda s, x: {
        f"{x:.2f}/train.log": printed(x),
        f"{x:.2f}/.hydra/config.yaml": f"trainer:\n  seed: {s}\nname: r{x}\nf: !!python/name:a.b",
    },
    "config by name": lambda s, x: {f"{x:.2f}.log": printed(x), f"{x:.2f}.toml": f"seed = {s}"},
    "seed in log": lambda s, x: {f"{x:.2f}.txt": f"seed: {s}\n" + printed(x)},
    "final only": lambda s, x: {f"seed={s}/results.json": json.dumps({"val_loss": x})},
    "evaluated after": lambda s, x: {
        f"seed{s}/log.csv": table(2.0),
        f"seed{s}/all_results.json": json.dumps({"val_loss": x}),
        f"seed{s}/vocab.json": json.dumps({"val_loss": 7}),
    },
    "summary beside": lambda s, x: {f"seed{s}/log.csv": table(x), "summary.csv": "val_loss\n9\n"},
    "resumed": lambda s, x: {f"seed{s}/log.csv": "step,val_loss\n1,3\n2,2\n3,0\n2,2\n3," + str(x)},
    "ranks": lambda s, x: {f"seed{s}/rank{r}.log": printed(x + r) for r in range(2)},
    "a rank of LoRA": lambda s, x: {f"rank8_seed{s}.log": printed(x)},
    "no steps": lambda s, x: {f"seed{s}.txt": f"val_loss: 3\nval_loss: {x}\n"},
}
UNPAIRED = {
    "hashes": lambda s, x: {f"{hash(x):x}.txt": "seed = 1\n" + printed(x), "notes.txt": "Hello"},
    "words": lambda s, x: {f"{'uvwxyz'[s]}.csv": table(x)},
    "loggers": lambda s, x: {f"r{s}/csv/log.csv": table(x), f"r{s}/text/out.log": printed(x)},
    "versions": lambda s, x: {f"lightning_logs/version_{s}/metrics.csv": table(x)},
}


@pytest.mark.parametrize("name", PAIRED | UNPAIRED)
def test_layouts_of_folders(tmp_path, name):
    folders = write(tmp_path, (PAIRED | UNPAIRED)[name])
    assert_answer(ft.compare(*folders, metric="val_loss"), paired=name in PAIRED)


def test_one_folder_of_arms_or_a_list_of_files(tmp_path):
    write(tmp_path, lambda s, x: {f"seed_{s}/out.log": printed(x)})
    assert_answer(ft.compare(tmp_path))
    assert_answer(ft.compare(*tmp_path.glob("*/*/*"), metric="val_loss"))
    (tmp_path / "idea/latest").symlink_to(tmp_path / "idea/seed_0")
    (tmp_path / "idea/seed_0/loop").symlink_to(tmp_path / "idea")
    assert_answer(ft.compare(tmp_path))


@pytest.mark.parametrize("text", ["step:2/4 val_loss:0.1\n", "Traceback: out of memory\n", ""])
@pytest.mark.parametrize("name", ["{}a7f3c9.txt", "run{}/out.log"])
def test_a_run_that_crashed_is_missing(tmp_path, name, text):
    folders = write(tmp_path, lambda s, x: {name.format(s): printed(x)})
    (folders[1] / name.format(0)).write_text(text)
    result = ft.compare(*folders, metric="val_loss")
    assert result.idea_mean == pytest.approx(np.mean(FINAL["idea"][1:]))
    assert "missing_scores" in {it.code for it in result.findings}


def test_a_whole_arm_that_is_short_of_its_plan_has_no_finished_run(tmp_path):
    folders = write(tmp_path, lambda s, x: {f"seed{s}.log": printed(x)})
    for file in folders[0].iterdir():
        file.write_text(file.read_text().replace("/4", "/40"))
    with pytest.raises(ft.InputError, match=r"no finished run.*--early-stopping"):
        ft.compare(*folders)
    assert_answer(ft.compare(*folders, early_stopping=True))


def test_a_sweep_in_folders(tmp_path):
    def files(seed, loss):
        return {
            f"lr{lr}/seed{seed}/results.json": json.dumps(
                {"val_loss": gap, "test_loss": loss + gap}
            )
            for lr, gap in ((0.001, 0.5), (0.01, 0), (0.1, 0.7))
        }

    folders = write(tmp_path, files)
    with pytest.raises(ft.InputError, match="--select-on"):
        ft.compare(*folders, metric="test_loss")
    assert_answer(ft.compare(*folders, metric="test_loss", select_on="val_loss"))
    edge = ft.compare(*folders, metric="test_loss", select_on="val_loss", where="lr<0.05")
    assert (edge.outcome, edge.findings[0].code) == ("inconclusive", "grid_edge")


def test_tasks_in_paths_or_in_summaries(tmp_path):
    folders = write(
        tmp_path / "a",
        lambda s, x: (
            {f"{it}/seed{s}/log.csv": table(x) for it in "pq"}
            | {f"q/seed{s}/log.csv": table(2 * x)}
        ),
    )
    with pytest.raises(ft.InputError, match="--task-column folder"):
        ft.compare(*folders, metric="val_loss")
    by_path = ft.compare(*folders, metric="val_loss", task_column="folder")
    folders = write(
        tmp_path / "b",
        lambda s, x: {
            f"seed{s}/r.json": json.dumps({"p": {"val_loss": x}, "q": {"val_loss": 2 * x}})
        },
    )
    for result in (by_path, ft.compare(*folders, metric="val_loss")):
        assert [it.baseline_mean for it in result.tasks] == pytest.approx([1.27, 2.54])


def test_what_is_unclear_is_asked(tmp_path):
    folders = write(
        tmp_path, lambda s, x: {f"seed{s}/train.csv": table(x / 9), f"seed{s}/val.csv": table(x)}
    )
    for options, message in (
        ({}, "--metric: train_loss, val_loss"),
        ({"metric": "acc"}, "has 'acc'. The logs have: train_loss, val_loss"),
        ({"metric": "val_loss"}, "disagree.*--log-name"),
    ):
        with pytest.raises(ft.InputError, match=message):
            ft.compare(*folders, **options)
    assert_answer(ft.compare(*folders, metric="val_loss", log_name="val.csv"))


def test_a_log_of_two_splits_is_not_one_curve(tmp_path):
    text = "epoch,split,loss\n1,val,3\n1,train,2\n2,val,{0}\n2,train,0.0{1}\n"
    folders = write(tmp_path, lambda s, x: {f"seed{s}.csv": text.format(x, s)})
    with pytest.raises(ft.InputError, match="--where"):
        ft.compare(*folders)
    assert_answer(ft.compare(*folders, where="split=val"))


def test_the_page_draws_each_run(tmp_path, capsys):
    folders = write(tmp_path, PAIRED["deep"])
    with pytest.raises(SystemExit, match="0"):
        main(["compare", *map(str, folders), "--metric=val_loss", "--json", f"--out={tmp_path}"])
    assert "curves" not in json.loads(capsys.readouterr().out)
    assert (tmp_path / "report.html").read_text().count("<img") > 1
    (axes,) = ft.compare(*folders, metric="val_loss").plot()[1].axes
    assert [line.get_linestyle() for line in axes.lines] == ["-"] * 6 + ["--"] * 6
