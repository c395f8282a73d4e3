"""Where the images come from: a named folder, Debian's package, or a download from loopback."""

import gzip
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from fake_images import IMAGES, LABELS, write_images

import fairtrial as ft
from fairtrial.builtin import fashion_mnist
from fairtrial.data.problem import problem_for
from fairtrial.experiment.data_checks import describe_data
from fairtrial.experiment.options import CheckedOptions
from fairtrial.experiment.plan import set_up
from fairtrial.verdict.table import DataDescription

SIZES = {"n_train": 100, "n_val": 40, "n_test": 60}
DEBIAN = fashion_mnist.DEBIAN_FOLDER


@pytest.fixture(autouse=True)
def requests(tmp_path, monkeypatch):
    """A machine without the data set, whose downloads come from tmp_path/served."""
    asked, served = [], tmp_path / "served"
    write_images(served)

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=served)

        def log_request(self, *_):
            asked.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    sums = {it.name: f"md5:{hashlib.md5(it.read_bytes()).hexdigest()}" for it in served.iterdir()}
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fashion_mnist, "URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(fashion_mnist, "CHECKSUMS", dict(sorted(sums.items())))
    monkeypatch.setattr(fashion_mnist, "DEBIAN_FOLDER", tmp_path / "debian")
    monkeypatch.setattr(fashion_mnist, "user_cache_path", lambda name: tmp_path / "cache")
    yield asked
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("place", ["named", "unpacked", "debian"])
def test_local_files_are_split_without_overlap_or_download(place, tmp_path, requests):
    images, labels = write_images(tmp_path / place)
    for file in list((tmp_path / place).iterdir()) if place == "unpacked" else ():
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()
    named = {} if place == "debian" else {"data": tmp_path / place}
    splits = ft.track("images", **SIZES, **named).data(1)
    seen = {
        (90 * x + 72.9).round().byte().numpy().tobytes(): int(y)
        for split in splits
        for x, y in zip(split.x, split.y, strict=True)
    }
    assert seen == dict(zip(map(np.ndarray.tobytes, images), labels, strict=True))
    assert ([len(it) for it in splits], requests) == ([100, 40, 60], [])


def test_the_download_happens_once_and_again_after_damage(tmp_path, requests):
    track = ft.track("images", **SIZES, steps=30, width=8)
    assert ft.train_model(track).scores["test"] > 0.9
    ft.track("images", **SIZES)
    assert requests == [f"/{IMAGES}", f"/{LABELS}"]
    (tmp_path / "cache/fashion-mnist" / LABELS).write_bytes(b"cut short")
    assert ft.track("images", **SIZES).data(0)[0].y.equal(track.data(0)[0].y)
    assert requests[2:] == [f"/{LABELS}"]


@pytest.mark.parametrize(("content", "cause"), [(None, "HTTPError"), (b"log in", "checksum")])
def test_a_failed_download_says_how_to_get_the_data(content, cause, tmp_path):
    file = tmp_path / "served" / IMAGES
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(ft.InputError, match=f"{cause}.*dataset-fashion-mnist.*data=FOLDER"):
        ft.track("images")
    assert list((tmp_path / "cache/fashion-mnist").iterdir()) == []


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda it: (it / LABELS).unlink(), "there is no .*labels"),
        (lambda it: (it / IMAGES).write_bytes((it / IMAGES).read_bytes()[:99]), "Cannot read"),
        (lambda it: (it / IMAGES).write_bytes(b""), "Cannot read"),
        (lambda it: (it / IMAGES).write_bytes((it / LABELS).read_bytes()), "MNIST's format"),
        (lambda it: write_images(it, 50), "There are 50 images"),
    ],
)
def test_a_bad_folder_is_named_and_nothing_is_downloaded(damage, message, tmp_path, requests):
    write_images(tmp_path / "mine")
    damage(tmp_path / "mine")
    with pytest.raises(ft.InputError, match=message):
        ft.track("images", **SIZES, data=tmp_path / "mine")
    assert requests == []


@pytest.mark.skipif(not DEBIAN.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_images_are_balanced_standardised_and_distinct():
    track = ft.track("images", data=DEBIAN)
    train = problem_for(track, 0).sources["train"]
    assert train.y.bincount().tolist() == [2000] * 10
    assert (train.x.mean(), train.x.std()) == pytest.approx((0, 1), abs=0.02)
    data = describe_data(set_up(ft.Trial(track=track, idea=ft.Arm()), CheckedOptions()), 0)
    assert data == DataDescription(overlaps=[], target_copies=[])
