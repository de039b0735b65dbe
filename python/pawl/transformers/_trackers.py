"""Lets a worker that takes the reporting over continue the same MLflow run or TensorBoard log."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers.integrations import MLflowCallback, TensorBoardCallback

from pawl._errors import warn

_FILE = "trackers.json"


def open_trackers(reporters: list[Any], run_dir: Path, begin: Callable[[], None]) -> None:
    """`begin` has the reporters open their logs. Their names are random, so they cannot be in the
    run's state, and go into the run folder."""
    flows = [it for it in reporters if isinstance(it, MLflowCallback)]
    boards = [it for it in reporters if isinstance(it, TensorBoardCallback)]
    file = run_dir / _FILE
    known = json.loads(file.read_text()) if file.exists() else {}
    if flows and "mlflow" in known:
        _continue_mlflow(flows[0]._ml_flow, known["mlflow"])
    for board in boards:
        board.logging_dir = board.logging_dir or known.get("tensorboard")
    begin()
    names = {"tensorboard": boards[0].logging_dir} if boards else {}
    for flow in flows:
        # A queued metric would die with this worker, after its event had counted as heard.
        flow._async_log = False
        names["mlflow"] = flow._ml_flow.active_run().info.run_id
    if names.items() <= known.items():
        return
    try:
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(known | names))
        draft.replace(file)
    except OSError as error:
        warn(f"a worker that takes the reporting over will start a new log: {error}")


def _continue_mlflow(mlflow: Any, run_id: str) -> None:
    active = mlflow.active_run()
    if active is not None and active.info.run_id == run_id:
        return
    if active is not None:  # Each worker's script has started one of its own.
        mlflow.end_run()
    os.environ["MLFLOW_RUN_ID"] = run_id
