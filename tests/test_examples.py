"""The examples run, at a tiny size."""

import runpy
import string
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
import transformers
from engine_helpers import TINY_LANGUAGE, runs_soundly
from nbclient import NotebookClient

import fairtrial as ft

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name", ["nadam", "sam", "schedule_free", "muon", "script/trial"])
def test_an_example_runs(name):
    trial = runpy.run_path(str(EXAMPLES / f"{name}.py"))["trial"]
    assert runs_soundly(trial, tuning="adaptive" if trial.track is None else None)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("language/*.py")), ids=lambda path: path.stem)
def test_a_change_to_the_gpt_acts_and_has_a_true_off_switch(path):
    idea, track = runpy.run_path(str(path))["idea"], ft.track("language", **TINY_LANGUAGE)
    baseline, off, on = (
        ft.train_model(track, arm, cfg).scores
        for arm, cfg in ((None, {}), (idea, idea.off), (idea, {}))
    )
    assert baseline == off != on


def test_the_demos_real_gain_wins(monkeypatch):
    monkeypatch.setattr("fairtrial.experiment.stages.fit_reference", lambda track, seeds: None)
    silu, _ = runpy.run_path(str(EXAMPLES / "demo.py"))["IDEAS"]
    assert ft.run(ft.Trial(track="regression", idea=silu), workers=1).outcome == "better"


def untuned(trial, steps):
    space = {**trial.track.space, "lr": 0.01}
    return replace(trial, track=replace(trial.track, steps=steps, evaluations=1, space=space))


def test_dora_switched_off_is_lora(tmp_path, monkeypatch):
    letters = [*string.ascii_lowercase, *(f"##{it}" for it in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(
        tmp_path
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained(tmp_path)
    monkeypatch.setenv("ENCODER", str(tmp_path))
    result = ft.run(untuned(runpy.run_path(str(EXAMPLES / "finetune.py"))["trial"], 3), seeds=2)
    assert result.outcome != "invalid"
    assert result.bench_report.further_metrics["idea"].keys() == {"f1", "ece"}


def test_a_graph_network_learns_to_count_edges_by_summing():
    trial = untuned(runpy.run_path(str(EXAMPLES / "graphs.py"))["trial"], 60)
    report = ft.run(trial, seeds=2).bench_report
    assert report.idea.mean < report.baseline.full.mean / 2


def test_the_large_dataset_is_read_a_batch_at_a_time():
    example = runpy.run_path(str(EXAMPLES / "large_dataset.py"))
    assert example["track"].data(0)[0].dataset.indices == range(300)  # no tensor of images
    _, scores = ft.train_model(example["track"], example["trial"].idea)
    assert scores["test"] > 0.7


def test_the_notebook_runs_and_its_result_draws_itself():
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, shutdown_kernel="immediate").execute()
    result, frame = (cell.outputs[-1]["data"] for cell in notebook.cells[1:])
    assert "GELU on tabular" in result["text/html"]
    assert result["text/plain"].startswith("Result(outcome=")
    assert "baseline" in frame["text/plain"]
