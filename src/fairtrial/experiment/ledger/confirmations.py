"""Which seeds and which threshold confirm a win.

Only a change that wins on the shared seeds is tested on fresh ones, and only those tests use up
the error rate. That is sound because fresh seeds know nothing of how the change was picked.
"""

import hashlib

import numpy as np

from fairtrial.core.vocabulary import BOTH
from fairtrial.result.ledger import Confirmation, Ledger
from fairtrial.verdict.stats.online import lond_threshold, seeds_for_equal_power
from fairtrial.verdict.table import RunTable


def scores_digest(table: RunTable) -> str:
    """The same for two attempts whose arms scored the same, however their code is written."""
    scores = np.array([table.arms[side].scores for side in BOTH], dtype=np.float64)
    return hashlib.blake2b(scores.tobytes(), digest_size=16).hexdigest()


def confirmation_of(ledger: Ledger, digest: str) -> Confirmation | None:
    return next((it for it in ledger.confirmations if it.scores_digest == digest), None)


def with_confirmation(ledger: Ledger, digest: str) -> Ledger:
    """Reserve seeds and a threshold for a change, unless it has had them before."""
    if confirmation_of(ledger, digest):
        return ledger
    terms, earlier = ledger.terms, ledger.confirmations
    threshold = lond_threshold(terms.alpha, len(earlier) + 1, sum(bool(it.won) for it in earlier))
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
        it.model_copy(update={"won": won}) if (it.scores_digest, it.won) == (digest, None) else it
        for it in ledger.confirmations
    ]
    return ledger.model_copy(update={"confirmations": settled})
