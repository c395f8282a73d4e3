from bench_reports import saved, scores, v1_result

import fairtrial as ft


def test_worker_processes_give_the_same_audits(tmp_path, monkeypatch):
    for seed in range(4):
        saved(tmp_path, v1_result(*scores(seed, gain=seed / 4)), f"{seed}.json")
    saved(tmp_path, "{", "broken.json")
    monkeypatch.chdir(tmp_path)
    alone = ft.audit(".")
    monkeypatch.setattr("fairtrial.imported.reports.audit.FILES_PER_WORKER", 2)
    assert ft.audit(".") == alone
