import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from synthetic_arms import codes, noise, surface, trial_with_gain

import fairtrial as ft
from fairtrial.cli import main
from fairtrial.experiment.ledger.folder import read_ledger
from fairtrial.report.ledger import ledger_sentences, ledger_table
from fairtrial.verdict.codes import CODES


def trial(gain, *, name="idea", from_seed=0, until_seed=10**9, base=0.0):
    """The idea gains only on the given seeds, as one fitted to them would."""

    def train(cfg, seed):
        if seed >= 13 and os.environ.get("KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        score = 10 - cfg["gain"] * (from_seed <= seed < until_seed) + 0.1 * noise(seed, cfg["gain"])
        return {"val": score + 1, "test": score}

    baseline = ft.Arm(train=train, space={"gain": base})
    return ft.Trial(
        baseline=baseline, idea=ft.Arm(name=name, space={"gain": gain}), direction="lower"
    )


def attempt_in_a_process(folder, gain, **env):
    script = (
        f"import runpy, fairtrial as ft; trial = runpy.run_path({__file__!r})['trial']\n"
        f"ft.run(trial({gain}), ledger={str(folder)!r})"
    )
    paths = os.pathsep.join([str(Path(__file__).parents[1]), str(Path(ft.__file__).parents[1])])
    return subprocess.Popen(
        [sys.executable, "-c", script], env={**os.environ, "PYTHONPATH": paths, **env}
    )


def test_each_survivor_is_tested_on_seeds_of_its_own_at_a_threshold_that_follows_lond(tmp_path):
    trials = [trial(-1), trial(1), trial(2, until_seed=8), trial(3, base=1)]
    results = ft.run_all(trials, ledger=tmp_path)
    assert [result.next for result in results] == ["drop", "keep", "drop", "keep"]
    seeds = [seed for result in results for seed in result.bench_report.protocol_notes.paired_seeds]
    assert len(seeds) == len(set(seeds))
    shares = [1 - 2**-0.5, 2 * (2**-0.5 - 3**-0.5), 2 * (3**-0.5 - 4**-0.5)]
    ledger = read_ledger(tmp_path)
    assert [it.threshold for it in ledger.attempts[1:]] == pytest.approx(
        [0.05 * it for it in shares]
    )
    assert [it.gain_pct for it in ledger.attempts] == pytest.approx([-10, 10, 0, 22], abs=3)
    assert (ledger.champion.number, ledger.attempts[0].change) == (4, "gain=-1")
    assert all((tmp_path / it.report).is_file() for it in ledger.attempts)
    assert results[3].bench_report.replication.replicated


def test_a_clear_loser_costs_one_run_and_gets_an_estimate_with_an_interval(tmp_path):
    _, result = ft.run_all([trial(-1), trial(-2)], ledger=tmp_path)
    assert (result.outcome, result.next) == ("inconclusive", "drop")
    assert [attempt.runs for attempt in read_ledger(tmp_path).attempts] == [9, 1]
    assert result.gain_pct.low < -20 < result.gain_pct.high < 0
    (audited,) = ft.audit(tmp_path / "attempts/2/result.json")
    assert audited.outcome == "inconclusive"


def test_an_idea_that_only_needs_another_learning_rate_gets_its_chance(tmp_path):
    def train(cfg, seed):
        return surface({**cfg, "lr": cfg["lr"] / 64}, seed, gain=0.2, name="idea")

    moved = replace(trial_with_gain(0), idea=ft.Arm(train=train))
    assert ft.run(moved, ledger=tmp_path).outcome == "better"


def test_an_idle_attempt_is_invalid(tmp_path):
    result = ft.run(trial_with_gain(0, name=""), ledger=tmp_path)
    assert (result.next, "inactive_idea" in codes(result)) == ("fix", True)


def test_the_ledger_says_what_its_screen_costs_and_misses(tmp_path):
    ft.run_all([trial(gain) for gain in (0.01, 0.02, 0.03, 0.04)], ledger=tmp_path, margin=0.02)
    assert "of gains of 2%" in " ".join(ledger_sentences(read_ledger(tmp_path)))


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"direction": "higher"}, {}, "direction is lower"),
        ({}, {"equal": "time"}, "equal work is steps"),
        ({}, {"allow": "unequal_budget"}, "equal work is steps"),
        ({"baseline": ft.Arm(train=surface, space={"gain": 0})}, {}, "neither the ledger's first"),
        ({"baseline": ft.Arm(), "track": "tabular"}, {}, "track is none"),
    ],
)
def test_an_attempt_cannot_change_the_task(tmp_path, changes, options, cause):
    ft.run(trial(-1), ledger=tmp_path)
    with pytest.raises(ft.InputError, match=cause):
        ft.run(replace(trial(1), **changes), ledger=tmp_path, **options)


@pytest.mark.parametrize("damage", ["deleted", "edited", "older"])
def test_a_ledger_that_is_not_whole_is_never_continued(tmp_path, damage):
    file = tmp_path / "ledger.json"
    ft.run(trial(-1), ledger=tmp_path)
    older = file.read_text()
    ft.run(trial(1), ledger=tmp_path)
    edited = json.dumps(json.loads(file.read_text()) | {"confirmations": []})
    file.unlink()
    if damage != "deleted":
        file.write_text(older if damage == "older" else edited)
    with pytest.raises(ft.InputError, match="Restore it"):
        ft.run(trial(2), ledger=tmp_path)


def test_changes_that_are_no_worse_cannot_add_up_to_more_than_the_margin(tmp_path):
    steps = [trial(-0.6 * (number + 1), base=-0.6 * number) for number in range(2)]
    results = ft.run_all(steps, ledger=tmp_path, goal="no-worse", margin=0.1)
    assert [result.next for result in results] == ["keep", "drop"]


def test_resubmitting_buys_no_further_chance(tmp_path):
    first, renamed = (
        ft.run(trial(1, name=name, until_seed=8), ledger=tmp_path) for name in ("a", "b")
    )
    ledger = read_ledger(tmp_path)
    assert first.outcome == renamed.outcome == "inconclusive"
    assert (len(ledger.confirmations), ledger.attempts[1].repeats) == (1, 1)
    assert ledger.attempts[1].runs <= 2  # the store's own check

    ft.run_all([trial(1.5), trial(1.5)], ledger=tmp_path)
    assert [it.is_kept for it in read_ledger(tmp_path).attempts[2:]] == [True, False]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"first_seed": 50}, "runs with first_seed=0"),
        ({"seeds": 16}, "runs with seeds=12"),
        ({"alpha": 0.2}, "runs with alpha=0.05"),
        ({"seeds": "auto"}, "automatic seeds"),
        ({"fresh": True}, "--fresh"),
        ({"tuning": "per-seed"}, "runs with tuning=adaptive"),
    ],
)
def test_other_seeds_and_designs_are_refused(tmp_path, option, cause):
    ft.run(trial(-1), ledger=tmp_path)
    with pytest.raises(ft.InputError, match=cause):
        ft.run(trial(-1), ledger=tmp_path, **option)
    assert len(read_ledger(tmp_path).attempts) == 1


def test_a_kill_during_confirmation_keeps_its_seeds_and_threshold(tmp_path):
    assert attempt_in_a_process(tmp_path, 1, KILL="1").wait() == -signal.SIGKILL
    (reserved,) = read_ledger(tmp_path).confirmations
    assert ft.run(trial(1), ledger=tmp_path).outcome == "better"
    ledger = read_ledger(tmp_path)
    assert ledger.confirmations == [reserved.model_copy(update={"won": True})]
    assert [it.outcome for it in ledger.attempts] == [None, "better"]


def test_processes_that_write_at_once_lose_nothing(tmp_path):
    processes = [attempt_in_a_process(tmp_path, gain) for gain in (1, 2, 3)]
    assert [it.wait() for it in processes] == [0, 0, 0]
    ledger = read_ledger(tmp_path)
    assert sorted(it.change for it in ledger.attempts if it.is_kept) == [
        f"gain={it}" for it in (1, 2, 3)
    ]
    ends = [it.first_seed + it.seeds for it in ledger.confirmations]
    assert [it.first_seed for it in ledger.confirmations] == [12, *ends[:2]]


def test_a_retest_runs_all_of_its_new_seeds_and_spends_no_alpha(tmp_path):
    ft.run(trial(1), ledger=tmp_path)
    (reserved,) = read_ledger(tmp_path).confirmations
    start = reserved.first_seed + reserved.seeds
    report = ft.run(trial(1), ledger=tmp_path, retest=True).bench_report
    assert report.protocol_notes.paired_seeds == [*range(start, start + 12)]
    later = ft.run(trial(2), ledger=tmp_path).bench_report.replication
    assert later.seeds[0] == start + 12
    assert len(read_ledger(tmp_path).confirmations) == 2


def test_no_worse_is_confirmed_and_kept_like_any_win(tmp_path):
    ideas = [trial(-0.1), trial(-3), trial(-4, from_seed=8)]
    results = ft.run_all(ideas, ledger=tmp_path, goal="no-worse", margin=0.1)
    assert [it.outcome for it in results] == ["no_worse", "inconclusive", "worse"]
    ledger = read_ledger(tmp_path)
    assert [it.next for it in ledger.attempts] == ["keep", "drop", "drop"]
    assert (ledger.champion.number, [it.won for it in ledger.confirmations]) == (1, [True, False])


def test_an_undecided_attempt_is_dropped_since_it_can_have_no_more_runs(tmp_path):
    alone = ft.run(trial(0.12), tuning="adaptive", seeds=6)
    attempt = ft.run(trial(0.12), ledger=tmp_path, seeds=6)
    assert (alone.next, attempt.outcome, attempt.next) == ("more_runs", "inconclusive", "drop")


def test_the_command_lists_attempts_and_keeps_their_names_as_text(tmp_path, capsys):
    def listed(*flags):
        with pytest.raises(SystemExit) as ended:
            main(["ledger", str(tmp_path), *flags])
        return ended.value.code, "".join(capsys.readouterr())

    assert listed()[0] == 2
    ft.run(trial(1, name="<b>\x1b[2J"), ledger=tmp_path)
    with pytest.raises(ft.UserCodeError):
        ft.run(trial("high"), ledger=tmp_path)
    assert "1 of 2 attempts won" in (out := listed()[1])
    assert "\x1b" not in out
    assert "<b>" not in (tmp_path / "report.html").read_text()
    found = json.loads(listed("--json")[1])
    assert (found["ledger_version"], found["champion"]) == (2, 1)
    failed = found["attempts"][1]
    assert (failed["outcome"], failed["next"]) == ("invalid", "fix")
    assert failed["verdict"].startswith("It failed:")

    (tmp_path / "ledger.json").write_text(json.dumps({**found, "ledger_version": 3}))
    assert "newer format" in listed()[1]


def test_an_earlier_champions_retest_is_not_told_of_the_new_one(tmp_path):
    def summary():
        return " ".join(ledger_sentences(read_ledger(tmp_path)))

    ft.run(trial(1), ledger=tmp_path)
    ft.run(trial(1), ledger=tmp_path, retest=True)
    assert "Retested on fresh seeds, in attempt 2" in summary()
    ft.run(trial(2, base=1), ledger=tmp_path)
    assert "The champion is attempt 3" in summary()
    assert "Retested" not in summary()


def test_the_table_says_why_a_lead_that_met_its_threshold_did_not_win(tmp_path):
    untuned = trial(1).baseline.but(space={"lr": 0.1})
    ft.run_all([replace(trial(1), baseline=untuned), trial(2)], ledger=tmp_path)
    barred, won = ledger_table(read_ledger(tmp_path)).rows
    assert CODES["untuned_baseline"].reason in barred[-1]
    assert won[-1] == ""
