import math

import numpy as np
import pytest
from run_tables import judge

from fairtrial.report.sentences import effect_sentence, number, verdict_sentence
from fairtrial.verdict.codes import CODES, finding
from fairtrial.verdict.criteria import Criteria

BASELINE = np.full(8, 10.0)
NOISE = np.array([0.1, -0.1, 0.2, -0.2, 0.3, -0.3, 0.4, -0.4])
GAIN, SAME = BASELINE - 2 + NOISE, BASELINE - 0.1 + NOISE
EDGE = [finding("grid_edge", "", bars=["idea"])]
NO_WORSE = {"goal": "no-worse", "margin": 0.05}


def sentence(idea, findings=(), baseline=BASELINE, **criteria):
    criteria = Criteria(**{"direction": "lower", **criteria})
    judgement = judge(baseline[: len(idea)], idea, criteria, findings=findings)
    return verdict_sentence(judgement, metric="MSE")


@pytest.mark.parametrize(
    ("idea", "options", "expected"),
    [
        (GAIN, {}, "The idea is better than the baseline: MSE is 20% lower (p = 0.0078)."),
        (GAIN, {"direction": "higher"}, "worse than the baseline: MSE is 20% lower"),
        (GAIN + 4, {"direction": "higher"}, "better than the baseline: MSE is 20% higher"),
        (GAIN - 20, {"baseline": -BASELINE}, "MSE is 20% lower"),
        (GAIN - 10, {"baseline": 0 * BASELINE}, "MSE is 2 lower"),
        (GAIN, {"findings": EDGE}, "but a best value lies at the edge of its search."),
        (GAIN, {"findings": EDGE, "allow": ["grid_edge"]}, "You chose to accept that a best"),
        (GAIN, {"margin": 0.21}, "but that is under the margin of 21%."),
        (GAIN, {"findings": [finding("inactive_idea", "")]}, ": the idea does not act."),
        (SAME, {"findings": EDGE}, "no significant difference, and a best value lies"),
        (SAME, {"findings": EDGE, "allow": ["grid_edge"]}, "is ruled out"),
        (BASELINE - 3.4e-6, {}, "MSE is 0.000034% lower"),
        (SAME, NO_WORSE, "no worse than the baseline, within the margin of 5%: MSE is 1% lower"),
        (BASELINE, NO_WORSE, "no worse than the baseline: they score the same."),
        (SAME + 0.5, NO_WORSE, "not shown to be no worse than the baseline"),
        (GAIN + 4, NO_WORSE, "worse than the baseline: MSE is 20% higher"),
        (BASELINE[:1], {}, "too few runs"),
        (BASELINE[:5], {}, "too few runs"),
        (BASELINE[:4], {"margin": 0.1}, "too few runs"),  # a one-sided test takes five
        (BASELINE[:6], {}, "they score the same."),
        (BASELINE, {}, "they score the same."),
        (SAME, {"margin": 0.1}, "within the margin of 10%."),
        (SAME, {}, "About 70 seeds would settle an effect of the observed size."),
        (SAME, {"margin": 0.01}, "About 70 seeds would settle an effect of the margin."),
        (BASELINE + NOISE, {}, "over 10,000 seeds"),
        (GAIN[:3], {}, "too few runs"),
        ([math.nan, *SAME[1:]], {}, "some runs diverged"),
    ],
)
def test_verdict(idea, options, expected):
    assert expected in sentence(idea, **options)


@pytest.mark.parametrize("code", [code for code, it in CODES.items() if it.severity != "warning"])
def test_a_verdict_gives_each_finding_in_words_and_not_by_its_code(code):
    found = [finding(code, "", bars=["baseline", "idea"])]
    ideas = [GAIN] if code == "guard_failed" else [GAIN, SAME, GAIN + 4]  # it only bars a win
    texts = [sentence(idea, found) for idea in ideas]
    if CODES[code].severity == "blocks":
        texts.append(sentence(GAIN, found, allow=[code]))
    assert CODES[code].reason
    assert all(CODES[code].reason in text and "_" not in text for text in texts)


@pytest.mark.parametrize(("direction", "end"), [("lower", 0), ("higher", 1)])
def test_the_gain_ruled_out_is_the_intervals_favourable_end(direction, end):
    limit = judge(BASELINE, SAME, Criteria(direction=direction)).comparison.ci[end]
    assert f"a gain over {10 * abs(limit):.2g}% is ruled out" in sentence(SAME, direction=direction)


def test_effect():
    criteria = Criteria(direction="lower")
    assert effect_sentence(judge(BASELINE, BASELINE - 2, criteria).comparison) == (
        "idea - baseline = -2, 95% interval -2 to -2, p = 0.0078, idea ahead on 8 of 8 seeds"
    )
    assert "95% t-interval" in effect_sentence(judge(BASELINE[:3], GAIN[:3], criteria).comparison)
    unpaired = judge([1], [2], criteria, paired=False).comparison
    assert effect_sentence(unpaired) == "idea - baseline = +1, p = 1"


@pytest.mark.parametrize(
    ("value", "shown"), [(None, "n/a"), (0.000123456, "0.0001235"), (123456.7, "123,457")]
)
def test_number(value, shown):
    assert number(value) == shown
