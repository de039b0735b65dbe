"""Whether a death is the fault of the worker or of its slice."""

import os
import signal

from harness.run import SHORT_S


def test_a_worker_that_fails_at_each_task_is_named_and_the_others_finish(new_run, policy):
    run = new_run(workers=3, slices=3, on_worker_loss=policy, max_restarts=100)
    start = run.hold(0)
    run.cue("fail", worker="worker-2", from_step=1)
    busy = run.hold(1)
    run.cue("sleep", ms=100)
    supervisor = run.start()
    start.wait(3)
    start.release()
    run.wait_for("worker_joined", 2, worker="worker-2")
    busy.release()
    assert run.finish() == run.clean_digest()
    assert set(run.evictions()) == {("worker-2", "error")}
    assert "brought down" not in supervisor.output


def test_a_worker_that_keeps_failing_holds_no_step_up_until_it_works_again(new_run):
    run = new_run(on_worker_loss="continue", backup_tasks=False, steps=40, max_restarts=100)
    start = run.hold(0)
    run.cue("fail", worker="worker-1", from_step=1, times=2)
    trial = run.cue("hold", worker="worker-1", task=1, from_step=1)
    run.cue("sleep", worker="worker-0", from_step=1, ms=100)
    after = run.cue("go", worker="worker-1", task=3, from_step=1)
    supervisor = run.start()
    start.wait(2)
    start.release()
    trial.wait()
    run.wait_for("step", step=len(run.events("step")) + 3)
    trial.release()
    assert run.finish() == run.clean_digest()
    assert "worker-1 has failed in 2 tasks in a row while worker-0 works" in supervisor.output
    assert after.hits()


def test_backups_that_are_frozen_and_killed_together_do_not_convict_their_slice(new_run, policy):
    run = new_run(workers=3, slices=1, on_worker_loss=policy)
    start = run.hold(0)
    frozen = run.cue("freeze", step=5, times=3)
    run.start_shards()
    workers = run.start_workers("a", "b", "c")
    run.wait_for("worker_joined", 3)
    start.release()
    for pid in frozen.wait(3):
        os.kill(pid, signal.SIGKILL)
    assert [worker.wait() for worker in workers] == [-signal.SIGKILL] * 3
    run.wait_for("worker_evicted", 3)
    run.start_worker("d")
    assert run.finish() == run.clean_digest()


def test_a_slow_shape_costs_its_workers_one_life_and_not_one_each_time(new_run, policy):
    """As when each epoch's last batch is compiled anew."""
    for workers in 1, 2:
        run = new_run(
            workers=workers, slices=workers, steps=14, stall_timeout=SHORT_S, on_worker_loss=policy
        )
        start = run.hold(0)
        run.cue("sleep", every=4, from_step=4, ms=int(1600 * SHORT_S))
        run.start()
        start.wait(workers)
        start.release()
        assert run.finish() == run.clean_digest()
        assert 1 <= len(run.evictions()) <= workers
