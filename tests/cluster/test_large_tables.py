"""Tables that are bounded, or larger than their memory, and what a run says of their sizes."""

import json
import os
import signal
import urllib.request

import numpy as np
import pytest
from harness.processes import call, wait_until

JOB = {
    "format": "libsvm",
    "model": "deepfm",
    "embedding_dim": 16,
    "optimizer": "rowwise_adagrad",
    "momentum": None,
    "batch_size": 64,
    "slices": 2,
    "steps": None,
    "shuffle": False,
}


def write_ids(path, ids):
    path.write_text(
        "".join(f"{row[0] % 2} {' '.join(f'{i}:1' for i in set(row))}\n" for row in ids)
    )
    return path


@pytest.fixture(scope="module")
def zipf(tmp_path_factory):
    ids = np.random.default_rng(0).zipf(1.1, (20_000, 8)) % 200_000
    return write_ids(tmp_path_factory.mktemp("zipf") / "train.svm", ids.tolist())


def sizes(run):
    return {table["name"]: table for table in run.events("checkpoint")[-1].tables}


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {
            "min_count": 2,
            "expire_after_steps": 400,
            "table": [{"match": "emb*", "max_rows": 30_000}],
        },
    ],
    ids=["plain", "limited"],
)
def test_a_table_ten_times_its_memory_has_the_same_digest_through_kills(new_run, zipf, limits):
    job = {**JOB, **limits, "train": zipf, "epochs": 2, "every_steps": 50}
    in_memory = new_run(**job)
    digest = in_memory.train()
    run = new_run(**job, shards=2, table_memory=sizes(in_memory)["embedding"]["bytes"] // 20)
    run.start()
    for shard, step in (1, 100), (0, 300):
        run.wait_for("checkpoint", step=step)
        os.kill(run.shard_pid(shard), signal.SIGKILL)
    assert run.finish() == digest and len(run.losses()) == 2
    assert call("pawl", "ckpt", "verify", run.dir).returncode == 0
    assert not list(run.dir.glob("scratch/*"))
    # 50 steps use about a fifth of the rows.
    written = [event.bytes_written for event in run.events("checkpoint") if event.step % 50 == 0]
    assert min(written[-6:]) < sum(table["bytes"] for table in sizes(run).values()) / 3


def test_a_scratch_dir_that_cannot_be_used_is_named(new_run, zipf):
    run = new_run(**JOB, train=zipf, table_memory="1M", scratch_dir=zipf / "in", max_restarts=1)
    process = run.start()
    assert process.wait() == 1 and "cluster.scratch_dir" in process.output


def test_max_rows_keeps_the_rows_used_last_for_any_number_of_shards(new_run, tmp_path):
    ids = np.random.default_rng(1).integers(500, size=(300, 3)).tolist()
    job = {**JOB, "train": write_ids(tmp_path / "train.svm", ids), "batch_size": 2}
    job["table"] = [{"match": "*", "max_rows": 40}, {"match": "linear.ids", "max_rows": 0}]
    runs = [new_run(**job, shards=shards) for shards in (1, 3)]
    assert runs[0].train() == runs[1].train()

    kept = set()
    for step in reversed(range(150)):
        more = kept | {*ids[2 * step], *ids[2 * step + 1]}
        if len(more) > 40:
            break
        kept = more
    weights = runs[1].weights()
    assert set(weights["embedding.keys"].tolist()) == kept
    assert set(weights["linear.ids.keys"].tolist()) == set(np.ravel(ids))


def test_max_rows_takes_only_the_excess_of_the_rows_from_init_from(new_run, zipf):
    base = new_run(**JOB, train=zipf)
    base.train()
    most = sizes(base)["embedding"]["rows"] // 2
    job = {**JOB, "train": zipf, "steps": 3, "init_from": base.dir, "every_steps": 2}
    job["table"] = [{"match": "embedding", "max_rows": most}]
    runs = [new_run(**job), new_run(**job, shards=2, table_memory="64K")]
    assert runs[0].train() == runs[1].train()
    assert 0.98 * most < sizes(runs[1])["embedding"]["rows"] <= most
    assert call("pawl", "ckpt", "verify", runs[1].dir).returncode == 0


def test_a_table_entry_that_matches_nothing_is_named(new_run, zipf):
    process = new_run(**JOB, train=zipf, table=[{"match": "user*", "min_count": 2}]).start()
    assert process.wait() == 2
    assert "'user*' matches no table; the model has 'linear.ids', 'embedding'" in process.output


def test_status_metrics_and_report_give_rows_and_bytes(new_run, tmp_path):
    data = write_ids(tmp_path / "train.svm", [[i, i + 1] for i in range(0, 1234, 2)])
    run = new_run(**JOB, train=data, epochs=10**6, shards=2, metrics_port=0)
    supervisor = run.start()
    run.wait_for("checkpoint")

    def status():
        return json.loads(call("pawl", "status", run.dir, "--json").stdout)

    expected = {"name": "embedding", "rows": 1234, "bytes": 1234 * (16 + 4 * 17)}
    wait_until(lambda: expected in status()["tables"], "the table's size")
    metrics = urllib.request.urlopen(status()["metrics_url"]).read().decode()
    assert 'pawl_table_rows{table="embedding"} 1234' in metrics
    assert f'pawl_table_bytes{{table="embedding"}} {expected["bytes"]}' in metrics
    os.kill(supervisor.pid, signal.SIGTERM)
    supervisor.wait()
    assert ["embedding", "1234"] in [
        line.split()[:2] for line in call("pawl", "status", run.dir).stdout.splitlines()
    ]
    assert call("pawl", "report", run.dir, "--out", tmp_path / "page.html").returncode == 0
    assert "<td>embedding</td><td>1,234</td>" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("lifetime", [0, 1000])
def test_max_rows_takes_only_the_excess_of_a_table_that_was_frozen(new_run, tmp_path, lifetime):
    data = write_ids(tmp_path / "train.svm", [[i, i + 1] for i in range(0, 2000, 2)])
    job = {**JOB, "batch_size": 10, "steps": 100, "expire_after_steps": lifetime}
    run = new_run(**job, train=data)
    run.train()
    run.train(steps=600, group=[{"match": "embedding", "frozen": True}])
    run.train(steps=602, table=[{"match": "embedding", "max_rows": 1990}])
    assert 1960 <= sizes(run)["embedding"]["rows"] <= 1990


def test_each_shard_keeps_its_cold_rows_where_its_own_job_says(new_run, zipf, tmp_path):
    run = new_run(**JOB, train=zipf, epochs=10**6, table_memory="64K", scratch_dir=tmp_path / "a")
    processes = [run.start_shard(0), run.start_shard(1, scratch_dir=tmp_path / "b")]
    processes.append(run.start_worker("w"))
    run.wait_for("checkpoint")
    found = sorted((path.parts[-3], path.name) for path in tmp_path.glob("?/pawl-*/*"))
    assert found == [("a", "shard-0"), ("b", "shard-1")]
    os.kill(processes[0].pid, signal.SIGTERM)
    assert [process.wait() for process in processes] == [128 + signal.SIGTERM] * 3
    assert not list(tmp_path.glob("?/*"))
