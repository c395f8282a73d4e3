import math
import random

import pytest
import torch
from engine_helpers import TINY_LANGUAGE
from torch.nn import functional

import fairtrial as ft
from fairtrial.data.problem import problem_for
from fairtrial.training.loop.memory import MemoryMeter

WORDS = ["café", "tuned", "baseline", "seed", "\n"]
TEXT = " ".join(random.Random(0).choices(WORDS, k=4000))


def windows(split):
    return split.fetch(torch.arange(len(split)))


def test_the_score_is_the_next_bytes_cross_entropy_in_bits(tmp_path):
    (tmp_path / "a.txt").write_text(TEXT, encoding="utf-8")
    track = ft.Track.from_text(tmp_path / "a.txt", **TINY_LANGUAGE | {"steps": 60})
    model, scores = ft.train_model(track, cfg={"lr": 0.03})
    x, y = windows(problem_for(track, 0).test)
    assert all(bytes([*a.tolist(), int(b[-1])]) in TEXT.encode() for a, b in zip(x, y, strict=True))
    assert x[:, 1:].equal(y[:, :-1])
    nats = functional.cross_entropy(model(x).flatten(0, 1), y.flatten()).item()
    assert scores["test"] == pytest.approx(nats / math.log(2), rel=1e-5)
    assert scores["test"] < 4  # from 8, for a byte at random


def test_the_gpt_cannot_see_the_byte_that_it_predicts():
    model, _ = ft.train_model(ft.track("language", **TINY_LANGUAGE))
    tokens = torch.arange(8)[None]
    changed = model(tokens.index_fill(1, torch.tensor([5]), 99)) != model(tokens)
    assert changed.any(-1)[0].tolist() == [False] * 5 + [True] * 3


def test_a_file_lies_in_one_split_and_its_copy_is_dropped(tmp_path):
    for code in range(60):
        for name in (f"{code}.txt", f"copy of {code}.txt"):
            (tmp_path / name).write_text(chr(ord("A") + code) * 90)
    (tmp_path / "image.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(200))
    track = ft.Track.from_text(tmp_path, **TINY_LANGUAGE | {"n_val": 999, "n_test": 999})
    files = [[set(windows(it).x.flatten().tolist()) for it in track.data(seed)] for seed in (0, 1)]
    assert [len(it) for it in files[0]] == [48, 6, 6]
    assert len(set.union(*files[0])) == 60
    assert files[0][2] != files[1][2]
    assert "image.png" in track.notes[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_text_gives_the_same_bytes_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "plain.txt").write_text(TEXT, encoding="utf-8")
    (tmp_path / "saved.txt").write_text(TEXT, encoding=encoding)
    plain, saved = (ft.Track.from_text(tmp_path / it).data for it in ("plain.txt", "saved.txt"))
    assert saved.text.equal(plain.text)


@pytest.mark.parametrize(("text", "message"), [("", "is empty"), ("a few words", "too short")])
def test_too_little_text_is_refused(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ft.InputError, match=message):
        ft.track("language", text=str(tmp_path / "a.txt"))


def test_evaluation_does_not_keep_the_logits():
    def peak(n_val):
        track = ft.track("language", **TINY_LANGUAGE | {"n_val": n_val, "steps": 1})
        ft.train_model(track)  # loads the data
        with MemoryMeter() as meter:
            ft.train_model(track)
        return meter.peak

    assert peak(4000) < 1.05 * peak(400) < 4000 * 8 * 256 * 4 / 2


def test_an_idea_that_replaces_the_optimiser_keeps_the_schedule_and_the_clipping():
    seen = []

    class Watched(torch.optim.SGD):
        def step(self):
            gradients = [param.grad for param in self.param_groups[0]["params"]]
            seen.append(
                (self.param_groups[0]["lr"], torch.nn.utils.get_total_norm(gradients).item())
            )

    idea = ft.Arm(optimizer=lambda params, cfg: Watched(params, cfg["lr"], cfg["weight_decay"]))
    track = ft.track("language", **TINY_LANGUAGE | {"steps": 20, "width": 64})
    ft.train_model(
        track, idea, {"lr": 1, "warmup": 0.1, "decay_power": 1, "lr_floor": 0, "clip": 0.1}
    )
    rates, norms = zip(*seen[-20:], strict=True)
    assert rates == pytest.approx([0.5, 1, *(left / 18 for left in range(18, 0, -1))])
    assert norms == pytest.approx([0.1] * 20, rel=1e-4)
