"""A worker gets PyTorch's process-wide settings, and can read them as the trial's process can."""

import json
import subprocess
import sys

import pytest
from long_trials import NO_COLLECTING

# Each case runs in a fork, since these settings cannot be put back as they were.
SCRIPT = """
import json, multiprocessing, sys, torch, torch._inductor.config
from torch.backends import cuda, cudnn, mkldnn
from fairtrial.training.numerics import apply_torch_settings, torch_settings

def read():
    found = [torch_settings()]
    for flag in ("torch.get_float32_matmul_precision()", "cuda.matmul.allow_tf32",
                 "cudnn.allow_tf32", "bool(cudnn.flags(enabled=False).__enter__())"):
        try:
            found.append(eval(flag))
        except RuntimeError:
            found.append("raises")
    return found

def in_trial(line):
    exec(line)
    return read()

def in_worker(settings):
    apply_torch_settings(settings)
    return read()

with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    here = pool.map(in_trial, sys.argv[1:], 1)
    print(json.dumps([here, pool.map(in_worker, [it[0] for it in here], 1)]))
"""
LINES = [
    "torch.set_float32_matmul_precision('high'); cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
    "cuda.matmul.allow_tf32 = True; cudnn.allow_tf32 = True",
    "cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'ieee'",
    "torch.set_default_dtype(torch.float64); torch.use_deterministic_algorithms(True)",
    "pass",
]


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_worker_reads_the_tf32_flags_as_the_trial_does():
    here, there = json.loads(
        subprocess.check_output([sys.executable, "-c", NO_COLLECTING + SCRIPT, *LINES])
    )
    assert here[0][1:] == ["high", True, False, False]
    assert there == here
