"""The page and the exports, read back by parsers and by a browser."""

import csv
import html
import io
import math
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from engine_helpers import train
from markdown_it import MarkdownIt
from synthetic_arms import RATES, surface

import fairtrial as ft
from fairtrial.report.exports import to_csv, to_latex
from fairtrial.report.page import figures
from fairtrial.report.page.document import to_html, to_markdown
from fairtrial.report.page.of_trials import trials_page
from fairtrial.report.paper import trials_table

NAMES = [
    "<script>alert(1)</script>",
    "[bold](x) *a* `b` | c",
    "a_b & 5% \\x _y_ $z$",
    "=1+1",
    '"><b',
]


def full_result(name, *, fails_on=None):
    def run(cfg, seed):
        if cfg["lr"] > 0.07 or (seed == fails_on and cfg["gain"]):
            return {"val": math.nan, "test": math.nan}
        measured = {name: cfg["gain"] + seed / 1000, "curve": [3, 2, 1 + seed / 10]}
        return surface(cfg, seed, gain=cfg["gain"]) | measured

    trial = ft.Trial(
        baseline=ft.Arm(train=run, space={**RATES, "gain": 0, name: name}),
        idea=ft.Arm(name=name, space={"gain": 0.2}),
        controls={name: ft.Arm()},
        predictions=[ft.Prediction(name, at_least=0.1, control=name)],
        margin=0.05,
        track_choice=name,
        direction="lower",
    )
    return ft.run(trial, seeds=8)


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {key for key, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text(name):
    plain, result = full_result("plain"), full_result(name)
    markdown = MarkdownIt("commonmark").enable("table")
    for render in (to_html, lambda page: markdown.render(to_markdown(page))):
        ours, expected = (Parsed(render(trials_page([it]))) for it in (result, plain))
        assert (ours.tags, ours.attributes) == (expected.tags, expected.attributes)
        assert ours.text.count(name) == expected.text.count("plain") > 5
    row = next(csv.DictReader(io.StringIO(to_csv([result]))))
    assert row["trial"] == row[f"config.{name}"] == ("'=1+1" if name == "=1+1" else name)


def test_latex_escapes_everything_special():
    row = to_latex(trials_table([full_result("[a_b] & 5% \\x")])).splitlines()[5]
    assert row.startswith(r"{[}a\_b{]} \& 5\% \textbackslash{}x & ")
    assert len(re.findall(r"(?<!\\)&", row)) == 5


def test_the_page_has_every_part_and_needs_no_other_file():
    page = to_html(trials_page([full_result("overlap", fails_on=2)]))
    parsed = Parsed(page)
    parts = ["The effect", "paired seeds", "Tuning lr", "Learning curves", "Mechanism", "Cost"]
    parts += ["An x diverged", "Runs diverged at each x", "diverged blocks", "To reproduce"]
    assert [part for part in parts if part not in parsed.text] == []
    assert "href" not in parsed.attributes
    assert set(re.findall(r'src="([^,]*),', page)) == {"data:image/svg+xml;base64"}
    page = re.sub(r'src="[^"]*"', "", page)
    assert not re.search(r"<script|url\(|@import|\bnan\b", page)


def test_the_effects_bar_spans_its_interval():
    comparison = full_result("x").bench_report.comparison.model_copy(update={"ci": (-3.0, 1.0)})
    (figure,) = figures.effect(comparison, "lower")
    (bar,) = figure.plot().findobj(lambda artist: artist.get_gid() == "interval")
    assert tuple(bar.get_xdata()) == (-3, 1)


@pytest.mark.parametrize("scale", [0.0, 1e-300, 1e99])
def test_scores_of_any_size_and_any_name_are_drawn(scale):
    rows = [
        {"arm": arm, "seed": seed, "step": step, "loss": scale * (1 + seed + len(arm)) / step}
        for arm in ("baseline", r"_$\frac$ \u4e2d")
        for seed in range(6)
        for step in (1, 10, 100)
    ]
    result = ft.compare(rows)
    assert result._repr_html_().count("<img") == len(result.plot()) > 0


@pytest.mark.parametrize("engine", ["loop", "batched"])
def test_the_learning_curve_is_the_training_loss(engine):
    def loss(run, batch):
        return 0 * run.loss(batch) + run.steps

    (record, *_) = train(ft.Arm(loss=loss, space={"epochs": 12, "batch": 12}), engine)
    assert record.curve == tuple(range(1, 48, 2))


CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MEASURE = """<iframe style="width: {width}px; height: 600px; border: 0" srcdoc="{page}" onload="
const page = this.contentDocument, width = page.documentElement.clientWidth;
const charts = [...page.querySelectorAll('img')].filter(it => it.naturalWidth)
  .map(it => it.getBoundingClientRect());
document.title = JSON.stringify([page.documentElement.scrollWidth <= width, charts.length,
  charts.every(it => it.width > 280 && it.right <= width), page.scripts.length,
  getComputedStyle(page.querySelector('.badge')).textTransform]);"></iframe>"""


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 1200])
def test_the_page_fits_a_browser(tmp_path, width):
    page = to_html(trials_page([full_result(NAMES[0] + "x" * 90)]))
    (tmp_path / "frame.html").write_text(MEASURE.format(width=width, page=html.escape(page)))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        CHROMIUM,
        *flags,
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "frame.html").as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    assert '<title>[true,5,true,0,"uppercase"]</title>' in shown
