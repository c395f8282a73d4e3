"""Scripts as people write them: with a fixed seed, helpers, long logs and secrets."""

import sys

import numpy as np
import psutil
import pytest
import yaml
from long_trials import NO_COLLECTING, wait_for
from synthetic_arms import codes

import fairtrial as ft
from fairtrial.core.curves import averaged, jitter
from fairtrial.core.records import RunRequest
from fairtrial.core.secrets import masked
from fairtrial.training.backend import Job
from fairtrial.training.registry import make_backend


def arm(code, *arguments, **parts):
    parts = {"output": ft.Output(val="val_loss"), **parts}
    return ft.Arm(command=[sys.executable, "-c", code, *arguments], **parts)


def record(arm, seed=1, **cfg):
    backend = make_backend(Job(role="idea", arm=arm, track=None, direction="lower"))
    return backend.train([RunRequest(cfg=cfg, seed=seed)])[0]


DRAWS = {
    "random": "import random; random.seed(42); x = random.random()",
    "its own generator": "from random import Random; x = Random(42).random()",
    "never seeded": "import random; x = random.random()",
    "numpy": "import numpy as np; np.random.seed(42); x = np.random.rand()",
    "default_rng": "import numpy as np; x = np.random.default_rng(seed=42).random()",
    "torch": NO_COLLECTING + "import torch; torch.manual_seed(42); x = torch.rand(()).item()",
}


@pytest.mark.parametrize("name", DRAWS)
def test_without_a_placeholder_the_runs_seed_is_mixed_into_the_scripts(name):
    script = arm(DRAWS[name] + "; print('val_loss:', x)")
    first, again, other = (record(script, seed).val for seed in (1, 1, 2))
    assert first == again != other


def test_with_a_placeholder_the_scripts_seeds_stay_as_they_are():
    script = arm(DRAWS["numpy"] + "; print('val_loss:', x)", "{seed}")
    assert record(script).val == np.random.RandomState(42).rand()


def test_a_command_that_cannot_be_seeded_needs_the_placeholder():
    with pytest.raises(ft.InputError, match=r"has no \{seed\}"):
        record(ft.Arm(command=["sh", "-c", "echo val: 1"], output=ft.Output(pattern=r"(\d)")))


JITTERY = """
import os, random, sys
random.seed({seed})
jitter = int.from_bytes(os.urandom(2), "big") / 2**16 / 1e4
print("val_loss:", random.gauss(1, 0.01) - float(sys.argv[2]) + jitter)
"""


@pytest.mark.parametrize(
    ("seed", "outcome"), [("int(sys.argv[1])", "better"), ("7", "inconclusive")]
)
def test_noise_does_not_hide_that_a_script_ignores_its_seed(seed, outcome):
    baseline = arm(JITTERY.replace("{seed}", seed), "{seed}", "{gain}", space={"gain": 0})
    result = ft.run(ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 0.1})), seeds=6)
    assert (result.outcome, "duplicate_runs" in codes(result)) == (outcome, outcome != "better")


def test_a_run_ends_with_its_script_and_leaves_no_process():
    code = "import subprocess as s; print('val_loss:', s.Popen(['sleep', '600']).pid)"
    helper = int(record(arm(code, "{seed}")).val)

    def has_ended():
        return not psutil.pid_exists(helper) or psutil.Process(helper).status() == "zombie"

    wait_for(has_ended)


def test_the_scores_in_the_middle_of_a_long_output_are_read():
    code = (
        "for step in range(30_000):\n"
        "    print('step:', step, 'train_loss: 0.5, and some words to make the line longer')\n"
        "    if step % 10_000 == 5000: print('val_loss:', abs(step - 15_000) + 1)"
    )
    found = record(arm(code, "{seed}", output=ft.Output(val="val_loss", pick="best")))
    assert (found.val, found.history) == (1, ((5000, 10_001), (15_000, 1), (25_000, 10_001)))


@pytest.mark.parametrize("value", [1e-05, 2.5e-07, 1e22, 0.001, 3])
def test_numbers_reach_a_command_as_yaml_reads_them(tmp_path, value):
    code = "import sys; open(sys.argv[3], 'w').write(sys.argv[2]); print('val_loss: 1')"
    record(arm(code, "{seed}", "{lr}", tmp_path / "given"), lr=value)
    assert yaml.safe_load((tmp_path / "given").read_text()) == value


def test_a_script_that_fixes_its_port_gets_a_free_one():
    code = (
        "import os; os.environ['MASTER_PORT'] = '1'; print('val_loss:', os.getenv('MASTER_PORT'))"
    )
    assert record(arm(code, "{seed}")).val > 1024


def test_averages_of_a_curve():
    steps, scores = [0, 1, 3, 10], [4.0, 2.0, 3.0, 1.0]
    assert averaged("mean:2", steps, scores) == 2
    assert averaged("mean:9", steps, scores) == 2.5
    assert averaged("area", steps, scores) == pytest.approx(np.trapezoid(scores, steps) / 10)


@pytest.mark.parametrize(("slope", "expected"), [(0.0, 0.1), (0.5, 0.0)])
def test_a_scores_noise_counts_only_where_it_hides_the_progress(slope, expected):
    curves = np.random.default_rng(0).normal(slope * np.arange(20), 0.1, (2000, 20))
    variance = np.mean([jitter(scores.tolist()) ** 2 for scores in curves])
    assert variance == pytest.approx(expected**2, rel=0.05)


EPISODES = """
import random, sys
rng = random.Random(repr(sys.argv[1:]))
for episode in range(60):
    print("step:", 50 * episode, "val_loss:", rng.gauss(100 - int(sys.argv[2]), 20))
"""


@pytest.mark.parametrize(("pick", "outcome"), [("last", "inconclusive"), ("mean:50", "better")])
def test_a_noisy_last_value_is_named_and_can_be_averaged(pick, outcome):
    output = ft.Output(val="val_loss", pick=pick)
    baseline = arm(EPISODES, "{seed}", "{gain}", space={"gain": 0}, output=output)
    result = ft.run(ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 10})), seeds=6)
    assert (result.outcome, "noisy_score" in codes(result)) == (outcome, pick == "last")
    assert result.validation_curves["idea"].steps[-1] == 2950


@pytest.mark.parametrize(
    "arguments",
    [
        "--env ANY=s3cret",
        "--env=ANY=s3cret",
        "--api-key s3cret",
        "--hf_token=s3cret",
        "logger.wandb.api_key=s3cret",
        "--url https://me:s3cret@example.org/data",
        "--url=https://example.org/data?token=s3cret&a=1",
        "--header Bearer-s3cret-exported",
    ],
)
def test_credentials_are_masked(arguments, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "s3cret-exported")
    assert "s3cret" not in " ".join(masked(arguments.split()))


def test_ordinary_arguments_are_not():
    arguments = [
        "--max-tokens",
        "512",
        "--tokenizer=gpt2",
        "lr={lr}",
        "--author",
        "me",
        "--out",
        "https://a.org/b",
    ]
    assert masked(arguments) == arguments


def test_a_failed_command_is_quoted_without_its_credentials():
    with pytest.raises(ft.UserCodeError) as raised:
        record(arm("1 / 0", "{seed}", "--api-key", "s3cret"))
    assert "s3cret" not in str(raised.value)
