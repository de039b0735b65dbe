"""settings=, on_event= and on_finish=."""

import json
import os
import signal

import pytest
from harness.cues import complete_lines
from harness.processes import PATIENCE_S, call
from worker_cues import append_line, obeying_cues

import pawl

UNSET = dict(steps=None, batch_size=None, optimizer=None, lr=None)
SETTINGS = {"train.steps": 5, "train.batch_size": 6, "optimizer.lr": 0.5, "run.seed": 3}


def train(on_finish=None, **options):
    """Each step lowers the weight by the rate."""
    finish = on_finish and (lambda: on_finish(run))
    with pawl.join({"w": [0]}, samples=12, on_finish=finish, **options) as run:
        for task in run:
            task.gradients["w"] = [1]
            with obeying_cues(run, task, 0.0) as loss:
                task.push(loss)
    return run


def test_the_script_supplies_what_the_job_leaves_unset(served):
    run = served(**UNSET | dict(lr=2))
    assert train(job=run.job, settings=SETTINGS).weights["w"] == -10
    run.finish()
    job = json.loads(call("pawl", "ckpt", "show", run.dir, "--json").stdout)["job"]
    assert (job["train"]["batch_size"], job["run"]["seed"]) == (6, 3)
    assert "optimizer.lr is 2 in the job, which goes before the script's 0.5" in run.logs()

    again = call("pawl", "run", run.job, "cluster.workers=0")
    assert again.returncode == 0 and "changes to the script's settings do not count" in again.stderr
    shard = run.start_shard(0, steps=7)
    with pytest.raises(pawl.InputError, match="train.batch_size is 6 in the checkpoint and 4"):
        train(job=run.job, overrides=["train.steps=7"], settings=SETTINGS | {"train.batch_size": 4})
    changed = SETTINGS | {"optimizer.weight_decay": 0.0, "train.clip_norm": 0.5}
    final = train(job=run.job, overrides=["train.steps=7"], settings=changed).weights["w"]
    run.finish()
    assert final == pytest.approx(-12)
    assert "train.clip_norm changed from 0 to 0.5, which alters the result" in shard.output


def test_a_worker_with_other_settings_is_refused(served):
    run = served(**UNSET)
    with pawl.join({"w": [0]}, samples=12, job=run.job, settings=SETTINGS) as first:
        with pytest.raises(pawl.InputError, match="lr is 0.5 in the run and 0.1 in the newcomer"):
            train(job=run.job, name="other", settings=SETTINGS | {"optimizer.lr": 0.1})
        for task in first:
            task.push(0)
    run.finish()


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"train.stesp": 1}, "did you mean"),
        ({"train.steps": 0}, "at least 1"),
        ({"train.steps": None}, "not NoneType"),
        ({"cluster.shards": 2}, "cluster.shards is needed before any worker joins"),
        ({"optimizer.nesterov": True}, "needs optimizer.momentum"),
        (["train.steps=1"], "must be a dict"),
    ],
)
def test_bad_settings_are_named(new_run, settings, words):
    with pytest.raises(pawl.InputError, match=words):
        train(job=new_run().job, settings=settings)


def test_another_worker_hears_on_where_a_lost_one_left_off(served, fork_worker):
    def on_event(event):
        if event.get("step") == 6 and append_line("deaths", "", limit=1):
            os.kill(os.getpid(), signal.SIGKILL)
        append_line("heard", json.dumps(event))

    run = served(on_worker_loss="continue", backup_tasks=False)
    gate = run.hold(0)
    workers = [fork_worker(run, name, lambda **o: train(on_event=on_event, **o)) for name in "ab"]
    run.wait_for("worker_joined", 2)
    gate.release()
    run.finish()
    for worker in workers:
        worker.join(PATIENCE_S)
    rows = [line.split(" ", 1) for line in complete_lines(run.folder / "cues" / "heard")]
    heard = [json.loads(event) | {"time": 0} for _, event in rows]
    assert heard == [vars(event) | {"time": 0} for event in run.events()]
    assert len({pid for pid, _ in rows}) == 2


def test_the_events_of_a_failure_are_heard_before_it_is_raised():
    heard = []
    with (
        pytest.raises(pawl.Error, match="NaN"),
        pawl.join({"w": [0]}, samples=1, local=True, on_event=heard.append) as run,
    ):
        for task in run:
            task.push(float("nan"))
    assert heard[-1]["event"] == "run_failed"


def test_on_finish_is_tried_elsewhere_and_sees_the_final_weights(served, fork_worker):
    def on_finish(member):
        append_line("finishes", f"{member.weights['w'][0]} {pawl.load(member.dir)['w'][0]}")
        if append_line("deaths", "", limit=1):
            os.kill(os.getpid(), signal.SIGKILL)

    run = served(optimizer="sgd", lr=1)
    gate = run.hold(0)
    workers = [fork_worker(run, name, lambda **o: train(on_finish, **o)) for name in "abc"]
    run.wait_for("worker_joined", 3)
    gate.release()
    run.finish()
    for worker in workers:
        worker.join(PATIENCE_S)
    finishes = [line.split()[1:] for line in complete_lines(run.folder / "cues" / "finishes")]
    assert finishes == [["-12.0", "-12.0"]] * 2
    assert not run.events("resumed")


def test_the_failure_of_on_finish_is_the_runs_and_a_rerun_tries_again(served):
    def fail(member):
        raise OSError("the bucket is full")

    run = served(workers=1)
    for _ in range(3):
        with pytest.raises(OSError, match="bucket"):
            train(fail, job=run.job)
    assert run.processes[0].wait() == 1
    cause = run.wait_for("run_failed").cause
    assert cause.startswith("on_finish has brought down 3") and "the bucket is full" in cause

    finishes = []
    run.start_shard(0)
    train(finishes.append, job=run.job)
    run.finish()
    assert len(finishes) == 1 and run.steps_of("step") == list(range(1, 13))
