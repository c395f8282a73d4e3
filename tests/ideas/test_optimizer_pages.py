import re
from pathlib import Path

import torch

PAGES = Path(__file__).parents[2] / "docs/reference/ideas"


def names_after(page):
    torch.manual_seed(0)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (PAGES / page).read_text("utf-8"), re.DOTALL):
        exec(block, names)
    return names


def test_the_controllers_example_acts_and_learns():
    names = names_after("frozen-threshold-adam.md")
    assert names["report"].max_w_before > 2
    assert names["closure"]() < names["y"].var() / 2


def test_the_multilevel_example_fits_its_levels_and_trains():
    names = names_after("multilevel-gradient.md")
    assert 1 < names["tau"] < 6
    assert names["estimator"].report.updates == 50
