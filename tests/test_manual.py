"""The manual's code runs, and its lists and links are whole."""

import re
import runpy
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from engine_helpers import runs_soundly

import fairtrial as ft
from fairtrial.cli import main
from fairtrial.verdict.codes import CODES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    "page", ["README", "docs/tutorial", "docs/how-to/own-model", "docs/how-to/paper"]
)
def test_every_trial_on_a_page_runs(page):
    names, trials = {}, []
    for block in re.findall(r"```python\n(.*?)```", (ROOT / f"{page}.md").read_text(), re.DOTALL):
        exec(block, names)
        trials += [names.pop("trial")] if "trial" in names else []
    assert trials
    assert all(map(runs_soundly, trials))


def test_the_guides_trial_runs_and_its_flags_and_keys_exist(capsys):
    def printed(*arguments):
        with pytest.raises(SystemExit):
            main(arguments)
        return capsys.readouterr().out

    guide, names = printed("guide"), {}
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], names)
    trial = replace(names["trial"], track=ft.track("regression", steps=4, n_train=128))
    found = ft.run(trial, seeds=2).to_dict()
    assert found["outcome"] == "inconclusive"
    for path in re.findall(r"`(bench_report[\w.]+)`", guide):
        reduce(getitem, path.split("."), found)
    others = {"--lr", "--staged", "--worktree"}  # those of the script, and of git
    usage = printed("run", "--help") + printed("diff", "--help")
    assert set(re.findall(r"--[a-z][\w-]+", guide)) - set(usage.split()) == others


def test_the_generated_reference_is_current():
    """If this fails, run docs/generate.py."""
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    for page in generator["PAGES"]:
        assert (ROOT / "docs" / page).read_text() == generator["text_of"](page)


def test_the_manuals_flags_exist():
    flags = set(re.findall(r"--[a-z][\w-]+", " ".join(page.read_text() for page in PAGES)))
    known = re.findall(r"`(--[a-z][\w-]+)", (ROOT / "docs/reference/commands.md").read_text())
    assert flags - set(known) == {"--learning_rate", "--activation", "--key"}  # the script's own


def test_the_help_is_grouped_by_topic(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    clusters = capsys.readouterr().out.partition("\nClusters:")[2]
    assert ("--slurm" in clusters, "--margin" in clusters) == (True, False)


def test_every_finding_is_documented():
    page = (ROOT / "docs/reference/findings.md").read_text()
    assert [code for code in CODES if f"`{code}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
            assert anchor in slugs, f"{path}#{anchor}"
