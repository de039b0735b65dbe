"""What a frozen base and the checks of a script cost a PyTorch worker, with 1 shard."""

import sys
from typing import Any

from bench import pawl_run, ranks
from bench.context import Context

PARTS = ("base", "checks")
ROUNDS = 5

TARGET_BYTES = 256 * 10**6
NO_BASE = "no base"
BASES = {
    NO_BASE: ("uint8", "kept"),
    "bf16": ("bfloat16", "kept"),
    "uint8": ("uint8", "kept"),
    "bf16, local": ("bfloat16", "local"),
}
EXTRA_STEPS = 41  # The worker warms up, and counts its traffic every 20 steps.


def train(context: Context, steps: int, *arguments: object) -> tuple[dict[str, Any], list[int]]:
    """Returns the worker's figures, and the bytes that each save wrote."""
    settings = {
        "cluster.transport": "tcp",  # So that the bytes can be counted.
        "optimizer.kind": "adamw",
        "optimizer.lr": 0.001,
        "checkpoint.every_steps": steps // 2,
    }
    with context.folder() as folder:
        script = [sys.executable, ranks.HERE / "torch_frozen.py", pawl_run.job_file(folder)]
        _, (worker,), events = pawl_run.run_cluster(
            context, folder, steps, settings, [[*script, *arguments]]
        )
        return worker.reports()[0], [save["bytes_written"] for save in events.every("checkpoint")]


def measure_base(context: Context, name: str) -> None:
    dtype, frozen = BASES[name]
    size = 0 if name == NO_BASE else context.options.base_size.bytes
    steps = EXTRA_STEPS + (context.options.steps or 1500)
    report, saves = train(context, steps, "base", dtype, size, frozen)
    record = context.results.record
    record(f"task: {name}", "ms", 1e3 * report["seconds"])
    record(f"bytes in a step: {name}", "kB", report["bytes"] / 1e3)
    record(f"worker's growth: {name}", "MB", report["growth"] / 1e6)
    record(f"first save: {name}", "MB", saves[0] / 1e6)
    record(f"largest later save: {name}", "MB", max(saves[1:]) / 1e6)
    if name == NO_BASE:
        record("worker's growth: the base's size", "MB", context.options.base_size.bytes / 1e6)


def run(context: Context) -> None:
    results = context.results
    for name in context.interleave(list(BASES)) if "base" in context.parts else ():
        measure_base(context, name)
    for part in context.interleave(["checks"]) if "checks" in context.parts else ():
        report, _ = train(context, EXTRA_STEPS + (context.options.steps or 60), part)
        results.record("transformer: checks", "ms", 1e3 * report["checks"])
        results.record("transformer: step", "ms", 1e3 * report["seconds"])

    judged = context.options.base_size.bytes == TARGET_BYTES
    for name in list(BASES)[1:]:
        for what, other, limit in [
            ("task", NO_BASE, 1.2),
            ("bytes in a step", NO_BASE, 1.2),
            ("worker's growth", "the base's size", 0.1),
            ("largest later save", NO_BASE, 1.01),
        ]:
            results.compare(
                f"{what}: {name}", f"{what}: {other}", at_most=limit if judged else None
            )
    results.compare("first save: bf16, local", f"first save: {NO_BASE}", at_most=1.01)
    results.compare("transformer: checks", "transformer: step", at_most=0.01)
