"""Lists, weights and regression in the built-in models, and `pawl eval` and `pawl predict`."""

import csv
import gzip
import io
import json
import os
import signal
import subprocess

import numpy as np
import pyarrow.parquet
import pytest
from harness.data import idx_bytes
from harness.exports import exported
from harness.processes import BIN, PATIENCE_S, call
from sklearn import metrics

HEADER = ["user", "genres", "price", "w", "clicked", "minutes", "kind"]
GENRES = ["drama", "crime", "comedy", "war", "noir"]
DEEPFM = dict(model="deepfm", embedding_dim=3, hidden=[5])
MLP = dict(model="mlp", hidden=[6], categorical=None, lists=None)
MSE = dict(loss="mse", label="minutes")


def write_csv(path, rows, header=HEADER, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *rows] if header else rows)
    return path


class Views:
    """Made-up samples with a list and a weight. Evaluation has users that training lacks."""

    def __init__(self, folder):
        random = np.random.default_rng(7)
        self.rows, self.files = {}, {}
        for name, count, users in ("train", 300, 30), ("eval", 700, 40):
            self.rows[name] = []
            for i in range(count):
                user, price = int(random.integers(users)), round(random.normal(), 1)
                genres = random.choice(GENRES, random.integers(4), replace=False)
                taste = user % 3 - 1 + price + ("war" in genres) + random.normal()
                # The first hundred make whole slices that count for nothing.
                weight = 0 if i < 100 else random.choice([0, 0.125, 1, 2.5, 40])
                labels = [int(taste > 0), round(3 * taste, 2), int(np.clip(taste + 1, 0, 2))]
                self.rows[name].append([f"{user:03}", "|".join(genres), price, weight, *labels])
            self.files[name] = write_csv(folder / f"{name}.csv", self.rows[name])

    def job(self, **settings):
        columns = dict(label="clicked", numeric=["price"], categorical=["user"], lists=["genres"])
        return {"format": "csv", **self.files, **columns, "steps": 30, "lr": 0.03, **settings}

    def column(self, name, part="eval"):
        return np.array([row[HEADER.index(name)] for row in self.rows[part]])


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    return Views(tmp_path_factory.mktemp("views"))


def succeed(*arguments, **options):
    result = call("pawl", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def predict(run, data, *arguments, **options):
    command = ["predict", run.dir, "--data", data, "--out", "/dev/stdout", *arguments]
    return succeed(*command, **options)


def evaluate(run, data, *arguments, **options):
    result = succeed("eval", run.dir, "--data", data, "--json", *arguments, **options)
    return json.loads(result.stdout)


def numbers(result):
    return np.loadtxt(io.StringIO(result.stdout), ndmin=1)


def assert_both_give(run, expected):
    """The run's evaluation and `pawl eval` have exactly these metrics."""
    (event,) = run.events("eval")
    figures = evaluate(run, run.settings["eval"])
    assert set(figures) - {"step", "samples", "unknown_id_share"} == set(expected)
    for name, value in expected.items():
        print(f"{name}: {abs(getattr(event, name) - value):.1e}, {abs(figures[name] - value):.1e}")
        # Only the auc's scores are put in bins.
        close = pytest.approx(value, abs=2e-4) if name == "auc" else pytest.approx(value, rel=1e-6)
        assert (getattr(event, name), figures[name]) == (close, close), name


def gauc(labels, scores, weights, groups):
    members = [(groups == group) & (weights > 0) for group in np.unique(groups)]
    mixed = [own for own in members if len(set(labels[own])) == 2]
    assert mixed
    aucs = [metrics.roc_auc_score(labels[m], scores[m], sample_weight=weights[m]) for m in mixed]
    return np.average(aucs, weights=[weights[own].sum() for own in mixed])


@pytest.mark.parametrize(
    "model",
    [dict(DEEPFM, weight="w"), dict(model="linear"), dict(MLP, weight="w")],
    ids=["weighted_deepfm", "linear", "weighted_mlp"],
)
def test_two_classes_have_the_metrics_of_scikit_learn(new_run, views, model):
    run = new_run(**views.job(**model, data_group="user", slices=3))
    run.train()
    p, y = numbers(predict(run, views.files["eval"])), views.column("clicked")
    w = views.column("w") if "weight" in model else np.ones(len(y))
    expected = {
        "loss": metrics.log_loss(y, p, sample_weight=w),
        "accuracy": metrics.accuracy_score(y, p > 0.5, sample_weight=w),
        "auc": metrics.roc_auc_score(y, p, sample_weight=w),
        "gauc": gauc(y, p, w, views.column("user")),
        "predicted_to_actual": (w * p).sum() / (w * y).sum(),
    }
    assert_both_give(run, expected)
    assert expected["gauc"] > 0.6


@pytest.mark.parametrize(
    "model",
    [dict(DEEPFM, weight="w"), dict(model="linear"), dict(MLP, weight="w")],
    ids=["weighted_deepfm", "linear", "weighted_mlp"],
)
def test_a_regression_has_the_rmse_of_scikit_learn(new_run, views, model):
    run = new_run(**views.job(**model, **MSE, lr=0.1, batch_size=300))
    run.train()
    values, y = numbers(predict(run, views.files["eval"])), views.column("minutes")
    w = views.column("w") if "weight" in model else None
    expected = {
        "loss": metrics.mean_squared_error(y, values, sample_weight=w),
        "rmse": metrics.root_mean_squared_error(y, values, sample_weight=w),
    }
    assert_both_give(run, expected)
    assert metrics.r2_score(y, values, sample_weight=w) > 0.1


@pytest.mark.parametrize(
    "model", [DEEPFM, DEEPFM | MSE, dict(MLP, label="kind")], ids=["deepfm", "mse", "mlp"]
)
def test_a_weight_is_as_many_copies_of_its_sample(new_run, views, tmp_path, model):
    """Whatever slice it is in. The first slice has no weight at all."""
    rows = [
        [*row[:3], i % 4 if i >= 30 else 0, *row[4:]]
        for i, row in enumerate(views.rows["train"][:120])
    ]
    copies = [row for row in rows for _ in range(row[3])]
    whole = dict(steps=4, optimizer="sgd", lr=0.05, shuffle=False, numeric_transform="none")
    runs = []
    for name, samples, own in ("w", rows, dict(weight="w", slices=4)), ("copies", copies, {}):
        train = write_csv(tmp_path / name, samples)
        settings = views.job(**model, **whole, **own, train=train, batch_size=len(samples))
        runs.append(new_run(**settings | dict(eval=None)))
        runs[-1].train()
    weighted, copied = map(exported, runs)
    assert [e.loss for e in runs[0].events("step")] == pytest.approx(
        [e.loss for e in runs[1].events("step")], rel=1e-5
    )
    for name, values in copied.items():
        if name.endswith(".values"):  # A sample of weight 0 may have made a row.
            keys = name.replace(".values", ".keys")
            weighted[name] = weighted[name][np.isin(weighted[keys], copied[keys])]
        if not name.endswith(".keys"):
            np.testing.assert_allclose(weighted[name], values, atol=1e-6, err_msg=name)


def test_a_list_is_one_field_with_the_mean_of_its_rows(new_run, views, tmp_path):
    run = new_run(**views.job(model="deepfm", **MSE, categorical=["u*"], lr=0.1))
    run.train()
    cells = ["war", "noir", "war|noir", "noir | war|war", "", "unseen", "war|unseen"]
    data = write_csv(tmp_path / "lists", [["001", cell, 1] for cell in cells], HEADER[:3])
    result = predict(run, data)
    war, noir, both, repeats, empty, unseen, half = numbers(result)
    # With no layers and no pairs within a list, the value is linear in the list's mean.
    assert len({war, noir, empty}) == 3
    assert both == pytest.approx((war + noir) / 2, abs=1e-5)
    assert repeats == pytest.approx((2 * war + noir) / 3, abs=1e-5)
    assert (unseen, half) == pytest.approx((empty, (war + empty) / 2), abs=1e-5)
    assert "2 of 17 ids (11.8%) have no row" in result.stderr


def test_libffm_trains_and_predicts(new_run, views, tmp_path):
    data = tmp_path / "train.ffm"
    data.write_text("".join(f"{r[4]} 0:{int(r[0])}:1 1:0:{r[2]}\n" for r in views.rows["train"]))
    run = new_run(**DEEPFM, format="libffm", train=data, eval=data, steps=30, lr=0.03)
    run.train()
    loss = metrics.log_loss(views.column("clicked", "train"), numbers(predict(run, data)))
    assert run.events("eval")[0].loss == pytest.approx(loss, rel=1e-6)
    assert loss < 0.6
    refused = call("pawl", "eval", run.dir, "--data", data, "data.format=libsvm")
    assert (refused.returncode, "what the weights mean" in refused.stderr) == (2, True)


def on_one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def test_the_output_is_the_same_from_a_pipe_and_on_any_number_of_cores(new_run, views, tmp_path):
    run = new_run(**views.job(**DEEPFM, weight="w", data_group="user"))
    run.train()
    copies = 300  # For several portions.
    data = write_csv(tmp_path / "many.csv", views.rows["eval"] * copies)
    expected = predict(run, views.files["eval"]).stdout * copies
    for output in (
        predict(run, data),
        predict(run, data, preexec_fn=on_one_core),
        predict(run, "-", input=data.read_text()),
    ):
        assert output.stdout.split() == expected.split()
    figures = evaluate(run, data)
    assert evaluate(run, "-", input=data.read_text(), preexec_fn=on_one_core) == figures
    assert figures["samples"] == 700 * copies
    assert figures["gauc"] == pytest.approx(run.events("eval")[0].gauc)

    known = set(views.column("user", "train"))
    ids = sum(1 + len(row[1].split("|")) * bool(row[1]) for row in views.rows["eval"])
    unknown = sum(user not in known for user in views.column("user"))
    assert figures["unknown_id_share"] == unknown / ids > 0


def test_a_table_too_large_to_hold_gives_the_same_metrics(new_run, tmp_path):
    train, other = tmp_path / "train", tmp_path / "other"
    for path, first in (train, 0), (other, 90):
        ids = np.arange(first, first + 150)
        path.write_text("".join(f"{i % 2} {i}:1 {i + 1}:0.5\n" for i in ids))
    settings = dict(model="deepfm", embedding_dim=2**16, optimizer="sgd", lr=1, batch_size=150)
    run = new_run(**settings, format="libsvm", train=train, eval=other, steps=1)
    run.train()
    figures = evaluate(run, other)
    assert figures["loss"] == pytest.approx(run.events("eval")[0].loss, rel=1e-6)
    assert figures["unknown_id_share"] == (89 + 90) / 300


def test_kept_columns_stay_the_text_that_they_were(new_run, views, tmp_path):
    run = new_run(**views.job(model="linear", weight="w", data_group="user"))
    run.train()
    notes = ["1.0", "1e5", "a,b", 'say "hi"', "two\nlines", "", "NA", "Zoë", "=1+1"]
    rows = [[note, *row[:3]] for note, row in zip(notes, views.rows["eval"], strict=False)]
    data = write_csv(tmp_path / "notes.csv", rows, ["note", *HEADER[:3]])
    plain = predict(run, data).stdout.split()
    kept = list(csv.reader(io.StringIO(predict(run, data, "--keep", "user,note").stdout)))
    assert kept[0] == ["user", "note", "prediction"]
    assert kept[1:] == [[row[1], row[0], p] for row, p in zip(rows, plain, strict=True)]

    bare = write_csv(tmp_path / "bare", [row[:0:-1] for row in rows], None, delimiter="~")
    layout = ['data.columns=["price","genres","user"]', "data.delimiter=~"]
    assert predict(run, bare, *layout).stdout.split() == plain


def test_overrides_say_how_to_read_and_no_others_are_taken(new_run, views, tmp_path):
    run = new_run(**views.job(model="linear", weight="w"))
    run.train()
    data, out = views.files["eval"], tmp_path / "out"
    p, y = numbers(predict(run, data)), views.column("clicked")
    figures = evaluate(
        run, data, "data.weight=", "data.group=kind", "data.label=w", "data.positive=['40.0']"
    )
    assert figures["loss"] == pytest.approx(metrics.log_loss(views.column("w") == 40, p), rel=1e-6)
    figures = evaluate(run, data, "data.group=genres")
    assert figures["gauc"] == pytest.approx(gauc(y, p, views.column("w"), views.column("genres")))
    lines = succeed("eval", run.dir, "--data", data).stdout.splitlines()
    assert ["loss", f"{figures['loss']:.6g}"] in [line.split() for line in lines]

    weightless = write_csv(tmp_path / "weightless.csv", views.rows["eval"][:100])
    unlabelled = write_csv(
        tmp_path / "unlabelled.csv", [r[:4] for r in views.rows["eval"]], HEADER[:4]
    )
    for command, arguments, cause in [
        ("predict", ["data.categorical=['kind']"], "would change what the weights mean"),
        ("predict", ["data.format=libsvm"], "would change what the weights mean"),
        ("predict", ["data.group=user"], "no effect on `pawl predict`"),
        ("predict", ["data.delimeter=;"], "delimiter"),
        ("predict", ["--keep", "user,city"], "city"),
        ("predict", ["--keep", "user,USER"], "two columns named"),
        ("predict", ["--keep", "user,"], "cannot be empty"),
        ("predict", [data], "a glob needs quotes"),
        ("eval", ["optimizer.lr=1"], "no effect on `pawl eval`"),
        ("eval", ["data.group=city"], "city"),
        ("eval", ["--data", weightless], "every sample has a weight of 0"),
        ("eval", ["--data", unlabelled], "clicked"),
    ]:
        usual = [] if "--data" in arguments else ["--data", data]
        usual += ["--out", out] if command == "predict" else []
        result = call("pawl", command, run.dir, *usual, *arguments)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert not out.exists()


def test_parquet_and_csv_stand_for_each_other(new_run, views, tmp_path):
    columns = {name: views.column(name).tolist() for name in HEADER}
    columns["genres"] = [cell.split("|") if cell else [] for cell in columns["genres"]]
    data = tmp_path / "eval.parquet"
    pyarrow.parquet.write_table(pyarrow.table(columns), data)
    settings = views.job(**DEEPFM, weight="w", data_group="user", steps=5)
    for own, other, changes in [
        (views.files["eval"], [data, "data.format=parquet"], dict(delimiter=",")),
        (data, [views.files["eval"], "data.format=csv"], dict(format="parquet", train=data)),
    ]:
        run = new_run(**settings | dict(changes, eval=None))
        run.train()
        assert evaluate(run, *other) == evaluate(run, own)
        keep = ["--keep", "user,genres"]
        assert predict(run, *other, *keep).stdout == predict(run, own, *keep).stdout


def test_gauc_is_refused_for_more_than_two_classes(new_run, views):
    pawl = new_run(**views.job(**MLP, label="kind", data_group="user")).start()
    assert pawl.wait() == 2
    assert "data.group: is for gauc, which ranks two classes, and there are 3" in pawl.last_lines


def test_a_silent_pipe_can_be_interrupted(new_run, views, tmp_path):
    run = new_run(**views.job(model="linear", steps=1))
    run.train()
    command = [BIN / "pawl", "predict", run.dir, "--data", "-", "--out", tmp_path / "out"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        # More than a pipe holds, so it has begun to read.
        process.stdin.write(write_csv(tmp_path / "in", views.rows["eval"] * 9).read_bytes())
        process.stdin.flush()
        process.terminate()
        assert process.wait(PATIENCE_S) == 128 + signal.SIGTERM
    assert not list(tmp_path.glob("out*"))


def test_idx_is_evaluated_with_its_file_of_labels(new_run, dataset, tmp_path):
    run = new_run(**dataset.mlp())
    run.train()
    (event,) = run.events("eval")
    data = dataset.files["eval"]
    figures = evaluate(run, data, f"data.eval_labels={dataset.files['eval_labels']}")
    assert (figures["loss"], figures["accuracy"]) == pytest.approx((event.loss, event.accuracy))
    high = tmp_path / "high"
    high.write_bytes(gzip.compress(idx_bytes(dataset.arrays["eval_labels"] + 100)))
    for arguments, cause in [
        ([], "add data.eval_labels"),
        ([f"data.eval_labels={dataset.files['train_labels']}"], "a label for each"),
        ([f"data.eval_labels={high}"], "the model has classes 0 to"),
    ]:
        result = call("pawl", "eval", run.dir, "--data", data, *arguments)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
