"""One trial's entry in a ledger, from its start to its report."""

import hashlib
import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

from fairtrial.core.vocabulary import BOTH
from fairtrial.experiment.conclusion import idea_name
from fairtrial.experiment.controls import Controls
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.files import PAGE, write_result
from fairtrial.experiment.ledger.folder import read_ledger, update_ledger
from fairtrial.experiment.ledger.revisions import keep_revisions
from fairtrial.experiment.ledger.terms import arms_of, with_task
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.quote import quote
from fairtrial.experiment.runner import Runner
from fairtrial.experiment.stages import gather
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.report.change import change_text
from fairtrial.report.result import Result
from fairtrial.result.bench_report import Replication
from fairtrial.result.ledger import Attempt, Confirmation, Ledger
from fairtrial.training.inputs.states import text_hash
from fairtrial.tuning.screen import STORED_SEEDS, screen
from fairtrial.tuning.strategy import Strategy
from fairtrial.verdict.assess import WINS
from fairtrial.verdict.codes import finding
from fairtrial.verdict.stats.multiplicity import lond_threshold, seeds_for_equal_power
from fairtrial.verdict.table import RunTable


class Entry:
    """Making one records the attempt, so that a trial which is killed still leaves a trace."""

    def __init__(self, setup: Setup, options: CheckedOptions, how_to_run: str) -> None:
        assert options.ledger is not None
        self._folder, self._started = Path(options.ledger), time.monotonic()
        self._digest: str | None = None

        def add(ledger: Ledger) -> Ledger:
            ledger = ledger if options.retest else with_task(ledger, setup)
            terms = ledger.terms
            attempt = Attempt(
                number=len(ledger.attempts) + 1,
                name=idea_name(setup.trial.idea),
                change=describe_change(setup),
                how_to_run=how_to_run,
                started=datetime.now(UTC),
                is_retest=options.retest,
                first_seed=ledger.next_fresh_seed if options.retest else terms.first_seed,
                seeds=terms.seeds if options.retest else STORED_SEEDS,
                arms=arms_of(setup),
            )
            return ledger.model_copy(update={"attempts": [*ledger.attempts, attempt]})

        ledger = update_ledger(self._folder, add)
        self._attempt, self._deviation = ledger.attempts[-1], ledger.deviation
        self._own_deviation: float | None = None
        keep_revisions(setup, self._folder, self._attempt.number)
        criteria = setup.criteria
        if criteria.goal == "no-worse" and criteria.margin:
            # Changes that are each no worse must not add up to more than one margin.
            criteria = replace(criteria, margin=max(criteria.margin - ledger.slide, 1e-9))
        strategy = replace(
            setup.strategy,
            criteria=criteria,
            first_seed=self._attempt.first_seed,
            all_seeds=options.all_seeds or options.retest,
        )
        self.setup = replace(setup, criteria=criteria, strategy=strategy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._end(verdict="It was stopped.")
        elif error is not None:
            cause = str(error).partition("\n")[0]
            self._end(outcome="invalid", next="fix", verdict=f"It failed: {cause}")

    def gather(self, setup: Setup, runner: Runner) -> Evidence:
        """Screen the attempt. Only a survivor gets a trial, on fresh seeds."""
        if self._attempt.is_retest:
            return gather(setup, runner)
        runs = TrialRuns(setup, runner)
        runner.progress.stage("Screening")
        # The same change meets the same seeds, so that submitting it again buys no second chance.
        idea = setup.jobs["idea"]
        change = [arms_of(setup)["idea"], describe_change(replace(setup, change=None))]
        offset = int(text_hash([*change, idea.arm.env]), 16)
        table, survives, self._own_deviation = screen(
            setup.strategy, setup.contest_spaces, runs, offset, self._deviation
        )
        digest = self._digest = scores_digest(table)
        earlier = confirmation_of(read_ledger(self._folder), digest)
        if not (survives or earlier):
            described = replace(Controls(runs).described(table), switched_on=table.switched_on)
            return Evidence(runs=runs, strategy=setup.strategy, table=described)

        ledger = update_ledger(self._folder, lambda current: with_confirmation(current, digest))
        reserved = confirmation_of(ledger, digest)
        assert reserved is not None
        strategy = fresh_strategy(setup.strategy, reserved)
        fresh = replace(setup, strategy=strategy, criteria=strategy.criteria)
        runner.progress.plan(runner.runs + quote(fresh).runs)
        evidence = gather(fresh, runner, runs)
        difference = evidence.judgement.difference
        if difference.error > 0:
            self._own_deviation = difference.error * math.sqrt(len(difference.idea))
        if reserved.won is False:
            message = "This change was tested on fresh seeds before, and did not win there."
            evidence = evidence.with_table(
                findings=[finding("not_replicated", message, bars=["idea"])]
            )
        won = evidence.judgement.outcome in WINS
        update_ledger(self._folder, lambda current: with_outcome(current, digest, won=won))
        replication = Replication(
            seeds=list(evidence.table.seeds or ()),
            comparison=evidence.judgement.comparison,
            replicated=True,
        )
        return evidence.with_table(replication=replication) if won else evidence

    def finish(self, evidence: Evidence, result: Result) -> None:
        report, place = result.bench_report, Path("attempts", str(self._attempt.number))
        write_result(result, self._folder / place)
        notes, comparison, gain = report.protocol_notes, report.comparison, result.gain_pct
        is_tested = not comparison.stopped_early
        self._end(
            outcome=result.outcome,
            next=result.next,
            verdict=result.verdict,
            metric=report.metric,
            gain_pct=gain.value,
            gain_low_pct=gain.low,
            gain_high_pct=gain.high,
            deviation=self._own_deviation,
            baseline_mean=evidence.judgement.difference.baseline_mean,
            p_value=comparison.p_value if is_tested else None,
            threshold=1 - comparison.ci_level if is_tested else None,
            scores_digest=self._digest,
            runs=notes.runs - notes.stored_runs,
            report=(place / PAGE).as_posix(),
        )

    def _end(self, **found: Any) -> None:
        def end(ledger: Ledger) -> Ledger:
            attempts = list(ledger.attempts)
            same = [
                attempt.number
                for attempt in attempts
                if self._digest and attempt.scores_digest == self._digest
            ]
            # A loss that is later allowed to win, by --allow, is a new result and no repeat.
            same = [
                number for number in same if attempts[number - 1].outcome == found.get("outcome")
            ]
            more = {"repeats": min(same, default=None), "seconds": time.monotonic() - self._started}
            attempts[self._attempt.number - 1] = Attempt(**{**dict(self._attempt), **found, **more})
            return ledger.model_copy(update={"attempts": attempts})

        update_ledger(self._folder, end)


def fresh_strategy(strategy: Strategy, reserved: Confirmation) -> Strategy:
    """It tunes on the same seeds as the screen, so that the champion's search is stored."""
    return replace(
        strategy.at_threshold(reserved.threshold),
        seeds=reserved.seeds,
        first_seed=reserved.first_seed,
        tuning_offset=strategy.first_seed,
    )


def describe_change(setup: Setup) -> str:
    """The revisions, the parts and the hyperparameters in which the two arms differ."""
    revisions, space = [change_text(setup.change)] if setup.change else [], setup.spaces["idea"]
    entries = [f"{key}={getattr(space[key], '__name__', space[key])}" for key in setup.changed_keys]
    return ", ".join([*revisions, *setup.changed_parts, *entries]) or "nothing"


def scores_digest(table: RunTable) -> str:
    """The same for two attempts whose arms scored the same, however their code is written."""
    scores = np.array([table.arms[side].scores for side in BOTH], dtype=np.float64)
    return hashlib.blake2b(scores.tobytes(), digest_size=16).hexdigest()


def confirmation_of(ledger: Ledger, digest: str) -> Confirmation | None:
    return next(
        (
            confirmation
            for confirmation in ledger.confirmations
            if confirmation.scores_digest == digest
        ),
        None,
    )


# Only a survivor of the screen is tested on fresh ones, and only those tests use up the error
# rate. That is sound because fresh seeds know nothing of how the change was picked.
def with_confirmation(ledger: Ledger, digest: str) -> Ledger:
    """Reserve seeds and a threshold for a change, unless it has had them before."""
    if confirmation_of(ledger, digest):
        return ledger
    terms, earlier = ledger.terms, ledger.confirmations
    threshold = lond_threshold(
        terms.alpha, len(earlier) + 1, sum(bool(earlier_test.won) for earlier_test in earlier)
    )
    reserved = Confirmation(
        scores_digest=digest,
        threshold=threshold,
        first_seed=ledger.next_fresh_seed,
        seeds=seeds_for_equal_power(terms.seeds, terms.alpha, threshold),
    )
    return ledger.model_copy(update={"confirmations": [*earlier, reserved]})


def with_outcome(ledger: Ledger, digest: str, *, won: bool) -> Ledger:
    """Record how a confirmation ended. Its first outcome stands."""
    settled = [
        confirmation.model_copy(update={"won": won})
        if (confirmation.scores_digest, confirmation.won) == (digest, None)
        else confirmation
        for confirmation in ledger.confirmations
    ]
    return ledger.model_copy(update={"confirmations": settled})
