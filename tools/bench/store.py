"""Saves to an S3 server on loopback, against rclone and against saves to a folder."""

import contextlib
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from driver import s3_server

from bench import checkpoint, pawl_run
from bench.context import Context
from bench.sizes import Length

PARTS = ("shared_cores", "own_cores")
ROUNDS = 3

# An upload gets a tenth of a core that training keeps busy.
STEPS_BESIDE_SAVE = 160


@contextlib.contextmanager
def on_cores(cores: list[int]) -> Iterator[None]:
    """For the processes that are started meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def time_rclone(context: Context, site: s3_server.Site, folder: Path, *words: object) -> float:
    with context.group(folder) as group:
        began = time.perf_counter()
        group.start("rclone", *site.rclone(*words))
        group.wait()
        return time.perf_counter() - began


def measure_folder_and_rclone(context: Context, site: s3_server.Site, folder: Path) -> None:
    checkpoint.measure_pawl(context, folder, "folder")
    saved = max((folder / "run/checkpoints").iterdir(), key=lambda path: path.stat().st_mtime)
    list(map(Path.read_bytes, filter(Path.is_file, saved.rglob("*"))))  # Into the page cache.
    seconds = time_rclone(context, site, folder, "copy", saved, "s3://bucket/copy")
    context.results.record("write: rclone copy", "s", seconds)
    shutil.rmtree(folder / "run")
    seconds = time_rclone(context, site, folder, "copy", "s3://bucket/copy", folder / "copy")
    context.results.record("load: rclone copy", "s", seconds)


def measure_on_shared_cores(context: Context, judged: bool) -> None:
    results = context.results
    for contender in context.interleave(["store", "folder"]):
        # Each has a new server, since one frees its disk only slowly.
        with context.folder() as folder, s3_server.serving(folder / "s3") as (site, _):
            if contender == "store":
                checkpoint.measure_pawl(context, folder, contender, "s3://bucket/run")
            else:
                measure_folder_and_rclone(context, site, folder)
    results.compare("write: store", "write: rclone copy", at_most=1.3 if judged else None)
    results.compare("pause: store", "pause: folder", at_most=1 if judged else None)
    results.compare("load: store", "load: rclone copy", at_most=1.5 if judged else None)


def measure_pause(context: Context, folder: Path, who: str, settings: pawl_run.Settings) -> bool:
    """Over as many steps for each, since the longest of more steps is longer by noise alone.
    Returns whether the save ended within them."""
    results, model = context.results, context.options.checkpoint_size
    length = Length(context.options.steps or STEPS_BESIDE_SAVE)
    step = length.total
    settings = {**settings, "checkpoint.every_steps": step, "run.log_every_steps": step}
    run = pawl_run.train(context, folder, model, 2 * step, settings)
    quiet, saving = run.step_seconds[length.warm_up : step - 1], run.step_seconds[step - 1 :]
    usual = statistics.median(quiet)
    began, saved = (run.events.last(kind, step)["time"] for kind in ("step", "checkpoint"))
    results.record("own cores: step", "ms", 1e3 * usual)
    results.record("own cores: pause with no save", "ms", 1e3 * (max(quiet) - usual))
    results.record(f"own cores: pause with a {who}", "ms", 1e3 * (max(saving) - usual))
    results.record(f"own cores: write to a {who}, during training", "s", saved - began)
    return bool(saved < run.began + sum(run.step_seconds))


def measure_on_own_cores(context: Context, judged: bool) -> None:
    """A real store takes no CPU time from the run, so each gets half of the cores."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        return context.results.note("own_cores is left out, since it needs two cores.")
    runs, servers = cores[len(cores) // 2 :], cores[: len(cores) // 2]
    with context.folder() as home, on_cores(servers), s3_server.serving(home / "s3"):
        for number, contender in enumerate(context.interleave(["store", "folder"])):
            store = {"checkpoint.store": f"s3://bucket/{number}"} if contender == "store" else {}
            with context.folder() as folder, on_cores(runs):
                if not measure_pause(context, folder, contender, store):
                    context.results.note("A save outlasted its steps; raise --steps to judge it.")
                    judged = False
    store_row, folder_row = (f"own cores: pause with a {who}" for who in ("store", "folder"))
    context.results.compare(store_row, folder_row, at_most=1 if judged else None)


def run(context: Context) -> None:
    model = context.options.checkpoint_size
    if "shared_cores" in context.parts:
        measure_on_shared_cores(context, model == checkpoint.TARGET_SIZE)
    if "own_cores" in context.parts:
        measure_on_own_cores(context, model == checkpoint.TARGET_SIZE)
    context.results.note(f"The weights are {model}. The server is SeaweedFS, on the same disk.")
