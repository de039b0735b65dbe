"""What a release wrote, and what was written for it, must work in every later one.

Nothing in tests/fixtures/format-1 ever changes, and neither does a value that is recorded here.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness.released import hash_of_export, newest, pawl

FIXTURES = Path(__file__).parents[2] / "fixtures" / "format-1"

DIGESTS = {
    "torch": "3abceefdd92e7eb8b13f7d7747132ea2",
    "deepfm": "badeea80ee8ab9e84a458e9185e12a0a",
    "mlp": "5411628721e7dba31b17e7e6c10ad07f",
}
TORCH_DIGEST_AT_STEP_9 = "416551ba1679e5240a50b12d997862e1"
# SHA-256 over the exported tensors.
EXPORTS = {
    "torch": "9dd3e4111ddb80c7b68658edb54d297771641cf889cc2e7047a4dfef0d3ecb70",
    "deepfm": "4dedf8cbd352cd47fb22dfe743332fe408189c83474ae99986d88bf2687db448",
    "mlp": "9d08840e76bdb729a5435037f9d1f72569f8efb6875fc47ab6a7929fbb4e4816",
}
DATA = {"deepfm": "clicks.csv", "mlp": "features.idx"}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))
    Path("secret").touch(0o600)
    Path("secret").write_text(os.urandom(16).hex())


def train(model, *overrides):
    # The job's port is fixed, so each process of the tests has a loopback address of its own.
    host = ".".join(map(str, (127, *os.getpid().to_bytes(3, "big"))))
    every_key = ["every_key.toml", f"cluster.coordinator={host}:29471"]
    jobs = {
        "torch": every_key,
        "deepfm": [*every_key, "cluster.worker_command=[]"],
        "mlp": ["idx.toml", "train.max_staleness=0"],  # Or timing would decide the result.
    }
    return pawl("run", *jobs[model], *overrides)


def assert_predicts_as_recorded(model, folder, tolerance):
    pawl("predict", folder, "--data", DATA[model], "--out", "predictions.txt")
    recorded = np.loadtxt(f"saved/{model}/predictions.txt")
    np.testing.assert_allclose(np.loadtxt("predictions.txt"), recorded, rtol=0, atol=tolerance)


@pytest.mark.parametrize("model", DIGESTS)
def test_a_checkpoint_is_whole_and_exports_the_recorded_weights(model):
    assert DIGESTS[model] in pawl("ckpt", "verify", f"saved/{model}")
    assert hash_of_export(f"saved/{model}") == EXPORTS[model]


def test_a_finished_run_stays_finished():
    train("mlp", "run.dir=saved/mlp")
    assert newest("saved/mlp") == (6, DIGESTS["mlp"])
    events = Path("saved/mlp/events.jsonl")
    assert not events.exists() or "resumed" not in events.read_text()


def test_the_job_with_every_key_gives_the_recorded_digests():
    train("torch", "train.steps=9", "checkpoint.keep=4")
    digests = [entry["digest"] for entry in json.loads(pawl("ckpt", "list", "run", "--json"))]
    assert digests[::3] == [DIGESTS["torch"], TORCH_DIGEST_AT_STEP_9]


@pytest.mark.parametrize("shards", [2, 3])
def test_a_checkpoint_resumes_to_the_recorded_digest(shards):
    train("torch", "run.dir=saved/torch", "train.steps=9", f"cluster.shards={shards}")
    assert '"event":"resumed","step":6' in Path("saved/torch/events.jsonl").read_text()
    assert newest("saved/torch") == (9, TORCH_DIGEST_AT_STEP_9)


# A built-in model's last bits depend on the CPU, so its predictions stand in for its digest.
@pytest.mark.parametrize("model", DATA)
def test_a_built_in_model_predicts_retrains_and_resumes(model):
    assert_predicts_as_recorded(model, f"saved/{model}", 1e-6)
    train(model)
    assert_predicts_as_recorded(model, "run", 1e-3)
    train(model, f"run.dir=saved/{model}", "train.steps=9")
    assert '"event":"resumed","step":6' in Path(f"saved/{model}/events.jsonl").read_text()
    assert newest(f"saved/{model}")[0] == 9


@pytest.mark.parametrize("shards", [1, 3])
def test_a_run_is_copied_to_a_store_and_resumes_there(s3, shards):
    store = "s3://bucket/runs/a"
    pawl("ckpt", "copy", "saved/torch", store)
    shutil.rmtree("saved")
    assert DIGESTS["torch"] in pawl("ckpt", "verify", store)
    train("torch", f"checkpoint.store={store}", "train.steps=9", f"cluster.shards={shards}")
    assert '"event":"resumed","step":6' in Path("run/events.jsonl").read_text()
    assert newest(store) == (9, TORCH_DIGEST_AT_STEP_9)
