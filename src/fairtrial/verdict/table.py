"""The run table: all that is known of the runs in one comparison.

`run`, `diff`, `check`, `compare` and `audit` each fill in what they can see. A rule stays quiet
where the fields that it reads are empty.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from fairtrial.core.prediction import Guard, Prediction
from fairtrial.core.records import Cfg, RunRecord
from fairtrial.core.space import Space
from fairtrial.core.vocabulary import Side
from fairtrial.result.bench_report import Reference, Replication
from fairtrial.result.comparison import ExampleNoise, Finding
from fairtrial.verdict.stats.permutation import Floats

Amount = float | str
"""Text where a table's cell is not a number, such as `large`."""

SelectedBy = Literal["test score", "single score", "best step", "best run"]


@dataclass(frozen=True, kw_only=True)
class Offer:
    """The training lengths or batch sizes that an arm could use, and those that it did."""

    kind: Literal["length", "batch"]
    used: Sequence[Any] = ()
    values: frozenset[Any] | None = None
    """None for a range."""
    least: float = 1
    most: float = math.inf


@dataclass(frozen=True, kw_only=True)
class Hyperparameter:
    """One numeric hyperparameter of a search."""

    name: str
    best: float
    tried: Sequence[float]
    open_ends: Sequence[str] | None = None
    """The ends, `lowest` or `highest`, that the search still had to extend. With None, an end is
    open if the best value is on it."""
    limit: float | None = None
    """The hard limit that the best value sits on."""
    listed: bool = False
    """Its values come from an `ft.choice`."""


class SearchPoint(NamedTuple):
    """One configuration of a search, with its validation and test scores by seed."""

    cfg: Cfg
    scores: Mapping[int, tuple[float, float]]
    draw: int = 0


@dataclass(frozen=True, kw_only=True)
class Search:
    """What an arm tried."""

    passed_over: Cfg | None = None
    """The best configuration, if the arm ran with another."""
    configurations: int = 0
    """With re-draws. This and the next two counts are 0 where unknown, or unequal on purpose."""
    distinct_configurations: int = 0
    seeds: int = 0
    hyperparameters: Sequence[Hyperparameter] = ()
    learning_rates: int | None = None
    """How many were tried; None if the arm has no learning rate."""
    points: Sequence[SearchPoint] = ()
    tuning_seeds: Sequence[int] = ()
    cut_short: bool = False
    """The budget ended it, so the arm may do better than its allowance says."""
    sampled: bool = False
    """Every seed tried the same sample of a larger grid."""
    topped_up: bool = False
    """Its scores include the re-draws that gave it as many configurations as the other arm."""
    has_advantage: bool = False
    """Its scores were picked from more runs, or from a finer grid, than the other arm's."""


class Overlap(NamedTuple):
    """`shared` of the `size` examples of the split `second` are also in `first`."""

    first: str
    second: str
    shared: int
    size: int


@dataclass(frozen=True, kw_only=True)
class DataDescription:
    """The data that the arms share."""

    overlaps: Sequence[Overlap] = ()
    target_copies: Sequence[str] = ()
    """The input columns that give the target away."""
    fixed_test_size: int | None = None
    """The number of test examples, if every seed has the same ones."""
    reached_split: str | None = None
    """A held-out split whose examples the idea's own code can reach."""
    is_written_beside_idea: bool = False


class MatchedRuns(NamedTuple):
    """Each arm's repeats of one seed, with the same values of the hyperparameters they share."""

    baseline: Sequence[RunRecord]
    idea: Sequence[RunRecord]


class Rematch(NamedTuple):
    """The comparison again, on the same seeds, which `winner` must win too."""

    winner: Side
    settings: Cfg | None
    """What a probe of the loser's recipe found. None where the standard recipe took its place."""
    scores: Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True)
class ArmRuns:
    """One arm's runs."""

    # The runs that are compared.
    scores: Floats = field(default_factory=lambda: np.empty(0))
    """One that is not finite is a diverged run."""
    records: Sequence[RunRecord] = ()
    """The same runs in full, where fairtrial trained them."""
    seconds: Sequence[float] = ()
    sizes: Mapping[str, Amount] = field(default_factory=dict)
    costs: Mapping[str, Amount] = field(default_factory=dict)
    """What one run has and takes, each under the name that messages give it."""

    # What it was offered.
    space: Space | None = None
    offers: Mapping[str, Offer] = field(default_factory=dict)
    length_key: str | None = None
    """On a track, the key that sets the length. Otherwise any length's usual name may."""
    accumulate: int = 1
    """The batches in one update."""
    custom_updates: bool = False
    """Its own step or hooks may update the weights."""

    # What it tried and chose.
    search: Search | None = None
    declared_tuned: bool = False
    allowance: float = 0.0
    """What more tuning could still gain it, in the units of the score."""
    cfg: Cfg = field(default_factory=dict)
    """The configuration that it ran with, or a typical one where each seed chose its own."""
    selected_by: Sequence[SelectedBy] = ()
    """The ways in which the scores that judge the arm also chose what is judged."""
    leaked_seeds: int = 0
    """For a report: how many of its scores did so."""

    # Its control runs.
    repeats: Sequence[RunRecord] = ()
    """The arm's earliest run, and then the same run trained again."""
    reseeded: Sequence[RunRecord] = ()
    """One configuration on several seeds."""
    ignored: Sequence[str] = ()
    """The tuned keys whose value made no difference to any score."""
    too_large: Sequence[Cfg] = ()
    """The configurations that ran out of memory."""
    ignores_draw: bool = False
    """It was given re-draws, and they changed nothing."""
    unread: Sequence[str] | None = None
    """The keys of its space that its code never read."""


@dataclass(frozen=True, kw_only=True)
class RunTable:
    arms: Mapping[str, ArmRuns]
    """By role: `baseline`, `idea` and, for `check`, each control arm."""
    seeds: Sequence[Any] | None = ()
    """The name of each pair of scores, or None for unpaired runs."""

    # The design.
    tuning: str | None = None
    """The strategy that tuned the arms, if fairtrial ran them."""
    tuning_caveat: tuple[str, str] | None = None
    """Why the p-value leaves out the luck of tuning, and what to do about it."""
    alpha_share: float = 1.0
    """The share of the error rate that this look at the scores may spend."""
    is_sequential: bool = False
    """The test is Student's, which can decide from three seeds."""
    has_example_scores: bool = False
    """The scores are those of single examples or, with `example_noise`, seeds' means over them."""
    example_noise: ExampleNoise | None = None
    """Where it is None, the arms' records may show it."""
    known_deviation: float | None = None
    """That of a paired difference, where there are too few pairs to show it."""
    can_show_equivalence: bool = True
    one_score: bool = False
    equal_compute: bool = False
    """The lengths differ on purpose, so that the first of each arm's `costs` matches."""
    score_filters: Sequence[str] = ()
    """The --where conditions that chose runs by their scores."""
    advice: str = ""
    """What would help, if the comparison ends undecided."""

    # Controls.
    data: DataDescription = field(default_factory=DataDescription)
    off: Mapping[str, Any] | None = None
    lacks_off_switch: bool = False
    switched_off: Sequence[MatchedRuns] = ()
    switched_on: Sequence[MatchedRuns] = ()
    optional_keys: Collection[str] = ()
    """The recipe's fixed settings, which a model or an optimiser of the user's need not read."""
    is_same_code: bool = False
    """The idea names no change, so identical scores are expected."""
    protected_changes: Sequence[str] = ()
    guards: Sequence[Guard] = ()
    predictions: Sequence[Prediction] = ()
    reference: Reference | None = None
    replication: Replication | None = None
    rematches: Sequence[Rematch] = ()
    unprobed: Side | None = None
    """The loser, if the budget ended before its recipe was probed."""
    unfinished: Sequence[str] = ()
    """The checks of a win that the budget left undone."""
    unexplained: Sequence[str] = ()
    """The ablations and probes that the budget left undone."""

    findings: Sequence[Finding] = ()
    """What a reader found wrong with the files that the runs came from."""

    @property
    def baseline(self) -> ArmRuns:
        return self.arms["baseline"]

    @property
    def idea(self) -> ArmRuns:
        return self.arms["idea"]

    def with_arms(self, **changes: Mapping[str, Any]) -> "RunTable":
        """A copy in which some fields of the arms are replaced, each with its values by role."""
        arms = {
            role: replace(arm, **{name: values[role] for name, values in changes.items()})
            for role, arm in self.arms.items()
        }
        return replace(self, arms=arms)


def cfg_text(cfg: Cfg) -> str:
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in cfg.items()
    )
