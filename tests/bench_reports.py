"""Reports in the v1 format, with statistics computed apart from fairtrial's own."""

import copy
import json
import math
from functools import cache, reduce
from itertools import product

import numpy as np
from scipy.special import stdtrit

RATES = (0.001, 0.004, 0.016)
SHAPES = ("sweep", "settings", "idea_sweep")
DELETE = object()


def scores(seed=0, gain=1.0, n=8):
    rng = np.random.default_rng(seed)
    baseline = rng.normal(10, 1, n)
    return baseline.tolist(), (baseline - gain + rng.normal(0, 0.3, n)).tolist()


@cache
def _signs(n):
    return np.array(list(product((1, -1), repeat=n)))


def v1_result(baseline=None, idea=None, *, shape="idea_sweep", higher=False, p_value=None):
    """A result with nothing against it: equal sweeps on other seeds, each best in the middle."""
    if baseline is None:
        baseline, idea = scores()
    sign, n = (-1 if higher else 1), len(baseline)
    differences = np.subtract(idea, baseline)
    if p_value is None:
        p_value = float(np.mean(np.abs(_signs(n) @ differences) >= abs(differences.sum()) - 1e-12))
    mde = float(stdtrit(n - 1, 0.975) * differences.std(ddof=1) / math.sqrt(n))
    win, loss = (bool(p_value <= 0.05 and side * differences.mean() < 0) for side in (sign, -sign))
    verdict = f"idea {'better' if win else 'worse'} (significant)"

    def summary(values):
        return {"mean": np.mean(values), "std": np.std(values), "per_seed": list(values), "n": n}

    def sweep(values):
        means = [sign * (np.max(np.multiply(sign, values)) + step) for step in (3.5, 1.5, 2.5)]
        return [{"cfg": {"lr": lr}, "mean": mean} for lr, mean in zip(RATES, means, strict=True)]

    best = {"lr": RATES[1], "epochs": 10}
    bench = {
        "bench_version": 1,
        "track": "toy",
        "metric_direction": f"{'higher' if higher else 'lower'} is better",
        "n_seeds": n,
        "baseline": {"best_cfg": dict(best), "sweep": sweep(baseline), "full": summary(baseline)},
        "idea": {"best_cfg": dict(best), **summary(idea)},
        "comparison": {
            "delta_mean": differences.mean(),
            "idea_wins": int((sign * differences < 0).sum()),
            "n_pairs": n,
            "per_seed_diffs": differences.tolist(),
            "p_value": p_value,
            "mde": mde,
            "mde_rel_pct": 100 * mde / abs(np.mean(baseline)),
            "verdict": verdict if win or loss else "no measurable effect",
            "system_worked": win,
        },
    }
    (bench if shape == "idea_sweep" else bench["idea"])[shape] = sweep(idea)
    result = {
        "worked": win,
        "bench_report": bench,
        "system_verdict": "worked" if win else "failed",
        "practical_verdict": "helps" if win else "harms" if loss else "no_effect",
        "mechanism_ok": 0,
    }
    return json.loads(json.dumps(result))


def without_baseline_scores(result):
    """The shape with `sweep_means` and `full_mean`."""
    baseline = result["bench_report"]["baseline"]
    short = {
        "best_cfg": baseline["best_cfg"],
        "sweep_means": [point["mean"] for point in baseline["sweep"]],
        "full_mean": baseline["full"]["mean"],
        "full_std": baseline["full"]["std"],
    }
    harms = result["practical_verdict"] == "harms"
    verdicts = {
        "/system_verdict": "failed",
        "/practical_verdict": "harms" if harms else "no_effect",
    }
    return edited(result, {"baseline": short, **verdicts})


def edited(result, changes):
    """Paths are dotted and start in `bench_report` or, after a slash, at the top."""
    result = copy.deepcopy(result)
    for path, value in changes.items():
        keys = (path[1:] if path.startswith("/") else f"bench_report.{path}").split(".")
        *parents, last = (int(key) if key.isdigit() else key for key in keys)
        parent = reduce(lambda node, key: node[key], parents, result)
        if value is DELETE:
            del parent[last]
        else:
            parent[last] = value(parent[last]) if callable(value) else value
    return result


def map_floats(value, change):
    if isinstance(value, dict):
        return {key: map_floats(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_floats(item, change) for item in value]
    return change(value) if isinstance(value, float) else value


def saved(folder, result, name="report.json"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(result if isinstance(result, str) else json.dumps(result), encoding="utf-8")
    return path
