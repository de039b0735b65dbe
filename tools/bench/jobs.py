"""The examples from start to exit, against the same jobs under DDP with 2 ranks."""

import itertools
import re
import sys
import time
import tomllib
from pathlib import Path

from driver.watched_run import ROOT, Failure

from bench import ranks
from bench.context import Context
from bench.pawl_run import Events, python_environment
from bench.processes import Group

JOBS = {"mlp": ROOT / "examples/fashion_mnist.toml", "cnn": ROOT / "examples/cnn/job.toml"}
PARTS = tuple(JOBS)
ROUNDS = 2

LEAD_OVER_DDP = {"mlp": 2, "cnn": 1}
# One epoch of either model gives more than 0.8.
LEAST_ACCURACY = 0.75


def train_pawl(
    context: Context, group: Group, folder: Path, job: str, epochs: int, *overrides: str
) -> float:
    overrides += (f"run.dir={folder / 'run'}", f"train.epochs={epochs}")
    command = [context.program("pawl"), "run", JOBS[job], *overrides]
    group.start("pawl", *command, environment=python_environment(context))
    group.wait()
    events = Events(folder / "run")
    if events.every("worker_evicted") or events.every("shard_lost"):
        context.results.note(f"A run of {job} lost a process, and its time includes the recovery.")
    return float(events.last("eval")["accuracy"])


def train_ddp(group: Group, folder: Path, job: str, epochs: int) -> float:
    scripts: dict[str, list[object]] = {
        "mlp": [ranks.HERE / "torch_mlp.py", JOBS["mlp"], epochs],
        "cnn": [ROOT / "examples/cnn/train_ddp.py"],
    }
    first, _ = ranks.start_ranks(group, folder, 2, *scripts[job], variables={"EPOCHS": epochs})
    group.wait()
    if match := re.search(r"^accuracy (\S+)$", first.output(), re.MULTILINE):
        return float(match[1])
    raise Failure(f"DDP printed no accuracy{first.last_words()}")


def run(context: Context) -> None:
    results = context.results
    usual = {"mlp": tomllib.loads(JOBS["mlp"].read_text())["train"]["epochs"], "cnn": 1}
    epochs = {job: getattr(context.options, f"{job}_epochs") or usual[job] for job in PARTS}
    # Whoever goes first must not be the one to fetch PyTorch from the disk.
    with context.folder() as folder, context.group(folder) as group:
        group.start("import", sys.executable, "-c", "import torch._dynamo")
        group.wait()
    for job, system in context.interleave(list(itertools.product(context.parts, ("pawl", "ddp")))):
        with context.folder() as folder, context.group(folder) as group:
            began = time.monotonic()
            if system == "pawl":
                accuracy = train_pawl(context, group, folder, job, epochs[job])
            else:
                accuracy = train_ddp(group, folder, job, epochs[job])
            results.record(f"{job}: {system}", "s", time.monotonic() - began)
        if not accuracy >= LEAST_ACCURACY:
            raise Failure(f"{job} under {system} reached an accuracy of only {accuracy}")
        results.record(f"{job}: {system}, accuracy", "%", 100 * accuracy)
    for job in context.parts:
        target = LEAD_OVER_DDP[job] if epochs[job] >= usual[job] else None
        results.compare(f"{job}: ddp", f"{job}: pawl", at_least=target)
    results.note(f"Epochs: {', '.join(f'{job} {epochs[job]}' for job in context.parts)}.")
