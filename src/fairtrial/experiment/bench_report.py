"""From evidence to `bench_report.json`."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np

from fairtrial.core.arm import Output
from fairtrial.core.catalogue import STANDARD_TRACKS, TRACKS
from fairtrial.core.records import RunRecord, mean_logged, mean_of
from fairtrial.core.space import fixed_values, number_in, tuned_keys
from fairtrial.core.vocabulary import BOTH, Direction, Side, loss_sign
from fairtrial.experiment.ablations import judge_ablations
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.plan import STANDARD_RECIPE, Setup
from fairtrial.experiment.quote import quote
from fairtrial.result.bench_report import (
    AblationReport,
    ArmReport,
    BenchReport,
    ControlReport,
    Cost,
    CustomTrack,
    MechanismSignature,
    ProtocolNotes,
    Scores,
    SweepPoint,
)
from fairtrial.result.comparison import Comparison
from fairtrial.training.external.command import takes_seed
from fairtrial.training.external.scores import metric_names
from fairtrial.tuning.budget import Budget
from fairtrial.verdict import v1
from fairtrial.verdict.stats.power import resplit_widening, unseen_failure_rate
from fairtrial.verdict.table import ArmRuns, Search, SearchPoint


def bench_report(evidence: Evidence, *, win: bool) -> BenchReport:
    setup, table, judgement = evidence.setup, evidence.table, evidence.judgement
    custom = _custom_track(setup)
    prefix = "custom_" if custom else ""
    if not custom and setup.protocol == "v1":
        custom = _unknown_to_v1(setup)
    val_metric, metric = _metric_names(setup)
    val_direction, costs = (
        setup.strategy.val_direction,
        {side: _cost(evidence, side) for side in BOTH},
    )
    settings = _printed_settings(evidence)
    return BenchReport(
        track=prefix + setup.track.name if setup.track else "external",
        model=name_of(setup.jobs["baseline"].arm.model or "external"),
        metric=metric,
        metric_direction="lower is better"
        if setup.criteria.direction == "lower"
        else "higher is better",
        validation_metric=None if val_metric == metric else (val_metric, val_direction),
        n_seeds=len(table.idea.scores),
        arms={side: _arm(table.arms[side], val_direction) for side in BOTH},
        comparison=judgement.comparison.model_copy(update={"system_worked": win}),
        findings=judgement.findings,
        mechanism_signature=MechanismSignature(
            predictions=[
                report.model_copy(
                    update={"at": _plain(dict(prediction.at)) if prediction.at else None}
                )
                for report, prediction in zip(
                    evidence.predictions, setup.trial.predictions, strict=False
                )
            ],
            confirmed=bool(evidence.predictions)
            and all(prediction.confirmed for prediction in evidence.predictions),
            **evidence.figures,
        ),
        controls={
            role: ControlReport(best_cfg=_plain(dict(arm.cfg)), **dict(_scores(arm.scores)))
            for role, arm in evidence.controls.items()
        },
        guards=list(judgement.guards),
        ablations=_ablations(evidence),
        replication=table.replication,
        reference=table.reference,
        custom_track=custom,
        track_version=_track_version(setup),
        track_choice=setup.trial.track_choice,
        recipes={
            side: dict(evidence.timed[side].recipe) for side in BOTH if side in evidence.timed
        },
        split_sizes=_split_sizes(setup, setup.strategy.first_seed),
        parameter_counts={
            side: None if cost.parameters is None else round(cost.parameters)
            for side, cost in costs.items()
        },
        cost=costs,
        logged={
            side: {
                **mean_logged(evidence.probed.get(side, ())),
                **{
                    k: v
                    for k, v in mean_logged(table.arms[side].records).items()
                    if k not in settings
                },
            }
            for side in BOTH
        },
        further_metrics={side: _further_metrics(table.arms[side].records) for side in BOTH},
        protocol_notes=_notes(evidence),
    )


def _printed_settings(evidence: Evidence) -> set[str]:
    """The numbers in a command's output that measure nothing: its seed, settings and constants."""
    if evidence.setup.jobs["baseline"].arm.command is None:
        return set()
    runs = [record for side in BOTH for record in evidence.table.arms[side].records]
    values = {
        key: {run.logged[key].last if key in run.logged else None for run in runs}
        for key in runs[0].logged
    }
    constant = {key for key in values if len(values[key]) == 1 and len(runs) > 2}
    return constant | {"seed", *runs[0].cfg, *runs[-1].cfg}


def _metric_names(setup: Setup) -> tuple[str, str]:
    """Of the validation and the test score. Only revisions, and two metrics, get their names."""
    if setup.track:
        return setup.track.metric_name, setup.track.metric_name
    val, test = metric_names(setup.jobs["baseline"].arm.output or Output())
    return (val, test) if setup.change or val != test else ("score", "score")


def name_of(value: object) -> str:
    name = value if isinstance(value, str) else getattr(value, "__name__", "")
    return name if name and name != "<lambda>" else "custom"


def _notes(evidence: Evidence) -> ProtocolNotes:
    runs, setup, table = evidence.runs, evidence.setup, evidence.table
    criteria, seeds = evidence.strategy.criteria, list(table.seeds or ())
    searches = {side: table.arms[side].search or Search() for side in BOTH}
    spaces = {side: table.arms[side].space or {} for side in BOTH}
    if table.tuning == "none":
        spaces = {side: table.arms[side].cfg for side in BOTH}
    strategy = replace(setup.strategy, has_budget=False)
    without_budget = replace(setup, budget=Budget(), strategy=strategy)
    is_cut_short = any(search.cut_short for search in searches.values()) or table.unfinished
    scored = (record for side in BOTH for record in table.arms[side].records)
    sealed = [record.is_sealed for record in scored if record.is_sealed is not None]
    return ProtocolNotes(
        protocol=setup.protocol,
        tuning=table.tuning or "none",
        baseline_tuned=table.baseline.declared_tuned,
        recipe=_recipe_note(setup),
        sealed=min(sealed, default=None),
        mixed_seeds=any(job.arm.command and not takes_seed(job.arm) for job in setup.jobs.values()),
        goal=criteria.goal,
        equal=criteria.equal,
        selection="test" if setup.protocol == "v1" else "validation",
        alpha=criteria.alpha,
        margin=criteria.margin,
        allow=list(criteria.allow),
        paired_seeds=seeds,
        tuning_seeds={side: list(search.tuning_seeds) for side, search in searches.items()},
        trials={
            side: search.configurations or len(search.points) or 1
            for side, search in searches.items()
        },
        tuned={side: tuned_keys(space) for side, space in spaces.items()},
        fixed={side: _plain(fixed_values(space)) for side, space in spaces.items()},
        allowance=evidence.judgement.comparison.allowance,
        one_score=table.one_score,
        runs_needed=max(1, quote(without_budget).runs - runs.count) if is_cut_short else None,
        topped_up=next((side for side in BOTH if searches[side].topped_up), None),
        short_runs=runs.short_count,
        runs=runs.count,
        stored_runs=runs.stored_count,
        kept_runs=runs.kept_count,
        unchecked_runs=runs.unchecked_count,
        engines=runs.engines,
        fallback=evidence.setup.fallback,
        device=evidence.setup.jobs["baseline"].device,
        resplit_ci=_resplit_ci(setup, seeds, evidence.judgement.comparison),
        unseen_failure_rate=unseen_failure_rate(len(seeds)),
    )


def _recipe_note(setup: Setup) -> Literal["shipped", "changed"] | None:
    if STANDARD_RECIPE in setup.jobs:
        return "changed"
    return "shipped" if setup.recipe == "tuned" else None


def _track_version(setup: Setup) -> str | None:
    """A standard track's version, with a hash of the examples that seed 0 validates on."""
    if setup.track is None or setup.recipe is None or setup.track.name not in STANDARD_TRACKS:
        return None
    import torch

    from fairtrial.data.problem import problem_for
    from fairtrial.data.recipe import tuned_recipes
    from fairtrial.training.loop.evaluation import digest_of

    val = problem_for(setup.track, 0).val
    digest = digest_of(val.fetch(torch.arange(len(val))))
    return f"{tuned_recipes()[setup.track.name]['version']}+{digest[:12]}"


def _ablations(evidence: Evidence) -> dict[str, AblationReport]:
    return {
        name: AblationReport(
            overrides=_plain(dict(evidence.setup.trial.ablations[name])),
            best_cfg=_plain(dict(evidence.ablations[name].baseline.cfg)),
            **dict(_scores(evidence.ablations[name].baseline.scores)),
            whole=_scores(evidence.ablations[name].idea.scores),
            **judged._asdict(),
        )
        for name, judged in judge_ablations(evidence).items()
    }


def _split_sizes(setup: Setup, seed: int) -> dict[str, int]:
    if setup.track is None:
        return {}
    from fairtrial.data.problem import problem_for

    problem = problem_for(setup.track, seed)
    splits = {"train": problem.sources["train"], "val": problem.val, "test": problem.test}
    return {name: len(split) for name, split in splits.items()}


def _resplit_ci(
    setup: Setup, seeds: Sequence[int], comparison: Comparison
) -> tuple[float, float] | None:
    delta, interval = comparison.delta_mean, comparison.ci
    if not (setup.track and setup.track.resplits) or delta is None or interval is None:
        return None
    from fairtrial.data.problem import problem_for

    problem = problem_for(setup.track, seeds[0])
    factor = resplit_widening(len(seeds), len(problem.sources["train"]), len(problem.test))
    return delta + factor * (interval[0] - delta), delta + factor * (interval[1] - delta)


def _custom_track(setup: Setup) -> CustomTrack | None:
    if setup.track is None:
        return None
    from fairtrial.builtin.named_tracks import BuiltinTrack

    if isinstance(setup.track, BuiltinTrack) and setup.track.name in TRACKS:
        return None
    module = getattr(setup.track.data, "__module__", None) or "fairtrial"
    is_ours = module.partition(".")[0] in ("fairtrial", "functools")
    file = None if is_ours else getattr(sys.modules.get(module), "__file__", None)
    return CustomTrack(
        name=setup.track.name, file=file and Path(file).name, domain=setup.track.domain
    )


def _unknown_to_v1(setup: Setup) -> CustomTrack | None:
    """A track that is built in here, but was a custom one for the earlier bench."""
    if setup.track is None or setup.track.name in v1.TRACKS:
        return None
    name = setup.track.name
    return CustomTrack(name=name, file=f"{name}.py", domain=setup.track.domain)


def _arm(arm: ArmRuns, val_direction: Direction) -> ArmReport:
    points = arm.search.points if arm.search else ()
    scored = {record.seed: (record.val, record.test) for record in arm.records}
    return ArmReport(
        **dict(_scores(arm.scores)),
        best_cfg=_plain(dict(arm.cfg)),
        per_seed_cfg=[
            _plain({**record.cfg, **({"draw": record.request.draw} if record.request.draw else {})})
            for record in arm.records
        ],
        sweep=_sweep(points or [SearchPoint(arm.cfg, scored)], loss_sign(val_direction)),
    )


def _sweep(points: Sequence[SearchPoint], sign: int) -> list[SweepPoint]:
    """Where seeds ran different points, each seed's scores are first levelled with the first's."""
    losses = [
        {
            seed: sign * val if math.isfinite(val) else math.inf
            for seed, (val, _) in point.scores.items()
        }
        for point in points
    ]
    first, offsets = next(iter(losses[0])), defaultdict(float)
    if any(len(row) != len(losses[0]) for row in losses):
        for seed in {seed for row in losses for seed in row}:
            gaps = (row[seed] - row[first] for row in losses if seed in row and first in row)
            offsets[seed] = median([gap for gap in gaps if math.isfinite(gap)] or [0.0])
        centre = median(offsets.values())
        offsets.update({seed: offset - centre for seed, offset in offsets.items()})
    found = [
        SweepPoint(
            cfg=_plain(dict(point.cfg)),
            mean=_summary(np.mean, test),
            val_median=sign * median(loss - offsets[seed] for seed, loss in row.items()),
            seeds=len(test),
            diverged=int((~np.isfinite(test)).sum()),
            draw=point.draw,
        )
        for point, row in zip(points, losses, strict=True)
        for test in [np.array([test for _, test in point.scores.values()])]
    ]
    return sorted(
        found, key=lambda point: (point.draw, [number_in(v) or 0 for v in point.cfg.values()])
    )


def _cost(evidence: Evidence, side: Side) -> Cost:
    arm = evidence.table.arms[side]
    records, timed = arm.records, evidence.timed.get(side, arm.records[0])
    # The fastest run leaves out warm-up, and other work on the machine.
    seconds, samples = min(arm.seconds, default=None), timed.samples
    return Cost(
        parameters=mean_of(records, "parameters"),
        samples=mean_of(records, "samples"),
        gradient_evaluations=mean_of(records, "gradient_evaluations"),
        seconds=seconds,
        samples_per_second=samples / seconds if samples and seconds else None,
        peak_memory_bytes=timed.peak_memory_bytes,
    )


def _further_metrics(records: Sequence[RunRecord]) -> dict[str, Scores]:
    names = list(records[0].metrics.get("test", ()))[1:]
    return {
        name: _scores(np.array([record.metrics["test"][name] for record in records]))
        for name in names
    }


def _scores(test: np.ndarray) -> Scores:
    return Scores(
        mean=_summary(np.mean, test),
        std=_summary(np.std, test),
        per_seed=test.tolist(),
        n=len(test),
    )


def _summary(statistic: Any, scores: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(statistic(scores))


def _plain(value: Any) -> Any:
    """As JSON: a class or a function in a configuration stands as its name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return getattr(value, "__name__", None) or repr(value)
