"""Sparse tables with rows of 16 floats and Adagrad, on 1 shard with 2 workers."""

import statistics
import sys
from pathlib import Path
from typing import Any

from driver.watched_run import Failure

from bench import pawl_run, ranks
from bench.context import Context
from bench.memory import PeakMemory

PARTS = ("rows", "skewed")
ROUNDS = 2

TARGET_ROWS = [5_000_000, 50_000_000]
RAW_ROW_BYTES = 8 + 2 * 16 * 4  # The id, the weights and Adagrad's sums.
STEPS = 100
# In STEPS steps, the two workers then touch 1% of the larger target.
USES = 2500
WARM_UP_STEPS = 10


def run_table(
    context: Context, folder: Path, rows: int, steps: int, peak: PeakMemory | None
) -> tuple[list[float], dict[str, Any]]:
    """Returns the steps' lengths, and the last checkpoint's event."""
    command = [context.program("pawl_bench"), "table", pawl_run.job_file(folder), rows, STEPS, USES]
    settings = {"optimizer.kind": "adagrad", "checkpoint.keep": 3}
    _, workers, events = pawl_run.run_cluster(
        context, folder, steps, settings, [command] * 2, peak.sample_high_water if peak else None
    )
    reports = [worker.reports()[0] for worker in workers]
    if any(report["wrong"] or not report["checked"] for report in reports):
        raise Failure(f"a table of {rows:,} rows gave wrong ones")
    return reports[0]["seconds"], events.last("checkpoint", steps)


def measure_rows(context: Context, rows: int) -> None:
    """One run makes the rows and saves them all. A second loads them, and changes a few."""
    results, peak, name = context.results, PeakMemory(), f"{rows:,} rows"
    with context.folder() as folder:
        _, full = run_table(context, folder, rows, STEPS, peak)
        seconds, partial = run_table(context, folder, rows, 2 * STEPS, peak)
    step = statistics.median(seconds[WARM_UP_STEPS:])
    results.record(f"time per row: {name}", "ns", 1e9 * step / (2 * USES))
    results.record(f"memory at {name}: raw", "MB", rows * RAW_ROW_BYTES / 1e6)
    results.record(f"memory at {name}: peak", "MB", peak.total_bytes / 1e6)
    results.record(f"save of {name}: full", "MB", full["bytes_written"] / 1e6)
    results.record(f"save of {name}: changes", "MB", partial["bytes_written"] / 1e6)
    results.note(f"The second save of {name} comes after uses of {2 * USES * STEPS / rows:.1%}.")


def measure_skewed(context: Context, system: str) -> None:
    steps = WARM_UP_STEPS + (context.options.steps or 60)
    script = [ranks.HERE / "torch_table.py", context.options.rows[0], steps]
    with context.folder() as folder:
        if system == "pawl":
            settings = {"optimizer.kind": "adagrad", "optimizer.lr": 0.05}
            command = [sys.executable, *script, pawl_run.job_file(folder)]
            _, workers, _ = pawl_run.run_cluster(context, folder, steps, settings, [command] * 2)
        else:
            with context.group(folder) as group:
                workers = ranks.start_ranks(group, folder, 2, *script)
                group.wait()
        reports = [worker.reports()[0] for worker in workers]
    step = statistics.median(reports[0]["seconds"][WARM_UP_STEPS:])
    context.results.record(f"skewed step: {system}", "ms", 1e3 * step)
    # Under Pawl, either worker may have either slice.
    loss = statistics.mean(report["loss"] for report in reports)
    context.results.record(f"skewed loss: {system}", "", loss)


def run(context: Context) -> None:
    results, counts = context.results, context.options.rows
    for rows in context.interleave(counts) if "rows" in context.parts else ():
        measure_rows(context, rows)
    for system in context.interleave(["pawl", "ddp"]) if "skewed" in context.parts else ():
        measure_skewed(context, system)

    judged = counts == TARGET_ROWS
    least, most = f"{counts[0]:,} rows", f"{counts[-1]:,} rows"
    for top, bottom, limit in [
        (f"time per row: {most}", f"time per row: {least}", 2),
        (f"memory at {most}: peak", f"memory at {most}: raw", 1.4),
        (f"save of {most}: changes", f"save of {most}: full", 0.05),
    ]:
        results.compare(top, bottom, at_most=limit if judged else None)
    results.compare("skewed step: ddp", "skewed step: pawl", at_least=3 if judged else None)
