"""F53: a shard that runs out of memory, threads or descriptors says so, and what to do."""

import os
import resource
import socket
import sys
from pathlib import Path

import pytest
from harness.cues import Cue
from harness.mounts import with_mounts
from harness.processes import BIN, SANITIZED, kill

# Each step adds 8 MiB of new rows. It trains on step 12 only once the file "go" is there.
GROWER = """
import os, time
import numpy as np
import pawl

tables = {"small": pawl.Table(1), "clicks": pawl.Table(256)}
with pawl.join({"w": np.ones(4)}, tables=tables, samples=100) as run:
    for task in run:
        while task.step == 12 and not os.path.exists("go"):
            time.sleep(0.01)
        ids = np.arange(8192) + 8192 * task.step
        task.add_row_gradients("clicks", ids, np.ones_like(task.lookup("clicks", ids)))
        task.push(1.0)
"""


def growing_run(new_run, policy):
    run = new_run(
        worker_command=[sys.executable, "-c", GROWER], shards=1, workers=1, slices=1, steps=200,
        optimizer="sgd", max_restarts=0, on_worker_loss=policy,
    )  # fmt: skip
    run.environment["PYTHONPATH"] = str(BIN.parent / "python")
    return run


def set_limit(pid, kind, limit):
    resource.prlimit(pid, kind, (limit, limit))


@pytest.mark.skipif(SANITIZED, reason="a sanitizer has its own allocator")
def test_f53_a_table_outgrows_the_memory(new_run, policy):
    run = growing_run(new_run, policy)
    pawl = run.start()
    run.wait_for("step", step=12)
    shard = run.shard_pid(0)
    pages = int(Path(f"/proc/{shard}/statm").read_text().split()[0])
    set_limit(shard, resource.RLIMIT_AS, pages * resource.getpagesize() + (100 << 20))
    (run.folder / "go").touch()

    assert pawl.wait() == 1
    for words in "ran out of memory", "cluster.shards", "'clicks'", "model.min_count":
        assert words in pawl.output.splitlines()[-1]


@pytest.mark.parametrize("by_the_kernel", [True, False])
@pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized extension")
def test_f53_a_kill_for_memory_is_told_from_any_other(new_run, tmp_path, by_the_kernel, policy):
    """The test plays the kernel, with a file in place of its counters."""
    counters = tmp_path / "vmstat"
    counters.write_text("pgfault 7\noom_kill 3\n")
    run = growing_run(new_run, policy)
    host = with_mounts(["--bind", counters, "/proc/vmstat"])
    pawl = run.spawn("pawl", [*host, BIN / "pawl", "run", run.job])
    pawl.wait_for_output("its tables have grown")
    counters.write_text(f"pgfault 9\noom_kill {3 + by_the_kernel}\n")
    (run.folder / "go").touch()
    kill(run.shard_pid(0))

    assert pawl.wait() == 1
    for words in "ran out of memory", "cluster.shards", "'clicks'":
        assert (words in pawl.output.splitlines()[-1]) == by_the_kernel


def deny_threads(run, **conditions):
    cue = {"do": "full", "op": "thread", "path": "thread", **conditions}
    return Cue(Path(run.environment["PAWL_TEST_CUES"]), "disk", cue)


@pytest.mark.parametrize("moment", ["start", "load"])
def test_f53_a_thread_cannot_start(new_run, moment, policy):
    """The first thread is the network's, and the first load starts one for the disk."""
    run = new_run(on_worker_loss=policy)
    run.use_faulty_disk()
    if moment == "start":
        shortage = deny_threads(run)
        short = run.start_shard(1)
    else:
        _, short = run.start_shards()
        run.wait_for("shard_joined", shard=1)
        shortage = deny_threads(run, pid=short.pid)
        run.start_worker("only")

    assert short.wait() == 75
    assert "shard 1 ran out of threads" in short.last_lines and "ulimit -u" in short.last_lines
    shortage.release()
    run.start_shard(1)
    if moment == "start":
        run.start_shard(0)
        run.start_worker("only")
    assert run.finish() == run.clean_digest()


def lowest_free_descriptor(pid):
    used = set(map(int, os.listdir(f"/proc/{pid}/fd")))
    return min(set(range(len(used) + 1)) - used)


def test_f53_connections_take_every_descriptor(new_run, policy):
    run = new_run(on_worker_loss=policy)
    gate = run.hold(5)
    pawl = run.start()
    gate.wait(2)
    shard = run.shard_pid(1)
    set_limit(shard, resource.RLIMIT_NOFILE, lowest_free_descriptor(shard))
    port = int(run.events("shard_joined", shard=1)[0].address.rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)):
        pawl.wait_for_output("shard 1 ran out of file descriptors; .*ulimit -n")
    gate.release()
    assert run.finish() == run.clean_digest()


def test_f53_a_save_has_too_few_descriptors(new_run, policy):
    run = new_run(every_steps=4, give_up_after=5, on_worker_loss=policy)
    gate = run.hold(3)
    pawl = run.start()
    gate.wait(2)
    shard = run.shard_pid(1)
    set_limit(shard, resource.RLIMIT_NOFILE, lowest_free_descriptor(shard) + 2)
    gate.release()
    assert "ulimit -n" in run.wait_for("checkpoint_failed").cause
    pawl.wait()
