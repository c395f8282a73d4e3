import numpy as np
import pytest
from scipy import stats

from fairtrial.verdict.stats.multiplicity import lond_threshold, seeds_for_equal_power


def test_with_no_discovery_the_thresholds_never_add_up_to_alpha():
    thresholds = [lond_threshold(0.05, test, 0) for test in range(1, 10_000)]
    assert sum(thresholds) == pytest.approx(0.05 * 0.99)  # the sum telescopes
    assert lond_threshold(0.05, 9, 3) == pytest.approx(4 * thresholds[8])


def test_the_false_discovery_rate_holds_in_simulation():
    rng, shares = np.random.default_rng(0), []
    for _ in range(500):
        is_true = rng.random(60) < 0.1
        kept = []
        for test, p in enumerate(np.where(is_true, 0, rng.random(60)), 1):
            kept += [is_true[test - 1]] * int(p <= lond_threshold(0.2, test, len(kept)))
        shares.append(kept.count(False) / max(1, len(kept)))
    assert 0.02 < np.mean(shares) < 0.2


@pytest.mark.parametrize("threshold", [0.015, 1e-3, 1e-4])
def test_a_stricter_threshold_gets_the_seeds_that_keep_the_power(threshold):
    def power(seeds, alpha, effect=1.155):
        return stats.nct.sf(stats.t.isf(alpha / 2, seeds - 1), seeds - 1, effect * seeds**0.5)

    assert power(10, 0.05) == pytest.approx(0.9, abs=0.005)
    assert 0.88 < power(seeds_for_equal_power(10, 0.05, threshold), threshold) < 0.95
