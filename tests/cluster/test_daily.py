"""Data that keeps coming: data.follow, model.continue_from, and deltas for serving."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from harness.processes import BIN, call, wait_until
from safetensors.numpy import load_file

CHAOS = Path(__file__).parents[2] / "tools" / "chaos.py"
COLUMNS = {"format": "csv", "label": "clicked", "numeric": ["price"], "categorical": ["C*"]}
DAILY = {
    **COLUMNS,
    "model": "deepfm",
    "hidden": [4],
    "embedding_dim": 4,
    "optimizer": "adam",
    "batch_size": 16,
    "slices": 3,
    "steps": None,
    "min_count": 2,
    "expire_after_steps": 9,
    "follow": True,
}


def day_text(day, samples=None):
    """The users drift, the prices rise, and the last batch leaves slices empty on some days."""
    random = np.random.default_rng(day)
    rows = ["clicked,price,C1,C2"]
    for _ in range(81 + day if samples is None else samples):
        user, ad = 10 * day + random.integers(40), random.integers(8)
        rows.append(f"{int(ad % 2 == user % 2)},{day + random.random():.3f},u{user},a{ad}")
    return "\n".join(rows) + "\n"


def deliver(path, text):
    """As a file that was finished a while ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name("_" + path.name)
    draft.write_text(text)
    os.utime(draft, (time.time() - 60,) * 2)
    draft.rename(path)
    return path


def deliver_days(folder, days):
    return [deliver(folder / f"day-{day}.csv", day_text(day)) for day in days]


def show(run):
    return json.loads(call("pawl", "ckpt", "show", run.dir, "--json").stdout)


def outcome(run, **settings):
    process = run.start(**settings)
    return process.wait(), process.output


def export(checkpoint, out, *flags):
    done = call("pawl", "ckpt", "export", checkpoint, "--out", out, *flags)
    assert done.returncode == 0, done.stderr
    return load_file(out)


def rows_of(tensors, table):
    return dict(
        zip(tensors[f"{table}.keys"].tolist(), tensors[f"{table}.values"].tolist(), strict=True)
    )


def test_seven_nights_end_as_one_run_does_and_their_deltas_add_up(new_run, tmp_path):
    deliver_days(tmp_path / "all", range(7))
    test = deliver(tmp_path / "test.csv", day_text(8))
    steering = {"eval": test, "eval_every_steps": 4, "monitor": "loss", "schedule": "plateau"}
    steering |= {"plateau_patience": 0, "decay_factor": 0.9}
    whole = new_run(**DAILY, **steering, train=tmp_path / "all")
    nightly = new_run(**DAILY, **steering, train=tmp_path / "days", keep=50)

    served, removals = {}, 0
    for day in range(7):
        shutil.rmtree(tmp_path / "days", ignore_errors=True)
        deliver_days(tmp_path / "days", [day])
        since = ["--since", nightly.checkpoint_path(show(nightly)["step"])] if day else []
        digest = nightly.train(shards=1 + day % 3, workers=1 + day % 2)
        delta = export(nightly.dir, tmp_path / "delta", *since)
        for id_ in delta.get("embedding.removed", np.zeros(0)).tolist():
            del served[id_]
            removals += 1
        assert day == 0 or len(delta["embedding.keys"]) < len(served | rows_of(delta, "embedding"))
        served |= rows_of(delta, "embedding")

    assert digest == whole.train()
    latest = export(nightly.dir, tmp_path / "latest")
    assert removals > 0 and served == rows_of(latest, "embedding")
    assert np.array_equal(delta["layers.0.weight"], latest["layers.0.weight"])
    files = show(nightly)["files"]
    assert [(Path(f["path"]).name, f["samples"], f["done"]) for f in files] == [
        (f"day-{day}.csv", 81 + day, True) for day in range(7)
    ]
    assert len(list((nightly.dir / "cache").glob("*.samples"))) <= 2  # The evaluation's is one.

    (tmp_path / "days" / "day-6.csv").unlink()
    assert nightly.train() == digest and "no new file" in nightly.processes[-1].output
    (tmp_path / "days").rmdir()
    status, output = outcome(nightly)
    assert status == 2 and "days does not exist" in output


def test_each_file_is_batched_by_itself_as_plain_sgd_would(new_run, tmp_path):
    paths = deliver_days(tmp_path / "days", range(2))
    deliver(tmp_path / "days" / "day-05.csv", day_text(0, samples=0))
    run = new_run(
        format="csv", label="clicked", numeric=["price"], numeric_transform="none", model="linear",
        train=tmp_path / "days", follow=True, shuffle=False, epochs=2, steps=None, batch_size=16,
        slices=3, optimizer="sgd", momentum=None, lr=0.1,
    )  # fmt: skip
    run.train()

    weight = bias = 0.0
    for path in paths:
        y, x = np.loadtxt(path, delimiter=",", skiprows=1, usecols=(0, 1), unpack=True)
        for first in [*range(0, len(y), 16)] * 2:
            batch = slice(first, first + 16)
            error = 1 / (1 + np.exp(-(weight * x[batch] + bias))) - y[batch]
            weight, bias = weight - 0.1 * np.mean(error * x[batch]), bias - 0.1 * np.mean(error)
    found = run.weights()
    assert [found["linear.weight"].item(), found["linear.bias"].item()] == pytest.approx(
        [weight, bias], abs=1e-6
    )


def test_a_waiting_run_takes_files_as_they_come_and_outlives_kills(new_run, tmp_path):
    deliver_days(tmp_path / "all", range(3))
    expected = new_run(**DAILY, train=tmp_path / "all").train()
    run = new_run(**DAILY, train=tmp_path / "days", wait_for_files=600, shards=2, max_restarts=1)
    supervisor = run.start()
    wait_until(lambda: "waiting for the first file" in supervisor.output, "the wait")

    def is_waiting():
        return "a new file in data.train" in call("pawl", "status", run.dir).stdout

    for day in range(3):
        deliver_days(tmp_path / "days", [day])
        run.wait_for("checkpoint", step=6 * (day + 1))
        wait_until(is_waiting, "the next wait")
        for _ in range(2 if day == 0 else 1):  # More often than max_restarts, with no step between.
            resumed = len(run.events("resumed"))
            os.kill(run.shard_pid(day % 2), signal.SIGKILL)
            run.wait_for("resumed", resumed + 1)
            wait_until(is_waiting, "the wait again")
            time.sleep(1)
    os.kill(supervisor.pid, signal.SIGTERM)
    assert supervisor.wait() == 128 + signal.SIGTERM
    assert run.train(wait_for_files=0) == expected


def test_a_waiting_run_keeps_its_digest_under_the_chaos_tool(new_run, tmp_path):
    for day in range(7):
        deliver(tmp_path / "days" / f"day-{day}.csv", day_text(day, samples=1600))
    run = new_run(**DAILY, train=tmp_path / "days", wait_for_files=1, shards=2, table_memory="8K")
    flags = ["--faults=4", "--interval=0.3", "--kinds=kill", "--seed=1"]
    chaos = run.spawn("chaos", [sys.executable, CHAOS, *flags, run.job])
    assert chaos.wait(120) == 0, chaos.output


def test_a_file_that_is_being_written_is_not_taken_nor_any_after_it(new_run, tmp_path):
    _, second, _ = deliver_days(tmp_path / "days", range(3))
    expected = new_run(**DAILY, train=tmp_path / "days").train()
    run = new_run(**DAILY, train=tmp_path / "days")
    with second.open("w") as writer:
        writer.write(day_text(1)[:500])
        writer.flush()
        os.utime(second, (time.time() - 60,) * 2)
        status, output = outcome(run)
        assert status == 0 and "day-1.csv is still being written" in output
        assert len(show(run)["files"]) == 1
        writer.write(day_text(1)[500:])
    assert run.train() == expected  # It is young, and the run waits to see that it stays as it is.


def test_touched_and_moved_files_are_known_and_changed_or_late_ones_are_named(new_run, tmp_path):
    first, _ = deliver_days(tmp_path / "days", [1, 2])
    run = new_run(**DAILY, train=tmp_path / "days")
    digest = run.train()
    os.utime(first, (1e9, 1e9))
    assert run.train() == digest
    (tmp_path / "new").mkdir()
    moved = (tmp_path / "days").rename(tmp_path / "new" / "days")
    assert run.train(train=moved) == digest
    moved.rename(tmp_path / "days")
    (tmp_path / "link").symlink_to("days")
    assert run.train(train=tmp_path / "link") == digest

    deliver_days(tmp_path / "days", [0])
    status, output = outcome(run)
    assert status == 0 and "day-0.csv sorts before" in output and len(show(run)["files"]) == 3

    deliver(first, day_text(5))
    status, output = outcome(run)
    assert status == 2 and "day-1.csv has other samples" in output


def test_a_rollback_takes_a_deleted_file_from_the_cache_or_names_it(new_run, tmp_path):
    run = new_run(**DAILY, train=tmp_path / "days")
    for day in range(2):
        (path,) = deliver_days(tmp_path / "days", [day])
        digest = run.train()
        path.unlink()
    (run.checkpoint_path(12) / "manifest").write_text("damaged")
    assert run.train() == digest

    (run.checkpoint_path(12) / "manifest").write_text("damaged")
    for cached in (run.dir / "cache").glob("*.samples"):
        cached.unlink()
    status, output = outcome(run)
    assert status == 1 and "part of the way through" in output and "day-1.csv" in output


def test_a_run_that_train_steps_has_ended_names_the_files_that_it_leaves(new_run, tmp_path):
    deliver_days(tmp_path / "days", [0])
    run = new_run(**{**DAILY, "steps": 6}, train=tmp_path / "days")
    run.train()
    deliver_days(tmp_path / "days", [1])
    output = outcome(run)[1]
    assert "day-1.csv" in output and "train.steps has ended" in output and "day-0" not in output


def test_a_worker_host_that_comes_after_the_nights_end_exits_0(new_run, tmp_path):
    deliver_days(tmp_path / "days", [0])
    run = new_run(**DAILY, train=tmp_path / "days")
    run.train()
    flags = ["--role=worker", "--index=1", "faults.heartbeat_timeout=1", "faults.stall_timeout=1"]
    assert run.spawn("late", [BIN / "pawl", "run", run.job, *flags]).wait() == 0


def test_init_from_refuses_a_delta(new_run, tmp_path):
    deliver_days(tmp_path / "days", [0])
    run = new_run(**DAILY, train=tmp_path / "days")
    run.train()
    export(run.dir, tmp_path / "delta", "--since", run.checkpoint_path(0))
    job = {**DAILY, "init_from": tmp_path / "delta", "init_exclude": "*.removed"}
    status, output = outcome(new_run(**job, train=tmp_path / "days"))
    assert status == 2 and "is a delta" in output


def test_a_bad_file_ends_the_run_by_name_after_those_before_it_are_saved(new_run, tmp_path):
    deliver_days(tmp_path / "days", [0])
    deliver(tmp_path / "days" / "day-1.csv", day_text(1) + "1,cheap,u1,a1\n")
    run = new_run(**DAILY, train=tmp_path / "days")
    status, output = outcome(run)
    assert status == 2 and "day-1.csv:84" in output and show(run)["step"] == 6


def test_a_finished_run_warns_of_new_files_and_can_then_follow(new_run, tmp_path):
    deliver_days(tmp_path / "days", [0])
    run = new_run(**{**DAILY, "follow": None}, train=tmp_path / "days")
    run.train()
    assert "warning" not in outcome(run)[1]
    deliver_days(tmp_path / "days", [1])
    status, output = outcome(run)
    assert status == 0 and "day-1.csv" in output and "data.follow" in output

    run.train(follow=True)
    assert show(run)["step"] == 12
    status, output = outcome(run)
    assert status == 2 and "data.follow is set in the checkpoint" in output


@pytest.mark.parametrize("follow", [False, True])
def test_continue_from_keeps_state_counts_and_ages(new_run, tmp_path, follow):
    days = deliver_days(tmp_path / "days", range(3))
    settings = {**DAILY, "shuffle": False}
    whole = new_run(**settings, train=tmp_path / "days")
    whole.train()
    source = None
    for count, day in enumerate(days, 1):
        # With follow it knows the files of the run before.
        data = {"train": days[:count] if follow else day, "follow": follow}
        run = new_run(**settings | data, continue_from=source, shards=count)
        run.train()
        source = run.dir
    assert show(run)["step"] == 6
    expected, found = whole.weights(), run.weights()
    assert expected.keys() == found.keys()
    for name, values in expected.items():
        exact = follow or name.endswith(".keys")
        np.testing.assert_allclose(found[name], values, rtol=0, atol=0 if exact else 1e-5)


@pytest.mark.parametrize("key", ["init_from", "continue_from"])
def test_a_new_run_refuses_weights_that_would_mean_something_else(new_run, tmp_path, key):
    data = deliver(tmp_path / "day.csv", "clicked,price,rank,user\n1,3,1,a\n0,5,2,b\n")
    job = {**COLUMNS, "categorical": ["user"], "numeric_transform": "log1p", "model": "linear"}
    base = new_run(**job, train=data)
    base.train()
    for change, named in [
        ({"categorical": ["User"]}, "'user'"),
        ({"numeric_transform": "none"}, "data.numeric_transform is log1p"),
        ({"numeric": ["rank"]}, "data.numeric is price"),
    ]:
        status, output = outcome(new_run(**job | change | {key: base.dir}, train=data))
        assert status == 2 and f"model.{key}" in output and named in output
    status, output = outcome(new_run(**job | {key: base.dir}, train=data))
    assert status == 0 and ("use model.continue_from" in output) == (key == "init_from")
