"""Saves and loads that are slow, fail or are cut short."""

import os
import signal
import sys
from pathlib import Path

import pytest
from harness.processes import BIN, SANITIZED, descendants, freeze, kill, send, thaw, wait_until
from harness.run import SHORT_S

TABLE = "checkpoints/saving-*/shard-1/table-*"

# What the disk is about to do for the save of step 8, and the step that a kill then falls back to.
MOMENTS = {
    "folder": ("mkdir", "checkpoints/saving-*/shard-0", 4),
    "table": ("write", TABLE, 4),
    "sync": ("sync", "checkpoints/saving-*/shard-1/*", 4),
    "manifest": ("write", "checkpoints/saving-*/manifest*", 4),
    "publish": ("rename", "checkpoints/step-8", 4),
    "retire": ("rename", "checkpoints/removing-step-4", 8),
}


def faulty_run(new_run, step, **settings):
    """Returns a run that saves every four steps, and a gate that holds it at `step`."""
    run = new_run(**{"every_steps": 4, **settings})
    run.use_faulty_disk()
    gate = run.hold(step)
    run.start()
    gate.wait(2)
    run.wait_for("checkpoint", step=step - step % 4)
    return run, gate


def kill_everything(run):
    """Frozen first, so that none of them sees another die."""
    pids = descendants()
    freeze(*pids)
    kill(*pids)
    run.processes[-1].wait()


def assert_tidy(run):
    assert all(name.startswith("step-") for name in os.listdir(run.dir / "checkpoints"))


@pytest.mark.parametrize("victim", ["writer", "everyone"])
@pytest.mark.parametrize("moment", MOMENTS)
def test_f26_a_kill_in_the_middle_of_a_save(new_run, moment, victim):
    op, path, newest = MOMENTS[moment]
    run, gate = faulty_run(new_run, 7, keep=1)
    disk = run.disk_cue("hold", op, path, times=1)
    gate.release()
    (writer,) = disk.wait()
    run.wait_for("checkpoint", step=newest)
    if victim == "writer":
        kill(writer)
    else:
        kill_everything(run)
        run.start()

    assert run.finish() == run.clean_digest()
    assert [e.digest for e in run.events("checkpoint", step=8)] == [run.clean_digest(steps=8)]
    assert run.steps_of("resumed") == [newest]
    assert_tidy(run)


@pytest.mark.parametrize("victim", ["loader", "coordinator", "worker", "everyone"])
def test_f26_a_kill_in_the_middle_of_a_rollback(new_run, victim):
    run, before = faulty_run(new_run, 5)
    gate = run.hold(6)
    lost = run.let_one_push(before)
    (survivor,) = set(gate.wait(2)) - {lost}
    disk = run.disk_cue("hold", "read", "checkpoints/step-4/shard-1/*.sst", pid=run.shard_pid(1))
    kill(lost)
    (loader,) = disk.wait()

    if victim == "everyone":
        kill_everything(run)
        run.start()
    else:
        kill({"loader": loader, "coordinator": run.shard_pid(0), "worker": survivor}[victim])
    disk.release()
    gate.release()

    assert run.finish() == run.clean_digest()
    assert set(run.steps_of("resumed")) == {4}


@pytest.mark.parametrize("moment", ["table", "manifest", "record"])
def test_f26_a_kill_in_the_middle_of_the_very_first_save(new_run, moment):
    op, path, _ = MOMENTS.get(moment, ("rename", "record", 0))
    run = new_run()
    run.use_faulty_disk()
    disk = run.disk_cue("die", op, path, times=1)
    assert run.train() == run.clean_digest()
    assert disk.hits()
    assert_tidy(run)


@pytest.mark.parametrize("moment", ["folder", "table", "manifest", "publish"])
def test_f28_training_goes_on_while_the_disk_is_full(new_run, moment):
    op, path, _ = MOMENTS[moment]
    run, gate = faulty_run(new_run, 7, keep=1)
    full, later = run.disk_cue("full", op, path), run.hold(10)
    gate.release()

    failure = run.wait_for("checkpoint_failed", step=8)
    assert "No space left" in failure.cause
    later.wait()
    assert run.checkpoints() == {4: run.clean_digest(steps=4)}
    full.release()
    later.release()

    assert run.finish() == run.clean_digest()
    assert not run.losses() and not run.events("resumed")
    assert_tidy(run)


def test_f28_a_failed_last_save_exits_1_and_the_run_can_be_finished_later(new_run):
    run, gate = faulty_run(new_run, 9, give_up_after=5)
    full = run.disk_cue("full", "write", "*")  # The events too.
    gate.release()

    assert run.processes[0].wait() == 1
    assert "No space left" in run.processes[0].last_lines
    assert max(run.checkpoints()) == 8
    full.release()
    assert run.train() == run.clean_digest()


def test_f47_the_last_save_waits_for_room(new_run, policy):
    run, gate = faulty_run(new_run, 9, on_worker_loss=policy)
    full = run.disk_cue("full", "write", TABLE)
    gate.release()
    run.wait_for("checkpoint_failed", count=6, step=12)
    full.release()

    assert run.finish() == run.clean_digest()
    assert run.steps_of("step") == list(range(1, 13))
    assert "time to free" in run.processes[0].output


@pytest.mark.parametrize("freed", [False, True])
def test_f47_a_signal_ends_that_wait_with_one_more_try(new_run, freed):
    run, gate = faulty_run(new_run, 9)
    full = run.disk_cue("full", "write", TABLE)
    gate.release()
    run.wait_for("checkpoint_failed", count=4, step=12)
    if freed:
        full.release()
    send(signal.SIGTERM, run.processes[0].pid)
    assert run.processes[0].wait() == (0 if freed else 1)
    assert max(run.checkpoints()) == (12 if freed else 8)


@pytest.mark.parametrize("on_nonfinite", ["fail", "skip"])
def test_f46_infinite_optimizer_state_fails_the_run_at_the_first_save(
    new_run, on_nonfinite, policy
):
    group = [dict(match="long", gradient_multiplier=1e25)]
    run = new_run(
        group=group,
        every_steps=4,
        steps=1_000_000,
        on_nonfinite=on_nonfinite,
        on_worker_loss=policy,
    )
    pawl = run.start()
    assert pawl.wait() == 1
    assert "'long' has NaN or infinity in its exp_avg_sq" in pawl.output.splitlines()[-1]
    assert run.steps_of("checkpoint_failed") == [4]
    assert list(run.checkpoints()) == [0]


@pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized extension")
def test_f46_and_so_does_a_tables(new_run, policy):
    command = [sys.executable, str(Path(__file__).parent / "programs/table_worker.py")]
    group = [dict(match="items", gradient_multiplier=1e25)]
    run = new_run(
        worker_command=command, group=group, every_steps=4, steps=1_000_000, on_worker_loss=policy
    )
    run.environment["PYTHONPATH"] = str(BIN.parent / "python")
    pawl = run.start()
    assert pawl.wait() == 1
    assert "table 'items' has NaN or infinity" in pawl.output.splitlines()[-1]
    assert run.steps_of("checkpoint_failed") == [4]


def test_f29_a_slow_save_holds_the_values_of_its_own_step(new_run):
    run, gate = faulty_run(new_run, 3)
    # Before a byte of the snapshot is read.
    disk, later = run.disk_cue("hold", "mkdir", "checkpoints/saving-*/shard-*"), run.hold(7)
    gate.release()
    disk.wait(2)
    later.wait()
    assert list(run.checkpoints()) == [0]
    disk.release()
    later.release()

    assert run.finish() == run.clean_digest()
    assert run.checkpoints()[4] == run.clean_digest(steps=4)


def test_a_save_that_writes_nothing_is_abandoned_at_a_deadline(new_run):
    run, gate = faulty_run(new_run, 7, stall_timeout=SHORT_S, heartbeat_timeout=SHORT_S)
    disk, later = run.disk_cue("hold", "write", TABLE, times=1), run.hold(11)
    gate.release()
    assert "shard 1" in run.wait_for("checkpoint_failed", step=8).cause
    disk.release()
    later.release()
    assert run.finish() == run.clean_digest()


def test_f37_a_rollback_abandons_the_save_in_progress(new_run):
    run, gate = faulty_run(new_run, 7)
    disk, at_fault = run.disk_cue("hold", "write", TABLE, times=1), run.hold(9)
    lost = run.let_one_push(gate)
    disk.wait()
    at_fault.wait(2)
    replay = run.hold(5)
    kill(lost)
    run.wait_for("worker_evicted")
    disk.release()
    at_fault.release()

    replay.wait()
    run.wait_for("resumed")
    assert run.steps_of("resumed") == [4]
    assert max(run.checkpoints()) < 8
    replay.release()
    assert run.finish() == run.clean_digest()
    assert run.steps_of("checkpoint").count(8) == 1


def test_f37_a_frozen_shard_that_goes_on_writing_makes_no_checkpoint(new_run):
    run = new_run(every_steps=4, heartbeat_timeout=SHORT_S)
    run.use_faulty_disk()
    gate = run.hold(7)
    _, zombie = run.start_shards()
    run.start_worker("only")
    gate.wait()
    run.wait_for("checkpoint", step=4)
    disk, later = run.disk_cue("hold", "write", TABLE, pid=zombie.pid), run.hold(9)
    gate.release()
    disk.wait()
    later.wait()
    freeze(zombie.pid)
    run.wait_for("shard_lost", shard=1)

    # It wakes up while its replacement is in the middle of a save.
    replacement = run.start_shard(1)
    second = run.disk_cue("hold", "write", TABLE, pid=replacement.pid)
    later.release()
    second.wait()
    disk.release()
    thaw(zombie.pid)
    assert zombie.wait() == 75
    assert max(run.checkpoints()) == 4
    second.release()

    assert run.finish() == run.clean_digest()
    assert run.checkpoints()[8] == run.clean_digest(steps=8)


def test_saves_by_time_keep_the_newest_few(new_run):
    run = new_run(interval="100ms", keep=2, steps=1_000_000)
    run.cue("sleep", ms=10)
    pawl = run.start()
    wait_until(lambda: len(run.events("checkpoint")) >= 5, "five saves")
    pawl.terminate()
    assert list(run.checkpoints()) == run.steps_of("checkpoint")[-2:]
    assert_tidy(run)
