"""How costs grow with the model's bytes, its tensors, and the number of workers."""

import functools
import re
import statistics
from collections.abc import Callable

from bench import pawl_run
from bench.context import Context
from bench.memory import PeakMemory
from bench.pawl_run import TRANSPORTS
from bench.sizes import Size, size, sizes

PARTS = ("bytes", "tensors", "memory", "stated", "workers", "coordinator")
ROUNDS = 3

TARGET_BYTE_SIZES = sizes("100MB,1GB")
TARGET_TENSORS = 10_000
CROWD_SIZE = size("1MB")
# Of the model: the weights, a snapshot, and one partial sum for two slices. SGD has no state.
BOUND_COPIES = 3


def time_step(context: Context, model: Size, *, workers: int = 2, tensors: int = 1) -> float:
    settings = TRANSPORTS[context.options.transport]
    context.results.note(f"Steps are timed over {context.options.transport}.")
    return pawl_run.time_step(context, model, settings, workers=workers, tensors=tensors)


def per_byte(context: Context, model: Size) -> None:
    seconds = time_step(context, model)
    context.results.record(f"step per byte: {model}", "ms/GB", 1e12 * seconds / model.bytes)


def tensors_row(model: Size, tensors: int) -> str:
    return f"step at {model}: {tensors:,} tensor{'s' * (tensors > 1)}"


def many_tensors(context: Context, model: Size, tensors: int) -> None:
    seconds = time_step(context, model, tensors=tensors)
    context.results.record(tensors_row(model, tensors), "ms", 1e3 * seconds)


def memory(context: Context, transport: str) -> None:
    model, peak = context.options.memory_size, PeakMemory()
    settings = {**TRANSPORTS[transport], "checkpoint.every_steps": 4}
    with context.folder() as folder:
        pawl_run.train(context, folder, model, 8, settings, watch_shard=peak.sample)
    rows = {"bound": BOUND_COPIES * model.bytes, "peak": peak.own_bytes}
    if transport == "shm":
        rows["peak with the workers' segments"] = peak.total_bytes
    for name, value in rows.items():
        context.results.record(f"shard's memory, {transport}: {name}", "MB", value / 1e6)
    context.results.note(f"Memory is that of a shard with {model} of weights, saving as it trains.")


def stated_bound(context: Context, model: Size, tensors: int) -> None:
    """A run that saves as it trains, and another that resumes it."""
    peak = PeakMemory()
    settings = {"checkpoint.every_steps": 2}
    with context.folder() as folder:
        for steps in 4, 8:
            pawl_run.train(
                context, folder, model, steps, settings, tensors=tensors, watch_shard=peak.sample
            )
        [stated] = re.findall(r"needs at most ([\d.]+) MiB", (folder / "shard.log").read_text())
    name = f"shard's memory, {model} in {tensors:,} tensors"
    context.results.record(f"{name}: stated", "MB", float(stated) * 2**20 / 1e6)
    context.results.record(f"{name}: peak", "MB", peak.own_bytes / 1e6)
    context.results.compare(f"{name}: peak", f"{name}: stated", at_most=1)


def many_workers(context: Context, workers: int) -> None:
    seconds = time_step(context, CROWD_SIZE, workers=workers)
    context.results.record(f"step at {CROWD_SIZE}: {workers} workers", "ms", 1e3 * seconds)


def coordinator(context: Context, workers: int) -> None:
    steps = context.options.steps or 100
    with context.folder() as folder, context.group(folder) as group:
        command = [context.program("pawl_bench"), "coordinator", folder / "run", workers, steps]
        child = group.start("coordinator", *command)
        group.wait()
        [report] = child.reports()
    for period in ("step", "beat"):
        row = f"coordinator's CPU per {period}: {workers:,} workers"
        context.results.record(row, "ms", 1e3 * statistics.median(report[f"{period}_seconds"]))
    context.results.note(
        "The coordinator's times leave out sockets. A beat is a heartbeat from each, every 200 ms."
    )


def run(context: Context) -> None:
    options, results = context.options, context.results

    def trial(function: Callable[..., None], *arguments: object) -> Callable[[], None]:
        return functools.partial(function, context, *arguments)

    tensor_counts = dict.fromkeys([1, options.tensors])
    trials = {
        "bytes": [trial(per_byte, model) for model in options.byte_sizes],
        "tensors": [trial(many_tensors, m, n) for m in options.tensor_sizes for n in tensor_counts],
        "memory": [trial(memory, transport) for transport in TRANSPORTS],
        "stated": [
            trial(stated_bound, options.memory_size, 2),
            trial(stated_bound, options.tensor_sizes[-1], 10 * options.tensors),
        ],
        "workers": [trial(many_workers, workers) for workers in options.workers],
        "coordinator": [trial(coordinator, workers) for workers in options.simulated_workers],
    }
    for measure in context.interleave([one for part in context.parts for one in trials[part]]):
        measure()

    base, *others = options.byte_sizes
    for model in others:
        limit = 1.2 if [base, model] == TARGET_BYTE_SIZES else None
        results.compare(f"step per byte: {model}", f"step per byte: {base}", at_most=limit)
    for model in options.tensor_sizes:
        limit = 1.5 if options.tensors == TARGET_TENSORS else None
        results.compare(tensors_row(model, options.tensors), tensors_row(model, 1), at_most=limit)
    for transport in TRANSPORTS:
        row = f"shard's memory, {transport}"
        results.compare(f"{row}: peak", f"{row}: bound", at_most=1.2)
        results.compare(f"{row}: peak with the workers' segments", f"{row}: bound")
