"""What the user docs of commit 72c5093 promise a program, less the steps in CHANGELOG.md."""

import inspect
import json
import operator
import os
import re
from pathlib import Path

import pytest
from synthetic_arms import trial_with_gain

import fairtrial as ft
from fairtrial import ideas

EXECUTION = (
    "workers timeout ray ray-cpus ray-gpus ray-wait slurm slurm-jobs slurm-cpus slurm-gpus "
    "slurm-memory slurm-time slurm-option"
)
DESIGN = "seeds protocol tuning all-seeds engine device allow equal-compute"
RUN = (
    f"{DESIGN} {EXECUTION} first-seed budget margin alpha confirm across ledger retest out store "
    "fresh keep-runs trust-store"
)
TRIAL = (
    "track track-option model against data target task group-column time-column drop categorical "
    "sheet"
)
FLAGS = {
    "guide": "help",
    "new": "help",
    "check": f"{TRIAL} {DESIGN} json",
    "run": f"{TRIAL} {RUN} suite json require",
    "diff": f"{RUN} space idea-space off metric test-metric direction file pattern pick protect "
    "input env json require",
    "ledger": f"{EXECUTION} retest json",
    "compare": "baseline idea arm-column seed-column task-column metric direction paired unpaired "
    "where pick reach step-column rows early-stopping select-on study-column task-means log-name "
    "encoding sheet margin alpha allow out json require",
    "audit": "fdr out json require",
    "calibrate": "track protocol seeds budget scenario all-seeds one-score replications pool model "
    "json",
    "list": "json",
    "schema": "json",
    "show": "format json",
    "export": "json",
}
# Each documented name: how many arguments the docs give it by position, and which by keyword.
CALLS = {
    "Trial": (
        0,
        "track baseline idea margin direction controls predictions allow track_choice guards "
        "ablations protect",
    ),
    "Arm": (
        0,
        "model optimizer scheduler loss step hooks clip_grad_norm accumulate precision compile "
        "train command output space off name env cwd ref inputs",
    ),
    "Output": (0, "val test file pattern pick"),
    "Prediction": (1, "at_most at_least control relative_to probe every at over_time over_seeds"),
    "Guard": (1, "direction margin"),
    "Track": (
        0,
        "name domain data loss metric direction metrics model space output_size recipe steps "
        "evaluations collate forward standardize_targets ordered augment tuning resplits notes",
    ),
    "Track.from_arrays": (2, "task"),
    "Track.from_datasets": (2, "val augment"),
    "Track.from_text": (1, ""),
    "Track.from_csv": (1, "target"),
    "Stream": (2, ""),
    "log": (2, "min max"),
    "linear": (2, "min max"),
    "logit": (2, ""),
    "integer": (2, "min max log"),
    "choice": (3, ""),
    "every": (2, ""),
    "track": (1, "n_train"),
    "build_model": (3, ""),
    "train_model": (4, ""),
    "widen_to_match": (1, ""),
    "run": (1, RUN.replace("-", "_")),
    "run_all": (1, RUN.replace("-", "_")),
    "run_suite": (1, ""),
    "compare": (1, "baseline idea metric direction"),
    "audit": (1, "fdr"),
}
GOOD = "trial = trial_with_gain(0.2)"
SCORES = "method,seed,loss\n" + "".join(
    f"{arm},{seed},{base + 0.01 * (seed * step % 5)}\n"
    for arm, base, step in (("baseline", 1.0, 1), ("new", 0.8, 2))
    for seed in range(8)
)


@pytest.mark.parametrize("name", CALLS)
def test_a_documented_call_can_be_made(name):
    count, keywords = CALLS[name]
    signature = inspect.signature(operator.attrgetter(name)(ft))
    signature.bind(*[None] * count, **dict.fromkeys(keywords.split()))


def test_the_ideas_parts_can_be_imported():
    documented = {"AccumulatorMLP", "ClusteredAdapters", "CoupledExperts", "FrozenThresholdAdam"}
    documented |= {"MultilevelGradient", "SharedPrivateCoupling", "relaxation_time"}
    assert all(callable(getattr(ideas, name)) for name in documented)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_documented_flags(call, command):
    offered = re.findall(r"(?m)(?:^  | / )--([\w-]+)", call(command, "--help")[1])
    assert set(FLAGS[command].split()) <= set(offered)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("run good.py --seeds 6 --require better", 0),
        ("run good.py --seeds 6 --require worse", 1),
        ("run good.py --seeds 0", 2),
        ("run missing.py", 2),
        ("run broken.py", 3),
        ("check good.py", 0),
        ("check seedless.py", 2),
        ("compare scores.csv --require better", 0),
        ("compare scores.csv --require worse", 1),
        ("compare scores.csv --metric nothing", 2),
        ("show nowhere", 2),
    ],
)
def test_the_exit_status_and_an_error_from_2_up(call, line, status):
    Path("scores.csv").write_text(SCORES)
    arms = "trial = ft.Trial(baseline=ft.Arm(train={}), idea=ft.Arm(), direction='lower')"
    files = {
        "good": GOOD,
        "broken": arms.format("lambda cfg, seed: 1 / 0"),
        "seedless": arms.format("lambda cfg, seed: surface(cfg, 0)"),
    }
    ended, out, _ = call(*line.split(), "--json", **files)
    assert (ended, "error" in json.loads(out)) == (status, status >= 2)


def key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return {prefix}
    return {prefix}.union(*(key_paths(item, f"{prefix}.{key}") for key, item in value.items()))


@pytest.mark.parametrize(
    ("name", "flags"), [("per_seed", "--seeds 6"), ("adaptive", "--tuning adaptive")]
)
def test_a_released_program_gets_its_outcome_and_every_key_that_it_got(call, name, flags):
    release = Path(__file__).with_name("72c5093")
    status, out, _ = call("run", str(release / "program/win.py"), *flags.split(), "--json")
    now, stored = json.loads(out), json.loads((release / name / "result.json").read_text())
    assert (status, key_paths(stored) - key_paths(now)) == (0, set())
    for key in ("format_version", "outcome", "worked", "system_verdict", "practical_verdict"):
        assert now[key] == stored[key]
    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "bench_report.json").read_text()) == now["bench_report"]
    assert {"result.json", "report.html", "runs.sqlite"} <= set(os.listdir(folder))


def test_compare_and_audit_give_their_documented_keys(call):
    Path("scores.csv").write_text(SCORES)
    compared = (
        "outcome summary findings delta_mean p_value ci mde mde80 paired n_baseline n_idea "
        "baseline_mean idea_mean alpha baseline idea metric direction notes tasks "
        "across_tasks ideas"
    )
    assert set(compared.split()) <= json.loads(call("compare", "scores.csv", "--json")[1]).keys()
    audited = (
        "file error outcome verdict findings comparison gain_pct q_value notes system_verdict "
        "practical_verdict"
    )
    stored = Path(__file__).parent / "72c5093/per_seed/result.json"
    assert set(audited.split()) <= json.loads(call("audit", str(stored), "--json")[1])[0].keys()


def test_run_writes_nothing_and_returns_a_row_for_each_scored_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = ft.run(trial_with_gain(0.2), seeds=6)
    assert (result.outcome, len(result.scored_runs()), os.listdir()) == ("better", 12, [])
    assert isinstance(result, ft.Result)
    with pytest.raises(ft.InputError, match="Did you mean 'seeds'"):
        ft.run(trial_with_gain(0.2), seed=6)


@pytest.mark.parametrize(
    ("name", "rates", "sizes"),
    [
        ("tabular", (0.0015, 0.006), {"epochs": 18, "batch": 128}),
        ("vision", (0.01, 0.04), {"epochs": 8, "batch": 64}),
        ("sequence", (0.01, 0.04), {"epochs": 8, "batch": 64}),
        ("dynamics", (0.01, 0.04), {"epochs": 12, "batch": 64}),
    ],
)
def test_a_track_has_its_documented_defaults(name, rates, sizes):
    space = ft.track(name).default_arm().space
    assert ((space["lr"].low, space["lr"].high), {key: space[key] for key in sizes}) == (
        rates,
        sizes,
    )
