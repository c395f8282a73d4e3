"""Reading an MLflow `mlruns` folder, through MLflow. The library is imported on first use."""

import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fairtrial.core.errors import InputError
from fairtrial.data.readers.cells import listed
from fairtrial.data.readers.json_tables import table_of_records
from fairtrial.data.readers.table import Table
from fairtrial.imported.logs.folders import wanted_names
from fairtrial.imported.scores.request import Request

_SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ALLOW_FILE_STORE": "true"}
_EXPORT = "export the runs as CSV, from MLflow's page or with mlflow.search_runs().to_csv(...)"


def is_mlflow_store(path: Path) -> bool:
    return any(file.with_name("metrics").is_dir() for file in _run_files(path))


def _run_files(path: Path) -> list[Path]:
    """Those of all experiments, or of one."""
    return [*path.glob("*/*/meta.yaml")] or [*path.glob("*/meta.yaml")]


def read_mlflow(path: Path, request: Request) -> Table:
    """A row for each value of a metric, with its run's status and parameters."""
    # MLflow adds folders to a store that it opens, so it is given links to the experiments.
    with tempfile.TemporaryDirectory() as store, patch.dict(os.environ, _SETTINGS):
        try:
            from mlflow.store.tracking.file_store import FileStore
        except ImportError:
            raise InputError(
                f"Reading {path} needs MLflow. In fairtrial's folder, run: pip install "
                f"'.[mlflow]'. Or {_EXPORT}."
            ) from None
        logging.getLogger("mlflow").setLevel(logging.ERROR)
        files = _run_files(path.resolve())
        for experiment in {file.parent.parent for file in files}:
            Path(store, experiment.name).symlink_to(experiment)
        try:
            client = FileStore(store)
            runs = [client.get_run(file.parent.name) for file in sorted(files)]
            runs = [run for run in runs if run.info.lifecycle_stage == "active"]
            records = [row for run in runs for row in _rows(client, run, wanted_names(request))]
        except Exception as error:  # the library has no common class for a damaged folder
            raise InputError(f"MLflow cannot read {path} ({error}). Try to {_EXPORT}.") from None
    metrics = dict.fromkeys(key for run in runs for key in run.data.metrics)
    if request.metric not in metrics:
        raise InputError(f"Which metric? Choose with --metric: {listed(metrics, 30)}.")
    return table_of_records(records, str(path))


def _rows(client: Any, run: Any, metrics: list[str]) -> Iterator[dict[str, Any]]:
    about = {"run_id": run.info.run_id, "run_name": run.info.run_name, "status": run.info.status}
    about |= {f"params.{key}": value for key, value in run.data.params.items()}
    steps: dict[int, dict[str, Any]] = {}
    for metric in metrics:
        history = client.get_metric_history(run.info.run_id, metric)
        for point in sorted(history, key=lambda point: point.timestamp):
            steps.setdefault(point.step, {"step": point.step})[metric] = point.value
    yield from (about | row for row in steps.values() or [{}])
