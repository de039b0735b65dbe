"""Stopping a run, changing it and going on."""

import os
import shutil
import signal

import pytest
from harness.processes import BIN, call, descendants, send
from harness.run import TENSORS, scripted_worker


def stop_at(run, step):
    gate = run.hold(step)
    pawl = run.start()
    gate.wait()
    send(signal.SIGTERM, pawl.pid)
    run.wait_for("run_stopped", step=step)
    gate.release()
    assert pawl.wait() == 128 + signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["sigterm", "sigint"])
@pytest.mark.parametrize("target", ["supervisor", "its_group", "every_process"])
def test_f33_a_signal_to_the_job_saves_and_the_same_command_resumes(new_run, target, number):
    run = new_run()
    gate = run.hold(5)
    pawl = run.start()
    gate.wait(2)
    if target == "its_group":  # As a terminal does.
        os.killpg(pawl.pid, number)
    else:
        send(number, *(descendants() if target == "every_process" else [pawl.pid]))
    stopped = run.wait_for("run_stopped")
    gate.release()

    assert pawl.wait() == 128 + number
    assert not descendants()
    assert (stopped.step, stopped.digest) == (5, run.clean_digest(steps=5))
    assert run.checkpoints()[5] == stopped.digest

    assert run.train() == run.clean_digest()
    assert run.steps_of("resumed") == [5]
    assert not run.evictions() and not run.losses()


@pytest.mark.parametrize("shard", [0, 1])
def test_f33_sigterm_to_one_shard_stops_the_whole_run(new_run, shard):
    run = new_run()
    gate = run.hold(5)
    shards = run.start_shards()
    run.start_worker("only")
    gate.wait()
    send(signal.SIGTERM, shards[shard].pid)
    run.wait_for("run_stopped", step=5)
    gate.release()
    assert [process.wait() for process in run.processes] == [128 + signal.SIGTERM] * 3
    assert run.train() == run.clean_digest()


@pytest.mark.parametrize(("shards", "workers"), [(1, 1), (3, 4)])
def test_f30_adam_with_a_schedule_resumes_on_another_cluster(new_run, shards, workers):
    """The job does not give `slices`, so the run must keep the two that it started with."""
    run = new_run(slices=None, schedule="cosine", warmup_steps=3, clip_norm=1)
    stop_at(run, 6)
    assert run.train(shards=shards, workers=workers) == run.clean_digest(slices=2)
    assert run.steps_of("step") == list(range(1, 13))


def test_raising_the_length_continues_a_finished_run(new_run):
    run = new_run()
    run.train()
    assert run.train(steps=20) == run.clean_digest(steps=20)
    assert run.steps_of("run_finished") == [12, 20]
    assert run.steps_of("resumed") == [12]


REFUSED = {
    "seed": (dict(seed=3), "run.seed"),
    "batch_size": (dict(batch_size=8), "train.batch_size"),
    "optimizer": (dict(optimizer="sgd"), "optimizer.kind"),
    "group": (dict(group=[dict(match="long", kind="adagrad")]), "'long'"),
    "shape": (dict(worker_command=scripted_worker({**TENSORS, "rare": (3, 5)})), "'rare'"),
    "samples": (dict(worker_command=scripted_worker(samples=50)), "samples"),
}


@pytest.mark.parametrize("change", REFUSED)
def test_a_change_that_would_misread_the_saved_state_is_refused_by_name(new_run, change):
    settings, name = REFUSED[change]
    run = new_run()
    stop_at(run, 6)
    saved = run.checkpoints()

    refused = run.start(**settings)
    assert refused.wait() == 2
    assert name in refused.last_lines
    assert run.checkpoints() == saved
    assert run.train() == run.clean_digest()


def test_any_other_change_is_logged_and_applied(new_run):
    run = new_run()
    stop_at(run, 6)
    assert run.train(lr=0.02, keep=5) != run.clean_digest()

    lines = run.processes[-1].output.splitlines()
    assert ["alters" in line for line in lines if "optimizer.lr" in line] == [True]
    assert ["alters" in line for line in lines if "checkpoint.keep" in line] == [False]
    assert [event.lr for event in run.events("step")] == [0.01] * 6 + [0.02] * 6


def flip_a_byte(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


DAMAGE = {
    "flipped_byte": ("shard-1/*.sst", flip_a_byte),
    "truncated": ("shard-0/*.sst", lambda path: os.truncate(path, path.stat().st_size // 2)),
    "missing_shard": ("shard-1", shutil.rmtree),
    "manifest": ("manifest", flip_a_byte),
}


def damage(run, step, kind):
    pattern, action = DAMAGE[kind]
    (path,) = run.checkpoint_path(step).glob(pattern)
    action(path)
    return str(path.relative_to(run.checkpoint_path(step)))


@pytest.mark.parametrize("kind", DAMAGE)
def test_f27_a_damaged_checkpoint_is_named_and_the_one_before_is_used(new_run, kind):
    run = new_run(every_steps=4)
    stop_at(run, 6)
    name = damage(run, 6, kind)

    verified = call("pawl", "ckpt", "verify", run.checkpoint_path(6))
    assert verified.returncode == 1
    assert name in verified.stdout + verified.stderr

    assert run.train() == run.clean_digest()
    assert run.steps_of("resumed") == [4]
    assert f"step-6/{name}" in run.processes[-1].output
    assert (run.dir / "checkpoints" / "damaged-step-6").is_dir()


@pytest.mark.parametrize(("kind", "other"), [("truncated", "shard-1"), ("flipped_byte", "shard-0")])
def test_f27_a_file_that_cannot_be_read_does_not_hide_damage_to_another(new_run, kind, other):
    run = new_run()
    stop_at(run, 6)
    name = damage(run, 6, kind)
    run.use_faulty_disk()
    unreadable = run.disk_cue("full", "read", f"checkpoints/step-6/{other}/*")

    verify = run.spawn("verify", [BIN / "pawl", "ckpt", "verify", run.checkpoint_path(6)])
    assert verify.wait() == 1
    unreadable.wait()
    assert f"{name} is damaged" in verify.output


def test_f27_steps_that_damage_repeats_under_another_job_are_named(new_run):
    run = new_run(every_steps=4, steps=4)
    run.train()
    run.train(steps=6, lr=0.5)
    damage(run, 6, "truncated")
    run.train(steps=8, lr=0.5)
    assert "optimizer.lr changed from 0.01 to 0.5, which alters" in run.processes[-1].output


def test_a_key_without_effect_is_named_once(new_run):
    run = new_run(momentum=0.9)
    run.train()
    assert run.processes[-1].output.count("optimizer.momentum: has no effect") == 1


@pytest.mark.parametrize("how", ["damaged", "removed"])
def test_f27_with_no_good_checkpoint_left_the_run_never_starts_afresh(new_run, how):
    run = new_run()
    stop_at(run, 6)
    if how == "removed":
        shutil.rmtree(run.dir / "checkpoints")
    else:
        damage(run, 0, "truncated")
        damage(run, 6, "flipped_byte")

    for _ in range(2):
        pawl = run.start()
        assert pawl.wait() == 1
        assert "checkpoint" in pawl.last_lines
    assert run.steps_of("step") == list(range(1, 7))
    assert run.steps_of("checkpoint") == [0, 6]
