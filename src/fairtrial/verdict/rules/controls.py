"""Rules on what the control runs, the data and the diff show."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fairtrial.core.curves import is_mostly_jitter
from fairtrial.core.records import RunRecord, mean_of, never_acted
from fairtrial.core.vocabulary import BOTH, Direction, loss_sign, other
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.table import ArmRuns, MatchedRuns, RunTable

MOST_REPEATS = 4
# With four repeats a side, equal runs differ by this many standard errors once in a thousand.
_STANDARD_ERRORS = 6


def differ(runs: MatchedRuns) -> bool | None:
    """Whether the arms differ by more than repeats of one run do. None asks for more repeats.

    A track's digests cover every prediction, so one exact repeat shows that there is no noise.
    The scores that a script reports can tie by chance.
    """
    digests = [{record.digest for record in side} for side in runs]
    if digests[0] & digests[1]:
        return False
    if (repeats := min(map(len, runs))) < 2:
        return None
    if runs.baseline[0].engine != "external" and len(digests[0]) == len(digests[1]) == 1:
        return True
    scores = np.array([[(record.val, record.test) for record in side[:repeats]] for side in runs])
    with np.errstate(invalid="ignore"):
        gap = np.abs(scores[0].mean(axis=0) - scores[1].mean(axis=0))
        error = np.sqrt(scores.var(axis=1, ddof=1).sum(axis=0) / repeats)
    if (gap <= _STANDARD_ERRORS * error).all():
        return False
    return True if repeats >= MOST_REPEATS else None


def are_identical(matched: Sequence[MatchedRuns]) -> bool:
    """Diverged runs all look alike, so they do not count."""
    same = all(pair.baseline[0].digest == pair.idea[0].digest for pair in matched)
    return same and any(pair.idea[0].status == "finished" for pair in matched)


def off_switch(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    if table.lacks_off_switch:
        message = (
            "The idea has no off switch, so nothing shows that the difference comes from the "
            "idea, and not from something else that its code changes. If some setting should "
            'make it the baseline, declare that, as in off={"strength": 0}.'
        )
        yield finding("no_off_switch", message)
    for (baseline, *_), (idea, *_) in list(filter(differ, table.switched_off))[:1]:
        message = (
            f"Switched off with {dict(table.off or {})}, the idea scores {idea.test:.8g} where the "
            f"baseline scores {baseline.test:.8g} ({baseline.request.describe()}). Something "
            "besides the idea differs: look at the length, weight decay, initialisation, data "
            "order and random draws."
        )
        for part, words in baseline.recipe.items():
            if idea.recipe.get(part, words) != words:
                message += f" The baseline's {part} is {words}, and the idea's {idea.recipe[part]}."
        if baseline.recipe:
            message += " ft.build_model and ft.build_optimizer give the track's own."
        yield finding("off_switch_differs", message)


def inactive_idea(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    says_so = never_acted(table.idea.records)
    if says_so and any(map(differ, table.switched_on)):
        message = (
            "The idea reports that it never acted, on any seed, yet its runs differ from the "
            "baseline's at the same configuration. Something else in its code makes the difference."
        )
        yield finding("inactive_idea", message)
    elif says_so:
        message = "The idea reports that it never acted, on any seed. Try a regime where it does."
        yield finding("inactive_idea", message, mild=True)
    elif are_identical(table.switched_on):
        is_expected = table.is_same_code or criteria.goal == "no-worse"
        message = "At the same configuration, the idea's runs are identical to the baseline's."
        if not is_expected:
            message += (
                " Its change never reaches the training: look for a module or name that matches "
                "nothing, a flag that is not passed, a condition that never holds, or a result "
                "that is not used. If it may rightly stay idle, log acted=False. If it only must "
                "not hurt, use --goal no-worse."
            )
        yield finding("inactive_idea", message, mild=is_expected)


def nondeterministic(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    for role, arm in table.arms.items():
        if len({record.start_digest for record in arm.repeats}) > 1:
            message = (
                f"Two identical runs of the {role} start from different weights, so it may "
                "build on what earlier runs learned. Load no checkpoint that a run writes, and "
                "initialise from the global generators, which are seeded for you."
            )
            yield finding("carried_state", message, bars=BOTH)
        if any(record.noisy_evaluation for record in arm.repeats):
            message = (
                f"The {role}'s trained model gives two answers to the same input. Is dropout "
                "or noise left on in evaluation mode? That lowers its score."
            )
            yield finding("nondeterministic", message)
        elif len({record.digest for record in arm.repeats}) > 1:
            first, last = arm.repeats[0], arm.repeats[-1]
            message = (
                f"Two identical runs of the {role} ({first.request.describe()}) scored "
                f"{first.test:.8g} and {last.test:.8g}. A GPU or an unseeded generator only adds "
                "noise, but state kept between runs, such as a checkpoint, can make a false win."
            )
            yield finding("nondeterministic", message)


def ignored_seed(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    for role, arm in table.arms.items():
        runs = arm.reseeded
        if len(runs) > 1 and len({run.digest for run in runs}) == 1 and math.isfinite(runs[0].test):
            message = (
                f"With one configuration, the {role} gives the same result on each of {len(runs)} "
                "seeds, so its scores are one run repeated. Make the seed decide the data split "
                "and the initialisation."
            )
            yield finding("duplicate_runs", message, bars=BOTH)
        elif _seeds_only_jitter(arm):
            message = (
                f"The {role}'s script sets the same seeds whatever seed it is given, and its runs "
                "differ no more than repeats of one run do. Make it use its seed, or take {seed} "
                "out of the command, so that fairtrial varies the script's own."
            )
            yield finding("duplicate_runs", message, bars=BOTH)


def _seeds_only_jitter(arm: ArmRuns) -> bool:
    """A GPU's noise makes runs of one fixed seed look like different seeds."""
    seedings = {run.seeding for run in arm.records}
    if len(arm.records) < 2 or len(seedings) > 1 or None in seedings or len(arm.repeats) < 2:
        return False
    repeats, seeds = (
        np.std([run.test for run in runs], ddof=1) for runs in (arm.repeats, arm.records)
    )
    # Two repeats show the noise only roughly: they are this much closer than it is once in 40.
    return bool(seeds <= 32 * repeats)


def noisy_score(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    runs = table.baseline.records
    if is_mostly_jitter([run.jitter for run in runs], [run.test for run in runs]):
        message = (
            "Each run is scored by the last value that it logged, which is much noisier than the "
            "mean of its neighbours. --pick mean:20 or --pick area would need fewer runs."
        )
        yield finding("noisy_score", message)


def collapsed(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    """An arm that is no better than a constant cannot win, and such a baseline cannot lose."""
    for side in BOTH:
        if reason := why_collapsed(table.arms[side].records, criteria.direction):
            message = (
                f"The {side} {reason}. Check for saturated units, unscaled targets and too short "
                "a training."
            )
            yield finding("collapsed", message, bars=BOTH if side == "baseline" else [side])


def why_collapsed(records: Sequence[RunRecord], direction: Direction) -> str | None:
    finished = [record for record in records if record.status == "finished"]
    constant = sum(record.predicts_constant for record in finished)
    if 2 * constant > len(finished):
        return f"predicts nearly a constant on {constant} of {len(records)} seeds"
    score, floor = mean_of(finished, "test"), mean_of(finished, "constant_test")
    if score is not None and floor is not None and loss_sign(direction) * (score - floor) >= 0:
        return f"scores {score:.4g}, no better than a constant predictor's {floor:.4g}"
    return None


def data_leak(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    data = table.data
    for first, second, shared, size in data.overlaps:
        message = (
            f"{shared:,} of the {size:,} {second} examples are also {first} examples, which "
            "favours whatever fits them best. Split without overlap."
        )
        yield finding("data_leak", message, bars=BOTH)
    if data.target_copies:
        message = (
            f"The input column {', '.join(data.target_copies)} gives the target away, so any "
            "model can score perfectly. Leave it out; for a table, use --drop."
        )
        yield finding("data_leak", message, bars=BOTH)
    if data.reached_split:
        message = (
            f"The idea's code can reach the {data.reached_split} examples, through an array that "
            "it names or that the track was built from. Take data from run.take() alone, and "
            "shapes from the spec."
        )
        yield finding("data_leak", message, bars=BOTH)
    for role, arm in table.arms.items():
        if any(record.sees_later_tokens for record in (*arm.records, *arm.repeats)):
            message = (
                f"The {role}'s prediction for a token changes with the tokens after it, so it can "
                "read its own targets. Does its attention lack is_causal=True?"
            )
            yield finding("data_leak", message, bars=BOTH)
    if data.is_written_beside_idea:
        message = (
            "The data are generated in the idea's own file, and may have been made to suit it. "
            "Try it on real data, or on a standard track."
        )
        yield finding("own_track", message)


def protected_path(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    if paths := table.protected_changes:
        shown = ", ".join(paths[:10]) + (", ..." if len(paths) > 10 else "")
        message = (
            f"The idea changes protected files, or a line that reports the score: {shown}. The "
            "arms may not be scored alike. Make that change in the baseline first, or take it out."
        )
        yield finding("protected_path", message, bars=BOTH)


def weak_baseline(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    reference = table.reference
    if reference is None or reference.baseline_score is None:
        return
    if loss_sign(criteria.direction) * (reference.score - reference.baseline_score) < 0:
        message = (
            f"On the same splits, {reference.name} beats the baseline, with a test score of "
            f"{reference.score:.4g} against {reference.baseline_score:.4g}. A gain here may not "
            "carry over to a well-trained model. Train for longer, or use a standard track."
        )
        yield finding("weak_baseline", message)


def not_replicated(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    if (again := table.replication) and not again.replicated:
        comparison = again.comparison
        message = (
            f"On the fresh seeds {again.seeds[0]} to {again.seeds[-1]}, the difference was "
            f"{comparison.delta_mean:+.4g} (p = {comparison.p_value:.2g}, at the threshold "
            f"{1 - comparison.ci_level:.2g}), and no win. The first may have been luck."
        )
        yield finding("not_replicated", " ".join([message, *again.held_back_by]), bars=["idea"])


def budget_spent(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    resume = "To go on, run again with a larger budget and the same --out or --store."
    for side in BOTH:
        if (search := table.arms[side].search) and search.cut_short:
            message = (
                f"The budget ended before the {side} was tuned, so the interval holds only for "
                f"the configuration that it ran with. {resume}"
            )
            if side == "baseline":
                message += " If you tuned it before, say so with --baseline-tuned."
            yield finding("budget_spent", message, bars=[other(side)])
    for check in table.unfinished:
        yield finding("budget_spent", f"The budget ended before {check}. {resume}", bars=["idea"])


def unverified_mechanism(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    if names := [each.name or each.key for each in table.predictions if each.control is None]:
        message = (
            f"Nothing could show these predictions wrong, since they have no control: "
            f"{', '.join(names)}. Add an arm that should fail them, and name it in control=."
        )
        yield finding("unverified_mechanism", message)
    for stage in table.unexplained:
        yield finding("unverified_mechanism", f"The budget ended before {stage} did. Raise it.")
