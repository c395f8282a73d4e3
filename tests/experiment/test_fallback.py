"""A GPU that runs out of memory, played by the CPU."""

from dataclasses import replace

import pytest
import torch
from engine_helpers import TABULAR
from long_trials import scores

import fairtrial as ft
from fairtrial.experiment import plan as setup
from fairtrial.training.batched import check, eligibility, trainer
from fairtrial.training.batched.check import checked_layout
from fairtrial.training.batched.trainer import BatchedTrainer
from fairtrial.training.device_memory import allocation_failure
from fairtrial.training.loop import preflight
from fairtrial.training.loop.trainer import Loop

OUT = "CUDA out of memory. Tried to allocate 2.00 GiB"
TRIAL = ft.Trial(
    track=TABULAR, baseline=ft.Arm(space={"lr": 0.01}), idea=ft.Arm(space={"weight_decay": 0.1})
)


@pytest.fixture
def gpu(monkeypatch):
    """Sets how many of the idea's runs fit. Returns the device and width of each finished unit."""
    monkeypatch.setattr(setup, "resolve_device", lambda given: "cpu" if given == "cpu" else "cuda")
    monkeypatch.setattr(eligibility, "_GPU_WIDTH", 8)
    trained = []

    def with_room_for(runs, error=None):
        def place(job, width):
            if job.device == "cuda" and job.role == "idea" and width > runs:
                raise error or torch.OutOfMemoryError(OUT)
            trained.append((job.role, job.device, width))
            return replace(job, device="cpu")

        def batch(job, requests, layout, *rest):
            return BatchedTrainer(place(job, layout.width), requests, layout, *rest)

        def loop(job, request, **how):
            return Loop(place(job, 1), request, **how)

        monkeypatch.setattr(trainer, "BatchedTrainer", batch)
        monkeypatch.setattr("fairtrial.training.loop.backend.Loop", loop)
        monkeypatch.setattr(
            check, "checked_layout", lambda job, *it: checked_layout(on_cpu(job), *it)
        )
        monkeypatch.setattr(
            preflight, "Loop", lambda job, *it, **how: Loop(on_cpu(job), *it, **how)
        )
        return trained

    return with_room_for


def on_cpu(job):
    return replace(job, device="cpu")


@pytest.mark.parametrize(
    ("room", "engine", "said"),
    [(8, "batched", None), (5, "batched", "at most 4 runs"), (1, "loop", "one at a time")],
)
def test_the_batch_of_runs_shrinks_first(gpu, room, engine, said):
    gpu(room)
    result = ft.run(TRIAL, seeds=2, device="cuda")
    notes = result.bench_report.protocol_notes
    assert (notes.device, {it.engine for it in notes.engines.values()}) == ("cuda", {engine})
    assert said in result.limitations if said else notes.fallback is None


def test_then_both_arms_move_to_the_cpu_whatever_is_stored(gpu, tmp_path):
    trained = gpu(0, RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"))
    result = ft.run(TRIAL, seeds=2, store=tmp_path)
    notes = result.bench_report.protocol_notes
    assert {device for role, device, _ in trained if role == "baseline"} == {"cuda", "cpu"}
    assert (notes.device, notes.stored_runs) == ("cpu", 0)
    assert "every run of every arm trained on the CPU" in result.limitations
    assert scores(result) == scores(ft.run(TRIAL, seeds=2, device="cpu"))


def test_an_explicit_cuda_fails_instead(gpu):
    gpu(0)
    with pytest.raises(ft.InputError, match=r"ran out of memory \(CUDA out of memory\).*cpu"):
        ft.run(TRIAL, seeds=2, device="cuda")


def test_another_error_stays_the_users(gpu):
    gpu(0, RuntimeError("CUDA error: device-side assert triggered"))
    with pytest.raises(ft.UserCodeError, match="device-side assert"):
        ft.run(TRIAL, seeds=2)


def test_a_failure_in_the_rehearsal_falls_back_too(gpu, monkeypatch):
    def loop(job, request, **how):
        if job.device == "cuda":
            raise torch.OutOfMemoryError(OUT)
        return Loop(job, request, **how)

    monkeypatch.setattr(preflight, "Loop", loop)
    assert ft.run(TRIAL, seeds=2).bench_report.protocol_notes.device == "cpu"


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_the_libraries_own_words_are_known(message):
    assert allocation_failure(RuntimeError(message)) == message
    assert allocation_failure(ValueError(message)) is None
