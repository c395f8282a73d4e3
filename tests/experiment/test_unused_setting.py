import sys

import pytest
from engine_helpers import TABULAR, TINY_LANGUAGE, with_optimizer
from synthetic_arms import RATES, codes, severity, surface
from torch.optim import SGD, Adam

import fairtrial as ft


def run(idea, baseline=None, track=TABULAR):
    return ft.run(
        ft.Trial(track=track, baseline=baseline or ft.Arm(), idea=idea, direction="lower"), seeds=2
    )


def message(result):
    return " ".join(it.message for it in result.findings if it.code == "unused_setting")


def test_steps_on_a_track_of_epochs_say_how_to_count_steps():
    result = run(ft.Arm(space={"steps": 5}))
    assert severity(result, "unused_setting") == "warning"
    assert "Track(steps=)" in message(result)
    with pytest.warns(UserWarning, match="no code read steps"):
        ft.train_model(TABULAR, cfg={"steps": 5})


def test_a_tuned_key_that_nothing_reads_blocks():
    assert severity(run(ft.Arm(space={"drpout": ft.choice(0, 0.5)})), "unused_setting") == "blocks"


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda params, cfg: Adam(params, lr=cfg["lr"], eps=cfg["eps"]),
        lambda params, cfg: Adam(params, lr=cfg["lr"], eps=cfg.get("eps", 1)),
        lambda params, cfg: Adam(params, **{k: v for k, v in cfg.items() if k in ("lr", "eps")}),
        lambda params, cfg: (lambda lr, eps, **_: Adam(params, lr, eps=eps))(**cfg),
    ],
)
def test_every_way_of_reading_a_key_counts(optimizer):
    result = run(ft.Arm(optimizer=optimizer, space={"eps": ft.choice(1e-8, 1e-3)}))
    assert "unused_setting" not in codes(result)


def test_a_key_that_only_one_choice_reads_is_used():
    def optimizer(params, cfg):
        if cfg["kind"] == "sgd":
            return SGD(params, cfg["lr"] / 1000, momentum=cfg["momentum"])
        return Adam(params, cfg["lr"])

    space = {"kind": ft.choice("adam", "sgd"), "momentum": ft.choice(0.5, 0.9)}
    assert "unused_setting" not in codes(run(ft.Arm(optimizer=optimizer, space=space)))


def test_an_optimiser_that_drops_the_recipes_weight_decay_is_noted():
    track = ft.track("language", **TINY_LANGUAGE, text="")
    assert "weight_decay" in message(run(with_optimizer(Adam), track=track))


@pytest.mark.parametrize(("key", "fires"), [("lr", False), ("beta", True)])
def test_a_train_function_is_watched_too(key, fires):
    baseline = ft.Arm(train=surface, space=RATES)
    assert ("unused_setting" in codes(run(ft.Arm(space={key: 0.02}), baseline, None))) == fires


def test_a_command_reads_only_its_placeholders():
    script = (
        "import json, sys; print(json.dumps({'val': 1, 'test': sum(map(float, sys.argv[1:]))}))"
    )
    arm = ft.Arm(command=[sys.executable, "-c", script, "{seed}", "{a}"], space={"a": 1, "b": 2})
    assert message(run(ft.Arm(space={"a": 2}), arm, None)).startswith("No code read b,")
