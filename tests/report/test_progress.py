import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from synthetic_arms import surface, trial_with_gain

import fairtrial as ft
from fairtrial.cli import main
from fairtrial.report import progress as module
from fairtrial.report.progress import Progress


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def lines(clock, capsys, seconds_a_run, *, runs=20, stored=0, shown=None):
    with Progress(shown=shown) as progress:
        progress.plan(20)
        progress.stage("Tuning")
        progress.advance(stored, stored=True)
        for _ in range(runs - stored):
            clock.seconds += seconds_a_run
            progress.advance(1)
    return capsys.readouterr().err.splitlines()


def test_a_log_gets_the_time_left_at_the_pace_of_the_runs_that_trained(clock, capsys):
    first, *_, last = lines(clock, capsys, 600, runs=21, stored=10)
    assert first == "[10 minutes] Tuning: 11 of about 20 runs, about 90 minutes left"
    assert last == "[110 minutes] Tuning: 21 runs, past the estimate of 20"


def test_short_and_silenced_trials_write_no_line_and_long_ones_few(clock, capsys):
    assert lines(clock, capsys, 1) == lines(clock, capsys, 600, shown=False) == []
    assert 20 < len(lines(clock, capsys, 100, runs=2000)) < 150


def test_a_slow_trial_does_not_set_the_time_left_of_the_next(clock, capsys):
    with Progress(shown=None) as progress:
        for number, seconds in ((1, 6000), (2, 600)):
            progress.start_part(f"Trial {number} of 2", 5)
            progress.stage("Tuning")
            clock.seconds += seconds
            progress.advance(1)
    last = capsys.readouterr().err.splitlines()[-1]
    assert last == "[110 minutes] Trial 2 of 2, tuning: 1 of about 5 runs, about 40 minutes left"


def show(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["show", *map(str, arguments)])
    return ended.value.code, *capsys.readouterr()


def test_show_gives_an_unfinished_trials_progress_and_then_its_result(tmp_path, capsys):
    def train(cfg, seed):
        if seed == 3 and not (tmp_path / "go on").exists():
            raise KeyboardInterrupt
        return surface(cfg, seed, gain=0.2, name="idea")

    trial = replace(trial_with_gain(0), idea=ft.Arm(train=train))
    with pytest.raises(KeyboardInterrupt):
        ft.run(trial, seeds=6, out=tmp_path / "out")
    status, out, _ = show(capsys, tmp_path / "out")
    saved = json.loads(show(capsys, tmp_path / "out", "--json")[1])
    assert (status, saved["state"], saved["stage"]) == (0, "stopped", "Tuning")
    assert f"{saved['runs']} of about {saved['expected_runs']} runs" in out
    assert "To resume it, run: fairtrial.run(trial, seeds=6)" in out

    (tmp_path / "go on").touch()
    runs = ft.run(trial, seeds=6, out=tmp_path / "out").bench_report.protocol_notes.runs
    assert saved["runs"] < runs <= saved["expected_runs"]
    status, out, err = show(capsys, tmp_path / "out")
    assert (status, "BETTER" in out, err) == (0, True, "")
