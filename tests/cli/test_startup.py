"""Start-up leaves the garbage collector as the user would have it."""

import gc
import weakref

import pytest

from fairtrial.cli.run import making_lasting_objects


class Cycle:
    def __init__(self):
        self.me = self


@pytest.fixture(autouse=True)
def collector_restored():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


def test_garbage_made_afterwards_is_collected_as_often_as_before_even_after_an_error():
    before = gc.get_threshold()
    with pytest.raises(ZeroDivisionError), making_lasting_objects():
        _ = 1 / 0
    later = weakref.ref(Cycle())
    gc.collect()
    assert later() is None
    assert gc.get_threshold() == before


def test_a_threshold_that_the_trial_file_sets_stays():
    with making_lasting_objects():
        gc.set_threshold(123)
    assert gc.get_threshold()[0] == 123
