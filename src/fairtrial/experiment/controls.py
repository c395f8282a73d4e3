"""The control runs, which add the rows that expose a false win to the run table.

Before the search, a few runs look for mistakes that would waste it. On a track they are short. A
short run can only clear an arm: what it suspects, whole runs must confirm. After the search, the
trial's own runs serve where they can, and only a win pays for more.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice

import numpy as np

from fairtrial.core.errors import UserCodeError
from fairtrial.core.param_names import learning_rate_key
from fairtrial.core.records import Cfg, RunRecord, RunRequest, never_acted
from fairtrial.core.space import Choice, Range, tuned_keys
from fairtrial.core.vocabulary import BOTH
from fairtrial.experiment.data_checks import describe_data
from fairtrial.experiment.plan import Setup
from fairtrial.experiment.trial_runs import TrialRuns
from fairtrial.tuning.budget import BudgetSpent
from fairtrial.verdict.assess import Judgement
from fairtrial.verdict.mechanism import roles_of, why_unmeasured
from fairtrial.verdict.rules.controls import are_identical, differ
from fairtrial.verdict.rules.scores import has_drifted
from fairtrial.verdict.rules.work import with_work
from fairtrial.verdict.table import ArmRuns, MatchedRuns, RunTable

# Accuracies on two or three seeds can tie by chance.
SEEDS_THAT_DIFFER = 4
# Repeats from this number on are trained after the search. Those below serve the off switch.
_FIRST_LATE_REPEAT = 9

Train = Callable[[str, RunRequest], RunRecord]


def runs_before_search(setup: Setup) -> int:
    """The whole runs that the controls usually take before the search, beyond its own."""
    return int(setup.track is None and setup.trial.idea.off is not None)


def runs_after_a_win(setup: Setup) -> int:
    """The same after the search, for an idea that wins."""
    has_off, has_own = setup.trial.idea.off is not None, bool(setup.own_tuned_keys)
    is_shifted = setup.strategy.name == "per-seed" and bool(tuned_keys(setup.spaces["idea"]))
    if setup.track is None:
        return 2 + has_own * (1 + has_off) + 2 * is_shifted
    return 2 * (setup.jobs["idea"].seeds_at_once != 1) + has_own + has_off


class Controls:
    def __init__(self, runs: TrialRuns, *, always_short: bool = False) -> None:
        """With `always_short`, even arms that train themselves run short, if they can."""
        self._runs = runs
        self._is_short = always_short or runs.setup.track is not None
        self.first: dict[str, RunRecord] = {}
        """Each arm's first run."""
        self.unmeasured: list[str] = []
        """Why predictions cannot be measured."""
        self.timed: dict[str, RunRecord] = {}
        """On a track: a scored run on the plain loop, with its recipe and a time of its own."""
        self._off: list[MatchedRuns] = []
        self._on: list[MatchedRuns] = []
        self._is_idle = False

    @property
    def found_a_mistake(self) -> bool:
        leaks = any(record.sees_later_tokens for record in self.first.values())
        leaks = leaks and "data_leak" not in self._runs.setup.criteria.allow
        return leaks or self._is_idle or any(map(differ, self._off))

    # Before the search

    def before_search(self) -> None:
        setup = self._runs.setup
        named = (role for prediction in setup.trial.predictions for role in roles_of(prediction))
        self._train_first(list(dict.fromkeys([*BOTH, *named])))
        self.unmeasured = list(self._unmeasured_predictions())
        self._stop_tuning_unread_keys()
        if setup.trial.idea.off is not None:
            self._off = [self._try_off_switch()]
        if not any(map(differ, self._off)):
            self._try_activity()

    def first_request(self, role: str) -> RunRequest:
        setup = self._runs.setup
        return setup.strategy.first_run(setup.strategy.searched(setup.spaces)[role])

    def cheap(self, role: str, request: RunRequest) -> RunRecord:
        if self._is_short:
            return self._runs.short(role, replace(request, repeat=request.repeat or 1, probed=True))
        return self._whole(role, request)

    def _whole(self, role: str, request: RunRequest) -> RunRecord:
        """Batching changes rounding, so beside a batched arm, both train alone on the loop."""
        engines = self._runs.engines
        alone = any(side not in engines or engines[side].engine == "batched" for side in BOTH)
        return self._runs.records(role, [replace(request, alone=alone)])[0]

    def _train_first(self, roles: Sequence[str]) -> None:
        orders = [(role, self.first_request(role)) for role in roles]
        if self._is_short:
            with suppress(UserCodeError):  # the code may count on a whole run's length
                self.first |= {role: self.cheap(role, request) for role, request in orders}
                for role, request in orders:
                    self._runs.expect_pace(role, request, self.first[role])
                return
        self._is_short = False
        self.first |= dict(zip(roles, self._runs.watch(orders), strict=True))

    def _unmeasured_predictions(self) -> Iterator[str]:
        for prediction in self._runs.setup.trial.predictions:
            for role in roles_of(prediction):
                if why_unmeasured(prediction, role, [self.first[role]]):
                    request = self.first_request(role)
                    cfg = {**request.cfg, **(prediction.at or {})}
                    whole = self._whole(role, replace(request, cfg=cfg, probed=True))
                    yield from filter(None, [why_unmeasured(prediction, role, [whole])])

    def _stop_tuning_unread_keys(self) -> None:
        """An arm with its own code may have no use for a key that it inherits."""
        setup = self._runs.setup
        for role, record in list(self.first.items()):
            own = setup.trial.arms[role].space or {}
            suspects = [
                key
                for key in tuned_keys(setup.spaces[role])
                if key in (record.unread or ()) and key not in own
                if key not in (self.first["baseline"].unread or ())
            ]
            if suspects and self._is_short:
                record = self._whole(role, replace(self.first_request(role), repeat=1))
            if unread := self._never_read(role, record, suspects):
                self._runs.setup = self._runs.setup.without_tuning(role, unread)
                self._runs.runner.progress.announce(
                    f"The {role} never reads {', '.join(unread)}, so it is not tuned over that."
                )
                self._train_first([role])  # its search now starts with another run

    def _never_read(self, role: str, record: RunRecord, keys: Sequence[str]) -> list[str]:
        """A key may be read only by a probe, or under another choice, as momentum is under SGD."""

        def unread_in(record: RunRecord) -> list[str]:
            # A run that diverged may have ended before it came to a key.
            is_whole = record.status == "finished"
            return [key for key in keys if is_whole and key in (record.unread or ())]

        request, keys = replace(record.request, repeat=1), unread_in(record)
        variants = [replace(request, probed=True)] + [
            replace(request, cfg={**request.cfg, key: value})
            for key, entry in self._runs.setup.spaces[role].items()
            if isinstance(entry, Choice) and key not in keys
            for value in entry.values
        ]
        has_probes = any(prediction.probe for prediction in self._runs.setup.jobs[role].predictions)
        for variant in variants:
            if keys and (variant.cfg != request.cfg or (variant.probed and has_probes)):
                keys = unread_in(self._whole(role, variant))
        return list(keys)

    def _try_off_switch(self) -> MatchedRuns:
        pair = self._switched_off(*map(self.first_request, BOTH))
        key = self._runs.setup.jobs["baseline"].length_key
        # Shortening both arms to one length would hide that their whole lengths differ.
        if pair[0].cfg.get(key) == pair[1].cfg.get(key):
            matched = _repeated_until_clear(pair, self.cheap)
            if not (self._is_short and differ(matched)):
                return matched
        return _repeated_until_clear(pair, self._whole)

    def _try_activity(self) -> None:
        """An idea may act only late, on some seeds, or at some values."""
        setup, request = self._runs.setup, self.first_request("idea")
        baseline = self._beside(request)
        if not self._is_short and baseline != replace(self.first_request("baseline"), lane=0.0):
            return  # the search will show it at no cost
        self._on = [MatchedRuns([self.cheap("baseline", baseline)], [self.first["idea"]])]
        may_idle = setup.is_same_code or setup.criteria.goal == "no-worse"
        if may_idle or not are_identical(self._on):
            return
        if not self._is_short and setup.strategy.name != "adaptive":
            return  # runs are cheap, and a whole grid misses no seed on which the idea acts
        self._on = []
        for offset, cfg in enumerate(self._other_settings(request.cfg)):
            varied = replace(request, cfg=cfg, seed=request.seed + offset)
            idea = self._whole("idea", varied)
            self._on.append(MatchedRuns([self._whole("baseline", self._beside(varied))], [idea]))
            if "acted" in idea.logged or idea.digest != self._on[-1].baseline[0].digest:
                return
        self._is_idle = are_identical(self._on)

    def _other_settings(self, cfg: Cfg) -> list[Cfg]:
        """One for each seed that is to be tried, starting with `cfg`."""
        setup, settings = self._runs.setup, [cfg]
        for key, entry in setup.spaces["idea"].items():
            if isinstance(entry, Range) and entry.is_continuous:
                values = [entry.clip(entry.moved(cfg[key], steps)) for steps in (3, -3)]
                settings += [{**cfg, key: value} for value in values]
            elif isinstance(entry, Range):
                settings.append({**cfg, key: entry.clip(entry.high)})
            elif isinstance(entry, Choice):
                settings += [{**cfg, key: value} for value in entry.values if value is not cfg[key]]
        return settings + [cfg] * (SEEDS_THAT_DIFFER - len(settings))

    def _switched_off(
        self, baseline: RunRequest, idea: RunRequest
    ) -> tuple[RunRequest, RunRequest]:
        setup = self._runs.setup
        shared = {key: baseline.cfg[key] for key in setup.common_keys}
        return baseline, replace(
            baseline, cfg={**idea.cfg, **shared, **(setup.trial.idea.off or {})}
        )

    def _beside(self, idea: RunRequest) -> RunRequest:
        """The baseline on the idea's seed, with its values: the idea may act only there."""
        setup, cfg = self._runs.setup, self.first_request("baseline").cfg
        space = setup.spaces["baseline"]
        shared = {
            key: idea.cfg[key]
            for key in setup.common_keys
            if not isinstance(space[key], Choice) or idea.cfg[key] in space[key].values
        }
        return RunRequest(cfg={**cfg, **shared}, seed=idea.seed, draw=idea.draw)

    # After the search

    def without_search(self) -> RunTable:
        """One run of each arm, for a trial that ends at a mistake."""
        idea = self.first_request("idea")
        records = self._runs.run([("baseline", self._beside(idea)), ("idea", idea)], essential=True)
        arms = {
            str(side): ArmRuns(
                scores=np.array([record.test]),
                records=[record],
                space=self._runs.setup.spaces[side],
                cfg=record.cfg,
                unread=self.first[side].unread,
                repeats=[self.first[side]],
            )
            for side, record in zip(BOTH, records, strict=True)
        }
        return self.described(RunTable(arms=arms, seeds=[idea.seed], tuning="none"))

    def described(self, table: RunTable) -> RunTable:
        """The table, with all that is known without another run."""
        setup, arms = self._runs.setup, {}
        for role, arm in table.arms.items():
            job = setup.jobs[role]
            arm = replace(
                arm,
                too_large=[run.cfg for run in self._runs.history[role] if run.out_of_memory],
                accumulate=job.arm.accumulate or 1,
                length_key=job.length_key if setup.backend(role).counts_updates else None,
                custom_updates=bool(job.arm.step or job.arm.hooks),
            )
            if job.arm.output and job.arm.output.pick == "best" and self._has_one_score(role):
                arm = replace(arm, selected_by=[*arm.selected_by, "best step"])
            arms[role] = with_work(arm)
        changed = setup.change.files if setup.change else ()
        return replace(
            table,
            arms=arms,
            equal_compute=setup.equal_compute,
            data=describe_data(setup, setup.strategy.first_seed),
            off=setup.trial.idea.off,
            # The baseline's revision is the idea switched off.
            lacks_off_switch=setup.trial.idea.off is None and setup.change is None,
            switched_off=self._off,
            switched_on=self._on,
            optional_keys=setup.recipe_keys,
            is_same_code=setup.is_same_code,
            protected_changes=[file.path for file in changed if file.protected],
            guards=setup.trial.guards,
            predictions=setup.trial.predictions,
        )

    def after_search(self, judgement: Judgement) -> RunTable:
        table, is_win = judgement.table, judgement.difference.leader == "idea"
        setup = self._runs.setup
        # The first checks may have missed where the idea acts. But batching changes rounding, so
        # on a track the search's own runs cannot clear a win.
        if setup.track is None or not (is_win or setup.is_same_code):
            self._on = self._on + self._matched_in_history()
        rows: dict[str, dict[str, object]] = {side: {} for side in BOTH}
        unfinished = []
        try:
            for side in BOTH:
                self._fill(rows[side], side, judgement, is_win)
            self._at_chosen_configurations(table, is_win)
        except BudgetSpent:
            unfinished = ["the controls did"] if is_win else []
        table = self.described(replace(table, unfinished=unfinished))
        arms = {side: replace(arm, **rows[side]) for side, arm in table.arms.items()}  # type: ignore[arg-type]
        return replace(table, arms=arms)

    def _fill(self, row: dict[str, object], side: str, judgement: Judgement, is_win: bool) -> None:
        """Each entry is set as soon as it is known, since the budget may end at any run."""
        setup, arm = self._runs.setup, judgement.table.arms[side]
        chosen = _finished_first(arm.records)
        row["ignored"] = self._ignored_keys(side)
        alike = [record for record in chosen if record.cfg == chosen[0].cfg]
        row["reseeded"] = alike if len(alike) >= SEEDS_THAT_DIFFER else ()
        watched = self.first.get(side)
        if setup.track is not None:
            watched = self.timed[side] = self._timed_run(side, arm)
            if any(record.engine == "batched" for record in arm.records):
                row["seconds"] = [watched.seconds]
        if watched and watched.unread is not None and (is_win or setup.track):
            row["unread"] = self._unread_keys(side, watched)
        elif watched and watched.status == "finished":
            row["unread"] = watched.unread
        # Beside a whole grid for every seed, a repeat costs nothing.
        if is_win or self._is_short or not judgement.table.is_sequential:
            row["repeats"] = self._repeats(side, judgement)
        if is_win:
            row["reseeded"] = self._reseeded(side, chosen, alike)
        if arm.search and arm.search.topped_up and not setup.backend(side).applies_draw:
            row["ignores_draw"] = self._ignores_draw(side, chosen)

    def _timed_run(self, side: str, arm: ArmRuns) -> RunRecord:
        record = _finished_first(arm.records)[0]
        if record.request.repeat:
            return record
        return self._runs.records(side, [replace(record.request, alone=True, repeat=1)])[0]

    def _unread_keys(self, side: str, record: RunRecord) -> list[str]:
        """Only a key that no arm is known to read is worth further runs."""
        unread, spaces = list(record.unread or ()), self._runs.setup.spaces
        read = {
            key
            for role, first_record in self.first.items()
            for key in spaces[role]
            if key not in (first_record.unread or ())
        }
        doubted = [key for key in unread if key not in read]
        never = self._never_read(side, record, doubted)
        return [
            key for key in unread if key in never or (key in read and record.status == "finished")
        ]

    def _repeats(self, side: str, judgement: Judgement) -> list[RunRecord]:
        """The first run had the least state to build on, so it shows any drift best."""
        if side not in self.first:
            raise BudgetSpent
        repeats = [self.first[side]]
        for number in count(_FIRST_LATE_REPEAT):
            repeats.append(self.cheap(side, replace(self.first_request(side), repeat=number)))
            if has_drifted(repeats, judgement.difference) is not None:
                break
        return repeats

    def _reseeded(
        self, side: str, chosen: Sequence[RunRecord], alike: list[RunRecord]
    ) -> list[RunRecord]:
        # On a track, different scores show the seed's effect. Elsewhere they may come from each
        # seed's shift of the learning rate alone.
        if self._runs.setup.track is not None and len({record.test for record in chosen}) > 1:
            return []
        alike, request = [*alike], chosen[0].request
        unused = (
            seed for seed in count(request.seed) if all(record.seed != seed for record in alike)
        )
        while len(alike) < SEEDS_THAT_DIFFER and len({record.digest for record in alike}) == 1:
            alike += self._runs.records(side, [replace(request, seed=next(unused), repeat=0)])
        return alike

    def _ignores_draw(self, side: str, chosen: Sequence[RunRecord]) -> bool:
        """Re-draws help an arm that trains itself only if its code reads the draw."""
        pairs = (
            self._runs.records(
                side, [replace(record.request, draw=draw, repeat=0) for draw in (0, 1)]
            )
            for record in chosen[: SEEDS_THAT_DIFFER - 1]
        )
        return all(plain.digest == redrawn.digest for plain, redrawn in pairs)

    def _at_chosen_configurations(self, table: RunTable, is_win: bool) -> None:
        """Tuning may have moved the idea to where its off switch fails, or where it is idle."""
        setup = self._runs.setup
        baseline, idea = (
            [
                replace(record.request, repeat=0)
                for record in _finished_first(table.arms[side].records)
            ]
            for side in BOTH
        )
        is_checked = any(matched.baseline[0].status == "finished" for matched in self._off)
        off = setup.trial.idea.off
        if is_win and off and (self._is_short or not is_checked or setup.own_tuned_keys - {*off}):
            self._off.append(
                _repeated_until_clear(self._switched_off(baseline[0], idea[0]), self._whole)
            )
        if never_acted(table.idea.records):
            scored = {record.seed: record.digest for record in table.baseline.records}
            unlike = (
                record.seed for record in table.idea.records if record.digest != scored[record.seed]
            )
            seed = next(unlike, idea[0].seed)
            request = next(request for request in idea if request.seed == seed)
            self._on = [_repeated_until_clear((self._beside(request), request), self._whole)]
        elif is_win and (setup.own_tuned_keys or not self._on or are_identical(self._on)):
            self._on = []
            for request in islice(idea, SEEDS_THAT_DIFFER * 2):
                pair = self._whole("baseline", self._beside(request)), self._whole("idea", request)
                self._on.append(MatchedRuns([pair[0]], [pair[1]]))
                if pair[0].digest != pair[1].digest:
                    break

    def _matched_in_history(self) -> list[MatchedRuns]:
        history = self._runs.history
        baselines = {
            repr((record.cfg, record.seed, record.request.draw)): record
            for record in history["baseline"]
        }
        switched_off = [record for matched in self._off for record in matched.idea]
        return [
            MatchedRuns([baselines[key]], [idea])
            for idea in history["idea"]
            if idea not in switched_off
            if (key := repr((self._beside(idea.request).cfg, idea.seed, idea.request.draw)))
            in baselines
        ]

    def _ignored_keys(self, side: str) -> list[str]:
        """Nothing shows what a command reads, so there every tuned key must be seen to act."""
        setup, records = self._runs.setup, self._runs.history[side]
        keys = tuned_keys(setup.spaces[side])
        if setup.jobs[side].arm.command is None:
            keys = [key for key in keys if key == learning_rate_key(keys)]
        return [key for key in keys if makes_no_difference(key, records)]

    def _has_one_score(self, role: str) -> bool:
        return any(record.single_score for record in self._runs.history[role] or [self.first[role]])


def makes_no_difference(key: str, records: Sequence[RunRecord]) -> bool:
    """Whether runs that differ only in this key score alike, up to the rounding of a batch."""
    groups: dict[str, dict[str, RunRecord]] = defaultdict(dict)
    for record in records:
        rest = [item for item in record.cfg.items() if item[0] != key]
        groups[repr((record.seed, record.request.draw, rest))][repr(record.cfg[key])] = record
    lines = [list(group.values()) for group in groups.values() if len(group) > 1]
    is_solved = len({record.test for record in records}) == 1  # or the seed is ignored too
    return (bool(lines) and not is_solved) and all(
        math.isclose(record.val, line[0].val, rel_tol=1e-6)
        and math.isclose(record.test, line[0].test, rel_tol=1e-6)
        for line in lines
        for record in line
    )


def _repeated_until_clear(pair: tuple[RunRequest, RunRequest], train: Train) -> MatchedRuns:
    baseline, idea = list[RunRecord](), list[RunRecord]()
    # Repeat 1 is the first run again, where that was watched.
    for repeat in (0, *range(2, _FIRST_LATE_REPEAT)):
        baseline.append(train("baseline", replace(pair[0], repeat=repeat)))
        idea.append(train("idea", replace(pair[1], repeat=repeat)))
        if differ(MatchedRuns(baseline, idea)) is not None:
            break
    return MatchedRuns(baseline, idea)


def _finished_first(records: Sequence[RunRecord]) -> list[RunRecord]:
    """A run that diverged equals any other that did."""
    return sorted(records, key=lambda record: record.status != "finished")
