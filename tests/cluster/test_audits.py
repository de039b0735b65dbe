"""Workers that are wrong but finite, and jobs that do not repeat."""

import os
import random
import signal

import pytest
from harness.run import SHORT_S, scripted_worker

TRIO = dict(workers=3, min_workers=2, slices=3, shards=1)
RUNS = int(os.environ.get("PAWL_TEST_LIARS", "2"))


def findings(run):
    return run.events("audit_failed") + run.events("not_repeatable")


def start_together(run, names, **commands):
    """No step is taken until all have joined."""
    run.start_shards()
    gate = run.hold(0)
    workers = {name: run.start_worker(name, commands.get(name)) for name in names}
    run.wait_for("worker_joined", len(names))
    gate.release()
    return workers


@pytest.mark.parametrize("seed", range(RUNS))
def test_a_worker_that_is_wrong_in_one_bit_is_evicted_and_undone(new_run, policy, seed):
    dice = random.Random(f"{policy} {seed}")
    small = scripted_worker({"w": (40, 50), "b": (7,)})
    job = dict(steps=160, every_steps=7, keep=1, worker_command=small)
    run = new_run(**TRIO, **job, audit=0.02, on_worker_loss=policy)
    value = {"value": dice.randrange(2000)} if seed % 2 else {}
    run.cue("flip", worker="b", from_step=dice.randrange(160), **value)
    liar = start_together(run, "abc")["b"]
    assert liar.wait() == 1
    assert run.finish() == run.clean_digest()
    (failed,) = findings(run)
    assert (failed.event, failed.workers, failed.tensor) == ("audit_failed", ["b"], "w")
    assert run.evictions() == [("b", "bad_gradient")]
    assert list(run.checkpoints()) == [160]


def test_a_new_coordinator_knows_what_was_not_audited(new_run, policy):
    run = new_run(**TRIO, steps=30, every_steps=4, keep=1, audit=0.001, on_worker_loss=policy)
    run.cue("flip", worker="b", from_step=14)
    gate = run.hold(22)
    liar = start_together(run, "abc")["b"]
    gate.wait(3)
    run.wait_for("checkpoint", step=20)
    os.kill(run.shard_pid(0), signal.SIGKILL)
    run.processes[0].wait()
    run.start_shard(0)
    gate.release()
    assert liar.wait() == 1
    assert run.finish() == run.clean_digest()
    assert run.steps_of("resumed")[0] == 20 and run.steps_of("resumed")[-1] <= 12


def test_a_successor_with_the_same_name_does_not_vouch_for_a_worker_that_died(new_run):
    run = new_run(**TRIO, steps=12, audit=0.01, on_worker_loss="continue", backup_tasks=False)
    run.cue("die", worker="b", step=7, times=1)
    gate = run.hold(9)
    assert start_together(run, "abc")["b"].wait() == -signal.SIGKILL
    run.start_worker("b")
    run.wait_for("worker_joined", 2, worker="b")
    gate.release()
    run.finish()
    assert "no audit vouches for what b gave" in run.processes[0].output


def test_a_spare_checks_the_only_worker_that_has_tasks(new_run):
    run = new_run(slices=1, audit=None, backup_tasks=False, steps=60)
    run.cue("flip", worker="b", value=3)
    start_together(run, "ab")
    run.finish()
    assert [failed.workers for failed in findings(run)] == [["a", "b"]]


def test_a_convicted_worker_is_not_taken_back(new_run):
    run = new_run(**TRIO, audit=1)
    run.cue("flip", worker="b", from_step=3)
    gate = run.hold(8)
    assert start_together(run, "abc")["b"].wait() == 1
    again = run.start_worker("b")
    assert again.wait() == 1 and "b was refused, since it failed an audit" in again.output
    gate.release()
    assert run.finish() == run.clean_digest()


@pytest.mark.parametrize("min_workers", [2, 3])
def test_pawl_run_leaves_a_convicted_worker_down(new_run, policy, min_workers):
    run = new_run(**TRIO | dict(min_workers=min_workers), audit=1, on_worker_loss=policy)
    run.cue("flip", worker="worker-1", from_step=3)
    start, later = run.hold(0), run.hold(8)
    pawl = run.start()
    run.wait_for("worker_joined", 3)
    start.release()
    message = "worker-1 is not restarted, since it failed an audit"
    pawl.wait_for_output(message)
    later.release()
    if min_workers == 2:
        assert run.finish() == run.clean_digest()
        assert pawl.output.count(message) == 1
    else:
        assert pawl.wait() == 1
        assert pawl.output.splitlines()[-1].startswith(f"error: {message}")
    assert "restarting" not in pawl.output and "refused" not in pawl.output


def test_a_job_whose_every_newcomer_is_outvoted_does_not_evict_in_a_loop(new_run, policy):
    """As when state that earlier tasks left behind sets the old workers apart from each new one."""
    run = new_run(**TRIO | dict(min_workers=3), audit=1, on_worker_loss=policy)
    for name in "bde":
        run.cue("flip", worker=name, value=3)
    assert start_together(run, "abc")["b"].wait() == 1
    assert run.start_worker("d").wait() == 1
    run.start_worker("e")
    run.finish()
    assert run.evictions() == [("b", "bad_gradient"), ("d", "bad_gradient")]
    assert [found.event for found in findings(run)] == ["audit_failed"] * 2 + ["not_repeatable"]
    for found in findings(run):
        assert found.tensor == "wide"
        assert "state outside its tensors" in found.detail and "faults.audit = 0" in found.detail


def test_the_warning_of_a_worker_that_left_does_not_wait_for_an_audit(new_run):
    job = dict(steps=10**6, audit=1e-9, on_worker_loss="continue", startup_timeout=SHORT_S)
    run = new_run(**job, backup_tasks=False)
    # By then the checks of new workers are over, and no other audit is due.
    run.cue("die", worker="b", step=7)
    run.cue("sleep", from_step=8, ms=20)
    workers = start_together(run, "ab")
    assert workers["b"].wait() == -signal.SIGKILL
    coordinator = run.processes[0]
    coordinator.wait_for_output("no audit vouches for what b gave .*: it has left the run")
    coordinator.terminate()
    assert {process.wait() for process in run.processes if process is not workers["b"]} == {143}


def test_two_workers_that_disagree_are_both_named(new_run):
    run = new_run(audit=0.5)
    run.cue("flip", worker="b", value=3)
    start_together(run, "ab")
    run.finish()
    (failed,) = findings(run)
    assert (failed.workers, failed.tensor, run.evictions()) == (["a", "b"], "wide", [])
    assert "no audit vouches for what b gave from step 0 on" in run.processes[0].output


@pytest.mark.parametrize("audit", [None, 0.5])
@pytest.mark.parametrize("names", ["a", "abc"])
def test_a_job_that_does_not_repeat_gets_one_warning(new_run, policy, names, audit):
    run = new_run(slices=3, audit=audit, on_worker_loss=policy)
    run.cue("flip")
    start_together(run, names)
    run.finish()
    (found,) = findings(run)
    assert (found.event, found.tensor, run.evictions()) == ("not_repeatable", "wide", [])
    assert run.processes[0].output.count("warning") == 1


def test_by_default_a_worker_with_other_data_is_named_and_stays(new_run):
    run = new_run(**TRIO, audit=None)
    run.cue("flip", worker="c", value=0)
    start_together(run, "abc")
    run.finish()
    (failed,) = findings(run)
    assert (failed.workers, failed.tensor, run.evictions()) == (["c"], "wide", [])


@pytest.mark.parametrize(("audit", "repeated"), [(False, 0), (None, 1), (0.25, 1 + 6)])
def test_audits_repeat_their_share_of_a_clean_run_and_change_nothing(new_run, audit, repeated):
    run = new_run(audit=audit, backup_tasks=False)
    tasks = run.cue("go")
    start_together(run, "ab")
    assert run.finish() == run.clean_digest(audit=False)
    assert len(tasks.hits()) == 2 * 12 + repeated
    assert "warning" not in run.processes[0].output


def test_a_worker_with_other_arithmetic_is_named_and_not_compared(new_run):
    run = new_run(**TRIO, audit=1)
    run.cue("flip", worker="c", value=0)
    old, new = ([*scripted_worker(), f"--arithmetic={text}"] for text in ("old card", "new card"))
    run.start_shards()
    gate = run.hold(0)
    for count, (name, command) in enumerate([("a", old), ("b", old), ("c", new)], 1):
        run.start_worker(name, command)
        run.wait_for("worker_joined", count)
    gate.release()
    run.finish()
    warning = "computes with 'new card', and the run began with 'old card'"
    assert findings(run) == [] and run.processes[0].output.count(warning) == 1

    resumed = run.start(steps=14, worker_command=new)
    run.finish()
    assert resumed.output.count(warning) == 1
