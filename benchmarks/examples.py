"""Per-example scores: how often equal methods differ, and the time for ten times the examples.

python benchmarks/examples.py
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

import fairtrial as ft

TRIALS = 1000


def equal_methods(rng, seeds, size=200, together=1):
    """Each has its own easy passages, and each seed its own luck. Answers are right or wrong."""
    passages = size // together
    skill = rng.normal(size=passages) + rng.normal(size=(2, 1, passages))
    skill = skill.repeat(together, axis=2) + 0.1 * (seeds > 1) * rng.normal(size=(2, seeds, 1))
    right = skill + rng.normal(size=(2, seeds, size)) > 0
    seed, example = np.indices((seeds, size)).reshape(2, -1)
    labels = {"seed": seed, "doc_id": example, "passage": example // together}
    tables = [labels | {"accuracy": arm.ravel().astype(int)} for arm in right]
    return ft.compare(*tables, metric="accuracy", cluster_column="passage")


def seconds(folder, suffix, size):
    rng, files = np.random.default_rng(0), []
    for arm in ("baseline", "idea"):
        rows = enumerate(rng.integers(0, 2, size).tolist())
        if suffix == "csv":
            lines = ["doc_id,acc", *(f"{at},{right}" for at, right in rows)]
        else:
            lines = [json.dumps({"doc_id": at, "acc": right}) for at, right in rows]
        files.append(Path(folder, f"{arm}.{suffix}"))
        files[-1].write_text("\n".join(lines))
    started = time.process_time()
    ft.compare(*files, metric="acc")
    return time.process_time() - started


if __name__ == "__main__":
    for seeds, together in ((1, 1), (1, 5), (3, 1), (8, 1), (8, 5)):
        rng = np.random.default_rng(0)
        results = (equal_methods(rng, seeds, together=together) for _ in range(TRIALS))
        share = sum(result.p_value <= 0.05 for result in results) / TRIALS
        print(f"{seeds} seeds, clusters of {together}: {share:.1%} significant", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "jsonl"):
            small, large = (seconds(folder, suffix, size) for size in (100_000, 1_000_000))
            print(f"{suffix}: a million examples in {large:.1f} s, {large / small:.1f}x 100,000")
