"""Scores of single examples."""

import json

import numpy as np
import pytest
from scipy import stats

import fairtrial as ft
from fairtrial.data.readers.binary_tables import zipfile
from fairtrial.data.readers.text import read_bytes
from fairtrial.verdict.stats.examples import McNemarTest, example_error


def table(scores, **columns):
    """From a grid of seeds by examples, or one row of it."""
    grid = np.atleast_2d(scores)
    seeds = {"seed": np.repeat(range(len(grid)), grid.shape[1])} if len(grid) > 1 else {}
    columns = {name: np.tile(cells, len(grid)) for name, cells in columns.items()}
    ids = np.tile(range(grid.shape[1]), len(grid))
    return {"doc_id": ids, **seeds, **columns, "accuracy": grid.ravel()}


def changed(up, down, size=100):
    same = [0, 1] * ((size - up - down) // 2)
    return np.array([0] * up + [1] * down + same), np.array([1] * up + [0] * down + same)


@pytest.mark.parametrize(("up", "down"), [(6, 0), (5, 1), (30, 12), (10, 10), (3, 41), (0, 2)])
def test_binary_scores_get_mcnemars_exact_test(up, down):
    result = ft.compare(*map(table, changed(up, down)))
    assert result.p_value == pytest.approx(stats.binomtest(up, up + down).pvalue)
    assert (result.ci[0] >= 0 or result.ci[1] <= 0) == (result.p_value <= 0.05)
    assert result.delta_mean == pytest.approx((up - down) / 100)
    assert result.changed.better == [str(at) for at in range(up)]
    assert result.changed.n_worse == down
    words = " ".join([result.summary, *(item.message for item in result.findings)])
    assert "learning rate" not in words
    assert "seeds" not in result.summary


@pytest.mark.parametrize("shares", [(0.02, 0.0), (0.1, 0.05), (0.4, 0.01), (0.3, 0.3)])
def test_mcnemars_interval_covers(shares):
    draws = np.random.default_rng(0).multinomial(80, [*shares, 1 - sum(shares)], 500)
    intervals = [McNemarTest(up, down, 80, 1.0).interval(0.05) for up, down, _ in draws]
    assert np.mean([low <= shares[0] - shares[1] <= high for low, high in intervals]) >= 0.94


def test_many_graded_scores_get_the_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 3000))
    result = ft.compare(table(first), table(second))
    assert result.p_value == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert result.per_seed_diffs is None


def test_the_order_of_rows_and_the_spelling_of_truth_do_not_matter():
    first, second = changed(12, 2)
    backwards = {name: cells[::-1] for name, cells in table(second.astype(bool)).items()}
    expected = stats.binomtest(12, 14).pvalue
    assert ft.compare(table(first), backwards).p_value == pytest.approx(expected)


def test_samples_and_clusters_add_no_evidence():
    arms = changed(4, 0, 20)
    samples = [{name: np.tile(cells, 5) for name, cells in table(arm).items()} for arm in arms]
    assert ft.compare(*samples).p_value == pytest.approx(2 / 2**4)
    questions = [table(arm.repeat(5), passage=np.arange(20).repeat(5)) for arm in arms]
    assert ft.compare(*questions).outcome == "better"
    clustered = ft.compare(*questions, cluster_column="passage")
    assert (clustered.p_value, clustered.delta_mean) == pytest.approx((2 / 2**4, 0.2))
    assert (clustered.pairs, clustered.n_pairs) == ("clusters", 20)


def test_two_filters_of_one_answer_are_no_samples():
    arms = [{name: np.tile(it, 2) for name, it in table(arm).items()} for arm in changed(8, 0)]
    arms = [arm | {"filter": ["strict"] * 100 + ["flexible"] * 100} for arm in arms]
    with pytest.raises(ft.InputError, match='--where "filter=VALUE"'):
        ft.compare(*arms)
    assert ft.compare(*arms, where="filter=strict").p_value == pytest.approx(2 / 2**8)


@pytest.mark.parametrize(("lost", "outcome"), [(1, "better"), (30, "inconclusive")])
def test_examples_that_an_arm_skipped_may_not_decide(lost, outcome):
    first, second = changed(20, 0)
    result = ft.compare(table(first), table(second[:-lost]))
    assert result.outcome == outcome
    assert "missing_scores" in [item.code for item in result.findings]


def test_one_id_must_be_one_question():
    first, second = changed(8, 0)
    hashes = np.array([f"h{at}" for at in range(100)])
    with pytest.raises(ft.InputError, match="not the same example"):
        ft.compare(table(first, doc_hash=hashes), table(second, doc_hash=hashes[::-1]))


@pytest.mark.parametrize("paired", [True, False])
def test_the_examples_error_is_that_of_the_model_that_made_them(paired):
    rng = np.random.default_rng(0)
    baseline, idea = rng.normal(size=(2, 4, 20_000)) + rng.normal(size=(2, 4, 1))
    idea += 0.5 * rng.normal(size=20_000)
    assert example_error(baseline, idea, paired=paired) == pytest.approx(
        ((0.5**2 + 2 / 4 / 2) / 20_000) ** 0.5, rel=0.05
    )


def test_methods_that_only_suit_other_examples_do_not_differ():
    rng = np.random.default_rng(0)
    grids = rng.normal(size=(100, 2, 1, 30)) + 0.2 * rng.normal(size=(100, 2, 6, 30))
    assert np.mean([ft.compare(*map(table, each)).p_value <= 0.05 for each in grids]) <= 0.08
    by_seeds_alone = stats.ttest_rel(*grids.mean(axis=3).swapaxes(0, 1), axis=1).pvalue
    assert np.mean(by_seeds_alone <= 0.05) > 0.5
    assert ft.compare(table(grids[0, 0]), table(grids[0, 1] + 2)).outcome == "better"


def test_folders_of_the_evaluation_harness(tmp_path):
    for name, scores in zip(("baseline", "idea"), changed(4, 0), strict=True):
        (folder := tmp_path / name / "model").mkdir(parents=True)
        (folder / "results_2026-01-02T03-04-05.6.json").write_text('{"results": {"acc,none": 0.5}}')
        for task in ("sums", "spelling"):
            rows = (
                {"doc_id": at, "doc": {"q": f"{at}?"}, "resps": [["a"]], "acc": int(it)}
                for at, it in enumerate(scores)
            )
            path = folder / f"samples_{task}_2026-01-02T03-04-05.6.jsonl"
            path.write_text("\n".join(map(json.dumps, rows)))
    result = ft.compare(tmp_path / "baseline", tmp_path / "idea", metric="acc")
    assert result.p_value == pytest.approx(2 / 2**8)
    assert [(task.task, task.p_value) for task in result.tasks] == [
        ("spelling", 0.125),
        ("sums", 0.125),
    ]
    assert "sums/3" in result.changed.better


@pytest.mark.parametrize("as_folders", [False, True])
@pytest.mark.parametrize("suffix", ["eval", "json"])
def test_inspects_logs(tmp_path, suffix, as_folders):
    def write(name, scores, status="success"):
        samples = [
            {"id": at, "epoch": epoch, "scores": {"match": {"value": "IC"[it]}}}
            for at, it in enumerate(scores)
            for epoch in (1, 2)
        ]
        path = tmp_path / name / f"{name}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        header = {"status": status, "eval": {"task": "sums"}}
        path.write_text(json.dumps(header | {"samples": samples}))
        if suffix == "eval":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
                archive.writestr("header.json", json.dumps(header))
                for at, sample in enumerate(samples):
                    archive.writestr(f"samples/{at}.json", json.dumps(sample))
        return path.parent if as_folders else path

    first, second = changed(7, 0)
    result = ft.compare(write("baseline", first), write("idea", second))
    assert (result.outcome, result.p_value) == ("better", pytest.approx(2 / 2**7))
    with pytest.raises(ft.InputError, match="status 'cancelled'"):
        ft.compare(write("baseline", first), write("idea", second, "cancelled"))


def test_an_inspect_log_that_is_too_large_is_refused_and_not_left_out(tmp_path, monkeypatch):
    monkeypatch.setitem(read_bytes.__kwdefaults__, "max_bytes", 5000)
    for name, scores in zip(("baseline", "idea"), changed(7, 0), strict=True):
        (tmp_path / name).mkdir()
        samples = [
            {"id": at, "scores": {"match": {"value": "IC"[it]}}} for at, it in enumerate(scores)
        ]
        for task, padding in (("sums", 0), ("essays", 5000)):
            log = {"status": "success", "eval": {"task": task}, "samples": samples}
            (tmp_path / name / f"{task}.json").write_text(json.dumps(log) + " " * padding)
    with pytest.raises(ft.InputError, match=r"essays\.json is larger than the limit"):
        ft.compare(tmp_path / "baseline", tmp_path / "idea")
