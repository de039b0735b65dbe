"""Saves to an S3 server on loopback, against rclone and against saves to a folder."""

import os
import shutil
import time
from pathlib import Path

from driver import s3_server

from bench import checkpoint
from bench.context import Context

PARTS = ()
ROUNDS = 2

# A real store takes no CPU time from the run.
YIELDING = "store at the lowest priority"


def give_way(pid: int) -> None:
    """The server leads a session, which the kernel may schedule as one group."""
    os.setpriority(os.PRIO_PGRP, pid, 19)
    if (group := Path(f"/proc/{pid}/autogroup")).exists():
        group.write_text("19")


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


def run(context: Context) -> None:
    results, model = context.results, context.options.checkpoint_size
    for contender in context.interleave(["store", YIELDING, "folder"]):
        # Each has a new server, since one frees its disk only slowly.
        with context.folder() as folder, s3_server.serving(folder / "s3") as (site, server):
            if contender == YIELDING:
                give_way(server.pid)
            if contender != "folder":
                checkpoint.measure_pawl(context, folder, contender, "s3://bucket/run")
            else:
                measure_folder_and_rclone(context, site, folder)
    judged = model == checkpoint.TARGET_SIZE
    results.compare("write: store", "write: rclone copy", at_most=1.3 if judged else None)
    results.compare("pause: store", "pause: folder", at_most=1 if judged else None)
    results.compare(f"pause: {YIELDING}", "pause: folder", at_most=1 if judged else None)
    results.compare("load: store", "load: rclone copy", at_most=1.5 if judged else None)
    results.note(f"The weights are {model}. The server is SeaweedFS, on the same cores and disk.")
