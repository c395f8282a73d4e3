"""fairtrial new and check, and what other packages plug in."""

import json
from pathlib import Path

import pytest

import fairtrial as ft

KINDS = ["optimizer", "model", "loss", "track", "script"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_starter_passes_its_check(call, kind):
    assert call("new", kind, "mine/idea.py")[0] == 0
    status, out, _ = call("check", "mine/idea.py", "--json")
    (report,) = json.loads(out)["trials"]
    assert (status, report["mistakes"]) == (0, [])
    # Seven rates for each arm on 16 seeds, and a few runs more for far values and the controls.
    assert 0 < report["runs"] - 2 * 7 * 16 < 20
    assert report["seconds"] > 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_starter_runs_and_its_idea_acts(call, kind):
    call("new", kind)
    status, out, err = call("run", "trial.py", "--budget", "4", "--workers", "1", "--json")
    assert status == 0, err
    result = json.loads(out)
    assert (result["outcome"], result["next"]) == ("inconclusive", "more_runs")
    assert result["bench_report"]["comparison"]["delta_mean"]


def test_new_overwrites_nothing(call):
    Path("example_train.py").write_text("mine")
    status, _, err = call("new", "script")
    assert (status, "already exists" in err) == (2, True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def own(train):
    return (
        f"baseline = ft.Arm(train=lambda c, s: {train}, space=RATES)\n"
        "trial = ft.Trial(baseline=baseline, idea=ft.Arm(), direction='lower')"
    )


def on_splits(rows):
    return (
        f"import torch\nx = {rows}\n"
        "data = lambda seed: [(x[a:b], x[a:b] ** 2) for a, b in ((0, 50), (50, 80), (70, 100))]\n"
        "trial = ft.Trial(track=ft.Track(name='t', data=data), idea=ft.Arm())"
    )


def on_tabular(idea):
    return f"trial = ft.Trial(track=ft.track('tabular', n_train=32), idea=ft.Arm({idea}))"


CHECKS = {
    "seed_ignored": own("surface(c, 0)"),
    "rate_ignored": own("surface({'draw': 0}, s)"),
    "nondeterministic": "import itertools\nn = itertools.count()\n" + own("surface(c, next(n))"),
    "selection_leak": own("dict.fromkeys(['val', 'test'], surface(c, s)['val'])"),
    "splits_overlap": on_splits("torch.arange(100.)[:, None] / 100"),
    "parameter_mismatch": on_tabular("space={'width': 80}"),
    "off_switch_differs": on_tabular("space={'weight_decay': 0.1, 'on': 1}, off={'on': 0}"),
    None: on_splits("torch.arange(100.)[:, None] % 7"),  # examples that recur by nature
}


@pytest.mark.parametrize("code", CHECKS)
def test_check_finds_a_mistake_and_no_other(call, code):
    status, out, _ = call("check", "a.py", "--json", a=CHECKS[code])
    found = {mistake["code"] for mistake in json.loads(out)["trials"][0]["mistakes"]}
    assert (status, found) == ((2, {code}) if code else (0, set()))


def test_check_finds_a_reused_model(call):
    source = "import torch\nnet = torch.nn.Linear(10, 1)\n" + on_tabular("model=lambda s, c: net")
    status, _, err = call("check", "a.py", a=source)
    assert (status, "fresh model" in err) == (2, True)


PLUG_IN = """
import torch
import fairtrial as ft

def line(*, slope=2.0):
    def data(seed):
        return [(x, slope * x) for x in torch.randn(3, 16, 1)]
    return ft.Track(name="anything", data=data, space={"epochs": 2})

def decay(*, track, model, protocol):
    return ft.Trial(track=track or "line", idea=ft.Arm(name="decay", space={"weight_decay": 0.1}))
"""


def test_a_package_adds_a_track_and_an_idea(call, tmp_path, monkeypatch):
    info = tmp_path / "site/extras-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: extras\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[fairtrial.tracks]\nline = extras:line\ntabular = extras:line\nbroken = extras:absent\n"
        "[fairtrial.ideas]\ndecay = extras:decay\n"
    )
    (info.parent / "extras.py").write_text(PLUG_IN)
    monkeypatch.syspath_prepend(info.parent)
    assert "from extras:decay" in call("list")[1]
    flags = ["--track-option", "slope=3", "--protocol", "v1", "--seeds", "2", "--json"]
    assert json.loads(call("run", "decay", *flags)[1])["bench_report"]["track"] == "custom_line"
    assert ft.track("tabular").domain == "tabular"
    with pytest.raises(ft.UserCodeError, match="Loading the track 'broken'"):
        ft.track("broken")
