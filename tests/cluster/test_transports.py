"""Shared memory beside TCP, bf16, and sums that workers make themselves."""

import os
import resource
from pathlib import Path

import numpy as np
import pytest
from harness.processes import kill


def segments(pid):
    """The permissions of each mapping of shared memory."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[1] for line in lines if "/memfd:pawl-" in line}


def limit_files(process, size):
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_one_host_shares_memory_unless_told_not_to_and_a_kill_leaves_none(new_run, transport):
    run = new_run(transport=transport)
    gate = run.hold(3)
    run.start(min_workers=2)
    workers = gate.wait(2)
    processes = [*workers, run.shard_pid(0), run.shard_pid(1)]
    expected = {"r--s", "rw-s"} if transport == "auto" else set()
    assert [segments(pid) for pid in processes] == [expected] * 4
    kill(*processes)
    gate.release()

    assert run.finish() == run.clean_digest()
    assert not [name for name in os.listdir("/dev/shm") if "pawl" in name]


def test_workers_on_both_transports_train_together(new_run):
    run = new_run(transport="auto", min_workers=2)
    gate = run.hold(3)
    run.start_shards()
    near, far = run.start_worker("near"), run.start_worker("far", transport="tcp")
    gate.wait(2)
    assert segments(near.pid) and not segments(far.pid)
    gate.release()
    assert run.finish() == run.clean_digest()


def test_with_no_room_for_shared_memory_a_process_says_so_and_uses_tcp(new_run):
    run = new_run(transport="auto", min_workers=2, optimizer="sgd", shards=3)
    # The limit is below the model's size, and above a shard's part of a checkpoint.
    shard, *others = run.start_shards()
    worker = run.start_worker("cramped")
    for process in shard, worker:
        limit_files(process, 800_000)
    others.append(run.start_worker("roomy"))

    assert run.finish() == run.clean_digest()
    for process in shard, worker:
        assert process.output.count("falls back to TCP: no room for") == 1
    assert not any("falls back" in process.output for process in others)


@pytest.mark.parametrize(
    ("key", "dtype"),
    [("gradient_dtype", "bf16"), ("weight_dtype", "bf16"), ("gradient_dtype", "int8")],
)
def test_a_narrow_type_is_close_to_f32_and_the_same_on_both_transports(
    new_run, dataset, key, dtype
):
    settings = dataset.mlp(optimizer="sgd", lr=0.1, slices=3)
    wide, shared = new_run(**settings), new_run(**settings, **{key: dtype}, transport="auto")
    assert shared.train() == shared.clean_digest() != wide.train()
    for name, weights in wide.weights().items():
        np.testing.assert_allclose(shared.weights()[name], weights, atol=2e-3)


@pytest.mark.parametrize("fault", ["die", "nan"])
def test_a_fault_leaves_the_digest_of_int8_as_it_was(new_run, policy, fault):
    run = new_run(gradient_dtype="int8", on_worker_loss=policy, transport="auto")
    cue = run.cue(fault, step=5, slice=1, times=1)
    assert run.train(min_workers=2) == run.clean_digest() and cue.hits()


def test_int8_weights_need_the_workers_own_update(new_run):
    run = new_run(weight_dtype="int8")
    supervisor = run.start()
    assert supervisor.wait() == 2
    assert 'weight_dtype = "int8" needs workers that join with their own' in supervisor.output


@pytest.mark.parametrize("workers", [2, 3, 4])
def test_the_digest_does_not_depend_on_which_slices_a_worker_sums(new_run, workers):
    run = new_run(slices=7, workers=workers, min_workers=workers, steps=8)
    assert run.train() == run.clean_digest()


def test_each_slice_of_a_sum_has_a_deadline_of_its_own(new_run):
    run = new_run(slices=8, workers=1, steps=3, stall_warning=1.5, stall_timeout=1.5)
    run.cue("sleep", step=2, ms=400)
    assert run.train() == run.clean_digest()
    assert not run.evictions() and not run.events("stall_warning")


@pytest.mark.parametrize("slice_number", [2, 3])
def test_f18_f20_a_bad_slice_within_a_sum_is_named(new_run, slice_number):
    for fault in "die", "nan":
        run = new_run(slices=4, workers=1)
        run.cue(fault, step=5, slice=slice_number)
        pawl = run.start()
        assert pawl.wait() == 1
        assert f"slice {slice_number} of step 5" in pawl.last_lines
