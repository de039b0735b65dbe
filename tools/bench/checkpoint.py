"""What a save costs the workers, and how long writing and loading take."""

import itertools
import os
import random
import statistics
import time
from pathlib import Path

from bench import pawl_run, ranks
from bench.context import Context
from bench.results import Results
from bench.sizes import Length, size

PARTS = ()
ROUNDS = 2

TARGET_SIZE = size("1GiB")
# As many follow, which must outlast a save that gives way to them.
STEPS_BEFORE_SAVE = 48
BLOCK_BYTES = 1 << 20


def evict(folder: Path) -> None:
    """Drops the files, which were synced, from the page cache."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def record_save_in_training(
    results: Results, run: pawl_run.Outcome, length: Length, who: str
) -> None:
    """Of the save at step `length.total`."""
    began, saved = (run.events.last(kind, length.total)["time"] for kind in ("step", "checkpoint"))
    starts = list(itertools.accumulate(run.step_seconds, initial=run.began))
    # The step that ends with the snapshot, those beside the write, and one more.
    first, end = length.total - 1, sum(start < saved for start in starts) + 1
    quiet, around = run.step_seconds[length.warm_up : first], run.step_seconds[first:end]
    usual = statistics.median(quiet)
    results.record("step: median with no save", "ms", 1e3 * usual)
    results.record("step: longest with no save, less that", "ms", 1e3 * (max(quiet) - usual))
    results.record(f"pause: {who}", "ms", 1e3 * (max(around) - usual))
    results.record(f"pause: {who}, at the snapshot alone", "ms", 1e3 * (max(around[:2]) - usual))
    lost = sum(around) - usual * len(around)
    results.record(f"pause: {who}, summed over the save", "ms", 1e3 * lost)
    results.record(f"write: {who}, during training", "s", saved - began)
    if saved > starts[-1]:
        results.note("A save outlasted the training beside it; raise --steps to cover all of it.")


def measure_pawl(
    context: Context, folder: Path, who: str = "pawl", store: str | None = None
) -> int:
    """Returns the bytes in a checkpoint."""
    results, model = context.results, context.options.checkpoint_size
    length = Length(context.options.steps or STEPS_BEFORE_SAVE)
    middle, last = length.total, 2 * length.total
    settings: dict[str, object] = {"checkpoint.every_steps": middle, "run.log_every_steps": middle}
    if store:
        settings["checkpoint.store"] = store
    run = pawl_run.train(context, folder, model, last, settings)
    record_save_in_training(results, run, length, who)
    # One save runs at a time.
    began = max(run.events.last(*key)["time"] for key in (("step", last), ("checkpoint", middle)))
    final = run.events.last("checkpoint", last)
    results.record(f"write: {who}", "s", final["time"] - began)

    evict(folder / "run/checkpoints")
    events = pawl_run.train(context, folder, model, last + 1, settings).events
    # Loading starts once the shard and the first of the two workers have joined.
    began = max(events.last("shard_joined")["time"], events.every("worker_joined")[-2]["time"])
    results.record(f"load: {who}", "s", events.last("resumed", last)["time"] - began)
    return int(final["bytes_written"])


def measure_plain_file(results: Results, folder: Path, total_bytes: int) -> None:
    block = bytearray(random.randbytes(BLOCK_BYTES))
    began = time.perf_counter()
    with (folder / "plain").open("wb") as output:
        for done in range(0, total_bytes, BLOCK_BYTES):
            output.write(memoryview(block)[: total_bytes - done])
        output.flush()
        os.fsync(output.fileno())
    results.record("write: plain, with fsync", "s", time.perf_counter() - began)

    evict(folder)
    began = time.perf_counter()
    with (folder / "plain").open("rb", buffering=0) as file:
        while file.readinto(block):
            pass
    results.record("load: plain read", "s", time.perf_counter() - began)


def run(context: Context) -> None:
    results, model = context.results, context.options.checkpoint_size
    stored_bytes = 0  # Pawl goes first.
    with ranks.servants(context, 1) as torch:
        for contender in context.interleave(["pawl", "plain", "torch"]):
            with context.folder() as folder:
                if contender == "pawl":
                    stored_bytes = measure_pawl(context, folder)
                elif contender == "plain":
                    measure_plain_file(results, folder, stored_bytes)
                else:
                    [saved] = torch.ask("save", elements=model.elements, path=f"{folder}/saved.pt")
                    results.record("pause: torch.save, with fsync", "ms", 1e3 * saved["seconds"])
    judged = model == TARGET_SIZE
    results.compare(
        "pause: pawl", "pause: torch.save, with fsync", at_most=0.05 if judged else None
    )
    results.compare("write: pawl", "write: plain, with fsync", at_most=1.3 if judged else None)
    results.compare("write: pawl, during training", "write: plain, with fsync")
    results.compare("load: pawl", "load: plain read", at_most=3 if judged else None)
    results.note(f"The weights are {model}, and a checkpoint has {stored_bytes:,} bytes.")
    results.note("Pawl's pause is the longest step from snapshot to end of write, less the median.")
    results.note("Loads start with the files out of the page cache.")
