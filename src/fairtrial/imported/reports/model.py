"""The contents of a report, in any layout that benches write. A missing field is None."""

import math
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, PlainValidator, ValidationError, model_validator

from fairtrial.core.errors import InputError
from fairtrial.core.param_names import words
from fairtrial.core.vocabulary import BOTH, Direction, ProtocolName, Severity, Side
from fairtrial.data.readers.json_text import Numeral
from fairtrial.imported.reports.fields import Field, Stated
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import CODES

T = TypeVar("T")

_LOWER = frozenset(["lower", "smaller", "min", "minimize", "minimise"])
_HIGHER = frozenset(["higher", "larger", "greater", "max", "maximize", "maximise"])
_ABSENT = Field("", None)


def _value(stated: Stated[T] | None) -> T | None:
    return None if stated is None else stated.value


Cfg = Annotated[dict[str, float | str], PlainValidator(Field.cfg)]
Text = Annotated[str | None, PlainValidator(Field.text)]
Labels = Annotated[list[str], PlainValidator(Field.labels)]
Float = Annotated[float | None, PlainValidator(Field.plain)]
Int = Annotated[int | None, PlainValidator(lambda field: _value(field.count()))]
Word = Annotated[str | None, PlainValidator(lambda field: _value(field.word()))]
Flag = Annotated[bool, PlainValidator(lambda field: bool(_value(field.flag())))]
StatedNumber = Annotated[Stated[float] | None, PlainValidator(Field.number)]
StatedPercent = Annotated[Stated[float] | None, PlainValidator(Field.percentage)]
StatedNumbers = Annotated[Stated[list[float | None]] | None, PlainValidator(Field.numbers)]
StatedCount = Annotated[Stated[int] | None, PlainValidator(Field.count)]
StatedFlag = Annotated[Stated[bool] | None, PlainValidator(Field.flag)]
StatedWord = Annotated[Stated[str] | None, PlainValidator(Field.word)]


class _Section(BaseModel, frozen=True, defer_build=True):
    """A part of a report, validated from a `Field`. An attribute reads the key of its own name."""

    @classmethod
    def locate(cls, field: Field) -> dict[str, Any]:
        """The inputs of the attributes that are found elsewhere, or derived."""
        return {}

    @model_validator(mode="before")
    @classmethod
    def _inputs(cls, field: Field | dict[str, Any]) -> dict[str, Any]:
        if isinstance(field, dict):
            return field
        inputs = cls.locate(field)
        return inputs | {name: field[name] for name in cls.model_fields if name not in inputs}


class Point(_Section, frozen=True):
    """One configuration of a sweep. `cfg` is empty where only the means are listed."""

    cfg: Cfg
    mean: StatedNumber
    val_median: Float
    redraw: bool

    @classmethod
    def locate(cls, field: Field) -> dict[str, Any]:
        point = field.only(dict)
        # Some benches write the learning rate beside the mean.
        beside = {key: point[key].value for key in ("lr", "learning_rate") if point[key]}
        return {
            "cfg": point["cfg"] or Field(point.path, beside),
            "mean": point["mean"] if point else field,
            "val_median": point["val_median"],
            "redraw": bool(point["draw"].plain()),
        }


class ArmReport(_Section, frozen=True):
    """One arm's scores, search and costs."""

    scores: Stated[list[float | None]] | None
    """NaN is a diverged run, and None a missing one."""
    mean: StatedNumber
    std: StatedNumber
    n: StatedCount
    best_cfg: Cfg
    per_seed_cfg: list[Cfg]
    sweep: list[Point]
    parameters: Int
    costs: dict[str, Float]


class Statistics(_Section, frozen=True):
    """The report's own `comparison`."""

    delta_mean: StatedNumber
    idea_wins: StatedCount
    n_pairs: StatedCount
    per_seed_diffs: StatedNumbers
    p_value: StatedNumber
    p_exact: Flag
    ci: StatedNumbers
    mde: StatedNumber
    mde80: StatedNumber
    mde_rel_pct: StatedPercent
    verdict: StatedWord
    system_worked: StatedFlag
    stopped_early: Flag
    ci_method: Text
    allowance: dict[Side, Float]
    alpha_share: Float
    example_noise: dict[str, Float]

    @classmethod
    def locate(cls, field: Field) -> dict[str, Any]:
        parts = {
            name: {key: field[name].only(dict)[key] for key in keys}
            for name, keys in (("allowance", BOTH), ("example_noise", ("error", "groups")))
        }
        # An interval from an unknown method cannot be recomputed.
        if field["ci_method"].value in ("permutation", "t", "sequential"):
            return parts
        return {**parts, "ci": _ABSENT, "ci_method": _ABSENT}


class Prediction(_Section, frozen=True):
    """One prediction of a claimed mechanism. Prose in place of a number counts as missing."""

    threshold: Float
    bound: Text
    observed: Float
    has_control: bool
    control_value: Float
    confirmed: StatedFlag

    @classmethod
    def locate(cls, field: Field) -> dict[str, Any]:
        return {
            **{key: field[key].only(Numeral) for key in ("threshold", "observed", "control_value")},
            "bound": field["bound"].only(str),
            "has_control": bool(field["control"].value),
        }


class Mechanism(_Section, frozen=True):
    """The report's `mechanism_signature`, which may be prose."""

    claimed: bool
    confirmed: StatedFlag
    predictions: list[Prediction]

    @classmethod
    def locate(cls, field: Field) -> dict[str, Any]:
        signature = field.only(dict)
        confirmed, entries = signature["confirmed"], signature["predictions"].only(list).items()
        content = [item for key, item in signature.members().items() if key.lower() != "confirmed"]
        return {
            "claimed": _value(confirmed.flag()) or any(content if signature else [field.value]),
            "confirmed": confirmed,
            "predictions": [entry.only(dict) for entry in entries or [signature]],
        }


class Notes(_Section, frozen=True):
    """The `protocol_notes` of a fairtrial result."""

    protocol: Annotated[str, PlainValidator(lambda field: _value(field.word()))]
    tuning: Word
    selection: Word
    alpha: Float
    margin: Float
    allow: Labels
    tuning_seeds: dict[Side, Labels]
    trials: dict[Side, Int]
    only_better: Flag
    baseline_tuned: Flag
    goal: Text
    equal: Text

    @classmethod
    def locate(cls, field: Field) -> dict[str, Any]:
        return {key: {arm: field[key][arm] for arm in BOTH} for key in ("tuning_seeds", "trials")}


class Report(_Section, frozen=True):
    """A whole result, or a bare `bench_report`."""

    metric: Text
    direction: Direction
    n_seeds: StatedCount
    seeds: Stated[list[str]] | None
    arms: dict[Side, ArmReport]
    statistics: Statistics
    mechanism: Mechanism
    notes: Notes | None
    """None for a report from another bench."""
    findings: list[Finding]
    replicated: bool | None
    outcome: StatedWord
    worked: StatedFlag
    system_verdict: StatedWord
    practical_verdict: StatedWord
    mechanism_ok: StatedFlag

    @property
    def is_fair(self) -> bool:
        return self.notes is not None and self.notes.protocol == "fair"

    @classmethod
    def locate(cls, field: Field) -> dict[str, Any]:
        bench = Field("", field["bench_report"].members()) if field["bench_report"] else field
        if _value(bench["bench_version"].count()) not in (None, 1):
            raise bench["bench_version"].error("1")
        notes = bench["protocol_notes"].only(dict)
        seeds = notes["paired_seeds"].only(list)
        ours = _value(notes["protocol"].only(str).word()) in get_args(ProtocolName)
        return {
            "metric": bench["metric"].only(str),
            "direction": _direction(bench["metric_direction"]),
            "n_seeds": bench["n_seeds"],
            "seeds": Stated(seeds.path, seeds.labels()) if seeds else None,
            "arms": {side: _arm(bench, side, null_is_diverged=ours) for side in BOTH},
            "statistics": bench["comparison"],
            "mechanism": bench["mechanism_signature"],
            "notes": notes if ours else None,
            "findings": _findings(field["findings"], bench["findings"]),
            "replicated": _value(bench["replication"].only(dict)["replicated"].flag()),
            # In a report from another bench, these are only its author's opinion.
            **({} if ours else {"outcome": _ABSENT, "worked": _ABSENT}),
        }


def parse_report(document: dict[str, Any]) -> Report:
    """Validate a report's JSON. An `InputError` names the first field that is wrong."""
    try:
        return Report.model_validate(Field("", document))
    except ValidationError as error:
        raise InputError(str(error.errors()[0]["ctx"]["error"])) from None


def _direction(field: Field) -> Direction:
    said = set(words(field.text() or "")) - {"is", "the", "better"}
    if len(said) != 1 or not said <= _LOWER | _HIGHER:
        raise field.error("'lower is better' or 'higher is better'")
    return "lower" if said <= _LOWER else "higher"


def _arm(bench: Field, side: Side, *, null_is_diverged: bool) -> dict[str, Any]:
    """The inputs of an `ArmReport`, some of which lie outside the arm's own object."""
    arm, cost = bench[side], bench["cost"].only(dict)[side].only(dict)
    if not arm.members():
        raise arm.error("an object with the arm's scores")
    keys = ("per_seed", "mean", "std", "n")
    summary = {key: arm["full"][key] or arm[f"full_{key}"] or arm[key] for key in keys}
    scores = summary.pop("per_seed").numbers()
    if scores and null_is_diverged:
        scores = scores._replace(value=[math.nan if one is None else one for one in scores.value])
    sweep = arm["sweep"] or arm["settings"] or bench[f"{side}_sweep"] or arm["sweep_means"]
    return {
        **summary,
        "scores": scores,
        "best_cfg": arm["best_cfg"],
        "per_seed_cfg": arm["per_seed_cfg"].items(),
        "sweep": sweep.items(),
        "parameters": bench["parameter_counts"][side] or cost["parameters"],
        "costs": {key: cost[key] for key in ("samples", "gradient_evaluations")},
    }


def _findings(*lists: Field) -> list[Finding]:
    """Merge the two lists in which a result stores its findings."""
    items = [item.only(dict) for field in lists for item in field.only(list).items()]
    found = [_finding(item) for item in items if item["code"]]
    return list({(f.code, f.severity, f.message, *f.bars): f for f in found}.values())


def _finding(field: Field) -> Finding:
    code = _value(field["code"].word()) or ""
    severity: Any = _value(field["severity"].word()) or (
        CODES[code].severity if code in CODES else None
    )
    if severity not in get_args(Severity):
        raise field["severity"].error("invalid, blocks or warning")
    named = [label.lower() for label in field["bars"].labels()]
    bars = [side for side in BOTH if side in named] or list(BOTH)
    return Finding(
        code=code,
        severity=severity,
        message=field["message"].text() or "",
        bars=bars if severity == "blocks" else [],
    )
