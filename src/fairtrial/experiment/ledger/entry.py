"""One trial's entry in a ledger, from its start to its report."""

import math
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from fairtrial.core.vocabulary import loss_sign
from fairtrial.experiment.conclusion import idea_name
from fairtrial.experiment.confirm import repeated
from fairtrial.experiment.evidence import Evidence
from fairtrial.experiment.files import PAGE, write_result
from fairtrial.experiment.ledger import confirmations
from fairtrial.experiment.ledger.folder import update_ledger
from fairtrial.experiment.ledger.revisions import keep_revisions
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import Setup
from fairtrial.report.change import change_text
from fairtrial.result.ledger import Attempt, Ledger
from fairtrial.result.result import Result
from fairtrial.verdict.assess import WINS
from fairtrial.verdict.codes import finding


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
        digest = self._digest = confirmations.scores_digest(evidence.table)
        if self._attempt.is_retest or evidence.judgement.outcome not in WINS:
            return evidence
        ledger = update_ledger(self._folder, lambda it: confirmations.with_confirmation(it, digest))
        reserved = confirmations.confirmation_of(ledger, digest)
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
        update_ledger(self._folder, lambda it: confirmations.with_outcome(it, digest, won=won))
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
                it.number for it in attempts if self._digest and it.scores_digest == self._digest
            ]
            # A loss that is later allowed to win, by --allow, is a new result and no repeat.
            same = [it for it in same if attempts[it - 1].outcome == found.get("outcome")]
            more = {"repeats": min(same, default=None), "seconds": time.monotonic() - self._started}
            attempts[self._attempt.number - 1] = Attempt(**{**dict(self._attempt), **found, **more})
            return ledger.model_copy(update={"attempts": attempts})

        update_ledger(self._folder, end)


def describe_change(setup: Setup) -> str:
    """The revisions, the parts and the hyperparameters in which the two arms differ."""
    revisions, space = [change_text(setup.change)] if setup.change else [], setup.spaces["idea"]
    entries = [f"{key}={getattr(space[key], '__name__', space[key])}" for key in setup.changed_keys]
    return ", ".join([*revisions, *setup.changed_parts, *entries]) or "nothing"
