"""Things that look like faults and are not: nobody may be blamed."""

import time
from pathlib import Path

import pytest
from harness.cues import replace_text
from harness.processes import descendants, freeze, thaw, wait_until
from harness.run import SHORT_S, scripted_worker

LONG_MS = int(SHORT_S * 1500)
IMPATIENT = dict(heartbeat_timeout=SHORT_S, stall_timeout=SHORT_S)


def assert_undisturbed(run):
    assert run.finish() == run.clean_digest()
    assert not run.evictions() and not run.losses() and not run.events("resumed")


def test_f14_a_slow_first_step(new_run):
    run = new_run(**IMPATIENT)
    run.cue("sleep", task=1, ms=LONG_MS)
    run.start()
    assert_undisturbed(run)


def test_f14_every_step_slower_than_the_stall_timeout(new_run):
    run = new_run(stall_timeout=0.4, steps=4, min_workers=2)
    run.cue("sleep", ms=700)
    run.start()
    assert_undisturbed(run)


def test_f14_a_long_evaluation(new_run):
    run = new_run(**IMPATIENT, worker_command=scripted_worker(eval_samples=157), eval_every_steps=8)
    run.cue("sleep", evaluation=1, step=8, ms=LONG_MS // 10)
    run.start()
    assert_undisturbed(run)
    assert [(e.step, round(e.mean_index, 9)) for e in run.events("eval")] == [(8, 78), (12, 78)]


def test_f14_a_slow_disk(new_run):
    """The save may miss its own deadline, but no process is blamed for that."""
    run = new_run(**IMPATIENT, every_steps=6)
    run.use_faulty_disk()
    gate = run.hold(5)
    run.start()
    gate.wait()
    slow = [
        run.disk_cue("sleep", "write", "checkpoints/saving-*/shard-0/*", ms=LONG_MS // 5, times=1),
        run.disk_cue("sleep", "sync", "checkpoints/saving-*/manifest*", ms=LONG_MS, times=1),
    ]
    gate.release()
    assert_undisturbed(run)
    assert all(cue.hits() for cue in slow)


@pytest.mark.parametrize("who", ["everyone", "coordinator"])
def test_f15_a_pause_longer_than_every_timeout(new_run, who):
    run = new_run(**IMPATIENT)
    # One worker is in the middle of a task, with its deadline running.
    busy, gate = run.cue("stick", step=5, times=1), run.hold(8)
    if who == "everyone":
        run.start()
    else:
        run.start_shards()
        run.start_workers("a", "b")
    busy.wait()
    paused = descendants() if who == "everyone" else [run.shard_pid(0)]

    freeze(*paused)
    time.sleep(2 * SHORT_S)  # The fault itself.
    run.unstick()
    thaw(*paused)
    gate.wait(2)
    gate.release()
    assert_undisturbed(run)


def test_f16_the_wall_clock_jumps_by_an_hour_each_way(new_run):
    libraries = [*Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")]
    if not libraries:
        pytest.skip("needs libfaketime")
    run = new_run(interval="30m")
    offset = run.folder / "offset"
    offset.write_text("+0")
    run.preload(libraries[0])
    run.environment |= {
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "NO_FAKE_STAT": "1",
    }
    gates = {"+1h": run.hold(3), "-1h": run.hold(7)}
    run.start()
    for jump, gate in gates.items():
        gate.wait(2)
        wait_until(lambda: len(run.events("step")) >= 3, "the events so far")
        replace_text(offset, jump)
        gate.release()

    assert_undisturbed(run)
    assert not run.events("stall_warning")
    assert run.steps_of("checkpoint") == [0, 12]
    times = {event.step: event.time for event in run.events("step")}
    assert times[5] - times[1] > 3500 and times[10] - times[5] < -7000


def test_f32_the_run_finishes_while_a_worker_is_slow(new_run):
    run = new_run(min_workers=2, heartbeat_timeout=SHORT_S)
    before, last = run.hold(10), run.hold(11)
    shards = run.start_shards()
    workers = {worker.pid: worker for worker in run.start_workers("a", "b")}
    run.let_one_push(before)
    slow, _ = last.wait(2)
    last.tell(slow, "stick")
    last.release()

    assert [shard.wait() for shard in shards] == [0, 0]
    assert workers[slow].status is None
    run.unstick()
    assert_undisturbed(run)


def test_f32_the_supervisors_wait_for_a_stuck_worker_at_the_end_is_bounded(new_run):
    run = new_run(min_workers=2, heartbeat_timeout=SHORT_S, startup_timeout=5)
    stuck = run.cue("stick", step=10, times=1)
    run.start()
    assert_undisturbed(run)
    assert stuck.hits()


def test_f32_idle_spares_exit_with_the_rest(new_run):
    run = new_run(slices=1, min_workers=3, backup_tasks=False)
    run.start_shards()
    run.start_workers("a", "b", "c")
    assert_undisturbed(run)
