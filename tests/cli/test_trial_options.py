"""The flags that choose a trial's track and data, on `run` and on `check`."""

import json
from pathlib import Path

import pytest

import fairtrial as ft
from fairtrial.builtin.tracks import tabular
from fairtrial.cli.targets import TableOptions, TrialOptions, choose_trials

IDEA = "trial = ft.Trial(track='tabular', idea=ft.Arm(space={'weight_decay': 0.01}))"


@pytest.fixture
def track_options(monkeypatch, tmp_path):
    """The options that reach a track which has one of each type."""
    built = tabular.build()
    monkeypatch.setattr(tabular, "build", lambda text="", n=1, noise=0.5, fixed=False: built)
    monkeypatch.syspath_prepend(tmp_path)
    file = tmp_path / "idea.py"
    file.write_text(f"import fairtrial as ft\n{IDEA}")

    def options(*pairs):
        choice = TrialOptions(track_option=pairs)
        return choose_trials([str(file)], choice, TableOptions(), "fair")[0].track.options

    return options


@pytest.mark.parametrize("text", ["2024", "Null", "True", "1e3", '"A"', "[1]", "a=B.txt", ""])
def test_a_text_option_arrives_as_typed(track_options, text):
    assert track_options(f"text={text}") == {"text": text}


def test_other_options_are_read_by_the_type_of_their_default(track_options):
    options = track_options("n=20", "noise=1E-2", "fixed=True")
    assert options == {"n": 20, "noise": 0.01, "fixed": True}
    with pytest.raises(ft.InputError, match="n must be a positive whole number, got 'Many'"):
        track_options("n=Many")


def test_check_takes_the_data_flags(call):
    rows = "".join(f"{i % 7},{i % 5},{i // 4},{i % 7 + i / 100}\n" for i in range(80))
    Path("rows.csv").write_text(f"a,b,site,y\n{rows}")
    flags = ["check", "idea.py", "--data", "rows.csv", "--target", "y", "--engine", "loop"]
    assert call(*flags, "--group-column", "site", "--drop", "b", idea=IDEA)[0] == 0
    status, _, err = call(*flags, "--drop", "missing")
    assert (status, "'missing'" in err) == (2, True)


def test_check_estimates_the_runs_of_protocol_v1(call):
    source = "trial = trial_with_gain(0.2)"
    _, out, _ = call("check", "mine.py", "--protocol", "v1", "--json", mine=source)
    # Three learning rates: the idea's on 8 seeds, the baseline's on 4, its best on 4 more.
    assert json.loads(out)["trials"][0]["runs"] == 3 * 8 + 3 * 4 + 4 + 2  # and two repeats
