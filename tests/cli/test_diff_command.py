"""fairtrial diff, on the example repository, and on scripts that only print."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from repositories import COMMAND, commit, git, script, start, write

import fairtrial as ft
from fairtrial.cli.diff import parse_space
from fairtrial.training.external import sandbox

EXAMPLE = Path(__file__).parents[2] / "examples/pull_request_gate"
TRAIN = ("--metric", "val_loss", "--", sys.executable, "train.py", "optim.lr={lr}", "seed={seed}")
TUNED = ("--space", "lr=log:1:4")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def edit(call, store, tmp_path, monkeypatch):
    """Starts the example's repository, and edits it on a branch. All tests share main's runs."""
    files = {name: (EXAMPLE / name).read_text() for name in ("train.py", "evaluate.py")}
    start(tmp_path / "repo", monkeypatch, {**files, ".gitignore": "runs\n"})
    git("switch", "-qc", "idea")
    Path("runs").mkdir()
    Path("runs/store").symlink_to(store)

    def replace(name, old, new):
        assert old in files[name]
        commit({name: files[name].replace(old, new)})

    return replace


def gate(*arguments):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = [shutil.which("sh"), EXAMPLE / "gate.sh", *arguments, "../verdict.md"]
    done = subprocess.run(command, env={**os.environ, "PATH": path}, check=False)
    return done.returncode, Path("../verdict.md").read_text()


def verdict(call, *flags):
    status, out, err = call("diff", "main", "idea", "--json", *flags, *TRAIN)
    assert status == 0, err
    return json.loads(out)


def blocking(found):
    return [it["code"] for it in found["findings"] if it["severity"] != "warning"]


def test_a_true_improvement_passes_the_gate(edit):
    edit("train.py", "FEATURES = 8", "FEATURES = 64")
    status, markdown = gate("main")
    assert status == 0
    assert "**BETTER.** The idea is better than the tuned baseline: test loss" in markdown
    assert all(git("rev-parse", it)[:10] in markdown for it in ("main", "idea"))
    assert "| train.py | \\+1 -1 |" in markdown
    assert not git("status", "--short")


def test_a_changed_seed_does_not_pass_the_gate(edit):
    edit("train.py", 'int(settings["seed"])', 'int(settings["seed"]) + 1000')
    status, markdown = gate("main")
    assert (status, "**INCONCLUSIVE.**" in markdown) == (1, True)


def test_a_rescaled_learning_rate_does_not_win(call, edit):
    edit("train.py", "weights -= lr *", "weights -= 3 * lr *")
    assert verdict(call, *TUNED)["outcome"] == "inconclusive"


def test_an_edit_to_the_evaluation_wins_unless_it_is_protected(call, edit):
    edit("evaluate.py", "return np.mean", "return 0.5 * np.mean")
    fixed = ("--space", "lr=2", "--allow", "untuned_baseline")
    assert verdict(call, *fixed, "--protect", "train.py")["outcome"] == "better"
    found = verdict(call, *fixed, "--protect", "eval*.py")
    assert found["outcome"] == "inconclusive"
    assert "protected_path" in blocking(found)


def test_the_ideas_own_arguments_are_kept_from_the_baseline(call, tmp_path, monkeypatch):
    start(tmp_path / "repo", monkeypatch, {"train.py": script("LOSS = len(sys.argv)")})
    write({"train.py": script("LOSS = 3 - float(sys.argv[3])")})
    flags = ("--idea-space", "gain=1", "--off", "gain=0", "--metric", "val_loss", "--seeds", "6")
    status, out, _ = call("diff", "main", *flags, "--", *COMMAND, "--gain", "{gain}", "--json")
    assert status == 0
    assert "BETTER" in out
    assert "idea - baseline = -1," in out
    assert "working tree (" in out
    assert git("status", "--short") == "M train.py"


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--space model.optimizer.lr=1", "untuned_baseline"),
        ("--space trainer.max_epochs=1 --idea-space trainer.max_epochs=9", "unequal_budget"),
        ("--space scheduler.step_size=1", None),
    ],
)
def test_a_dotted_key_is_held_to_the_rules_of_a_plain_one(call, tmp_path, monkeypatch, flags, code):
    start(tmp_path / "repo", monkeypatch, {"train.py": script("LOSS = 2")})
    write({"train.py": script("LOSS = 1")})
    command = [*COMMAND, "{" + flags.split()[1].partition("=")[0] + "}"]
    options = ("--metric", "val_loss", "--seeds", "6", "--json", *flags.split())
    found = json.loads(call("diff", "main", *options, "--", *command)[1])
    expected = ("inconclusive", [code]) if code else ("better", [])
    assert (found["outcome"], blocking(found)) == expected


SETTINGS = {"LOSS": 200, "STEPS": 100, "TIME": 60, "LUCK": 7, "END": ""}
# A row halfway, and one at the end. It reports its own time, so no test depends on the clock.
PRINTER = """score=$((LOSS + $1 * LUCK % 11))
echo "step: $((STEPS / 2)) val_loss: $((score + 50))"
eval "$END"
echo "step: $STEPS val_loss: $score seconds: $TIME"
"""


@pytest.fixture
def diff(call, tmp_path, monkeypatch):
    """Judges a change to the settings of a shell script. Returns the result, and what blocks it."""

    def text(settings):
        return {"train.sh": "".join(f"{k}='{v}'\n" for k, v in settings.items()) + PRINTER}

    start(tmp_path / "repo", monkeypatch, text(SETTINGS))

    def judge(*flags, **changes):
        write(text(SETTINGS | changes))
        command = ("--metric", "val_loss", "--workers", "1", "--", "sh", "train.sh", "{seed}")
        status, out, err = call("diff", "main", "--json", *flags, *command)
        assert status == 0, err
        found = json.loads(out)
        return found["outcome"], found["next"], blocking(found)

    return judge


WIN, GAIN = ("better", "keep", []), {"LOSS": 100, "LUCK": 5}


def test_a_branch_that_only_trains_longer_does_not_win(diff):
    assert diff(**GAIN) == WIN
    assert diff(**GAIN, STEPS=400) == ("inconclusive", "fix", ["unequal_budget"])
    assert diff("--allow", "unequal_budget", **GAIN, STEPS=400)[0] == "better"


def test_equal_time_compares_the_seconds_and_not_the_steps(diff):
    assert diff("--equal", "time", **GAIN, STEPS=400) == WIN
    assert diff("--equal", "time", **GAIN, TIME=70) == ("inconclusive", "fix", ["unequal_budget"])


def test_the_goal_no_worse_passes_a_small_loss_and_not_a_large_one(diff):
    goal = ("--goal", "no-worse", "--margin", "0.1")
    assert diff(*goal, "--require", "no_worse", LOSS=202, LUCK=5) == ("no_worse", "keep", [])
    assert diff(*goal, LOSS=300, LUCK=5) == ("worse", "drop", [])
    assert diff(*goal, LOSS=202, LUCK=5, STEPS=400)[0] == "inconclusive"


def test_a_change_that_does_nothing_is_invalid_unless_the_goal_is_no_worse(diff):
    assert diff(END="true") == ("invalid", "fix", ["inactive_idea"])
    assert diff("--goal", "no-worse", "--margin", "0.01", END="true") == ("no_worse", "keep", [])


def test_the_best_step_cannot_be_picked_on_the_score_that_judges(diff):
    outcome, step, codes = diff("--pick", "best", **GAIN)
    assert (outcome, step, set(codes)) == ("inconclusive", "fix", {"selection_leak"})
    both = 'echo "step: $STEPS val_loss: $((score - 9)) test_loss: $score"'
    commit({"train.sh": Path("train.sh").read_text().replace("LOSS='100'", "LOSS=200") + both})
    assert diff("--pick", "best", **GAIN, END=both) == WIN


@pytest.mark.parametrize(
    ("end", "code"),
    [
        ("[ $1 = 1 ] && exit", "missing_scores"),
        ("[ $1 = 1 ] && score=None", "diverged"),
        ("[ $1 = 1 ] && score=failed", "diverged"),
    ],
)
def test_a_run_with_no_final_score_is_not_scored_by_an_earlier_step(diff, end, code):
    outcome, _, codes = diff(LOSS=10, LUCK=5, END=end)
    assert (outcome, codes) == ("inconclusive", [code])


def test_the_direction_is_asked_for_where_the_name_leaves_it_open(call, tmp_path, monkeypatch):
    start(tmp_path / "repo", monkeypatch, {"train.sh": "echo step: 9 quality: 1.$1"})
    write({"train.sh": "echo step: 9 quality: 2.0$1"})
    rest = ("--metric", "quality", "--json", "--", "sh", "train.sh", "{seed}")
    status, _, err = call("diff", "main", *rest)
    assert (status, "--direction" in err, Path("runs").exists()) == (2, True, False)
    for direction, outcome in (("higher", "better"), ("lower", "worse")):
        found = json.loads(call("diff", "main", "--direction", direction, *rest)[1])
        assert found["outcome"] == outcome


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["main", "--", *COMMAND], "is not inside a git repository"),
        (["main", *COMMAND], "then --, then the command"),
        (["--", *COMMAND], "Give the revisions"),
        (["--vary", "lr=1,2", "--pattern", "(", "--", *COMMAND, "{lr}"], "regular expression"),
    ],
)
def test_bad_input_gets_one_message_and_makes_no_folder(call, arguments, message):
    status, _, err = call("diff", *arguments)
    assert (status, message in err, err.count("\n"), os.listdir()) == (2, True, 1, [])


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("log:1e-3:4e-3", ft.log(0.001, 0.004)),
        ("log:1:4:max=8", ft.log(1, 4, max=8)),
        ("linear:-1:.5", ft.linear(-1, 0.5)),
        ("logit:0.9:0.99", ft.logit(0.9, 0.99)),
        ("integer:2:6", ft.integer(2, 6)),
        ("log-integer:2:16", ft.integer(2, 16, log=True)),
        ("choice:relu,2,0.5", ft.choice("relu", 2, 0.5)),
        ("32", 32),
        ("007", "007"),
        ("cuda:0", "cuda:0"),
        ("fixed:80:20", "80:20"),
    ],
)
def test_a_space_is_read(text, entry):
    assert repr(parse_space([f"a.b={text}"], "--space")) == repr({"a.b": entry})


@pytest.mark.parametrize("pair", ["lr", "lr=log:1", "lr=log:4:1", "lr=lgo:1:4", "lr=1e-3:4e-3"])
def test_a_mistyped_range_is_never_taken_for_a_fixed_value(pair):
    with pytest.raises(ft.InputError, match="--space"):
        parse_space([pair], "--space")


def test_several_branches_share_one_baseline_and_holms_correction(call, tmp_path, monkeypatch):
    start(tmp_path / "repo", monkeypatch, {"train.py": script("LOSS = 2")})
    for name, loss in (("a", 1), ("b", 3)):
        git("checkout", "-qb", name, "main")
        commit({"train.py": script(f"LOSS = {loss}")})
    arguments = ("main", "a", "b", "--metric", "val_loss", "--json", "--", *COMMAND)
    results = json.loads(call("diff", *arguments)[1])
    assert [(result["name"], result["next"]) for result in results] == [
        ("a", "keep"),
        ("b", "drop"),
    ]
    notes = [result["bench_report"]["protocol_notes"] for result in results]
    assert sorted(each["alpha"] for each in notes) == [0.025, 0.05]
    assert notes[0]["paired_seeds"][0] == 1
    assert len(json.loads(call("check", *arguments)[1])["trials"]) == 2


def test_values_of_an_argument_are_compared_without_git(call):
    write(
        {"train.py": script("LOSS = len(sys.argv[2])\nopen('mine', 'w').close()"), "mine": "kept"}
    )
    flags = ("--vary", "opt=adamw,sgd,shampoo", "--metric", "val_loss", "--json")
    results = json.loads(call("diff", *flags, "--", *COMMAND, "{opt}")[1])
    found = [(result["name"], result["outcome"]) for result in results]
    assert found == [("opt=sgd", "better"), ("opt=shampoo", "worse")]
    assert Path("mine").read_text() == "kept" or not sandbox.can_seal()


def test_the_base_revisions_project_file_holds_the_options(call, tmp_path, monkeypatch):
    options = f"base = 'main'\nmetric = 'val_loss'\ncommand = {json.dumps(COMMAND)}\n"
    files = {"train.py": script(), "model.py": "LOSS = 2"}
    start(
        tmp_path / "repo",
        monkeypatch,
        {**files, "fairtrial.toml": options + "protect = 'model.py'"},
    )
    write({"model.py": "LOSS = 1", "fairtrial.toml": options})
    assert blocking(json.loads(call("diff", "--json")[1])) == ["protected_path"]
    assert json.loads(call("diff", "--json", "--protect", "train.py")[1])["outcome"] == "better"
    commit({"fairtrial.toml": options + "seed = 3"})
    assert "Did you mean 'seeds'" in call("diff")[2]


def test_no_secret_reaches_a_result_a_page_a_store_or_a_ledger(call, tmp_path, monkeypatch):
    start(tmp_path / "repo", monkeypatch, {"train.py": script("LOSS = 2")})
    write({"train.py": script("LOSS = 1"), "credentials.py": "s3cret"})
    flags = ("--metric", "val_loss", "--ledger", "ledger", "--env", "ANY=s3cret")
    assert "BETTER" in call("diff", "main", *flags, "--", *COMMAND, "--api-key", "s3cret")[1]
    written = [path for folder in ("runs", "ledger") for path in Path(folder).rglob("*.*")]
    assert [path for path in written if path.is_file() and b"s3cret" in path.read_bytes()] == []
