"""Long runs and large tensors."""

import os

import numpy as np
import pytest
from harness.processes import SANITIZED, resident_bytes, wait_until
from harness.run import scripted_worker


def count_files(run):
    return sum(len(names) for _, _, names in os.walk(run.dir))


def usage(run):
    """The memory of the supervisor and each shard, and their descriptors."""
    pids = [run.processes[0].pid, run.shard_pid(0), run.shard_pid(1)]
    descriptors = [len(os.listdir(f"/proc/{pid}/fd")) for pid in pids]
    return [*map(resident_bytes, pids), *descriptors]


@pytest.mark.skipif(SANITIZED, reason="a sanitizer's own memory grows")
def test_f24_memory_descriptors_and_disk_level_off_under_churn(new_run):
    steps = int(os.environ.get("PAWL_TEST_CHURN_STEPS", 1500))
    period = steps // 30
    run = new_run(
        worker_command=scripted_worker({"a": (4000,), "b": (4000,)}),
        workers=1,
        steps=steps,
        every_steps=period,
        log_every_steps=steps,
        on_worker_loss="continue",
    )
    gates = {step: run.hold(step + 1) for step in range(period, steps, period)}
    run.start()
    samples, files = [], []
    visitor = None
    for step, gate in gates.items():
        gate.wait(2 if visitor else 1)
        run.wait_for("checkpoint", step=step)
        samples.append(usage(run))
        if len(samples) > 9:
            wait_until(lambda: count_files(run) <= min(files[4:9]), "old files to be removed")
        files.append(count_files(run))
        if visitor:
            visitor.kill()
        visitor = run.start_worker("visitor")
        run.wait_for("worker_joined", pid=visitor.pid)
        gate.release()

    run.finish()
    assert len(run.evictions()) == len(gates) - 1
    # The least of several, because a sample may catch an old checkpoint on its way out.
    growth = np.min(samples[-5:], axis=0) - np.min(samples[4:9], axis=0)
    # One leaked gradient a step would be 15 MiB for each shard, and a descriptor a death 20.
    assert (growth <= [4 << 20] * 3 + [8] * 3).all(), growth


@pytest.mark.skipif("PAWL_TEST_HUGE" not in os.environ, reason="set PAWL_TEST_HUGE=1 to run it")
def test_f25_a_tensor_over_2_gib_trains_saves_and_loads(new_run):
    size = (1 << 29) + 12345
    worker = scripted_worker({"huge": (size,)})
    run = new_run(worker_command=worker, workers=1, slices=1, steps=1, optimizer="sgd", keep=1)
    small = new_run(**{**run.settings, "worker_command": scripted_worker({"huge": (1021,)})})
    run.start()
    run.finish(patience_s=600)
    run.start(steps=2, shards=3)
    run.finish(patience_s=600)
    small.train(steps=2)

    # The toy model's values have a period of 1021.
    values, period = run.weights()["huge"], small.weights()["huge"]
    assert run.steps_of("resumed") == [1] and len(values) == size
    block = np.tile(period, 1 << 14)
    for start in range(0, size, len(block)):
        assert np.array_equal(values[start : start + len(block)], block[: size - start])
