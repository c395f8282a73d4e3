"""What a paper's reviewer looks for on the page."""

import re

import numpy as np
import pytest
import torch
from synthetic_arms import RATES, noise, surface, trial_with_gain

import fairtrial as ft
from fairtrial.cli import main
from fairtrial.report.page import figures
from fairtrial.report.page.document import to_html, to_markdown
from fairtrial.report.page.of_trials import trials_page
from fairtrial.report.prose import scores_texts
from fairtrial.result.bench_report import Scores


@pytest.mark.parametrize(
    ("means", "std", "expected"),
    [
        ((3.27851, 3.27862), 0.0012, ["3.27851 ± 0.00120", "3.27862 ± 0.00120"]),
        ((6.671, 5.2), 0.54, ["6.671 ± 0.540", "5.200 ± 0.540"]),
        ((123456.2, 123456.9), 300.0, ["123,456.20 ± 300.00", "123,456.90 ± 300.00"]),
        ((5.50012e-7, 5.50047e-7), 2e-9, ["5.50012e-07 ± 2.000e-09", "5.50047e-07 ± 2.000e-09"]),
        ((0.0, -0.5), 0.0, ["0 ± 0", "-0.5000 ± 0"]),
    ],
)
def test_scores_have_enough_digits_to_tell_the_arms_apart(means, std, expected):
    arms = [Scores(mean=mean, std=std * (7 / 8) ** 0.5, per_seed=[], n=8) for mean in means]
    assert scores_texts(arms) == expected


def show(capsys, *arguments):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main(["show", *map(str, arguments)])
    return stop.value.code, capsys.readouterr().out


def test_a_comparison_gives_a_papers_table_and_figures(tmp_path, capsys):
    arms = dict(
        zip(
            ("baseline", "a_b", "c"),
            np.random.default_rng(0).normal([[3], [4], [5]], 0.1, (3, 8)),
            strict=True,
        )
    )
    rows = (f"{arm},{seed},{loss}" for arm in arms for seed, loss in enumerate(arms[arm]))
    (tmp_path / "runs.csv").write_text("\n".join(["arm,seed,loss", *rows]))
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(tmp_path / "runs.csv"), "--out", str(tmp_path)])
    latex, markdown = (
        show(capsys, tmp_path, "--format", form)[1] for form in ("latex", "markdown")
    )
    for arm, scores in arms.items():
        mean, spread = f"{scores.mean():.3f}", f"{scores.std(ddof=1):.3f}"
        assert f"{arm.replace('_', chr(92) + '_')} & 8 & {mean} $\\pm$ {spread} &" in latex
        assert f"| {arm} | 8 | {mean} ± {spread} |" in markdown
    assert "Holm's correction" in latex
    for form, start in (("svg", b"<?xml"), ("pdf", b"%PDF"), ("svg", b"<?xml"), ("pdf", b"%PDF")):
        assert show(capsys, tmp_path, "--format", form)[0] == 0
        files = sorted(tmp_path.glob(f"figures/*.{form}"))
        assert [file.read_bytes()[: len(start)] for file in files] == [start] * 2
    assert all(any(arm.replace("_", "-") in it.name for arm in arms) for it in files)
    (own := files[0].with_suffix(".svg")).write_text("mine")
    assert show(capsys, tmp_path, "--format", "svg")[0] == 2
    assert own.read_text() == "mine"


def test_plot_gives_figures_of_the_scores():
    result = ft.run(trial_with_gain(0.2), seeds=6)
    (axes,) = {figure.get_label(): figure for figure in result.plot()}["The paired seeds"].axes
    drawn = [list(line.get_ydata()) for line in axes.lines]
    assert drawn == [arm.per_seed for arm in result.bench_report.arms.values()]


@pytest.mark.parametrize("direction", ["lower", "higher"])
@pytest.mark.parametrize("blown_up", [0, 1e6])
def test_one_bad_learning_rate_does_not_flatten_the_tuning_plot(blown_up, direction):
    def train(cfg, seed):
        scores, sign = surface(cfg, seed, gain=cfg["gain"]), 1 if direction == "lower" else -1
        return {key: sign * (it + blown_up * (cfg["lr"] > 0.058)) for key, it in scores.items()}

    baseline = ft.Arm(train=train, space={**RATES, "gain": 0})
    trial = ft.Trial(baseline=baseline, idea=ft.Arm(space={"gain": 0.01}), direction=direction)
    (figure,) = figures.tuning(ft.run(trial, seeds=6).bench_report)
    assert np.ptp(figure.plot().axes[0].get_ylim()) < 0.3
    assert bool(re.search("off the scale, as far as -?1,000,00", figure.caption)) == bool(blown_up)


def test_a_tuning_plot_of_close_scores_leaves_none_out():
    (figure,) = figures.tuning(ft.run(trial_with_gain(0.01), protocol="v1").bench_report)
    assert "off the scale" not in figure.caption


@pytest.mark.parametrize("gain", [0.2, -0.2])
def test_the_page_rules_out_both_ends_of_an_adaptive_trials_interval(gain):
    result = ft.run(trial_with_gain(gain), tuning="adaptive")
    page, (low, high) = to_html(trials_page([result])), result.bench_report.comparison.ci
    assert f"values, below {low:+.4g} and above {high:+.4g}, are ruled out" in page
    assert "Tuning lr" in page


def test_markdown_has_no_heading_over_nothing():
    page = trials_page([ft.run(trial_with_gain(0.2), tuning="adaptive")])
    assert "Tuning and training" in to_html(page)
    assert "Tuning and training" not in to_markdown(page)


def test_the_page_has_the_guards_and_the_ablations():
    def train(cfg, seed):
        return surface(cfg, seed, gain=cfg["gain"]) | {"ece": 1 + cfg["gain"] + noise(seed) / 100}

    trial = ft.Trial(
        baseline=ft.Arm(train=train, space={**RATES, "gain": 0}),
        idea=ft.Arm(space={"gain": 0.2}),
        guards=[ft.Guard("ece", margin=0.1)],
        ablations={"no gain": {"gain": 0}},
        direction="lower",
    )
    page = to_markdown(trials_page([ft.run(trial, seeds=6)]))
    assert "+0.2 (+0.2 to +0.2) |" in page
    assert "(10%) | worse |" in page
    assert re.search(r"-0\.2\d* \(-0\.2\d* to -0\.1\d*\) \| 0\.031 \| helps \|", page)
    assert re.search(
        r"tuned \| lr \(.* to .*\) \| the same \|\n\| fixed \| gain=0 \| gain=0.2", page
    )
    assert "Mean ± sample standard deviation over 6 seeds" in page


def test_the_page_names_what_really_trained():
    def adam(params, cfg):  # misnamed on purpose
        return torch.optim.SGD(params, lr=cfg["lr"], momentum=0.9, nesterov=True)

    def data(seed):
        return [(torch.randn(n, 3), torch.randn(n, 1)) for n in (64, 20, 30)]

    def halving(optimizer, cfg, total_steps):
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 2.0 ** -abs(step - 1))

    idea = ft.Arm(
        optimizer=adam,
        scheduler=halving,
        model=lambda spec, cfg: torch.nn.Sequential(torch.nn.Linear(3, 1)),
        space={"spare": 1},
    )
    track = ft.Track(name="t", data=data, steps=4, space={"lr": 0.01})
    result = ft.run(ft.Trial(track=track, idea=idea), seeds=1, engine="loop")
    baseline, ours = result.bench_report.recipes.values()
    assert baseline["optimizer"] == "Adam (betas 0.9/0.999, weight_decay 0)"
    assert (baseline["schedule"], baseline["model"][:8]) == ("constant", "mlp_tiny")
    assert ours["optimizer"] == "SGD (momentum 0.9, weight_decay 0, nesterov True)"
    assert ours["model"] == "Sequential (1 Linear)"
    assert ours["schedule"] == (
        "LambdaLR: rises to its peak at step 2 of 4; 50% of that halfway, 25% at the end"
    )
    page = to_markdown(trials_page([result]))
    assert ours["schedule"] in page
    assert "+    return torch.optim.SGD(params, lr=cfg" in page
    assert "64 training, 20 validation and 30 test examples" in page
    assert "No code read spare" in page
    reference = result.bench_report.reference
    assert f"| reference | {reference.score:.4g} | {reference.name} |" in page

    (figure,) = figures.learning(result.validation_curves)
    (axes,) = figure.plot().axes
    assert (axes.get_xlabel(), axes.lines[0].get_xdata()[-1]) == ("steps", 4)
    assert axes.get_ylabel() == "validation mse"
