"""One trial's entry in a ledger, from its start to its report."""

import hashlib
import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

from fairtrial.core.errors import InputError
from fairtrial.core.vocabulary import BOTH, loss_sign
from fairtrial.experiment.conclusion import idea_name
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.files import PAGE, write_result
from fairtrial.experiment.ledger.folder import open_ledger, update_ledger
from fairtrial.experiment.ledger.revisions import keep_revisions
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.stages import repeated
from fairtrial.report.change import change_text
from fairtrial.report.result import Result
from fairtrial.result.ledger import Attempt, Confirmation, Ledger, Terms
from fairtrial.verdict.assess import WINS
from fairtrial.verdict.codes import finding
from fairtrial.verdict.stats.multiplicity import lond_threshold, seeds_for_equal_power
from fairtrial.verdict.stats.power import fewest_pairs
from fairtrial.verdict.table import RunTable

DEFAULT_SEEDS = 10


class Entry:
    """Making one records the attempt, so that a trial which is killed still leaves a trace."""

    def __init__(self, setup: Setup, options: CheckedOptions, how_to_run: str) -> None:
        assert options.ledger is not None
        self._folder, self._started = Path(options.ledger), time.monotonic()
        self._digest: str | None = None

        def add(ledger: Ledger) -> Ledger:
            terms = ledger.terms
            attempt = Attempt(
                number=len(ledger.attempts) + 1,
                name=idea_name(setup.trial.idea),
                change=describe_change(setup),
                how_to_run=how_to_run,
                started=datetime.now(UTC),
                is_retest=options.retest,
                first_seed=ledger.next_fresh_seed if options.retest else terms.first_seed,
                seeds=terms.seeds,
            )
            return ledger.model_copy(update={"attempts": [*ledger.attempts, attempt]})

        self._attempt = update_ledger(self._folder, add).attempts[-1]
        keep_revisions(setup, self._folder, self._attempt.number)
        strategy = replace(
            setup.strategy,
            first_seed=self._attempt.first_seed,
            all_seeds=options.all_seeds or options.retest,
        )
        self.setup = replace(setup, strategy=strategy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._end(verdict="It was stopped.")
        elif error is not None:
            cause = str(error).partition("\n")[0]
            self._end(outcome="invalid", next="fix", verdict=f"It failed: {cause}")

    def confirmed(self, evidence: Evidence) -> Evidence:
        """A win stands only if it repeats on fresh seeds, at the ledger's next threshold."""
        digest = self._digest = scores_digest(evidence.table)
        if self._attempt.is_retest or evidence.judgement.outcome not in WINS:
            return evidence
        ledger = update_ledger(self._folder, lambda current: with_confirmation(current, digest))
        reserved = confirmation_of(ledger, digest)
        assert reserved is not None
        if reserved.won is False:
            message = "This change was tested on fresh seeds before, and did not win there."
            return evidence.with_table(findings=[finding("not_replicated", message, bars=["idea"])])
        strategy = evidence.strategy.at_threshold(reserved.threshold)
        strategy = replace(strategy, seeds=reserved.seeds, first_seed=reserved.first_seed)
        runner, spaces = evidence.runs.runner, evidence.setup.contest_spaces
        runner.progress.plan(runner.runs + strategy.quote(spaces, math.inf).typical)
        evidence = repeated(evidence, strategy)
        won = bool(evidence.table.replication and evidence.table.replication.replicated)
        update_ledger(self._folder, lambda current: with_outcome(current, digest, won=won))
        return evidence

    def finish(self, evidence: Evidence, result: Result) -> None:
        report, place = result.bench_report, Path("attempts", str(self._attempt.number))
        write_result(result, self._folder / place)
        notes, fresh = report.protocol_notes, report.replication
        comparison = fresh.comparison if fresh else report.comparison
        gain = -loss_sign(evidence.setup.criteria.direction) * (comparison.delta_mean or 0)
        scale = abs(evidence.judgement.difference.baseline_mean)
        self._end(
            outcome=result.outcome,
            next=result.next,
            verdict=result.verdict,
            metric=report.metric,
            gain_pct=100 * gain / scale if scale else None,
            p_value=comparison.p_value,
            threshold=1 - comparison.ci_level,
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
                attempt for attempt in same if attempts[attempt - 1].outcome == found.get("outcome")
            ]
            more = {"repeats": min(same, default=None), "seconds": time.monotonic() - self._started}
            attempts[self._attempt.number - 1] = Attempt(**{**dict(self._attempt), **found, **more})
            return ledger.model_copy(update={"attempts": attempts})

        update_ledger(self._folder, end)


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


# Only a win on the shared seeds is tested on fresh ones, and only those tests use up the error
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


def on_ledgers_terms(options: CheckedOptions) -> CheckedOptions:
    """The first attempt sets the terms. A later one may repeat them, or leave them out."""
    assert options.ledger is not None
    _refuse_other_designs(options)
    seeds = options.seeds or max(DEFAULT_SEEDS, fewest_pairs(options.alpha))
    asked = Terms(
        alpha=options.alpha,
        tuning=options.tuning or "adaptive",
        seeds=int(seeds),
        first_seed=options.first_seed,
    )
    terms, defaults = open_ledger(Path(options.ledger), asked).terms, CheckedOptions()
    for name, value in terms:
        if getattr(options, name) not in (value, getattr(defaults, name)):
            raise InputError(
                f"Every attempt in the ledger {options.ledger} runs with {name}={value}, so that "
                f"none gets a second chance. Leave out {name}={getattr(options, name)}."
            )
    return replace(options, **dict(terms), store=options.store or options.ledger, confirm=False)


def _refuse_other_designs(options: CheckedOptions) -> None:
    refused = {
        "protocol v1": options.protocol == "v1",
        "a budget": options.budget is not None,
        "automatic seeds": options.seeds == "auto",
        "--fresh": options.fresh,
        "--keep-runs": options.keep_runs,
    }
    if name := next((name for name, is_given in refused.items() if is_given), None):
        raise InputError(
            f"A ledger cannot be used with {name}: it needs one calibrated design for all attempts."
        )
    if not 0 < options.alpha < 0.5:
        raise InputError(f"alpha must lie between 0 and 0.5, got {options.alpha!r}.")
    if isinstance(options.seeds, int) and options.seeds < fewest_pairs(options.alpha):
        raise InputError(f"A ledger needs {fewest_pairs(options.alpha)} seeds or more for a win.")
