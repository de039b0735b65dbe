"""Tables with rowwise_adagrad on 1 shard: a row's memory, and a table ten times table_memory."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from driver.watched_run import Failure
from numpy.typing import NDArray

from bench import pawl_run
from bench.context import Context
from bench.memory import PeakMemory

PARTS = ("rowwise", "cold")
ROUNDS = 3

TARGET_ROWS = 5_000_000
FILL_STEPS = 500
USES = 2500
COLUMNS = 26
BATCH = 1024
STEPS = 400
WARM_UP_SHARE = 0.2  # The cache starts empty.
ZIPF_EXPONENT = 1.2
ALLOWANCE_BYTES = 150e6
MODELS = {"deepfm": [256, 128], "no layers": []}


def measure_row(context: Context, rows: int) -> None:
    """The shard's memory, less that of a shard with next to no rows. Once the rows are made, as
    many steps use them, and then all are saved."""
    peaks, at_rest = [], 0
    for count in (2 * FILL_STEPS, rows):
        peak = PeakMemory()
        with context.folder() as folder:

            def watch(pid: int, peak: PeakMemory = peak, log: Path = folder) -> None:
                nonlocal at_rest
                before = peak.total_bytes
                peak.sample_high_water(pid)
                if f'"step":{2 * FILL_STEPS},' not in pawl_run.log_so_far(log):
                    at_rest = before

            command = [context.program("pawl_bench"), "table", pawl_run.job_file(folder)]
            commands = [[*command, count, FILL_STEPS, USES]] * 2
            settings = {"optimizer.kind": "rowwise_adagrad"}
            pawl_run.run_cluster(context, folder, 2 * FILL_STEPS, settings, commands, watch)
        peaks.append(peak.total_bytes)
    empty, full = peaks
    context.results.record("a row: before the save", "bytes", (at_rest - empty) / rows)
    context.results.record("a row: during the save", "bytes", (full - empty) / rows)


def write_clicks(path: Path, ids: NDArray[np.int64]) -> None:
    columns = {f"C{i}": ids[:, i] for i in range(COLUMNS)}
    pq.write_table(pa.table({"clicked": ids[:, 0] % 2, **columns}), path)


def zipf_ids(samples: int, values: int) -> NDArray[np.int64]:
    odds = np.arange(1, values + 1) ** -ZIPF_EXPONENT
    random = np.random.default_rng(0)
    ranks = random.choice(values, (samples, COLUMNS), p=odds / odds.sum())
    return random.permutation(values)[ranks]


def train(
    context: Context, folder: Path, settings: pawl_run.Settings, steps: int, peak: PeakMemory
) -> pawl_run.Events:
    common = {
        "data.format": "parquet",
        "data.label": "clicked",
        "data.categorical": ["C*"],
        "data.shuffle": False,
        "model.kind": "deepfm",
        "model.embedding_dim": 16,
        "train.batch_size": BATCH,
        "optimizer.kind": "rowwise_adagrad",
        "optimizer.lr": 0.01,
        "run.log_every_steps": 1,
    }
    worker = [context.program("worker"), "--job", pawl_run.job_file(folder)]
    return pawl_run.run_cluster(
        context, folder, steps, {**common, **settings}, [worker] * 2, peak.sample_high_water
    )[2]


def measure_cold(context: Context, folder: Path, model: str, rows: int) -> None:
    """One run makes every row. The timed ones continue from it, and save at their start and end."""
    results, steps = context.results, context.options.steps or STEPS
    base, timed = folder / "base", folder / "timed"
    settings: dict[str, object] = {"model.hidden": MODELS[model]}
    base.mkdir()
    timed.mkdir()
    filling = {**settings, "data.train": str(folder / "all.parquet")}
    made = train(context, base, filling, -(-rows // COLUMNS // BATCH), PeakMemory())
    size = sum(table["bytes"] for table in made.last("checkpoint")["tables"])
    limit = size // 10
    settings["data.train"] = str(folder / "zipf.parquet")
    settings["model.continue_from"] = str(base / "run")

    digests = set()
    for place in context.interleave(["in memory", "cold"]):
        peak = PeakMemory()
        bound = {"cluster.table_memory": limit} if place == "cold" else {}
        events = train(context, timed, settings | bound, steps, peak)
        digests.add(events.last("run_finished")["digest"])
        # A mean, so that it counts the steps that wait for the database.
        ends = [event["time"] for event in events.every("step")][int(WARM_UP_SHARE * steps) :]
        results.record(
            f"{model}: step, {place}", "ms", 1e3 * (ends[-1] - ends[0]) / (len(ends) - 1)
        )
        results.record(f"{model}: shard's peak, {place}", "MB", peak.total_bytes / 1e6)
        if bound:
            results.record(f"{model}: allowed peak", "MB", (1.3 * limit + ALLOWANCE_BYTES) / 1e6)
        for entry in (timed / "run").iterdir():
            if entry.name != "cache":
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    if len(digests) > 1:
        raise Failure("cluster.table_memory changed the digest")
    results.note(
        f"The tables have {size / 1e6:,.0f} MB, and table_memory is {limit / 1e6:,.0f} MB."
    )
    for made_here in base, timed:
        shutil.rmtree(made_here)


def run(context: Context) -> None:
    results, rows = context.results, context.options.rows[0]
    judged = rows == TARGET_ROWS
    for _ in context.interleave(["rowwise"]) if "rowwise" in context.parts else ():
        measure_row(context, rows)
        results.record("a row: allowed", "bytes", 110)
    results.compare("a row: before the save", "a row: allowed", at_most=1 if judged else None)
    if "cold" not in context.parts:
        return

    values = rows // COLUMNS
    with context.folder() as folder:
        write_clicks(folder / "all.parquet", np.arange(values).repeat(COLUMNS).reshape(-1, COLUMNS))
        samples = BATCH * (context.options.steps or STEPS)
        write_clicks(folder / "zipf.parquet", zipf_ids(samples, values))
        for model in MODELS:
            measure_cold(context, folder, model, rows)
    for model in MODELS:
        for top, bottom, limit in [
            ("step, cold", "step, in memory", 2),
            ("shard's peak, cold", "allowed peak", 1),
        ]:
            results.compare(
                f"{model}: {top}", f"{model}: {bottom}", at_most=limit if judged else None
            )
