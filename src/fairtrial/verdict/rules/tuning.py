"""Rules on how the arms were tuned, and on what chose their configurations."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from fairtrial.core.param_names import is_learning_rate, learning_rate_key
from fairtrial.core.space import is_tuned
from fairtrial.core.vocabulary import BOTH, other
from fairtrial.result.comparison import Finding
from fairtrial.verdict.codes import finding
from fairtrial.verdict.criteria import Criteria
from fairtrial.verdict.table import Hyperparameter, RunTable, Search, SelectedBy, cfg_text

# The largest ratio between neighbours in a list of numbers that still counts as tuning.
_WIDEST_GAP = 2.5
_CHOOSE_ON_VALIDATION = (
    "which favours the noisier arm. Choose on validation data, and judge on test data"
)
_LEAKS: dict[SelectedBy, str] = {
    "test score": "The configuration of the {} was chosen on the test scores that judge it, so "
    "the result includes the luck that this choice picked. Choose on validation data or on other "
    "seeds, as the default protocol does.",
    "single score": "The {} chose by validation scores that all equal the test scores, so the "
    "result includes the luck that this choice picked. Report a score on separate validation "
    "data, or report only one score.",
    "best step": "Each run's best step is chosen on the scores that judge it, "
    f"{_CHOOSE_ON_VALIDATION}: log both in one row and, in compare, name them with --select-on "
    "and --metric. Or use --pick last.",
    "best run": "Each study's best run is chosen on the scores that judge it, "
    f"{_CHOOSE_ON_VALIDATION}, with --select-on and --metric.",
}


def grid_edge(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    """An arm whose best value is at the edge of its search may do better, so it cannot lose."""
    for side in BOTH:
        search = table.arms[side].search
        for each in search.hyperparameters if search else ():
            advice = f"Extend the search for {each.name} until the best value lies inside it."
            if each.listed:
                advice = f"List further values of {each.name}, or give it a range."
            elif table.tuning:
                advice = f"Centre its range for {each.name} on that value or beyond."
            for end in _open_ends(each):
                message = (
                    f"The {side}'s best {each.name}, {each.best:.3g}, is at or next to the {end} "
                    f"value searched ({min(each.tried):.3g} to {max(each.tried):.3g}), so it may "
                    f"do better beyond. {advice}"
                )
                yield finding("grid_edge", message, bars=[other(side)])


def _open_ends(searched: Hyperparameter) -> Sequence[str]:
    if searched.open_ends is not None:
        return searched.open_ends
    low, high = min(searched.tried), max(searched.tried)
    if low == high or searched.best == 0 == low:  # nothing lies below a weight of zero
        return []
    return [end for end, value in (("lowest", low), ("highest", high)) if searched.best == value]


def out_of_memory(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    for role, arm in table.arms.items():
        if arm.too_large:
            message = (
                f"{len(arm.too_large)} of the {role}'s runs ran out of memory, such as that with "
                f"{cfg_text(arm.too_large[0])}. The search passed them over, so the verdict is "
                "for the configurations that fit."
            )
            yield finding("diverged", message, mild=True)


def sampled_grid(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    """Where all seeds share one sample of a grid, its luck is the same on each."""
    for side in BOTH:
        if (search := table.arms[side].search) and search.sampled:
            message = (
                f"The {side}'s grid was too large to try whole, and every seed tried the same "
                "sample of it, which may miss its best configuration. Use --tuning adaptive."
            )
            yield finding("sampled_grid", message, bars=[other(side)])


def untuned_baseline(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    if not table.baseline.declared_tuned and (reason := _why_untuned(table)):
        yield finding("untuned_baseline", f"The baseline is not tuned: {reason}", bars=["idea"])


def _why_untuned(table: RunTable) -> str | None:
    search, rival, cfg = table.baseline.search, table.idea.search, table.baseline.cfg
    if search is None or search.cut_short:
        return None
    or_declare = " If you tuned it before, say so with --baseline-tuned." if table.tuning else ""
    if search.learning_rates is not None and search.learning_rates < 2:
        evidence = "it has no scores at more than one learning rate"
        if (key := learning_rate_key(cfg)) and search.learning_rates:
            evidence = f"its {key} is fixed at {cfg[key]}"
        return f"{evidence}. Search over learning rates, as an ft.log range does.{or_declare}"
    if search.passed_over is not None:
        return (
            f"it ran with {cfg_text(cfg)}, but the best configuration of its sweep is "
            f"{cfg_text(search.passed_over)}. Compare against the best."
        )
    if rival and search.distinct_configurations == 1 < rival.distinct_configurations:
        return f"only the idea has something to tune. Give the baseline a range too.{or_declare}"
    for each in search.hyperparameters:
        if each.limit is not None:
            return f"its best {each.name} sits on the hard limit {each.limit:.3g}. Lift that limit."
        if each.listed and (gap := _widest_gap_beside_best(each)) > _WIDEST_GAP:
            return (
                f"its {each.name} comes from a list with a gap of x{gap:.3g} beside the best "
                "value, and an idea could win by falling into it. Use an ft.log range."
            )
    for key in table.baseline.ignored:
        return (
            f"changing its {key} changes no score. Check that the value reaches the training. If "
            "only the idea uses it, put it in the idea's space alone."
        )
    return None


def _widest_gap_beside_best(searched: Hyperparameter) -> float:
    """As a ratio. The allowance covers a gap next to 0."""
    beside = (pair for pair in pairwise(sorted(searched.tried)) if searched.best in pair)
    return max((high / low for low, high in beside if low > 0), default=1.0)


def selection_leak(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    # An idea that loses although more of its scores were picked has lost all the same.
    excused = "baseline" if table.baseline.leaked_seeds < table.idea.leaked_seeds else None
    for source, message in _LEAKS.items():
        if roles := [role for role, arm in table.arms.items() if source in arm.selected_by]:
            barred = [role for role in roles if role != excused]
            yield finding("selection_leak", message.format(" and the ".join(roles)), bars=barred)
    for condition in table.score_filters:
        message = (
            f"--where {condition} chooses runs by how well they did. Leave it out: a bad run is "
            "part of the result."
        )
        yield finding("selection_leak", message, bars=BOTH)


def unequal_tuning(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    """An arm that was tuned more than the other cannot win."""
    baseline, idea = table.baseline.search, table.idea.search
    if baseline and idea:
        yield from _unequal_searches(baseline, idea)
    elif baseline:
        yield from _unshared_learning_rate(table, baseline)
    for side in BOTH:
        if table.arms[side].ignores_draw:
            message = (
                f'The {other(side)} tried more configurations, and the {side} ignores cfg["draw"], '
                f"so it cannot be given as many. Let the draw (or {{draw}}) reseed the {side}'s "
                "batch order, or use --tuning adaptive."
            )
            yield finding("unequal_tuning", message, bars=[other(side)])


def _unequal_searches(baseline: Search, idea: Search) -> Iterator[Finding]:
    if max(baseline.configurations, idea.configurations) <= 1 or baseline.cut_short:
        return
    counts = {
        "configurations": (baseline.configurations, idea.configurations),
        "seeds": (baseline.seeds, idea.seeds),
    }
    unequal = {name: pair for name, pair in counts.items() if all(pair) and pair[0] != pair[1]}
    if unequal:
        evidence = "; ".join(
            f"the idea on {theirs} {name} and the baseline on {ours}"
            for name, (ours, theirs) in unequal.items()
        )
        message = (
            f"The arms were not tuned alike: {evidence}. Give both arms the same search, as the "
            "default protocol does."
        )
        favoured = ["idea" if theirs > ours else "baseline" for ours, theirs in unequal.values()]
        yield finding("unequal_tuning", message, bars=favoured)


def _unshared_learning_rate(table: RunTable, search: Search) -> Iterator[Finding]:
    """With no search shown for the idea, a learning rate of its own suggests a hidden one."""
    cfg = table.idea.cfg
    if (key := learning_rate_key(cfg)) is None:
        return
    tried = [value for each in search.hyperparameters if each.name == key for value in each.tried]
    tried += [table.baseline.cfg[key]] if key in table.baseline.cfg else []
    if tried and cfg[key] not in tried:
        message = (
            f"The idea ran with {cfg_text({key: cfg[key]})}, which the baseline never tried, and "
            "no sweep is shown for the idea. Give both arms the same search."
        )
        yield finding("unequal_tuning", message, bars=["idea"])


def tuning_not_covered(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    caveat, search = table.tuning_caveat, table.baseline.search
    searched = search.hyperparameters if search else ()
    if not caveat and any(
        searched_key.listed and is_learning_rate(searched_key.name) for searched_key in searched
    ):
        caveat = "Every seed tries the same listed learning rates", "Use an ft.log range."
    if caveat and not table.baseline.declared_tuned:
        message = f"{caveat[0]}, so the p-value leaves out the luck of tuning. {caveat[1]}"
        yield finding("tuning_not_covered", message)


def unused_setting(table: RunTable, criteria: Criteria) -> Iterator[Finding]:
    """A key of the space that no code reads does nothing, whatever its name promises."""
    arms = table.arms.values()
    for key in dict.fromkeys(key for arm in arms for key in arm.unread or ()):
        holders = [arm for arm in arms if key in (arm.space or {})]
        if all(key in (arm.unread or ()) for arm in holders) and key not in table.optional_keys:
            tuned = any(is_tuned((arm.space or {})[key]) for arm in holders)
            effect = "so it only seems to be tuned" if tuned else "so it has no effect"
            message = f"No code read {key}, {effect}. {_how_to_use(key, holders[0].length_key)}"
            yield finding("unused_setting", message, bars=BOTH, mild=not tuned)
        elif (
            key == "weight_decay"
            and key not in (table.baseline.unread or ())
            and table.idea.cfg.get(key)
        ):
            message = (
                "The baseline reads weight_decay and the idea does not, so they may differ in that "
                'too. Pass cfg["weight_decay"] to the idea\'s optimiser.'
            )
            yield finding("unused_setting", message, mild=True)


def _how_to_use(key: str, length_key: str | None) -> str:
    if length_key == "epochs" and "step" in key:
        return "This track counts epochs. To train for a number of updates, use Track(steps=)."
    if length_key == "steps" and "epoch" in key:
        return 'This track counts updates, in cfg["steps"].'
    return "Check its spelling, use it in the arm's code or command, or remove it."
