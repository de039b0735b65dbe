"""train.monitor, patience, the plateau schedule and keep_best."""

import numpy as np
import pytest
import torch
from harness.processes import call
from worker_cues import obeying_cues

import pawl

# By evaluation. The fourth gains too little for the plateau schedule, and is still the best.
SCORES = [5, 3, 4, 2.9999, 6, float("nan"), 3, 7, 1, 1]
JOB = dict(steps=2 * len(SCORES), eval_every_steps=2, monitor="score", optimizer="sgd", lr=1)


def train(sign=1, **options):
    """Each step lowers the weight by its rate."""

    def evaluate(indices):
        return {"score": sign * SCORES[round(-run.weights["steps"][0]) // 2 - 1]}

    weights = {"w": np.zeros(1), "steps": np.zeros(1)}
    with pawl.join(weights, samples=16, evaluate=evaluate, eval_samples=1, **options) as run:
        for task in run:
            task.gradients["w"] = [1]
            task.gradients["steps"] = [1 / rate_of(task.step) if options.get("name") else 1]
            with obeying_cues(run, task, 0.0) as loss:
                task.push(loss)
    return run


def rate_of(step):
    """From PyTorch's own scheduler."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, factor=0.5, patience=1, min_lr=0.2
    )
    for score in SCORES[: step // 2]:
        plateau.step(score)
    return optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize("goal, sign", [("min", 1), ("max", -1)])
def test_the_run_ends_out_of_patience_and_keeps_the_best(served, goal, sign):
    run = served(**JOB, monitor_goal=goal, patience=3, keep_best=True, keep=1)
    assert train(sign, job=run.job).weights["w"] == -14
    run.finish()
    assert list(run.checkpoints()) == [14]
    assert pawl.load(run.dir / "best")["w"] == -8
    assert call("pawl", "ckpt", "verify", run.dir / "best").returncode == 0
    assert "'score' has not improved since step 8" in run.processes[0].output

    assert run.start_shard(0).wait() == 0
    assert len(run.events("run_finished")) == 1
    run.start_shard(0, patience=5)
    train(sign, job=run.job, overrides=["train.patience=5"])
    run.finish()
    assert list(run.checkpoints()) == [20]
    assert pawl.load(run.dir / "best")["w"] == -18


def test_the_plateau_schedule_is_pytorchs_through_a_rollback(served, fork_worker):
    plateau = dict(schedule="plateau", plateau_patience=1, decay_factor=0.5, min_lr=0.2)
    run = served(**JOB, **plateau, every_steps=6, slices=1)
    run.cue("die", step=11, times=1)
    fork_worker(run, "a", train).join()
    train(job=run.job, name="b")
    run.finish()
    rates = {event.step - 1: event.lr for event in run.events("step")}
    assert rates == {step: rate_of(step) for step in range(JOB["steps"])}
    assert len(set(rates.values())) == 4 and len(run.events("resumed")) == 1


def test_final_weights_are_whole_after_an_early_end_in_bf16(served):
    run = served(**JOB | dict(lr=1.001), patience=3, weight_dtype="bf16")
    final = train(job=run.job).weights["w"]
    run.finish()
    assert final == pawl.load(run.dir)["w"] == pytest.approx(-14.014)


def test_a_built_in_model_stops_early_too(new_run, dataset):
    steering = dict(eval_every_steps=5, monitor="loss", patience=2)
    run = new_run(**dataset.mlp(steps=10**6, lr=0), **steering)
    run.train()
    assert run.wait_for("run_finished").step == 15


def test_a_metric_that_the_evaluation_lacks_is_named(served):
    run = served(**JOB | dict(monitor="loss"))
    with pytest.raises(
        pawl.InputError, match="'loss', and the evaluation at step 2 has only score"
    ):
        train(job=run.job)
    assert run.processes[0].wait() == 2


@pytest.mark.parametrize(
    "job, words",
    [
        (dict(monitor="loss"), "train.monitor needs an evaluation"),
        (dict(patience=1), "train.patience needs train.monitor"),
        (dict(schedule="plateau"), '"plateau" needs train.monitor'),
        (dict(keep_best=True), "keep_best needs train.monitor"),
    ],
)
def test_what_steering_needs_is_named(served, job, words):
    run = served(**job)
    with pytest.raises(pawl.InputError, match=words):
        list(pawl.join({"w": [0]}, samples=1, job=run.job))
    assert run.processes[0].wait() == 2
