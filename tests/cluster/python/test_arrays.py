"""pawl.join, with NumPy."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from harness.processes import PATIENCE_S, send, wait_until
from harness.run import SHORT_S

import pawl

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X @ [1.0, -2.0, 3.0]


def join(run, weights=None, **options):
    return pawl.join(weights or {"w": np.zeros(3)}, **{"samples": 40, "job": run.job, **options})


def fit(task):
    error = X[task.indices] @ task.weights["w"] - Y[task.indices]
    task.gradients["w"][:] = 2 * error @ X[task.indices] / len(error)
    task.push(np.mean(error**2), {"size": len(error)})


def script(run, body):
    head = f"import pawl, time\nrun = pawl.join({{'w': [0.0]}}, samples=40, job='{run.job}')\n"
    return run.spawn("python", [sys.executable, "-c", head + body])


def test_least_squares_trains_evaluates_and_loads(served):
    run = served(optimizer="sgd", lr=0.1, steps=100, shards=2)

    def evaluate(indices):
        return {"miss": np.abs(X[indices] @ member.weights["w"] - Y[indices]).mean()}

    with join(run, evaluate=evaluate, eval_samples=40, name="solver") as member:
        for task in member:
            fit(task)
    run.finish()

    assert (member.finished, member.name, member.dir) == (True, "solver", run.dir)
    np.testing.assert_allclose(member.weights["w"], [1, -2, 3], atol=1e-3)
    assert np.array_equal(pawl.load(run.dir)["w"], member.weights["w"])
    assert run.events("eval")[-1].miss < 1e-3
    assert run.events("step")[0].size == pytest.approx((6 * 6 + 5 * 5 + 5 * 5) / 16)


def test_arrays_are_views_that_outlive_the_run(served):
    run = served(steps=2, slices=1)
    with join(run) as member:
        seen = []
        for task in member:
            seen.append((task.weights["w"], task.gradients["w"]))
            assert not task.gradients["w"].any()
            with pytest.raises(ValueError, match="read-only"):
                task.weights["w"][0] = 1
            fit(task)
    run.finish()
    del member, task
    gc.collect()

    (first, gradient), (second, _) = seen
    assert np.shares_memory(first, second) and not gradient.flags.owndata
    assert np.array_equal(first, run.weights()["w"]) and np.isfinite(gradient).all()
    assert not gradient.flags.writeable


def test_f38_a_late_worker_gets_no_task_and_the_final_weights(served):
    run = served()
    with join(run) as member:
        for task in member:
            fit(task)
    run.finish()

    with join(run) as late:
        assert not list(late)
    assert late.finished and np.array_equal(late.weights["w"], member.weights["w"])
    with join(run, {"other": np.zeros(3)}) as stranger, pytest.warns(match="'other'"):
        assert not list(stranger)
    assert not stranger.finished


def test_mistakes_in_the_loop_are_named_and_lose_nothing(served):
    run = served(steps=1, slices=1)
    with join(run) as member:
        task = next(iter(member))
        mistakes = {
            r"\(3,\), and its gradient \(1, 3\)": lambda: task.gradients.__setitem__(
                "w", [[0] * 3]
            ),
            "the loss must be one number": lambda: task.push(np.zeros(2)),
            "metric 'm' must be one number": lambda: task.push(0, {"m": None}),
            "cannot be named 'step'": lambda: task.push(0, {"step": 1}),
            "must be pushed": lambda: next(iter(member)),
            "positive duration": lambda: member.pause("why", "soon").__enter__(),
        }
        for message, mistake in mistakes.items():
            with pytest.raises(pawl.InputError, match=message):
                mistake()
        task.gradients["w"] = [1, 0, -1]
        task.push(0)
        for late in (lambda: task.push(0), lambda: task.gradients["w"]):
            with pytest.raises(pawl.InputError, match="already been pushed"):
                late()
        assert not list(member)
    run.finish()
    np.testing.assert_allclose(member.weights["w"], [-0.01, 0, 0.01], rtol=1e-5)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ({"w": [np.nan]}, {}, "'w' starts with NaN"),
        ({"w": ["a"]}, {}, "real arrays"),
        ([0.0], {}, "dict of arrays"),
        (None, {"samples": -1}, "samples must be a count"),
        (None, {"samples": 0}, "no training samples"),
        (None, {"name": 1}, "name must be a string"),
        (None, {"eval_samples": 3}, "go together"),
        (None, {"overrides": "run.seed=1"}, "must be a list"),
        (None, {"overrides": ["run.sed=1"]}, "run.seed"),
        (None, {"job": "missing.toml"}, "missing.toml"),
        (None, {"job": None}, "pawl run"),
    ],
)
def test_bad_arguments_are_named(new_run, weights, options, message):
    with pytest.raises(pawl.InputError, match=message):
        join(new_run(), weights, **options)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_f9_another_model_is_refused_with_both_descriptions(served):
    run = served(steps=1)
    weights = {"w": np.zeros(3), "m": np.zeros((2, 3))}
    with join(run, weights) as member:
        for other, samples, message in [
            ({**weights, "w": np.zeros(4)}, 40, r"'w' is \(3\) in the run and \(4\)"),
            ({**weights, "m": np.zeros((3, 2))}, 40, r"'m' is \(2, 3\) in the run and \(3, 2\)"),
            ({"w": np.zeros(3)}, 40, r"'m' is \(2, 3\) in the run and missing"),
            (weights, 41, "samples is 40 in the run and 41"),
        ]:
            with pytest.raises(pawl.InputError, match=message):
                join(run, other, samples=samples, name="stranger")
        refused = script(run, "")
        assert refused.wait() == 2 and "'w' is (3)" in refused.last_lines
        for task in member:
            fit(task)
    run.finish()
    assert not run.evictions()


def test_f36_a_tensor_without_a_gradient_counts_as_zero_or_is_left_alone(served):
    run = served(optimizer="sgd", lr=1, weight_decay=0.5, steps=1, slices=2)
    with join(run, {"some": [2.0], "never": [2.0]}) as member:
        for task in member:
            if task.slice == 1:
                task.gradients["some"] += 6
            task.push(0)
    run.finish()
    assert (member.weights["some"], member.weights["never"]) == (2 - 6 / 2 - 0.5 * 2, 2)


def test_f35_a_forked_child_gets_a_clear_error_and_the_parent_goes_on(served):
    run = served(steps=2, slices=1)
    child = script(
        run,
        """
import os, sys
with run:
    for task in run:
        if os.fork() == 0:
            for use in (lambda: task.push(0), lambda: task.gradients["w"], lambda: list(run)):
                try:
                    use()
                except pawl.InputError as error:
                    print(error)
            sys.exit(0)
        assert os.wait()[1] == 0
        task.push(0)
assert run.finished
""",
    )
    run.finish()
    assert child.output.count("a forked child cannot use") == 6
    assert len(run.events("worker_joined")) == 1 and not run.events("worker_left")


def test_heartbeats_go_on_while_python_holds_the_gil(served):
    import ctypes

    run = served(steps=1, slices=1, heartbeat_timeout=SHORT_S)
    with join(run) as member:
        for task in member:
            ctypes.PyDLL(None).usleep(int(2 * SHORT_S * 1e6))
            fit(task)
    run.finish()
    assert not run.evictions()


def test_a_pause_outlasts_the_stall_timeout_and_pauses_nest(served):
    run = served(steps=2, slices=1, stall_timeout=SHORT_S)
    with join(run) as member:
        for task in member:
            with member.pause("outer", limit="1m"):
                with member.pause("inner", limit=0.1):
                    pass
                time.sleep(task.step * 2 * SHORT_S)
            fit(task)
    run.finish()
    assert not run.evictions()


def test_a_wait_lets_other_threads_run(served):
    run = served(steps=1, min_workers=2)
    members = [join(run, name="first")]

    def work():
        with members[0]:
            for task in members[0]:
                fit(task)

    def is_waiting():
        try:
            members[0]._client.resume()
        except pawl.InputError as error:
            return "another thread" in str(error)

    thread = threading.Thread(target=work)
    thread.start()
    wait_until(is_waiting, "the thread to wait for a task")
    with join(run, name="second") as member:
        for task in member:
            fit(task)
    thread.join(PATIENCE_S)
    run.finish()
    assert members[0].finished


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("busy", [False, True], ids=["waiting", "busy"])
def test_a_signal_ends_a_wait_and_the_worker_leaves(served, number, busy):
    run = served(min_workers=1 if busy else 2)
    worker = script(
        run,
        f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with run:
    print("ready", flush={not busy})
    for task in run:
        print(flush=True)
        time.sleep(1000)
""",
    )
    worker.wait_for_output("ready")
    send(number, worker.pid)
    assert worker.wait() in (128 + number, -number)
    run.wait_for("worker_left")
    run.processes[0].terminate()
    assert not run.evictions()


def test_ctrl_c_ends_the_wait_to_join(new_run):
    def interrupt(*_):
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGUSR1, interrupt)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    with pytest.raises(KeyboardInterrupt):
        join(new_run())
    signal.signal(signal.SIGUSR1, previous)


def test_a_failed_run_raises_its_root_cause(served):
    run = served()
    with pytest.raises(pawl.Error, match="NaN"), join(run) as member:
        for task in member:
            task.push(float("nan"))
    assert run.processes[0].wait() == 1 and not member.finished


def test_a_missing_checkpoint_is_named(tmp_path):
    with pytest.raises(pawl.InputError, match=str(tmp_path)):
        pawl.load(tmp_path)
    (export := tmp_path / "model.safetensors").touch()
    with pytest.raises(pawl.InputError, match="a checkpoint is a folder"):
        pawl.load(export)


@pytest.mark.parametrize("imports", ["pawl, torch", "torch, pawl"])
def test_either_order_of_imports_trains(served, imports):
    run = served(steps=2)
    program = f"""
import {imports}
import pawl.torch
model = torch.nn.Linear(2, 1)
with pawl.torch.join(model, samples=9, job='{run.job}') as run:
    for task in run:
        model(torch.ones(2)).backward()
        task.push(0)
pawl.torch.load(model, run.dir)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE_S)
    run.finish()
