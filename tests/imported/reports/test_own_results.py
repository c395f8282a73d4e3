"""An audit of fairtrial's own result finds what the run found: no more, and no less."""

import math

import numpy as np
import pytest
from bench_reports import edited, saved

import fairtrial as ft

SPACE = {"lr": ft.log(1e-3, 1e-2)}
LIMITED = {"lr": ft.log(1e-3, 4e-3, max=4e-3)}


def arm(gain=0.0, *, best=0.01, sign=1, fails_on=None, space=SPACE):
    """A bowl around the best rate, with noise from the seed and from the run."""

    def train(cfg, seed):
        if seed == fails_on:
            return {"val": math.nan, "test": math.nan}
        rng = np.random.default_rng([seed, *f"{gain}{sorted(cfg.items())}".encode()])
        level = np.random.default_rng(seed).normal(5, 0.2)
        bowl = 0.3 * math.log2(cfg.get("lr", best) / best) ** 2
        val, test = sign * (level + bowl - gain + rng.normal(0, 0.05, 2))
        return {"val": val, "test": test}

    return ft.Arm(train=train, space=space)


def trial(idea, baseline=None, **options):
    return ft.Trial(baseline=baseline or arm(), idea=idea, **{"direction": "lower", **options})


WITH_CHOICE = {**SPACE, "rank": ft.choice(4, 8)}
ADAPTIVE = {"tuning": "adaptive"}
CASES = {
    "per-seed": (trial(arm(1)), {}, "better"),
    "no effect": (trial(arm(best=0.02)), {}, "inconclusive"),
    "adaptive": (trial(arm(1, space=WITH_CHOICE)), ADAPTIVE, "better"),
    "adaptive, behind": (trial(arm(-1)), ADAPTIVE, "worse"),
    "adaptive, no effect": (trial(arm(best=0.02)), ADAPTIVE, "inconclusive"),
    "adaptive, diverged": (trial(arm(2, fails_on=1)), ADAPTIVE, "inconclusive"),
    "budget spent": (trial(arm(1)), {"budget": 8}, "inconclusive"),
    "one seed": (trial(arm(1)), {"budget": 2}, "inconclusive"),
    "declared tuned": (trial(arm(1), arm(space={"lr": 0.01})), {"baseline_tuned": True}, "better"),
    "no worse": (trial(arm(0.01), margin=0.1), {"goal": "no-worse"}, "no_worse"),
    "no worse, adaptive": (
        trial(arm(0.5), margin=0.1),
        {"goal": "no-worse", **ADAPTIVE},
        "no_worse",
    ),
    "not no worse": (trial(arm(-1), margin=0.01), {"goal": "no-worse"}, "worse"),
    "v1": (trial(arm(1)), {"protocol": "v1"}, "inconclusive"),
    "v1, diverged": (trial(arm(2, fails_on=7)), {"protocol": "v1", "seeds": 12}, "inconclusive"),
    "extra choice": (trial(arm(1, space=WITH_CHOICE)), {}, "better"),
    "extra choice, behind": (trial(arm(-1, space=WITH_CHOICE)), {}, "worse"),
    "higher": (trial(arm(1, sign=-1), arm(sign=-1), direction="higher"), {}, "better"),
    "margin": (trial(arm(0.01), margin=0.1), {}, "equivalent"),
    "alpha": (trial(arm(1)), {"alpha": 0.005}, "inconclusive"),
    "automatic seeds": (trial(arm(1)), {"seeds": "auto"}, "better"),
    "sampled test": (trial(arm(0.1)), {"seeds": 22}, "better"),
    "confirmed": (trial(arm(1)), {"confirm": True}, "better"),
    "diverged": (trial(arm(2, fails_on=3)), {"seeds": 12}, "inconclusive"),
    "idea on a limit": (trial(arm(-1, space=LIMITED)), {}, "worse"),
    "idea on a limit, adaptive": (trial(arm(-1, space=LIMITED)), ADAPTIVE, "worse"),
    "baseline on a limit": (trial(arm(1), arm(space=LIMITED)), {}, "inconclusive"),
    "allowed": (trial(arm(1), arm(space=LIMITED), allow=["untuned_baseline"]), {}, "better"),
    "best far away": (trial(arm(1), arm(best=1e14)), {}, "inconclusive"),
    "nothing to tune": (trial(arm(1, space=None), arm(space=None)), {}, "better"),
}


def audit_both_files(tmp_path, trial, **settings):
    result = ft.run(trial, **{"seeds": 8, **settings}, out=tmp_path)
    for audited in ft.audit(tmp_path / "result.json", tmp_path / "bench_report.json"):
        assert (audited.outcome, audited.findings) == (result.outcome, result.findings)
        assert audited.next == result.next
        assert audited.comparison == result.bench_report.comparison
        assert audited.system_verdict == result.system_verdict
        assert audited.practical_verdict == result.practical_verdict
    return result


@pytest.mark.parametrize(("trial", "settings", "outcome"), CASES.values(), ids=CASES)
def test_an_audit_agrees_with_the_run(tmp_path, trial, settings, outcome):
    assert audit_both_files(tmp_path, trial, **settings).outcome == outcome


@pytest.fixture(scope="module")
def results():
    names = ("per-seed", "adaptive", "no effect", "baseline on a limit", "best far away", "v1")
    return {name: ft.run(CASES[name][0], seeds=8, **CASES[name][1]).to_dict() for name in names}


@pytest.mark.parametrize(
    ("case", "field", "value"),
    [
        ("no effect", "/outcome", "better"),
        ("no effect", "/worked", True),
        ("baseline on a limit", "/outcome", "better"),
        ("baseline on a limit", "/practical_verdict", "helps"),
        ("per-seed", "comparison.p_value", 0.007),
        ("adaptive", "comparison.p_value", 1e-9),
        ("adaptive", "comparison.ci", [-1.0001, -1.0]),
        ("per-seed", "comparison.ci", [-1.0001, -1.0]),
        ("per-seed", "comparison.mde80", 0.0123),
        ("per-seed", "protocol_notes.paired_seeds", [0, 1]),
    ],
)
def test_a_doctored_result_is_invalid(tmp_path, results, case, field, value):
    [audited] = ft.audit(saved(tmp_path, edited(results[case], {field: value})))
    assert audited.outcome == "invalid"
    assert field.lstrip("/") in audited.findings[0].message


@pytest.mark.parametrize(
    ("case", "code"), [("best far away", "grid_edge"), ("v1", "selection_leak")]
)
def test_a_deleted_finding_is_found_again(tmp_path, results, case, code):
    bare = edited(results[case], {"findings": [], "comparison.system_worked": True})["bench_report"]
    [audited] = ft.audit(saved(tmp_path, bare))
    assert audited.outcome == "inconclusive"
    assert code in [item.code for item in audited.findings]


@pytest.mark.parametrize("kept_in", ["findings", "/findings"])
def test_a_stored_finding_stays_in_force(tmp_path, results, kept_in):
    stored = {"code": "off_switch_differs", "severity": "invalid", "message": "It differs."}
    [audited] = ft.audit(saved(tmp_path, edited(results["no effect"], {kept_in: [stored]})))
    assert audited.outcome == "invalid"
    assert "switched off, is not the baseline" in audited.verdict
