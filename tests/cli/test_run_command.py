"""fairtrial run, list and schema, as a user or a program calls them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

SMALL = ["--track-option", "n_train=32", "--track-option", "epochs=2", "--seeds", "2"]


def test_the_summary_leads_with_the_verdict(call):
    status, out, _ = call("run", "mine.py", mine="trial = trial_with_gain(0.2)")
    assert status == 0
    assert out.startswith("BETTER  The idea is better than the tuned baseline: test score is")
    places = [out.index(part) for part in ("95% interval", "lr=0.02", "no_off_switch", "Written")]
    assert places == sorted(places)
    (folder,) = Path("runs").iterdir()
    assert json.loads((folder / "result.json").read_text())["how_to_run"] == "fairtrial run mine.py"


@pytest.mark.parametrize(
    ("gain", "flags", "step", "words"),
    [
        (0.2, "", "keep", "Next: keep the idea."),
        (-0.2, "", "drop", "Next: drop the idea."),
        (0.2, "--budget 4", "more_runs", "Next: give it more runs."),
        (0, "", "fix", "Next: fix what the findings name"),
    ],
)
def test_what_to_do_next_is_in_the_terminal_the_page_and_the_json(call, gain, flags, step, words):
    source = f"trial = trial_with_gain({gain}, name='')"
    out = call("run", "a.py", "--tuning", "adaptive", "--out", "out", *flags.split(), a=source)[1]
    assert f"\n{words}" in out
    assert words in Path("out/report.html").read_text()
    assert words in call("show", "out", "--format", "markdown")[1]
    assert json.loads(Path("out/result.json").read_text())["next"] == step


def test_json_is_alone_on_stdout_and_fits_the_schema(call):
    source = "import os\nprint('hello')\nos.write(1, b'from C')\ntrial = trial_with_gain(0.2)"
    _, out, err = call("run", "mine.py", "--json", "--out", "here", mine=source)
    result = json.loads(out)
    assert ("hello" in err, "from C" in err) == (True, True)
    assert result == json.loads(Path("here/result.json").read_text()) | {"code_diff": None}
    jsonschema.validate(result, json.loads(call("schema")[1]))
    jsonschema.validate(result["bench_report"], json.loads(call("schema", "bench_report")[1]))


@pytest.mark.parametrize(("gain", "status"), [(0.2, 0), (0.0, 1), (-0.2, 1)])
def test_require_gates_on_the_outcome(call, gain, status):
    assert (
        call("run", "a.py", "--require", "better", a=f"trial = trial_with_gain({gain})")[0]
        == status
    )


def test_an_idea_cannot_choose_its_opponent(call):
    files = {
        "idea": "from dataclasses import replace\n"
        "trial = replace(trial_with_gain(0), baseline=ft.Arm(train=surface, space={'lr': 1.0}),\n"
        "    allow=['untuned_baseline'])\n"
        "trial = replace(trial, idea=trial.idea.but(space=RATES))",
        "operator": "baseline = ft.Arm(train=surface, space=RATES)\n"
        "trial = ft.Trial(baseline=baseline, margin=0.05, direction='lower')",
    }
    own = json.loads(call("run", "idea.py", "--json", "--allow", "unequal_tuning", **files)[1])
    fair = json.loads(call("run", "idea.py", "--json", "--against", "operator.py")[1])
    assert (own["outcome"], fair["outcome"]) == ("better", "equivalent")
    assert fair["bench_report"]["protocol_notes"]["allow"] == []


def test_several_ideas_make_one_table_in_which_names_stay_text(call):
    source = "trials = [trial_with_gain(0.2, name='[bold]\\x1b[2J../x'), trial_with_gain(0)]"
    _, out, _ = call("run", "both.py", "--out", "here", both=source)
    assert "Of 2 trials: 1 better, 1 " in out
    assert re.search(r" better +keep ", out)
    assert "[bold]\\x1b[2J../x" in out
    assert len(list(Path("here").glob("*/result.json"))) == 2


def test_one_idea_runs_over_several_tracks_and_models(call):
    source = "trial = ft.Trial(track='vision', idea=ft.Arm(space={'weight_decay': 0.1}))"
    flags = ["--track", "tabular", "--track", "dynamics", "--model", "mlp_tiny", "--json", *SMALL]
    reports = [it["bench_report"] for it in json.loads(call("run", "a.py", *flags, a=source)[1])]
    assert [(it["track"], it["model"]) for it in reports] == [
        ("tabular", "mlp_tiny"),
        ("dynamics", "mlp_tiny"),
    ]
    assert {it["cost"]["idea"]["samples"] for it in reports} == {64}
    assert {it["protocol_notes"]["alpha"] for it in reports} == {0.025}


def test_commands_make_a_trial(call):
    Path("train.sh").write_text('echo "{\\"step\\": 9, \\"val\\": $2.$1, \\"test\\": $2.$1}"')
    source = (
        "baseline = ft.Arm(command=['sh', 'train.sh', '{seed}', '{level}'], space={'level': 2})\n"
        "trial = ft.Trial(baseline=baseline, idea=ft.Arm(space={'level': 1}), direction='lower')"
    )
    result = json.loads(call("run", "a.py", "--seeds", "6", "--json", a=source)[1])
    assert result["bench_report"]["idea"]["per_seed"] == [1.0, 1.1, 1.2, 1.3, 1.4, 1.5]
    assert result["outcome"] == "better"


GOOD = "trial = trial_with_gain(0.1)"
ECHO = "trial = ft.Trial(baseline=ft.Arm(command=['echo', '{seed}']), idea=ft.Arm()"


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("experiment = trial_with_gain(0)", [], "defines no trial. Rename 'experiment'"),
        ("trial = 3", [], "must be an ft.Trial"),
        ("trial = ft.Trial(track='tabular', idea=ft.Arm())", ["--track", "audio"], "Unknown track"),
        ("trial = ft.Trial(track='tabular', idea=ft.Arm(space={}))", [], "space is empty"),
        (ECHO + ", direction='lower')", [], "printed no result"),
        (ECHO + ")", [], "Is a lower or a higher value of the score better?"),
        (GOOD, ["--seeds", "many"], "seeds must be"),
        (GOOD, ["--tuning", "twice"], "'twice' is not one of"),
        (GOOD, ["--out", "a.py"], "Cannot write results"),
        (GOOD, ["missing.py"], "does not exist"),
        (GOOD, ["--track-option", "epochs"], "KEY=VALUE"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(call, source, flags, message):
    status, out, err = call("run", "a.py", "--json", *flags, a=source)
    assert (status, err.count("\n")) == (2, 1)
    assert message in err
    assert message in json.loads(out)["error"]


@pytest.mark.parametrize(
    "source",
    [
        "1 / 0",
        "trial = ft.Trial(baseline=ft.Arm(train=lambda c, s: 1 / 0), idea=ft.Arm(),"
        " direction='lower')",
    ],
)
def test_the_users_own_failure_gets_its_traceback_and_status_3(call, source):
    status, out, err = call("run", "a.py", "--json", a=source)
    assert status == 3
    assert 'a.py", line 3' in err.splitlines()[1]
    assert "ZeroDivisionError" in json.loads(out)["error"]


def test_list_names_what_is_built_in(call):
    listed = json.loads(call("list", "--json")[1])
    assert {"tabular", "vision", "sequence", "dynamics"} <= set(listed["tracks"])
    assert all(name in call("list")[1] for group in listed.values() for name in group)


def test_arms_that_train_themselves_never_import_torch():
    code = "from synthetic_arms import *\nimport sys, fairtrial.cli\nft.run(trial_with_gain(0.1))\n"
    code += "sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)
