"""The runs that the second release saved must work in every later one.

Nothing in tests/fixtures/format-2 ever changes, and neither does a value that is recorded here.
Its make.sh says how the runs were made, and each job what it is for.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness.processes import call
from harness.released import hash_of_export, newest, pawl

FIXTURES = Path(__file__).parents[2] / "fixtures" / "format-2"

# The step, the digest and the hash of the export.
SAVED = {
    "frozen": (
        6,
        "2dd6df1ad8a5982d1d0f46c43e03dd2e",
        "20eb3c64592b980f860588654dfa0aab6ee13a0a5094726b4bb9d3e189549b3f",
    ),
    "replica": (
        6,
        "0c74aa40cb20337bdf3312e251a399a4",
        "ca9dcf3476c4713bd3048d1ca285b396a13577f55c741a1da430236c10d7b4e1",
    ),
    "steered": (
        6,
        "7d8dee1a95e6ab6d991da8ac0ed1a68b",
        "fecc6420b34ec031f2bb763bc58deb0df66253efb720225abd39101feaa91331",
    ),
    "steered/best": (
        2,
        "085b108fd2c27be54a792b35855a6a6f",
        "bc4be8a62fdcd04f61df1874663bb6a10a492da308abf50b115a17d78c5d5d68",
    ),
    "bounded": (
        6,
        "d8a4596338090af6a7c8cfda639f1c82",
        "845199f29306edd2faf43be86409d8eb7f3e02bc95342f84073a43c8f3b897fc",
    ),
    "stored": (
        6,
        "f80ad30a7a6585e4dddadc25e63b6695",
        "88f27e88c8eeadf41ca17daa1ae6f7407bb3622f67fa1b1e60c2d923504ded03",
    ),
    "stored/best": (
        3,
        "7648f1e3275dba22f927918a5c3cd18d",
        "e93a3596d004a85eb73b1015ca97b98db43b6cab99dbc4464179125a872a6d30",
    ),
    "ratings": (
        6,
        "1f490e15c45f1fb5f02f11cedaf75ed3",
        "5178fe2737c8aab51bed9dd355508d58f68a4466ed5d1260681cd7abb8286d82",
    ),
    "followed": (
        6,
        "0d95c89f9c85b0128ca9340da4442cee",
        "9a65e61fb756da3808371f8d88a016e6eae8d46ec5322e32e284a069c5f0b2ab",
    ),
    "trainer": (
        6,
        "ee0fa114137cb65e27176eccfcc6c091",
        "40347b7e05090cae6dd577e69eff8eb635bff07a82e04b7a0991f1192dbccde1",
    ),
}
DIGESTS_AT_STEP_9 = {
    "frozen": "bb235dee564a1fcc255fc85a757de21d",
    "replica": "df871bf9ebc64960bd1effb33dc44f84",
    "steered": "9534faeeeddd541bd4df2c900eb130e8",
    "bounded": "650854bf666aaa2e998fa459059e5c6a",
    "stored": "eba084e4641800af676bd5b59ce1acb6",
}
# A Trainer's digest covers fields that vary with the versions of PyTorch and transformers.
TRAINER_EXPORT_AT_STEP_9 = "959bc1149a5c38d10cc343231e914c0fdd74c81e246cda6c7cb03c746b339181"
BUILT_IN = ["ratings", "followed"]
TO_STEP_9 = {"steered": ["train.patience=7"], "followed": []}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))
    for day in Path("days").iterdir():
        os.utime(day, (1e9, 1e9))  # Not the time that was saved, and too old to be waited for.


def train_to_step_9(name, *overrides):
    pawl("run", f"{name}.toml", *TO_STEP_9.get(name, ["train.steps=9"]), *overrides)


def assert_resumed(folder):
    assert '"event":"resumed","step":6' in Path(folder, "events.jsonl").read_text()


def resume(name, *overrides):
    train_to_step_9(name, f"run.dir=saved/{name}", *overrides)
    assert_resumed(f"saved/{name}")


def resume_in(store, shards):
    train_to_step_9(
        "stored", "run.dir=run", f"checkpoint.store={store}", f"cluster.shards={shards}"
    )
    assert_resumed("run")
    assert newest(store) == (9, DIGESTS_AT_STEP_9["stored"])
    assert SAVED["stored/best"][1] in pawl("ckpt", "verify", f"{store}/best")


def predictions(folder):
    pawl("predict", folder, "--data", "ratings.csv", "--out", "predictions.txt")
    return np.loadtxt("predictions.txt")


@pytest.mark.parametrize("name", SAVED)
def test_a_checkpoint_is_whole_and_exports_the_recorded_weights(name):
    step, digest, export = SAVED[name]
    assert digest in pawl("ckpt", "verify", f"saved/{name}")
    assert json.loads(pawl("ckpt", "show", f"saved/{name}", "--json"))["step"] == step
    options = ["--trained_only"] if name == "replica" else []  # It has local tensors.
    assert hash_of_export(f"saved/{name}", *options) == export


# The length of the first is in its script's settings, and the second has ended early.
@pytest.mark.parametrize("name", ["frozen", "steered", "ratings"])
def test_a_finished_run_stays_finished(name):
    result = call("pawl", "run", f"{name}.toml", f"run.dir=saved/{name}")
    assert result.returncode == 0, result.stderr
    assert f"has already finished at step 6, digest {SAVED[name][1]}" in result.stderr


@pytest.mark.parametrize("name", DIGESTS_AT_STEP_9)
def test_an_uninterrupted_run_gives_the_recorded_digest(name):
    train_to_step_9(name, "run.dir=run")
    assert newest("store" if name == "stored" else "run") == (9, DIGESTS_AT_STEP_9[name])


@pytest.mark.parametrize("shards", [2, 3])
@pytest.mark.parametrize("name", ["frozen", "replica", "steered", "bounded"])
def test_a_checkpoint_resumes_to_the_recorded_digest(name, shards):
    resume(name, f"cluster.shards={shards}")
    assert newest(f"saved/{name}") == (9, DIGESTS_AT_STEP_9[name])
    if name == "steered":
        assert SAVED["steered/best"][1] in pawl("ckpt", "verify", "saved/steered/best")


def test_a_trainer_resumes_to_the_recorded_weights():
    resume("trainer", 'cluster.worker_command=["python", "trainer.py", "9"]', "cluster.shards=2")
    assert hash_of_export("saved/trainer") == TRAINER_EXPORT_AT_STEP_9
    state = json.loads(Path("out/checkpoint-9/trainer_state.json").read_text())
    assert [entry["step"] for entry in state["log_history"] if "eval_loss" in entry] == [3, 6, 9]


# A built-in model's last bits depend on the CPU, so its predictions stand in for its digest.
@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_built_in_model_predicts_and_resumes(name, shards):
    saved = f"saved/{name}"
    recorded = np.loadtxt(f"{saved}/predictions.txt")
    np.testing.assert_allclose(predictions(saved), recorded, rtol=0, atol=1e-5)
    train_to_step_9(name, "run.dir=run")
    if name == "followed":
        Path("days/1.csv").unlink()
    resume(name, f"cluster.shards={shards}")
    assert newest(saved)[0] == 9
    np.testing.assert_allclose(predictions(saved), predictions("run"), rtol=0, atol=1e-3)


def test_a_store_gives_its_status_and_its_events():
    status = json.loads(pawl("status", "saved/stored", "--json"))
    assert (status["state"], status["step"]) == ("finished", 6)
    assert status["tables"] == [{"name": "items", "rows": 8, "bytes": 284}]
    pawl("report", "saved/stored", "--out", "report.html")
    assert SAVED["stored"][1] in Path("report.html").read_text()


@pytest.mark.parametrize("shards", [2, 3])
def test_a_run_in_a_folder_store_resumes(shards):
    resume_in("saved/stored", shards)


@pytest.mark.parametrize("copier", ["rclone", "pawl"])
def test_a_store_is_copied_to_s3_and_resumes_there(s3, copier):
    store = "s3://bucket/runs/a"
    if copier == "rclone":
        s3.copy("saved/stored", store)
    else:
        pawl("ckpt", "copy", "saved/stored", store)
    shutil.rmtree("saved")
    assert SAVED["stored"][1] in pawl("ckpt", "verify", store)
    resume_in(store, 3)
