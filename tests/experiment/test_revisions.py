"""Arms that run in copies of git revisions."""

import json
import os
import shutil
import sys
import tempfile
import venv
from dataclasses import replace
from pathlib import Path

import pytest
from repositories import COMMAND, commit, everything, git, script, start, write

import fairtrial as ft
from fairtrial.cli import main
from fairtrial.experiment.ledger.folder import read_ledger
from fairtrial.experiment.ledger.revisions import champion_against_first, trial_between
from fairtrial.training.external import sandbox


@pytest.fixture
def repo(tmp_path, monkeypatch):
    files = {"train.py": script(), "model.py": "LOSS = 2", ".gitignore": "data/\nlogs/\n.venv/\n"}
    start(tmp_path / "repo", monkeypatch, files)
    return tmp_path / "repo"


@pytest.fixture(params=["sealed", "plain copy"])
def either_way(request, monkeypatch):
    if request.param == "plain copy":
        monkeypatch.setenv(sandbox.UNSEALED_VARIABLE, "1")
    elif not sandbox.can_seal():
        pytest.skip("needs bubblewrap")
    return request.param


needs_seal = pytest.mark.skipif(not sandbox.can_seal(), reason="needs bubblewrap")


def trial(base="main", ref=".", protect=(), **parts):
    parts = {"command": COMMAND, "output": ft.Output(val="val_loss"), **parts}
    return ft.Trial(baseline=ft.Arm(ref=base, **parts), idea=ft.Arm(ref=ref), protect=protect)


def losses(trial, **options):
    """Each arm's `LOSS`."""
    report = ft.run(trial, seeds=2, **options).bench_report
    return report.baseline.full.per_seed[0], report.idea.per_seed[0]


def test_runs_write_in_their_copies_and_nothing_is_left(repo, tmp_path, monkeypatch, either_way):
    body = """
from model import LOSS
LOSS += float(open("data/offset").read())
assert os.listdir("logs") == [] and open("notes").read() == "mine"
open(f"logs/{seed}", "w").close()
open("notes", "w").write("a run's")
with open("logs/scores.csv", "a") as log:
    log.write(f"val_loss,test_loss\\n{LOSS + seed},{LOSS + seed}\\n")
"""
    commit({"train.py": script(body), "notes": "mine"})
    write({"data/offset": "10", "logs/scores.csv": "val_loss,test_loss\n0,0\n"})
    write({"model.py": "from new import LOSS", "new.py": "LOSS = 1"})
    git("add", "model.py", "new.py")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))  # as in a hook
    before = everything(repo)
    output = ft.Output(file="logs/scores.csv", val="val_loss", pick="best")
    assert losses(trial(output=output, inputs=["data"]), workers=2) == (12, 11)
    assert everything(repo) == before
    assert not list(scratch.iterdir())


@needs_seal
def test_a_run_cannot_change_the_users_tree_by_its_absolute_path(repo):
    edit = "from model import LOSS\nopen(sys.argv[2][1:], 'w').write('LOSS = 50')"
    commit({"train.py": script(edit)})
    write({"model.py": "LOSS = 1"})
    result = ft.run(trial(command=[*COMMAND, f"@{repo}/model.py"]), seeds=2)
    assert Path("model.py").read_text() == "LOSS = 1"
    assert result.bench_report.idea.per_seed == [1, 1.02]
    assert result.change.idea.uncommitted
    assert "compared as configured" in result.verdict


def test_main_is_trained_once_and_a_merged_idea_is_the_next_baseline(repo, tmp_path):
    def trained(name):
        ft.run(
            trial(inputs=["data"]),
            seeds=3,
            store=tmp_path / "store",
            out=tmp_path / name,
            trust_store=True,
        )
        return sorted(path.name for path in (tmp_path / name / "logs").iterdir())

    write({"data/offset": "0", "model.py": "LOSS = 3"})
    assert trained("first") == ["baseline", "idea"]
    write(
        {"model.py": "from new import LOSS", "new.py": "LOSS = float(open('data/offset').read())"}
    )
    git("add", "new.py")
    assert trained("second") == ["idea"]
    commit()
    write({"model.py": "LOSS = 0.5"})
    assert trained("third") == ["idea"]
    assert "val_loss: 0.5" in next((tmp_path / "third/logs/idea").glob("seed_0*")).read_text()
    write({"data/offset": "1"})
    assert trained("fourth") == ["baseline", "idea"]


def test_submodules_a_subfolder_and_links(repo, tmp_path, monkeypatch, either_way):
    start(tmp_path / "library", monkeypatch, {"value": "5"})
    second = commit({"value": "4"})
    monkeypatch.chdir(repo)
    git("submodule", "add", "-q", str(tmp_path / "library"), "library")
    git("-C", "library", "checkout", "-q", "HEAD~")
    write({tmp_path / "outside/offset": "10", tmp_path / "scale": "2"})
    read = "[float(open(it).read()) for it in ('../library/value', '../far/offset', '../scale')]"
    Path("far").symlink_to("../outside")
    commit({"sub/train.py": script(f"a, b, c = {read}\nLOSS = (a + b) * c")})
    Path("scale").symlink_to(tmp_path / "scale")  # untracked
    git("-C", "library", "checkout", "-q", second)
    monkeypatch.chdir("sub")
    result = ft.run(trial(protect="../library", inputs=["../scale"]), seeds=2)
    report = result.bench_report
    assert (report.baseline.full.per_seed[0], report.idea.per_seed[0]) == (30, 28)
    assert [it.to_dict() for it in result.change.files] == [
        {"path": "library/value", "added": 1, "removed": 1, "protected": True}
    ]


def test_a_branch_that_is_behind_says_so(repo):
    git("branch", "old")
    commit({"model.py": "LOSS = 1"})
    result = ft.run(trial(ref="old"), seeds=2)
    assert (result.name, result.bench_report.idea.per_seed[0]) == ("old", 2)
    assert "the idea lacks 1 of the baseline" in result._repr_html_()


def test_a_sparse_checkout_is_no_change(repo):
    commit({"far/kept": "1"})
    git("sparse-checkout", "set", "near")
    assert ft.run(trial(), seeds=2).change.files == []


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        if name == "package":
            return importlib.util.spec_from_file_location(name, {init!r})
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("install", ["path", "finder", "copy"])
def test_an_installed_repository_never_gives_both_arms_the_same_code(repo, install, either_way):
    files = {"src/package/__init__.py": "", "src/package/model.py": "LOSS = 2"}
    commit({"train.py": script("from package.model import LOSS"), **files})
    write({"src/package/model.py": "LOSS = 1.0"})
    venv.create(".venv", symlinks=True)
    site = next(repo.glob(".venv/lib/*/site-packages"))
    arms = trial(command=[".venv/bin/python", *COMMAND[1:]])
    if install == "path":
        write({site / "package.pth": str(repo / "src")})
    elif install == "finder":
        finder = FINDER.format(init=str(repo / "src/package/__init__.py"))
        write({site / "package.pth": "import finder", site / "finder.py": finder})
    else:
        shutil.copytree("src/package", site / "package")
        origin = json.dumps({"url": repo.as_uri(), "dir_info": {}})
        write({site / "p-1.dist-info/direct_url.json": origin})
        write({site / "p-1.dist-info/RECORD": "package/model.py,sha256=a,1"})
        with pytest.raises(ft.InputError, match="both arms would run the same code"):
            losses(arms)
        return
    assert losses(arms) == (2, 1)


def test_an_absolute_path_leads_to_the_revision_or_is_refused(repo, either_way):
    commit(
        {"train.py": script("LOSS = float(open(os.environ['AT'].lstrip('@')).read())"), "a": "2"}
    )
    write({"a": "1"})
    command = [sys.executable, repo / "train.py", "{seed}"]
    assert losses(trial(command=command, env={"AT": f"{repo}/a", "PYTHONPATH": "x"})) == (2, 1)
    if either_way == "sealed":
        assert losses(trial(env={"AT": f"@{repo}/a", "PYTHONPATH": "x"})) == (2, 1)
        return
    with pytest.raises(ft.InputError, match=r"baseline arm .* from your working tree"):
        losses(trial(env={"AT": f"@{repo}/a", "PYTHONPATH": "x"}))


@pytest.mark.parametrize("path", ["table.csv", "data/table.csv"])
def test_untracked_and_ignored_data_reach_both_arms_or_neither(repo, either_way, path):
    commit({"train.py": script(f"LOSS = float(open({path!r}).read())")})
    write({path: "3"})
    top = path.partition("/")[0]
    with pytest.raises(ft.UserCodeError, match=rf"such as {top}\. .*--input"):
        losses(trial(base="."))
    assert losses(trial(inputs=[top])) == (3, 3)


def test_a_revisions_own_files_lie_over_an_input_folder(repo, either_way):
    commit({"train.py": script("LOSS = int(open('d/own').read()) + int(open('d/big').read())")})
    commit({"d/own": "2"})
    write({"d/own": "1", "d/big": "10"})
    assert losses(trial(inputs=["d"])) == (12, 11)


RESUMES = """
from model import LOSS
file = os.path.expanduser(sys.argv[2])
LOSS = float(open(file).read()) if os.path.exists(file) else LOSS
open(file, "w").write(str(LOSS))
"""


@pytest.mark.parametrize("file", ["logs/last", "~/last", "{outside}/last", "data/last"])
def test_no_run_sees_what_another_wrote(repo, tmp_path, monkeypatch, either_way, file):
    monkeypatch.setenv("HOME", str(tmp_path))
    commit({"train.py": script(RESUMES)})
    write({"model.py": "LOSS = 1", "logs/last": "7", "data/other": ""})
    arms = trial(command=[*COMMAND, file.format(outside=tmp_path)], inputs=["data"])
    before = everything(tmp_path)
    if either_way == "sealed" or file == "logs/last":
        assert losses(arms) == (2, 1)
    else:
        with pytest.raises(ft.UserCodeError, match="--writable"):
            losses(arms)
    assert everything(tmp_path) == before


def test_runs_share_a_writable_path_and_the_result_says_if_they_were_sealed(repo, either_way):
    commit({"train.py": script("from model import LOSS\nopen(f'logs/{seed}', 'w').close()")})
    write({"logs/mine": "", "model.py": "LOSS = 1"})
    result = ft.run(trial(writable=["logs"]), seeds=2)
    assert sorted(os.listdir("logs")) == ["0", "1", "mine"]
    assert ("not sealed" in result.limitations) == (either_way == "plain copy")


def test_each_revision_is_set_up_once_and_its_runs_see_that(repo, either_way):
    commit({"train.py": script("from built import LOSS")})
    write({"model.py": "LOSS = 1", "logs/setups": ""})
    setup = "cp model.py built.py && echo >> logs/setups"
    assert losses(trial(setup=setup, writable=["logs"])) == (2, 1)
    assert (Path("logs/setups").read_text(), Path("built.py").exists()) == ("\n\n", False)
    with pytest.raises(ft.UserCodeError, match="setup of 'main' exited with status 3"):
        losses(trial(setup="exit 3"))


def test_a_revision_has_its_own_attributes(repo):
    git("config", "filter.upper.clean", "tr a-z A-Z")
    git("config", "filter.upper.smudge", "tr A-Z a-z")
    body = "LOSS = open('text').read().islower()"
    commit({".gitattributes": "text filter=upper", "text": "real", "train.py": script(body)})
    git("checkout", "-qb", "idea")
    git("rm", "-q", "text")
    commit({".gitattributes": "", "train.py": script("LOSS = 3")})
    assert losses(trial()) == (1, 3)


def test_a_revision_has_its_own_submodule_or_is_refused(repo, tmp_path, monkeypatch):
    start(tmp_path / "library", monkeypatch, {"value": "5"})
    monkeypatch.chdir(repo)
    git("submodule", "add", "-q", str(tmp_path / "library"), "library")
    commit(
        {"train.py": script("LOSS = len(os.listdir('library')) if os.path.isdir('library') else 0")}
    )
    git("checkout", "-qb", "idea")
    git("rm", "-q", "library")
    assert losses(trial()) == (1, 0)
    shutil.rmtree(".git/modules")
    with pytest.raises(ft.InputError, match="submodule library"):
        losses(trial())


def test_rewriting_the_line_that_reports_the_score_bars_a_win(repo):
    write({"train.py": script().replace("val_loss: {LOSS", "val_loss: {LOSS / 2")})
    assert ft.run(trial(), seeds=2).change.files[0].protected
    write({"train.py": script("LOSS = 1")})
    assert not ft.run(trial(), seeds=2).change.files[0].protected


@pytest.mark.parametrize(
    ("idea", "parts", "message", "most_runs"),
    [
        (script(), {"ref": "mian"}, "no revision 'mian'. Its branches: main", 0),
        (script(), {"cwd": "nowhere"}, "runs in nowhere, which 'main' does not have", 0),
        (script(), {"protect": "evaluat.py"}, "matches no file", 0),
        ("print('loss: 1')", {}, "idea arm .* reported no 'val_loss'.*from: loss", 2),
        ("print('val_loss: 1')", {}, "idea arm .* reported one score", 2),
    ],
)
def test_a_mistake_is_named_before_the_runs_are_spent(
    repo, tmp_path, idea, parts, message, most_runs
):
    write({"train.py": idea})
    with pytest.raises(ft.InputError, match=message):
        ft.run(trial(**parts), out=tmp_path / "out")
    assert len(list(tmp_path.glob("out/logs/*/*"))) == most_runs
    assert not list(tmp_path.glob("out/**/train.py"))


@pytest.mark.parametrize(
    "entry", [ft.log(1, 4), ft.linear(0, 1), ft.integer(2, 3), ft.choice("a", "b")], ids=repr
)
def test_a_tuned_key_that_the_baseline_ignores_bars_a_win(repo, entry):
    write({"model.py": "LOSS = 1"})
    arms = trial(command=[*COMMAND, "{model.size}"], space={"model.size": entry})
    result = ft.run(arms, tuning="adaptive")
    assert (result.outcome, result.next) == ("inconclusive", "fix")
    assert any("its model.size changes no score" in item.message for item in result.findings)


def test_a_key_that_acts_under_one_choice_is_not_taken_for_ignored(repo):
    commit({"train.py": script("LOSS = 1 + (sys.argv[2] == 'sgd') * len(sys.argv[3])")})
    space = {"optimiser": ft.choice("adam", "sgd"), "momentum": ft.choice("plain", "nesterov")}
    assert losses(trial(command=[*COMMAND, "{optimiser}", "{momentum}"], space=space)) == (1, 1)


def test_a_ledger_can_run_an_uncommitted_idea_again(repo):
    commit({"old.txt": "old"})
    write({"model.py": "LOSS = 3 + len(open('blob', 'rb').read())"})
    Path("blob").write_bytes(b"\0\xff\r\n")
    os.remove("old.txt")
    git("add", "blob")
    ledger, space = repo / "ledger", {"lr": ft.log(1, 1, min=1, max=1.5), "k": ft.choice("a")}
    arms = trial(command=[*COMMAND, "{lr}", "{k}"], space=space, protect="train.py")
    first = ft.run(replace(arms, allow=["untuned_baseline"]), ledger=ledger, seeds=6)
    change = read_ledger(ledger).attempts[0].change
    assert change.count(git("rev-parse", "HEAD")[:10]) == 2
    assert "3 files changed, +1 -2" in change

    commit({"model.py": "LOSS = 100", "blob": ""})
    again = trial_between(ledger, 1, 1)
    assert (again.baseline.space, list(again.protect)) == (space, ["train.py"])
    result = ft.run(again, seeds=2, store=ledger)
    assert result.change.files == first.change.files
    report = result.bench_report
    assert (report.baseline.full.per_seed[0], report.idea.per_seed[0]) == (2, 7)
    with pytest.raises(ft.InputError, match="Attempt 3 did not compare git revisions"):
        trial_between(ledger, 1, 3)


def test_a_retest_measures_all_the_merged_wins_together(repo, tmp_path, capsys):
    def retest():
        with pytest.raises(SystemExit) as ended:
            main(["ledger", str(tmp_path / "ledger"), "--retest", "--json"])
        return ended.value.code, json.loads(capsys.readouterr().out)

    ft.run(trial(), ledger=tmp_path / "ledger", seeds=6)
    assert "no champion" in retest()[1]["error"]
    for loss in (1.5, 1):
        write({"model.py": f"LOSS = {loss}"})
        assert ft.run(trial(), ledger=tmp_path / "ledger").outcome == "better"
        commit()
    commit({"model.py": "LOSS = 100"})
    status, ledger = retest()
    *_, first, second, total = ledger["attempts"]
    assert (status, ledger["champion"], total["outcome"]) == (0, 3, "better")
    assert [it["gain_pct"] for it in (first, second, total)] == pytest.approx([25, 33, 50], abs=2)
    assert total["first_seed"] >= sum(map(ledger["confirmations"][-1].get, ("first_seed", "seeds")))


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"command": [*COMMAND, "--epochs", "1"]}, "neither the ledger's first"),
        ({"output": ft.Output(val="val_loss", pick="best")}, "metric is"),
        ({"protect": "train.py"}, "protected paths"),
    ],
)
def test_a_ledger_refuses_an_attempt_that_is_not_run_alike(repo, tmp_path, parts, cause):
    commit({"train.py": "import sys\nprint('val_loss:', 2 + int(sys.argv[1]) / 100)"})
    ft.run(trial(**parts), ledger=tmp_path / "ledger")
    with pytest.raises(ft.InputError, match=cause):
        ft.run(trial(), ledger=tmp_path / "ledger")


def test_a_retest_refuses_attempts_that_were_not_run_alike(repo, tmp_path):
    ledger = tmp_path / "ledger"
    ft.run(trial(space={"width": 8}), ledger=ledger, seeds=6)
    write({"model.py": "LOSS = 1"})
    assert ft.run(trial(), ledger=ledger).outcome == "better"
    with pytest.raises(ft.InputError, match=r"differences: width=8\. Retest"):
        champion_against_first(ledger)


def test_a_retest_keeps_the_arguments_that_a_win_brought(repo, tmp_path):
    ledger, command = tmp_path / "ledger", [*COMMAND, "--gain", "1"]
    commit({"train.py": script("from model import LOSS\nLOSS -= '--gain' in sys.argv")})
    ft.run(replace(trial(), idea=ft.Arm(ref=".", command=command)), ledger=ledger, seeds=6)
    write({"model.py": "LOSS = 1.5"})
    ft.run(trial(command=command), ledger=ledger)
    total = champion_against_first(ledger)
    assert (total.idea.name, losses(total)) == ("attempt 2", (2, 0.5))
