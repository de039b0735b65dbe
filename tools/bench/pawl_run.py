"""A run of one real shard and its workers."""

import json
import os
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driver.watched_run import ROOT, Failure

from bench.context import Context
from bench.processes import Child
from bench.sizes import Length, Size

Settings = Mapping[str, object]
TRANSPORTS: dict[str, Settings] = {"shm": {}, "tcp": {"cluster.transport": "tcp"}}


class Events:
    def __init__(self, run_dir: Path) -> None:
        lines = (run_dir / "events.jsonl").read_text().splitlines()
        self._events: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def every(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self._events if event["event"] == kind]

    def last(self, kind: str, step: int | None = None) -> dict[str, Any]:
        for event in self.every(kind)[::-1]:
            if step is None or event["step"] == step:
                return event
        raise Failure(f"the run has no {kind} event" + ("" if step is None else f" at step {step}"))


@dataclass(frozen=True)
class Outcome:
    # As one worker saw them: when its first step began, and the length of each but the last.
    began: float
    step_seconds: list[float]
    events: Events


def python_environment(context: Context) -> dict[str, object]:
    return {
        "OMP_NUM_THREADS": 1,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "PYTHONPATH": f"{context.options.build}/python{os.pathsep}{ROOT}/tools",
    }


def log_so_far(folder: Path) -> str:
    events = folder / "run" / "events.jsonl"
    return events.read_text() if events.exists() else ""


def job_file(folder: Path) -> Path:
    return folder / "job.toml"


def write_job(folder: Path, steps: int | None, workers: int, settings: Settings) -> Path:
    """Unless `settings` say otherwise, only the first and the last step are saved."""
    values = {
        "run.dir": "run",
        "cluster.workers": workers,
        "cluster.min_workers": workers,
        "train.steps": steps or 10**9,
        "train.batch_size": workers,
        "optimizer.lr": 0.5,
        "checkpoint.interval": 10**6,
        "checkpoint.keep": 10,
        # Each worker must have one slice of each step, for its times to be those of steps.
        "faults.backup_tasks": False,
        "faults.audit": False,
        **settings,
    }
    job = job_file(folder)
    job.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return job


def run_cluster(
    context: Context,
    folder: Path,
    steps: int | None,
    settings: Settings,
    commands: Sequence[Sequence[object]],
    watch_shard: Callable[[int], None] | None = None,
) -> tuple[Child, list[Child], Events]:
    """Trains in `folder`/run, or resumes there, with one shard and a worker for each command.

    With no `steps`, the workers stop the run.
    """
    job = write_job(folder, steps, len(commands), settings)
    with context.group(folder) as group:
        server = [context.program("ps_server"), "--job", job, "--shard", 0]
        shard = group.start("shard", *server)
        if settings.get("cluster.replicas") == 2:
            group.start("twin", *server, "--replica", 1)
        workers = [
            group.start(f"worker-{index}", *command, environment=python_environment(context))
            for index, command in enumerate(commands)
        ]

        def watch() -> None:
            # Until it is waited for, the pid is the shard's.
            if watch_shard and shard.process.returncode is None:
                watch_shard(shard.process.pid)

        group.wait(watch if watch_shard else None)
    events = Events(folder / "run")
    events.last("run_finished", steps)
    return shard, workers, events


def train(
    context: Context,
    folder: Path,
    model: Size,
    steps: int,
    settings: Settings,
    *,
    workers: int = 2,
    tensors: int = 1,
    watch_shard: Callable[[int], None] | None = None,
) -> Outcome:
    """A run of workers that compute nothing. It checks the weights that each ends with."""
    command = [context.program("pawl_bench"), "worker", job_file(folder), model.elements, tensors]
    shard, children, events = run_cluster(
        context, folder, steps, settings, [command] * workers, watch_shard
    )
    reports = [child.reports()[0] for child in children]
    for report in reports:
        context.results.check_weights(f"Pawl at {model}", report, model.elements)
        if report["shared_memory"] != (settings.get("cluster.transport") != "tcp"):
            raise Failure(f"Pawl did not use the transport that was asked for{shard.last_words()}")
    return Outcome(reports[0]["began"], reports[0]["seconds"], events)


def time_step(
    context: Context, model: Size, settings: Settings, *, workers: int = 2, tensors: int = 1
) -> float:
    """The median step of a new run, in seconds."""
    length = Length.of(model, context.options.steps, workers)
    with context.folder() as folder:
        run = train(
            context, folder, model, length.total, settings, workers=workers, tensors=tensors
        )
    return statistics.median(run.step_seconds[length.warm_up :])
