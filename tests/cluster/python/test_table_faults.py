"""Sparse tables and async mode under `pawl run` and its faults."""

import signal

import numpy as np
import pytest
from harness.processes import kill, send, thaw, wait_until
from harness.run import SHORT_S
from programs import table_worker

import pawl

WORKER = ["python", table_worker.__file__]
SPARSE = dict(worker_command=WORKER, steps=20, slices=3, min_count=2, expire_after_steps=4)
EPOCHS = 12
ASYNC = dict(
    worker_command=WORKER, mode="async", slices=None, epochs=EPOCHS, workers=3, every_steps=10,
    group=[{"match": ["visits"], "kind": "sgd", "lr_multiplier": 100}],
)  # fmt: skip


def stop(run, supervisor, gate):
    """Stops the run at the gate, wherever its workers are."""
    gate.wait()
    earlier = len(run.events("run_stopped"))
    send(signal.SIGTERM, supervisor.pid)
    run.wait_for("run_stopped", count=earlier + 1)
    gate.release()
    assert supervisor.wait() == 128 + signal.SIGTERM


def test_a_killed_and_a_frozen_worker_leave_the_digest(new_run, policy):
    run = new_run(
        **SPARSE, on_worker_loss=policy, backup_tasks=False, heartbeat_timeout=SHORT_S,
        every_steps=3,
    )  # fmt: skip
    run.cue("die", step=7, slice=1, times=1)
    run.cue("freeze", step=14, slice=2, times=1)

    assert run.train() == run.clean_digest()
    assert [reason for _, reason in run.evictions()] == ["disconnected", "heartbeat"]
    assert 0 < len(pawl.load(run.dir)["items.keys"]) < len(np.unique(table_worker.IDS)) / 2


def test_a_worker_that_wakes_in_a_lookup_after_its_eviction_joins_again(new_run):
    run = new_run(**SPARSE, backup_tasks=False, heartbeat_timeout=SHORT_S)
    frozen, gate = run.cue("freeze", step=5, times=1), run.hold(15)
    run.start_shards()
    run.start_workers("a", "b")
    (pid,) = frozen.wait()
    gate.wait()
    thaw(pid)
    run.wait_for("worker_joined", count=2, pid=pid)
    gate.release()

    assert run.finish() == run.clean_digest()


def test_rows_counts_and_ages_survive_a_lost_shard_and_other_numbers_of_shards(new_run):
    run = new_run(**SPARSE, workers=1, every_steps=2)
    first, second, third = run.hold(5), run.hold(11), run.hold(16)
    stop(run, run.start(), first)
    stop(run, run.start(shards=3), second)
    run.start(shards=5)
    third.wait()
    kill(run.shard_pid(4))
    run.wait_for("shard_lost")
    third.release()

    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed")[:2] == [5, 11]


@pytest.mark.parametrize("table_memory", [None, 1024], ids=["warm", "cold"])
def test_f58_rows_counts_and_ages_pass_from_twin_to_twin(new_run, table_memory):
    run = new_run(**SPARSE, workers=1, replicas=2, every_steps=3, table_memory=table_memory)
    gates = {seat: run.hold(step) for step, seat in enumerate([(1, 0), (1, 1), (0, 0), (0, 1)], 7)}
    last = run.hold(15)
    run.start()
    for seat, gate in gates.items():
        gate.wait()
        run.replace_shard(kill, *seat, gate)
    last.release()

    assert run.finish() == run.clean_digest()
    assert run.repeats_no_step() and run.steps_of("failed_over") == [7, 8, 9, 10]


def assert_each_sample_counts_once_an_epoch(run):
    saved = pawl.load(run.dir)
    assert saved["visits.keys"].tolist() == list(range(table_worker.SAMPLES))
    assert saved["visits.values"].ravel().tolist() == [EPOCHS] * table_worker.SAMPLES
    assert run.events("run_finished")[-1].step == EPOCHS * 7


def test_async_batches_count_once_across_kills_and_a_resume(new_run, policy):
    run = new_run(**ASYNC, on_worker_loss=policy)
    deaths = [run.cue("die", after=step, times=1) for step in (12, 23)]
    first, second = run.cue("hold", after=35), run.cue("hold", after=58)
    supervisor = run.start(min_workers=3)
    first.wait()
    run.wait_for("worker_evicted", count=len(deaths))
    kill(run.shard_pid(1))
    run.wait_for("shard_lost")
    first.release()
    stop(run, supervisor, second)
    run.train(shards=3)

    assert_each_sample_counts_once_an_epoch(run)
    assert all(death.hits() for death in deaths)
    assert run.steps_of("resumed")[-1] == run.steps_of("run_stopped")[0] >= 58


@pytest.mark.parametrize("staleness", [0, 2])
def test_an_async_result_that_comes_too_late_is_dropped(new_run, staleness):
    run = new_run(**{**ASYNC, "workers": 2}, max_staleness=staleness)
    slow, gate = run.cue("hold", after=5, times=1), run.cue("hold", after=40)
    run.start(min_workers=2)
    (pid,) = slow.wait()
    gate.wait()
    slow.release()
    wait_until(lambda: pid in [push[0] for push in run.pushes()], "the late push")
    gate.release()
    run.finish()

    assert_each_sample_counts_once_an_epoch(run)
    assert not run.evictions()
