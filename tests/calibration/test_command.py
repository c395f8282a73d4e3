import json
import shlex
import subprocess
import sys

import pytest

from fairtrial.cli.app import main


def calibrate(capsys, arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["calibrate", *shlex.split(arguments)])
    return stopped.value.code, *capsys.readouterr()


def test_the_synthetic_suite_prints_strict_json_without_torch():
    code = (
        "import sys; sys.modules['torch'] = None; from fairtrial.cli.app import main; "
        "from fairtrial.calibration import measure; measure._TRUTH_SEEDS = 100; "
        "main(['calibrate', '--replications', '1', '--pool', '16', '--json'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    tracks = json.loads(done.stdout, parse_constant=pytest.fail)["tracks"]
    assert [track["name"] for track in tracks] == ["sweeps", "rough", "plateau"]
    placebos = [each for each in tracks[0]["scenarios"] if each["kind"] == "placebo"]
    (gain,) = (each for each in tracks[1]["scenarios"] if each["name"] == "scaled gain")
    assert {each["true_delta"] for each in placebos} == {0}
    assert gain["true_gain_pct"] == pytest.approx(10, abs=0.5)  # the truth is over 100 seeds
    designs = [(cell["protocol"], cell["seeds"]) for cell in gain["cells"]]
    assert designs == [("v1", None), ("per-seed", None), ("adaptive", None)]
    assert "flat-bottomed" in [each["name"] for each in placebos]


def test_the_table_marks_a_protocol_that_placebos_fool(capsys, monkeypatch):
    designs = "--protocol v1 --protocol per-seed --seeds 8 --seeds auto"
    monkeypatch.setattr("fairtrial.calibration.measure._TRUTH_SEEDS", 100)
    trials = "--track smooth --scenario 'rate x8' --pool 16 --replications 4"
    status, out, _ = calibrate(capsys, f"{trials} {designs}")
    row = next(line for line in out.splitlines() if line.startswith("rate x8"))
    assert status == 0
    assert row.split()[2:] == ["100", "(51-100)*", "0", "(0-49)", "0", "(0-49)"]
    assert "auto seeds" in out


def test_a_budget_and_a_tuned_baseline_reach_the_trials(capsys, monkeypatch):
    monkeypatch.setattr("fairtrial.calibration.measure._TRUTH_SEEDS", 100)
    arguments = "--track sweeps --budget 20 --baseline-tuned --replications 2 --json"
    status, out, _ = calibrate(capsys, arguments)
    scenarios = {it["name"]: it for it in json.loads(out)["tracks"][0]["scenarios"]}
    (cell,) = scenarios["gain 20"]["cells"]
    assert (status, cell["protocol"], cell["better"]["count"]) == (0, "adaptive", 2)
    assert cell["mean_runs"] - cell["mean_idea_runs"] == cell["mean_seeds"]
    assert max(it["cells"][0]["mean_runs"] for it in scenarios.values()) <= 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--track tabulr", "Did you mean 'tabular'"),
        ("--protocol fair", "per-seed"),
        ("--protocol pilot", "adaptive"),
        ("--budget 1", "--budget"),
        ("--seeds 5", "from 6"),
        ("--seeds many", "'many'"),
        ("--protocol v1 --seeds auto", "no automatic seeds"),
        ("--replications 0", "--replications"),
        ("--scenario sqrt", "square root"),
        ("--protocol v1 --budget 60", "no --budget"),
        ("--pool 1", "--pool"),
        ("--model mlp_tiny", "needs a track that trains"),
        ("--track vision --model mlp", "Unknown model"),
    ],
)
def test_bad_input_is_named(capsys, arguments, cause):
    status, _, error = calibrate(capsys, arguments)
    assert status == 2
    assert cause in error
