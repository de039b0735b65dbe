"""Sparse tables beside the libraries that people use for them, on the same cores."""

import math
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from driver.watched_run import Failure

from bench import clicks, pawl_run, ranks
from bench.context import Context

PARTS = ("fbgemm", "vowpal_wabbit")
ROUNDS = 3

BATCH, FEATURES, ZIPF_EXPONENT = 4096, 26, 1.1
WIDTHS = (16, 64)
OPTIMIZER, LR = "adagrad", 0.05
WARM_UP_STEPS, STEPS = 20, 40
# Pawl's batch, with the rate that suits it.
BATCHES = {"pawl": (256, 0.05), "pawl, batch 4096": (4096, 0.1)}
TARGET_CLICKS = 1_000_000


def write_ids(path: Path, rows: int, steps: int) -> None:
    ranks = np.random.default_rng(0).zipf(ZIPF_EXPONENT, (steps, BATCH, FEATURES)) % rows
    (ranks * 7919 % rows + rows * np.arange(FEATURES)).tofile(path)


def squared_norm(context: Context, run_dir: Path) -> float:
    script = (
        "import pawl, sys; print((pawl.load(sys.argv[1])['rows.values'].astype(float) ** 2).sum())"
    )
    with context.group(run_dir) as group:
        environment = pawl_run.python_environment(context)
        child = group.start("norm", sys.executable, "-c", script, run_dir, environment=environment)
        group.wait()
        return float(child.output())


def measure_rows(context: Context, system: str, width: int) -> float:
    """Returns the table's squared norm."""
    steps, rows = (
        WARM_UP_STEPS + (context.options.steps or STEPS),
        context.options.rows[0] // FEATURES,
    )
    with context.folder() as folder:
        write_ids(ids := folder / "ids", rows, steps)
        if system == "pawl":
            command = [context.program("pawl_bench"), "zipf", pawl_run.job_file(folder), ids]
            command += [BATCH * FEATURES // 2, width]
            settings = {"optimizer.kind": OPTIMIZER, "optimizer.lr": LR}
            _, (child, _), _ = pawl_run.run_cluster(context, folder, steps, settings, [command] * 2)
            norm = squared_norm(context, folder / "run")
        else:
            with context.group(folder) as group:
                script = [ranks.HERE / "torch_fbgemm.py", ids, rows, BATCH, FEATURES, width]
                threads = {"OMP_NUM_THREADS": len(os.sched_getaffinity(0))}
                child = group.start(
                    system, sys.executable, *script, OPTIMIZER, LR, environment=threads
                )
                group.wait()
            norm = child.reports()[0]["squared_norm"]
        step = statistics.median(child.reports()[0]["seconds"][WARM_UP_STEPS:])
    context.results.record(f"rows of {width}: {system}", "M/s", BATCH * FEATURES / step / 1e6)
    return norm


def measure_pass(context: Context, system: str, data: Path) -> None:
    """From start to exit, with the parsing, and then the log loss on other clicks."""
    with context.folder() as folder, context.group(folder) as group:
        if system in BATCHES:
            batch, lr = BATCHES[system]
            job = clicks.write_job(folder, data, batch, lr)
            train = [context.program("pawl"), "run", job]
            test = [
                context.program("pawl"),
                "eval",
                folder / "run",
                "--data",
                data / "test.csv",
                "--json",
            ]
        else:
            wabbit = [sys.executable, ranks.HERE / "wabbit.py"]
            train = [*wabbit, data / "train.vw", "--final_regressor", folder / "model"]
            test = [
                *wabbit,
                data / "test.vw",
                "--initial_regressor",
                folder / "model",
                "--testonly",
            ]
        began = time.perf_counter()
        group.start("train", *train)
        group.wait()
        context.results.record(f"one pass: {system}", "s", time.perf_counter() - began)
        tester = group.start("test", *test)
        group.wait()
        context.results.record(f"log loss: {system}", "", tester.reports()[-1]["loss"])


def run(context: Context) -> None:
    results = context.results
    for width in WIDTHS if "fbgemm" in context.parts else ():
        norms = [measure_rows(context, s, width) for s in context.interleave(["pawl", "fbgemm"])]
        if not all(norm > 0 and math.isclose(norm, norms[0], rel_tol=1e-4) for norm in norms):
            raise Failure(f"Pawl and FBGEMM ended with different tables: {norms}")
        results.compare(f"rows of {width}: pawl", f"rows of {width}: fbgemm", at_least=1.5)
    if "vowpal_wabbit" not in context.parts:
        return
    with context.folder() as data:
        clicks.write_files(data, context.options.clicks)
        for system in context.interleave([*BATCHES, "vowpal wabbit"]):
            measure_pass(context, system, data)
    for system in BATCHES:
        aim = 2 if context.options.clicks == TARGET_CLICKS else None
        results.compare("one pass: vowpal wabbit", f"one pass: {system}", at_least=aim)
        results.compare(f"log loss: {system}", "log loss: vowpal wabbit", at_most=1.002)
