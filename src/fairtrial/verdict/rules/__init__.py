"""The fairness rules. Each reads a run table and yields findings; list a new one here."""

from fairtrial.verdict.rules import controls, scores, tuning, work

RULES = (
    tuning.grid_edge,
    tuning.out_of_memory,
    tuning.sampled_grid,
    tuning.untuned_baseline,
    tuning.selection_leak,
    tuning.unequal_tuning,
    tuning.tuning_not_covered,
    tuning.unused_setting,
    controls.data_leak,
    controls.protected_path,
    controls.off_switch,
    controls.inactive_idea,
    controls.nondeterministic,
    controls.ignored_seed,
    controls.noisy_score,
    controls.collapsed,
    controls.weak_baseline,
    controls.not_replicated,
    controls.budget_spent,
    controls.unverified_mechanism,
    work.parameter_mismatch,
    work.unequal_budget,
    work.unfinished_runs,
)
# These also read the test of the scores.
SCORE_RULES = (
    scores.diverged,
    scores.too_few_seeds,
    scores.fixed_test_set,
    scores.outlier_seeds,
    scores.unequal_spread,
    scores.lead_from_tuning,
    scores.lost_rematch,
    scores.carried_state,
)
