"""Checkpoints and data at s3:// URLs give what the same files give on a disk."""

import os
import time

import numpy as np
import pandas as pd
import pytest
from harness.processes import call

import pawl

RUNS = "s3://bucket/runs"
CLICKS = {"model": "deepfm", "hidden": [4], "embedding_dim": 4, "label": "y", "numeric": ["x"]}
CLICKS |= {"categorical": ["c"], "format": "csv"}


def clicks(seed, samples=200):
    random = np.random.default_rng(seed)
    ids = random.integers(30, size=samples)
    return pd.DataFrame({"y": ids % 2, "x": random.random(samples), "c": [f"k{n}" for n in ids]})


def succeed(*arguments):
    done = call("pawl", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_data_at_a_url_trains_predicts_and_evaluates(new_run, s3, tmp_path, suffix):
    kind = suffix.split(".")[0]
    for day in 1, 2:
        file = tmp_path / f"day={day}" / f"a b+é.{suffix}"
        file.parent.mkdir()
        getattr(clicks(day), f"to_{kind}")(file, index=False)
        s3.copy(file, f"{RUNS}/data/{file.relative_to(tmp_path)}")
    local, remote = (f"{folder}/day=*/*.{suffix}" for folder in (tmp_path, f"{RUNS}/data"))
    plain = new_run(**CLICKS | {"format": kind}, train=local)
    stored = new_run(**CLICKS | {"format": kind}, train=remote, store=f"{RUNS}/a")
    assert stored.train() == plain.train()

    outputs = []
    for run, data in (plain.dir, local), (f"{RUNS}/a/checkpoints/step-12", remote):
        succeed("predict", run, "--data", data, "--out", tmp_path / "out")
        outputs.append([(tmp_path / "out").read_text(), succeed("eval", run, "--data", data)])
        (tmp_path / "out").unlink()
    assert outputs[0] == outputs[1]
    assert len(outputs[0][0].splitlines()) == 400


def test_a_missing_object_is_named(new_run, s3):
    supervisor = new_run(**CLICKS, train=f"{RUNS}/none.csv").start()
    assert supervisor.wait() == 2
    assert f"{RUNS}/none.csv" in supervisor.last_lines


def test_a_stored_checkpoint_is_loaded_exported_and_started_from(new_run, s3, tmp_path):
    data = tmp_path / "clicks.csv"
    clicks(1).to_csv(data, index=False)
    first = new_run(**CLICKS, train=data)
    first.train()
    succeed("ckpt", "copy", first.dir, f"{RUNS}/a")

    np.testing.assert_equal(pawl.load(f"{RUNS}/a"), pawl.load(first.dir))
    for name, source in ("local", first.dir), ("remote", f"{RUNS}/a/"):
        succeed("ckpt", "export", source, "--out", tmp_path / f"{name}.safetensors")
    exported = tmp_path / "local.safetensors"
    assert (tmp_path / "remote.safetensors").read_bytes() == exported.read_bytes()
    s3.copy(exported, f"{RUNS}/w.safetensors")

    def digest(**settings):
        return new_run(**CLICKS, train=data, steps=16, **settings).train()

    assert digest(init_from=f"{RUNS}/a") == digest(init_from=first.dir)
    assert digest(init_from=f"{RUNS}/w.safetensors") == digest(init_from=exported)
    assert digest(continue_from=f"{RUNS}/a", store=f"{RUNS}/b") == digest(continue_from=first.dir)


def test_a_run_follows_the_objects_that_arrive(new_run, s3, tmp_path):
    daily = {**CLICKS, "follow": True, "steps": None}
    stored = new_run(**daily, train=f"{RUNS}/data/*.csv", store=f"{RUNS}/a")
    for day in 1, 2:
        file = tmp_path / f"{day}.csv"
        clicks(day).to_csv(file, index=False)
        os.utime(file, (time.time() - 60,) * 2)
        s3.copy(file, f"{RUNS}/data/{file.name}")
        digest = stored.train()
    assert digest == new_run(**daily, train=tmp_path / "*.csv").train()
    assert stored.steps_of("resumed") == [13]


def test_a_script_gets_its_final_weights_from_the_store(new_run, s3):
    run = new_run(worker_command=None, shards=1, workers=1, store=f"{RUNS}/a", steps=3)

    def train():
        with pawl.join({"w": np.ones(4, np.float32)}, samples=32, job=run.job) as joined:
            for task in joined:
                task.gradients["w"][:] = 1
                task.push(1.0)
        return joined.weights["w"].copy()

    run.start_shards()
    trained = train()
    run.finish()
    assert (trained < 1).all()
    np.testing.assert_array_equal(train(), trained)
