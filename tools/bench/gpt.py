"""A model of GPT-2's shape under the shards' AdamW: a step and the memory against DDP with fused
AdamW, and the traffic with a stand-in for a GPU."""

import itertools
import math
import statistics
import sys
import time

from driver.watched_run import Failure

from bench import memory, pawl_run, ranks
from bench.context import Context
from bench.replicas import SCRIPT, STEPS, TARGET_WIDTH, WARM_UP_STEPS, gaps

PARTS = ("against_ddp", "traffic")
ROUNDS = 3

ADAMW = {"optimizer.kind": "adamw", "optimizer.lr": 1e-4, "optimizer.weight_decay": 0.01}
SAMPLE_SECONDS = 0.13


def measure_step(context: Context, system: str, what: str) -> float:
    """Returns how far the weights have moved. Reading a process's memory slows it, so `what` is
    either "step" or "memory"."""
    options = context.options
    steps = WARM_UP_STEPS + (options.steps or STEPS) + 1
    script = [SCRIPT, options.gpt_width, options.gpt_tokens]
    samples: list[tuple[float, int]] = []
    with context.folder() as folder, context.group(folder) as group:
        if system == "pawl":
            job = pawl_run.write_job(folder, steps, 2, ADAMW | {"run.log_every_steps": 1})
            command = [sys.executable, *script, "shards", job]
            environment = pawl_run.python_environment(context)
            children = [
                group.start(f"worker-{k}", *command, environment=environment) for k in (0, 1)
            ]
            children += [
                group.start("shard", context.program("ps_server"), "--job", job, "--shard", 0)
            ]
        else:
            children = ranks.start_ranks(group, folder, 2, *script, "ddp", steps)

        def sample() -> None:
            if not samples or time.perf_counter() - samples[-1][0] > SAMPLE_SECONDS:
                used = sum(memory.proportional_bytes(child.process.pid) for child in children)
                samples.append((time.perf_counter(), used))

        group.wait(sample if what == "memory" else None)
        report = children[0].reports()[0]
        times = report["times"]
        if system == "pawl":
            # A worker's own times are those of tasks, of which it may have two in a step.
            times = [event["time"] for event in pawl_run.Events(folder / "run").every("step")]
    if what == "step":
        context.results.record(
            f"step: {system}", "ms", 1e3 * statistics.median(gaps(times)[WARM_UP_STEPS:])
        )
    first, last = report["times"][WARM_UP_STEPS], report["times"][-1]
    if steady := [used for when, used in samples if first < when < last]:
        context.results.record(
            f"memory between saves: {system}", "MB", statistics.mean(steady) / 1e6
        )
    return float(report["change"])


def count_traffic(context: Context, updater: str, slices: int, dtype: str) -> None:
    settings = {
        **ADAMW,
        "train.batch_size": slices,
        "train.slices": slices,
        "train.gradient_dtype": dtype,
    }
    with context.folder() as folder:
        script = [ranks.HERE / "torch_traffic.py", context.options.gpt_width, updater]
        command = [sys.executable, *script, pawl_run.job_file(folder)]
        [counts] = pawl_run.run_cluster(context, folder, 4, settings, [command])[1][0].reports()
    name = f"{updater}, {slices} in {dtype}"
    context.results.record(f"{name}: copies to the device", "", counts["up"])
    context.results.record(f"{name}: copies from it", "", counts["down"])
    context.results.record(f"{name}: waits for it in backward passes", "", counts["waits"])


def run(context: Context) -> None:
    results, judged = context.results, context.options.gpt_width == TARGET_WIDTH
    if "against_ddp" in context.parts:
        trials = list(itertools.product(["pawl", "ddp"], ["step", "memory"]))
        changes = [measure_step(context, *trial) for trial in context.interleave(trials)]
        if not all(one > 0 and math.isclose(one, changes[0], rel_tol=1e-4) for one in changes):
            raise Failure(f"Pawl and DDP moved the weights by different distances: {changes}")
        results.compare("step: ddp", "step: pawl", at_least=1.3 if judged else None)
        if judged:
            results.compare("memory between saves: pawl", "memory between saves: ddp", at_most=1)
    if "traffic" in context.parts:
        cases = [(1, "f32"), (4, "f32"), (1, "bf16")]
        for updater, (slices, dtype) in itertools.product(["shards", "own"], cases):
            count_traffic(context, updater, slices, dtype)
        results.note("Traffic is one worker's in a step, by who updates and by the step's slices.")
