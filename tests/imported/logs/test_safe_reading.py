"""Forms of logs from which a guess would give a wrong verdict."""

import json
import pickle

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

import fairtrial as ft

ARMS, STEPS = {"baseline": 0.0, "idea": 0.25}, range(100, 601, 100)
RUNS = [(arm, seed) for arm in ARMS for seed in range(6)]


def curve(arm, seed):
    """Its best is at step 200, and its last is 1.5 + seed / 64, less the arm's gain."""
    return [(step, 1 + abs(step - 200) / 800 + seed / 64 - ARMS[arm]) for step in STEPS]


def csv(points):
    return "step,val_loss\n" + "".join(f"{step},{loss}\n" for step, loss in points)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def compare(root, **options):
    return ft.compare(root / "baseline", root / "idea", **{"metric": "val_loss"} | options)


def assert_gain(result, baseline=1.5):
    assert result.outcome == "better"
    assert (result.baseline_mean, result.delta_mean) == pytest.approx((baseline + 2.5 / 64, -0.25))


@pytest.mark.parametrize(
    ("status", "wins"), [("crash", False), ("lost node", False), ("discard", True)]
)
def test_only_a_status_that_means_success_counts(status, wins):
    rows = [
        {"arm": "baseline", "seed": seed, "loss": 1 + seed / 99, "status": "keep"}
        for seed in range(8)
    ]
    rows += [
        {"arm": "idea", "seed": seed, "loss": seed / 88, "status": status if seed else "keep"}
        for seed in range(8)
    ]
    assert (ft.compare(rows).outcome == "better") == wins


def test_short_runs_are_never_dropped_into_a_verdict(tmp_path):
    for arm, gain in ARMS.items():
        for task, length, level in (
            ("long", 40, 1 - gain),
            ("a", 4, 9 + 9 * gain),
            ("b", 6, 9 + 9 * gain),
        ):
            rows = (
                f"{seed},{at},{level + (seed + 1) / (at + 9)}"
                for seed in range(6)
                for at in range(length)
            )
            write(tmp_path / arm / f"{task}.csv", "seed,step,val_loss\n" + "\n".join(rows))
    with pytest.raises(ft.InputError, match="--task-column folder"):
        compare(tmp_path)
    assert compare(tmp_path, task_column="folder").idea_wins == 6
    rows = [
        {
            "arm": arm,
            "seed": seed,
            "loss": 1 + seed / 99 - gain,
            "status": "done" if seed < 6 else "killed",
        }
        for arm, gain in ARMS.items()
        for seed in range(12)
    ]
    assert ft.compare(rows).outcome == "inconclusive"
    assert ft.compare(rows, where="seed<7").outcome == "better"


@pytest.mark.parametrize(("last", "closes"), [("600,", True), ("601,", True), ("700,", False)])
def test_a_closing_row_is_no_divergence(tmp_path, last, closes):
    for arm, seed in RUNS:
        write(tmp_path / arm / f"seed_{seed}.csv", csv(curve(arm, seed)) + last * (arm == "idea"))
    result = compare(tmp_path)
    assert (result.outcome == "better") == closes
    assert ("diverged" in [item.code for item in result.findings]) != closes


@pytest.mark.parametrize(
    "name", ["seed_{seed}/lightning_logs/version_{part}/metrics.csv", "seed_{seed}/job-{part}.csv"]
)
@pytest.mark.parametrize("resumes_at", [2, 3])
def test_a_resumed_run_is_one_run(tmp_path, name, resumes_at):
    for arm, seed in RUNS:
        points = curve(arm, seed)
        for part, own in enumerate(
            [points[:3], points[resumes_at:]] if arm == "idea" else [points]
        ):
            write(tmp_path / arm / name.format(seed=seed, part=part), csv(own))
    assert_gain(compare(tmp_path, early_stopping=True))
    assert_gain(compare(tmp_path, pick="best", allow=["selection_leak"]), baseline=1.0)


def test_a_restart_hides_what_tensorboard_purges(tmp_path):
    for arm, seed in RUNS:
        (folder := tmp_path / arm / f"seed_{seed}").mkdir(parents=True)
        for time, points in enumerate([[(700, 9.0)], curve(arm, seed)]):
            events = [Event(wall_time=time, session_log=SessionLog(status=SessionLog.START))]
            for step, loss in points:
                value = Summary.Value(tag="val_loss", simple_value=loss)
                events.append(Event(wall_time=time, step=step, summary=Summary(value=[value])))
            with open(folder / f"events.out.tfevents.{time}", "wb") as file:
                for event in events:
                    RecordWriter(file).write(event.SerializeToString())
    assert_gain(compare(tmp_path))


def test_rows_that_may_be_steps_or_runs_are_asked_about(tmp_path):
    values = np.random.default_rng(0).normal(1, 0.01, 8)
    files = [
        write(tmp_path / f"{arm}.csv", "\n".join(["val_loss", *map(str, values - gain)]))
        for arm, gain in ARMS.items()
    ]
    with pytest.raises(ft.InputError, match="--rows steps"):
        ft.compare(*files)
    assert ft.compare(*files, rows="runs").outcome == "better"
    assert ft.compare(*files, rows="steps").outcome == "inconclusive"


@pytest.mark.parametrize(
    "history",
    [
        lambda points: {"history": [{"step": step, "val_loss": loss} for step, loss in points]},
        lambda points: {"log": {"val_loss": [loss for _, loss in points], "loss": [1] * 99}},
        lambda points: dict(zip(("step", "val_loss"), zip(*points, strict=True), strict=True)),
        lambda points: {"val_loss": points[-1][1], "notes": {"a": [1] * 9, "b": [2] * 99}},
    ],
)
def test_records_that_hold_a_history(tmp_path, history):
    records = [
        {"config": {"method": arm, "seed": seed}, **history(curve(arm, seed))} for arm, seed in RUNS
    ]
    assert_gain(ft.compare(write(tmp_path / "runs.json", json.dumps(records)), metric="val_loss"))


def test_settings_inside_log_lines(tmp_path):
    for at, (arm, seed) in enumerate(RUNS):
        rows = (
            {"args": {"kind": arm, "seed": seed}, "step": step, "val_loss": loss}
            for step, loss in curve(arm, seed)
        )
        write(tmp_path / f"job{at}" / "log.jsonl", "\n".join(map(json.dumps, rows)))
    assert_gain(ft.compare(tmp_path, metric="val_loss", arm_column="args.kind"))


def test_negative_seeds_and_source_code_in_a_log(tmp_path):
    for arm, seed in RUNS:
        lines = (f"{step}/600 val_loss: {loss}" for step, loss in curve(arm, seed))
        text = "\n".join(['print(f"val_loss:{val_loss:.5f}")', *lines])
        write(tmp_path / arm / f"seed_{seed - 3}.log", text)
    assert_gain(result := compare(tmp_path))
    assert result.n_pairs == 6


def test_arrays_are_read_and_never_unpickled(tmp_path):
    for arm, seed in RUNS:
        (tmp_path / arm).mkdir(exist_ok=True)
        np.save(tmp_path / arm / f"seed_{seed}.npy", [loss for _, loss in curve(arm, seed)])
    assert_gain(compare(tmp_path, metric=None, direction="lower"))
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    with pytest.raises(ft.InputError, match="never loaded"):
        ft.compare(tmp_path / "objects.npy")


def test_a_form_that_is_not_read_is_named(tmp_path):
    for arm in ARMS:
        write(tmp_path / arm / "run.pkl", "").write_bytes(pickle.dumps([1.0]))
    with pytest.raises(ft.InputError, match=r"end in \.pkl are not read"):
        compare(tmp_path)


def test_mlflows_folder_is_read_and_left_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    import mlflow

    client = mlflow.MlflowClient((root := tmp_path / "mlruns").as_uri())
    experiment = client.create_experiment("study")
    for arm, seed in [*RUNS, ("idea", 7)]:
        run = client.create_run(experiment).info.run_id
        client.log_param(run, "method", arm)
        client.log_param(run, "seed", seed)
        for step, loss in curve(arm, seed):
            client.log_metric(run, "val_loss", loss, step=step)
        client.set_terminated(run)
    client.delete_run(run)
    (root / ".trash").rmdir()
    before = sorted(root.rglob("*"))
    assert_gain(result := ft.compare(root, metric="val_loss"))
    assert "missing_scores" not in [item.code for item in result.findings]
    assert sorted(root.rglob("*")) == before


def test_a_papers_cells_count_at_their_means(tmp_path):
    rows = (f"| t{task} | {10 + task} ± 2 | {11 + 1.1 * task} ± 3 |" for task in range(7))
    path = write(
        tmp_path / "t.md", "\n".join(["| task | baseline | idea |", "|---|---|---|", *rows])
    )
    assert ft.compare(path, direction="higher").p_value == 2 / 2**7


def test_a_bad_line_of_a_table_is_named(tmp_path):
    lines = [json.dumps({"method": arm, "seed": seed, "val_loss": 1.0}) for arm, seed in RUNS]
    with pytest.raises(ft.InputError, match="line 12"):
        ft.compare(write(tmp_path / "r.jsonl", "\n".join(lines)[:-1] + ",}"), metric="val_loss")


def test_a_sweep_without_seeds_gives_each_arms_best_run():
    rows = [
        {"arm": arm, "lr": lr, "val_loss": 1 + lr - gain, "test_loss": 2 - lr - gain}
        for arm, gain in ARMS.items()
        for lr in (0.1, 0.2, 0.4)
    ]
    result = ft.compare(rows, metric="test_loss", select_on="val_loss")
    assert (result.outcome, result.baseline_mean) == ("inconclusive", 1.9)
