"""`run --suite`, `--track FILE` and `list`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from fake_images import write_images

import fairtrial as ft
from fairtrial.builtin import fashion_mnist
from fairtrial.builtin.named_tracks import default_options
from fairtrial.core.catalogue import MODULES, TRACKS
from fairtrial.core.errors import MissingData
from fairtrial.data.problem import Spec
from fairtrial.experiment import stages

TINY = {"steps": 6, "width": 8, "batch": 32, "n_train": 120, "n_val": 30, "n_test": 30}
FLAGS = [f"--track-option={key}={value}" for key, value in TINY.items()]
# The idea climbs its loss, and cannot be built for text.
UPHILL = """
import torch

def model(spec, cfg):
    assert spec.output_size != 256, "no text, please"
    names = {1: "mlp_tiny", 4: "rnn_small", 10: "cnn_batchnorm"}
    return ft.build_model(names[spec.output_size], spec, cfg)

def uphill(params, cfg):
    return torch.optim.AdamW(params, cfg["lr"], weight_decay=cfg["weight_decay"], maximize=True)

fixed = ft.Arm(space={"lr": 0.05})
trial = ft.Trial(baseline=fixed, idea=ft.Arm(model=model, optimizer=uphill))
"""


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    def download(name):
        raise MissingData("Fashion-MNIST is missing.")

    monkeypatch.setattr(fashion_mnist, "DEBIAN_FOLDER", tmp_path / "absent")
    monkeypatch.setattr(fashion_mnist, "_download", download)


def test_the_suite_corrects_across_the_tracks_that_fit_and_names_the_rest(call, monkeypatch):
    monkeypatch.setattr(stages, "fit_reference", lambda track, seeds: None)
    write_images(Path("images"))
    Path("text").write_text(" ".join(map(str, range(2000))))
    data = ["--track-option=data=images", "--track-option=text=text"]
    command = ["run", "uphill.py", "--suite", "standard", *FLAGS, *data, "--out=out", "--seeds=8"]
    command += ["--tuning=per-seed", "--engine=loop", "--workers=1"]
    status, out, _ = call(*command, "--json", uphill=UPHILL)
    results = json.loads(out)
    reports = [it["bench_report"] for it in results]
    assert (status, [it["track"] for it in reports]) == (0, ["images", "regression", "control"])
    assert {it["comparison"]["p_value"] for it in reports} == {2 / 2**8}
    assert [it["protocol_notes"]["alpha"] for it in reports] == [0.05 / 3, 0.05 / 2, 0.05]
    suite = results[0]["suite"]
    assert suite["verdict"].endswith(
        "uphill beats the baseline on 0 of the 4 standard tracks, is worse on images, regression "
        "and control, and was not run on language."
    )
    assert "no text, please" in suite["skipped"]["language"]
    assert suite["verdict"] in Path("out/report.html").read_text()
    saved = json.loads(Path("out/1-uphill-images/result.json").read_text())
    assert saved | {"learning_curves": {}, "validation_curves": {}, "code_diff": None} == results[0]
    status, out, _ = call(*command, "--require=better")
    assert (status, out.splitlines()[0]) == (1, suite["verdict"])
    assert out.count(" worse ") == 1 + 3


def test_a_missing_data_set_is_skipped_and_said_so():
    trial = ft.Trial(baseline=ft.Arm(space={"lr": 0.01}), idea=ft.Arm(clip_grad_norm=0.01))
    suite = ft.run_suite(
        trial, tracks=["images", "control"], track_options=TINY, seeds=2, tuning="per-seed"
    )
    assert [it.bench_report.track for it in suite.results] == ["control"]
    assert suite.skipped["images"] == "Fashion-MNIST is missing."
    assert suite.verdict.endswith("was not run on language, regression and images.")


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--track=tabular"], 2, "Unknown standard track 'tabular'"),
        (["--track-option=step=3"], 2, "Did you mean 'steps'"),
        (["--track=images", "--track-option=data=typo"], 2, "there is no"),
        (["--data=a.csv"], 2, "no --data"),
        (["a.py"], 2, "one trial"),
        (["--track=control", *FLAGS], 3, "error: The idea arm (seed 0"),
    ],
)
def test_a_suite_that_cannot_run_says_why(call, flags, status, message):
    source = "trial = ft.Trial(idea=ft.Arm(optimizer=lambda params, cfg: 1 / 0))"
    ended, _, err = call("run", "a.py", "--suite=standard", *flags, a=source)
    assert (ended, message in err, Path("runs").exists()) == (status, True, False)


LINE = "ft.Track.from_arrays([[n] for n in range(40)], [n / 2 for n in range(40)], name='line')"


@pytest.mark.parametrize("source", [f"mine = {LINE}", f"track = {LINE}\nother = ft.track('sine')"])
def test_a_file_gives_the_track(call, source):
    idea = "trial = ft.Trial(baseline=ft.Arm(space={'lr': 0.01}), idea=ft.Arm(clip_grad_norm=0.1))"
    out = call("run", "a.py", "--track=task.py", "--seeds=2", "--json", a=idea, task=source)[1]
    report = json.loads(out)["bench_report"]
    assert (report["track"], report["reference"]["score"]) == (
        "custom_line",
        pytest.approx(0, abs=1e-8),
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "task.py does not exist. Give a .py file that defines track"),
        ({"task": "track = 3"}, "defines no track"),
        ({"task": f"a = {LINE}\nb = {LINE}"}, "the tracks a, b"),
    ],
)
def test_a_file_without_one_track_is_refused(call, files, message):
    status, _, err = call("check", "accumulator-mlp", "--track=task.py", **files)
    assert (status, message in err) == (2, True)


def test_the_recorded_figures_describe_todays_tracks(call):
    """If this fails, run benchmarks/track_figures.py."""
    details = json.loads(call("list", "--json")[1])["track_details"]
    assert {name: it["options"] for name, it in details.items()} == {
        name: default_options(name) for name in TRACKS
    }
    standard = [it for it in details.values() if it["tier"] == "standard"]
    assert len(standard) == 4
    for it in standard:
        gain = it["baseline_score"] / it["reference"]["score"] - 1
        assert (gain if it["direction"] == "higher" else -gain) > 0.03


@pytest.mark.parametrize("name", ["tabular", "regression"])
def test_a_recorded_score_is_what_the_baseline_trains_to(call, name):
    recorded = json.loads(call("list", "--json")[1])["track_details"][name]
    scores = [ft.train_model(name, seed=seed).scores["test"] for seed in range(recorded["seeds"])]
    assert sum(scores) / len(scores) == pytest.approx(recorded["baseline_score"], rel=0.02)


@pytest.mark.parametrize("name", MODULES)
def test_the_listed_modules_are_the_models(name):
    spec = Spec(input_shape=(8,) if name == "gpt_tiny" else (1, 8, 8), output_size=4)
    paths = {path for path, _ in ft.build_model(name, spec).named_modules()}
    assert {path.replace(".N.", ".1.") for path in MODULES[name]} <= paths


def test_list_needs_no_torch():
    code = "import sys, fairtrial.cli.describe as it\nit.list_builtins(True)\n"
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
