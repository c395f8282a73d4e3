"""A new search dimension, tuning strategy or executor is one class and one registration."""

import json
import os
import subprocess
import sys
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import jsonschema
import numpy as np
import pytest
from engine_helpers import SMALL
from synthetic_arms import noise, trial_with_gain

import fairtrial as ft
from fairtrial.core.options import Help
from fairtrial.core.space import Range
from fairtrial.execution import registry
from fairtrial.execution.interface import Executor
from fairtrial.execution.process import WorkerProcess
from fairtrial.experiment.api import run_trials
from fairtrial.experiment.options import CheckedOptions


class Whole(Range):
    """Integers, in steps of one."""

    is_continuous = False

    def moved(self, value, steps):
        return value + steps

    def steps_between(self, start, end):
        return end - start

    def clip(self, value):
        return round(super().clip(value))


def test_a_new_dimension_is_searched_past_its_declared_end(tmp_path):
    def train(cfg, seed):
        assert type(cfg["depth"]) is int
        score = (cfg["depth"] - 9) ** 2 + noise(seed)
        return {"val": score, "test": score + 0.1}

    baseline = ft.Arm(train=train, space={"depth": Whole(0, 4, -9, 100)})
    result = ft.run(
        ft.Trial(baseline=baseline, idea=ft.Arm(), direction="lower"), seeds=6, out=tmp_path
    )
    at_nine = [noise(seed) + 0.1 for seed in range(6)]
    assert result.bench_report.baseline.full.per_seed == pytest.approx(at_nine)
    assert "grid_edge" not in {finding.code for finding in result.findings}


def test_runs_that_differ_in_an_integer_dimension_are_not_batched_together():
    def model(spec, cfg):
        import torch

        width = cfg["width"]
        return torch.nn.Sequential(torch.nn.Linear(10, width), torch.nn.Linear(width, 1))

    baseline = ft.Arm(model=model, space={"lr": 0.01, "width": Whole(2, 4, 2, 4)})
    trial = ft.Trial(track=ft.track("tabular", **SMALL), baseline=baseline, idea=ft.Arm())
    batched, loop = (
        ft.run(trial, seeds=2, engine=engine).bench_report.baseline.full.per_seed
        for engine in ("batched", "loop")
    )
    np.testing.assert_allclose(batched, loop, rtol=1e-4)


STRATEGY = '''
import numpy as np

from fairtrial.core.records import RunRequest
from fairtrial.core.space import centre_of
from fairtrial.tuning.strategy import Quote, Strategy
from fairtrial.verdict.table import ArmRuns, RunTable


class Centres(Strategy):
    """Runs the centre of each space on seven seeds."""

    seeds_at_once = 7

    def first_run(self, space):
        return RunRequest(cfg=centre_of(space), seed=self.first_seed)

    def quote(self, spaces, budget):
        return Quote(14, 14, 7)

    def looks(self, spaces, trainer):
        seeds = range(self.first_seed, self.first_seed + 7)
        arms = {role: self.tune_alone(role, it, seeds, trainer) for role, it in spaces.items()}
        yield RunTable(arms=arms, seeds=seeds, tuning=self.name)

    def tune_alone(self, role, space, seeds, trainer):
        cfg = centre_of(space)
        records = trainer.run([(role, RunRequest(cfg=cfg, seed=seed)) for seed in seeds])
        scores = np.array([record.test for record in records])
        return ArmRuns(scores=scores, records=records, space=space, cfg=cfg)
'''
# In a new process, because the command line and the schema read the names as they are imported.
CALLS = """
from typing import Literal
from fairtrial.core import vocabulary
vocabulary.Tuning = Literal["per-seed", "adaptive", "centres"]

from centres import Centres
from fairtrial.tuning.designs import STRATEGIES
STRATEGIES["centres"] = Centres

import contextlib, io, json, sys
from fairtrial.cli import main

def output_of(call):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main(call.split())
    return printed.getvalue()

print(json.dumps([output_of(call) for call in sys.argv[1:]]))
"""


def test_a_new_strategy_reaches_the_commands_and_the_schema(tmp_path):
    (tmp_path / "centres.py").write_text(STRATEGY)
    (tmp_path / "mine.py").write_text("from synthetic_arms import *\ntrial = trial_with_gain(0.2)")
    paths = os.pathsep.join([str(Path(__file__).parent), str(Path(ft.__file__).parents[1])])
    calls = [
        "run --help",
        "schema",
        "run mine.py --tuning centres --budget 500 --json",
        "check mine.py --tuning centres --seeds 10 --json",
        "calibrate --protocol centres --track smooth --replications 2 --pool 16 --json",
    ]
    done = subprocess.run(
        [sys.executable, "-c", CALLS, *calls],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    usage, *printed = json.loads(done.stdout)
    schema, result, checked, calibration = map(json.loads, printed)
    assert "|centres" in usage
    jsonschema.validate(result, schema)
    notes = result["bench_report"]["protocol_notes"]
    assert (result["outcome"], notes["tuning"]) == ("better", "centres")
    assert len(result["bench_report"]["idea"]["per_seed"]) == 7
    assert checked["trials"][0]["runs"] == notes["runs"]
    assert '"protocol": "centres"' in json.dumps(calibration)


@dataclass(frozen=True, kw_only=True)
class QueueOptions(CheckedOptions):
    queue: Annotated[str | None, Help("Train on this queue.", "NAME")] = None


def test_a_new_executor_trains_every_run_and_gives_the_same_scores(monkeypatch):
    events = []

    class OneAtATime(Executor):
        worker = WorkerProcess(threads=1)

        @classmethod
        def is_chosen(cls, options):
            return options.queue is not None

        @classmethod
        def start(cls, options):
            events.append(options.queue)
            return cls()

        def has_room(self, task, running):
            return not running

        def submit(self, task, shipment):
            events.append("run")
            future = Future()
            future.set_result(self.worker.train(task, shipment))
            return future

        def close(self):
            events.append("closed")
            self.worker.stop()

    monkeypatch.setattr(registry, "EXECUTORS", [OneAtATime, *registry.EXECUTORS])
    (here,) = run_trials([trial_with_gain(0.2)], QueueOptions(seeds=6), "")
    assert events == []
    (there,) = run_trials([trial_with_gain(0.2)], QueueOptions(seeds=6, queue="short"), "")
    assert events == ["short", *["run"] * there.bench_report.protocol_notes.runs, "closed"]
    assert there.bench_report.idea.per_seed == here.bench_report.idea.per_seed
