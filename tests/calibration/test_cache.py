import numpy as np
import pytest

from fairtrial.calibration.trained import cached

FIRST, SECOND = np.array([1.0, np.nan]), np.array([3.0, 4.0])


def test_scores_are_made_once_for_each_origin():
    cached("a", (2,), lambda: FIRST)
    np.testing.assert_array_equal(cached("a", (2,), lambda: SECOND), FIRST)
    np.testing.assert_array_equal(cached("b", (2,), lambda: SECOND), SECOND)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:100]),
        lambda path: np.savez(path, other=FIRST),
        lambda path: np.savez(path, scores=np.zeros(3)),
        lambda path: np.savez(path, scores=np.array([1.0, None], dtype=object)),
    ],
)
def test_a_damaged_file_is_made_again(cache_folder, damage):
    cached("a", (2,), lambda: FIRST)
    (path,) = cache_folder.rglob("*.npz")
    damage(path)
    np.testing.assert_array_equal(cached("a", (2,), lambda: SECOND), SECOND)
    np.testing.assert_array_equal(cached("a", (2,), lambda: FIRST), SECOND)


def test_a_cache_that_cannot_be_written_is_done_without(cache_folder):
    cache_folder.write_text("a file where the folder should be")
    np.testing.assert_array_equal(cached("a", (2,), lambda: SECOND), SECOND)
