"""The built-in models on csv and libsvm data, and `pawl predict`."""

import csv
import gzip
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import reference
from harness.data import idx_bytes
from harness.exports import exported
from harness.processes import BIN, SANITIZED, call, freeze, kill, send, thaw
from harness.run import SHORT_S

DEEPFM = dict(model="deepfm", embedding_dim=3, hidden=[5, 4])


class Clicks:
    """The same made-up samples in both formats. Evaluation has ids that training lacks."""

    def __init__(self, folder):
        self.folder = folder
        self.rows = {}
        random = np.random.default_rng(3)
        for name, count, users in ("train", 200, 30), ("eval", 90, 40):
            self.rows[name] = rows = []
            for _ in range(count):
                user, ad = int(random.integers(users)), int(random.integers(5))
                price, age = round(random.normal(1000.3, 7), 2), int(random.integers(-3, 60))
                clicked = int(user % 3 + (price - 1000) / 7 + random.normal() > 1)
                rows.append([f"u {user}", "abcde"[ad], price, age or "", clicked])
            self.write(f"{name}.csv", ["user", "ad", "price", "age", "clicked"], rows)
            lines = [
                f"{y} {2**63 + int(user[2:])}:1 {ord(ad)}:0.5 0:{(price - 1000) / 8}\n"
                for user, ad, price, _, y in rows
            ]
            lines[7] = f"{rows[7][-1]}\n"
            (folder / f"{name}.libsvm").write_text("".join(lines))

    def write(self, name, header, rows, **dialect):
        with (self.folder / name).open("w", newline="") as file:
            csv.writer(file, **dialect).writerows([header, *rows])
        return self.folder / name

    def job(self, format="csv", **settings):
        files = {name: self.folder / f"{name}.{format}" for name in self.rows}
        columns = dict(label="clicked", numeric=["price", "age"], categorical=["user", "ad"])
        return {"format": format, **files, **(columns if format == "csv" else {}), **settings}

    def labels(self, name):
        return np.array([row[-1] for row in self.rows[name]])

    def numbers(self, name):
        return np.array([[row[2], row[3] or np.nan] for row in self.rows[name]], np.float32)


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    return Clicks(tmp_path_factory.mktemp("clicks"))


def predict(run, data):
    out = run.folder / "predictions"
    result = call("pawl", "predict", run.dir, "--data", data, "--out", out)
    assert result.returncode == 0, result.stderr
    return np.loadtxt(out, ndmin=1)


def assert_agree(event, probabilities, labels):
    assert len(probabilities) == len(labels)
    loss = -np.log(np.where(labels == 1, probabilities, 1 - probabilities)).mean()
    gaps = probabilities[labels == 1, None] - probabilities[None, labels == 0]
    assert event.loss == pytest.approx(loss, rel=1e-5)
    assert event.accuracy == pytest.approx(((probabilities > 0.5) == labels).mean())
    assert event.auc == pytest.approx((np.sign(gaps).mean() + 1) / 2, abs=2e-3)


MODELS = {
    "linear": dict(model="linear"),
    "linear_numbers": dict(model="linear", categorical=None, numeric_transform="log1p"),
    "linear_ids_ftrl": dict(model="linear", numeric=None, optimizer="ftrl", lr=0.3),
    "linear_libsvm": dict(model="linear", format="libsvm"),
    "deepfm": dict(DEEPFM, min_count=4, expire_after_steps=5),
    "deepfm_libsvm": dict(DEEPFM, format="libsvm"),
    "fm": dict(model="deepfm"),
    "mlp": dict(model="mlp", hidden=[6], categorical=None),
}


@pytest.mark.parametrize("model", MODELS)
def test_predictions_agree_with_the_evaluation(new_run, clicks, model):
    run = new_run(**clicks.job(**{"steps": 30, "lr": 0.03, **MODELS[model]}))
    run.train()
    (event,) = run.events("eval")
    assert_agree(event, predict(run, run.settings["eval"]), clicks.labels("eval"))
    assert event.auc > 0.55


def test_predictions_for_idx_data(new_run, dataset, tmp_path):
    images, labels = dataset.samples("eval")
    run = new_run(**dataset.mlp())
    run.train()
    classes = predict(run, dataset.files["eval"])
    assert reference.differentiate(run.weights(), images, classes.astype(int))[1] == 1
    assert not hasattr(run.events("eval")[0], "auc")

    two = {name: tmp_path / name for name in ("train_labels", "eval_labels")}
    for name, path in two.items():
        path.write_bytes(idx_bytes(dataset.arrays[name] % 2))
    run = new_run(**dataset.mlp(model="linear", hidden=None, **two))
    run.train()
    assert_agree(run.events("eval")[0], predict(run, dataset.files["eval"]), labels % 2)
    wrong = call("pawl", "predict", run.dir, "--data", two["eval_labels"], "--out", tmp_path / "o")
    assert wrong.returncode == 2
    assert "the model takes 20" in wrong.stderr


def read_libsvm(path, keys):
    """The values, with a column for each of a table's keys, and the labels."""
    lines = [line.split() for line in path.read_text().splitlines()]
    columns = keys.view(np.uint64).tolist()
    x = np.zeros((len(lines), len(columns)))
    for row, (_, *entries) in zip(x, lines, strict=True):
        for index, value in (entry.split(":") for entry in entries):
            row[columns.index(int(index))] = float(value)
    return x, np.array([int(line[0]) for line in lines])


def deepfm_loss(weights, x, labels):
    embeddings = weights["embedding.values"]
    deep = x @ embeddings
    for k in 0, 1:
        deep = np.maximum(deep @ weights[f"layers.{k}.weight"].T + weights[f"layers.{k}.bias"], 0)
    logits = weights["linear.bias"] + x @ weights["linear.ids.values"][:, 0]
    logits += (x @ np.triu(embeddings @ embeddings.T, 1) * x).sum(axis=1)
    logits += deep @ weights["layers.2.weight"][0]
    return (np.logaddexp(0, logits) - labels * logits).mean()


def test_a_step_follows_the_gradient_of_the_float64_reference(new_run, clicks):
    whole_batches = dict(batch_size=200, slices=3, optimizer="sgd", lr=1, every_steps=5)
    run = new_run(**clicks.job("libsvm", **DEEPFM, **whole_batches, steps=6))
    run.train()
    before, after = exported(run, 5), exported(run, 6)
    samples = read_libsvm(run.settings["train"], before["embedding.keys"])
    wide = {k: v if k.endswith("keys") else v.astype(np.float64) for k, v in before.items()}
    assert run.events("step")[-1].loss == pytest.approx(deepfm_loss(wide, *samples), rel=1e-6)
    random = np.random.default_rng(0)
    for name in [name for name in before if not name.endswith("keys")]:
        direction = random.normal(size=before[name].shape)
        above, below = ({**wide, name: wide[name] + e * direction} for e in (1e-7, -1e-7))
        slope = (deepfm_loss(above, *samples) - deepfm_loss(below, *samples)) / 2e-7
        moved = ((wide[name] - after[name]) * direction).sum()
        assert moved == pytest.approx(slope, rel=1e-3, abs=1e-7), name


def test_rows_in_bf16_are_close_to_f32_and_the_same_on_any_shards(new_run, clicks):
    settings = clicks.job(**DEEPFM, optimizer="sgd", lr=0.5, steps=10)
    wide, narrow = new_run(**settings), new_run(**settings, row_dtype="bf16", shards=3)
    assert narrow.train() == narrow.clean_digest() != wide.train()
    expected, found = exported(wide, 10), exported(narrow, 10)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=5e-4, rtol=0)


def test_the_digest_survives_a_killed_worker_and_another_number_of_shards(new_run, clicks):
    settings = dict(DEEPFM, min_count=3, expire_after_steps=6, steps=10**9, every_steps=20)
    run = new_run(**clicks.job(**settings), min_workers=2, shards=2)
    pawl = run.start()
    run.wait_for("checkpoint", step=20)
    victim = run.wait_for("worker_joined")
    kill(victim.pid)
    run.wait_for("worker_joined", count=3)
    run.wait_for("step", step=max(run.steps_of("step")) + 5)
    pawl.terminate()
    assert run.evictions() == [(victim.worker, "disconnected")]

    (stopped,) = run.steps_of("run_stopped")
    assert run.train(steps=stopped + 15, shards=3) == run.clean_digest(steps=stopped + 15)
    assert run.steps_of("resumed")[-1] == stopped


def test_the_checkpoint_has_the_scaling_and_everyone_uses_it(new_run, clicks, tmp_path):
    train = tmp_path / "train.csv"
    train.write_bytes((clicks.folder / "train.csv").read_bytes())
    narrow = dict(weight_dtype="bf16", gradient_dtype="bf16", optimizer="adamw", weight_decay=0.1)
    run = new_run(**clicks.job(model="linear", categorical=None, train=train, **narrow))
    run.train()
    numbers = clicks.numbers("train").astype(np.float64)
    mean, std = np.nanmean(numbers, 0).astype(np.float32), np.nanstd(numbers, 0).astype(np.float32)

    # Other data would have other statistics. With no learning, only those could move the loss.
    shifted = [[user, ad, price * 3, age, y] for user, ad, price, age, y in clicks.rows["train"]]
    with train.open("w", newline="") as file:
        csv.writer(file).writerows([["user", "ad", "price", "age", "clicked"], *shifted])
    run.train(steps=14, lr=0, eval_every_steps=1)

    weights = exported(run)
    assert np.array_equal(weights["numeric.mean"], mean)
    assert np.array_equal(weights["numeric.std"], std)
    scaled = np.nan_to_num((clicks.numbers("eval") - mean) / std)
    expected = 1 / (1 + np.exp(-(scaled @ weights["linear.weight"][0] + weights["linear.bias"])))
    np.testing.assert_allclose(predict(run, run.settings["eval"]), expected, rtol=1e-5)
    first, *_, rounded, last = run.events("eval")
    assert_agree(last, expected, clicks.labels("eval"))
    assert first.loss == last.loss
    assert rounded.loss == pytest.approx(last.loss, rel=1e-3)


def test_files_as_people_save_them_give_the_same_digest_and_predictions(new_run, clicks):
    clean = new_run(**clicks.job(**DEEPFM))
    digest = clean.train()
    rows = clicks.rows["train"]
    header = [" User", "AD", "Price", "age", "Clicked"]
    first = clicks.write("part-1", header, rows[:70], delimiter=";", quoting=csv.QUOTE_ALL)
    first.write_bytes(b"\xef\xbb\xbfClicks, by day\r\n\r\n" + first.read_bytes() + b";;;;\r\n")
    second = clicks.write("part-2", header[::-1], [row[::-1] for row in rows[70:]], delimiter="\t")
    second.write_bytes(gzip.compress(second.read_text().encode("utf-16")))
    run = new_run(**clicks.job(**DEEPFM, train=clicks.folder / "part-*"))
    assert run.train() == digest

    expected = predict(clean, clean.settings["train"])
    assert np.array_equal(predict(run, clicks.folder / "part-*"), expected)
    unlabelled = clicks.write("unlabelled", header[:-1], [row[:-1] for row in rows[::-1] * 3])
    assert np.array_equal(predict(run, unlabelled), np.tile(expected[::-1], 3))


def test_predictions_stay_in_line_with_rows_of_empty_cells(new_run, clicks, tmp_path):
    run = new_run(**clicks.job(model="linear"))
    run.train()
    data = tmp_path / "gaps.csv"
    data.write_text("user,ad,price,age\nu 1,a,990,3\n,,?,?\nu 2,b,1010,4\n")
    expected = predict(run, data)
    data.write_text(data.read_text().replace("?", "") + ",,,\n,,,\n")
    assert np.array_equal(predict(run, data), expected)
    result = call("pawl", "predict", run.dir, "--data", data, "--out", tmp_path / "out")
    assert "at the end of a table, and skipped: 2" in result.stderr


def test_bad_data_exits_2_with_its_place(new_run, clicks, tmp_path):
    bad = tmp_path / "bad.csv"
    bad.write_text("user,ad,price,age,clicked\nu,a,1,2,0\n\nu,a,1,twelve,1\n")
    run = new_run(**clicks.job(model="linear", eval=bad))
    pawl = run.start()
    assert pawl.wait() == 2
    assert f"data.eval: {bad}:4: column 4 (age): 'twelve'" in pawl.last_lines
    assert not run.events("step")

    run.train(eval=clicks.folder / "eval.csv")
    out = tmp_path / "out"
    out.write_text("earlier")
    for arguments, cause in [
        ([run.dir, "--data", bad, "--out", out], f"{bad}:4: column 4 (age)"),
        ([run.dir, "--data", tmp_path / "none", "--out", out], "none: cannot open it"),
        ([run.dir, "--data", bad, "--out", bad], "would replace the data"),
        ([run.dir, "--data", bad, "--out", tmp_path / "no" / "out"], "cannot write"),
        ([run.dir, "--data", bad], "--out"),
        ([tmp_path / "nowhere", "--data", bad, "--out", out], "nowhere"),
    ]:
        result = call("pawl", "predict", *arguments)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert out.read_text() == "earlier"
    assert not list(tmp_path.glob("*.part"))


HEADER = ["user", "ad", "price", "age", "clicked"]


def with_other_labels(rows):
    return [[*row[:-1], 1 - row[-1]] for row in rows]


def test_a_worker_with_other_samples_is_refused(new_run, clicks):
    rows = clicks.rows["train"]
    train = clicks.write("live.csv", HEADER, rows)
    run = new_run(**clicks.job(model="linear", train=train), min_workers=2)
    run.start_shards()
    run.start_worker("first")
    run.wait_for("worker_joined")
    clicks.write("live.csv", HEADER, with_other_labels(rows))
    other = run.start_worker("other")
    assert other.wait() == 2
    assert "is not what the run began with" in other.last_lines

    clicks.write("live.csv", HEADER, rows, delimiter=";")
    run.start_worker("same")
    assert run.finish() == run.clean_digest()


def test_a_resume_says_whether_the_samples_have_changed(new_run, clicks):
    rows = clicks.rows["train"]
    run = new_run(**clicks.job(model="linear", train=clicks.write("resumed.csv", HEADER, rows)))
    run.train(steps=2)
    for steps, samples in (4, rows), (6, with_other_labels(rows)):
        clicks.write("resumed.csv", HEADER, samples, delimiter="\t")
        pawl = run.start(steps=steps)
        run.finish()
        assert ("the training data has changed" in pawl.output) == (samples != rows)


def test_a_worker_outlives_the_replacement_of_its_caches(new_run, clicks):
    rows = clicks.rows["train"] + clicks.rows["eval"]
    files = [clicks.write(f"many-{i:03}", HEADER, [row]) for i, row in enumerate(rows)]
    settings = clicks.job(model="linear", train=clicks.folder / "many-*", steps=30)
    run = new_run(**settings, min_workers=2)
    run.start_shards()
    first = run.start_worker("first")
    run.wait_for("worker_joined")
    for file in files:
        file.chmod(0o660)
    second = run.start_worker("second")
    assert run.finish() == run.clean_digest()
    assert second.output.count("converted") == len(files)
    assert "damaged" not in first.output


def test_a_cache_that_is_damaged_during_a_run_is_mended(new_run, clicks):
    run = new_run(**clicks.job(model="linear", eval=None, steps=26), min_workers=2)
    run.start_shards()
    first = run.start_worker("first")
    run.wait_for("worker_joined")
    (cache,) = (run.dir / "cache").iterdir()
    with cache.open("r+b") as file:
        file.seek(1000)
        file.write(b"damage")
    second = run.start_worker("second")
    assert run.finish() == run.clean_digest()
    assert "is damaged at sample" in first.output + second.output
    assert not run.evictions()


@pytest.mark.parametrize("fault", ["kill", "freeze", "interrupt"])
def test_a_worker_that_is_lost_while_it_converts_holds_nobody_up(new_run, tmp_path, fault):
    # Blank lines make it slow to read and leave it small.
    blank = gzip.compress(b"\n" * 100_000) * (20 if SANITIZED else 600)
    slow = tmp_path / "slow.gz"
    slow.write_bytes(gzip.compress(b"1 1:1\n0 2:1\n") + blank + gzip.compress(b"1 3:1\n"))
    run = new_run(model="linear", format="libsvm", train=slow, heartbeat_timeout=SHORT_S)
    victim = run.start_worker("victim")
    victim.wait_for_output("converting")
    freeze(victim.pid)
    assert [path.suffix for path in (run.dir / "cache").iterdir()] == [".draft"]
    other = run.start_worker("other")
    other.wait_for_output("waiting for another worker")
    if fault == "kill":
        victim.kill()
    elif fault == "interrupt":
        send(signal.SIGTERM, victim.pid)
        thaw(victim.pid)
        assert victim.wait() == 128 + signal.SIGTERM
    other.wait_for_output("converted .*: 3 samples")
    if fault == "freeze":
        assert "going on without it" in other.output
        thaw(victim.pid)
        victim.wait_for_output("converted .*: 3 samples")
    run.start_shards()
    run.finish()
    assert [path.suffix for path in (run.dir / "cache").iterdir()] == [".samples"]


def test_pawl_loads_no_blas():
    """OpenBLAS's threads would take the supervisor's signals, and cuBLAS is huge."""
    loaded = subprocess.run(["ldd", BIN / "pawl"], capture_output=True, text=True, check=True)
    assert "rocksdb" in loaded.stdout
    assert "blas" not in loaded.stdout


@pytest.mark.skipif(SANITIZED, reason="it would take too long")
def test_the_example_learns_what_a_linear_model_cannot(new_run, tmp_path):
    """With model.kind=linear, the same job reaches an AUC of 0.67."""
    example = shutil.copytree(
        Path(__file__).parents[2] / "examples" / "clicks",
        tmp_path / "clicks",
        ignore=shutil.ignore_patterns("data", "runs"),
    )
    subprocess.run([sys.executable, example / "make_data.py"], check=True)
    run = new_run()
    run.spawn("pawl", [BIN / "pawl", "run", example / "job.toml", f"run.dir={run.dir}"])
    run.finish()
    assert run.events("eval")[-1].auc > 0.72
