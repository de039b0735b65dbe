"""The manual's commands and job files, as they stand there. See harness/manual.py."""

import json
import os
import re
import urllib.request

import numpy as np
import pytest
from driver.s3_server import aws_variables
from harness import jobs, processes
from harness.data import read_safetensors, write_safetensors
from harness.manual import BLOCKS, events, replaced, settings_of
from harness.processes import BIN, PATIENCE_S, SANITIZED, call, wait_until
from harness.proxy import listener, port_of

full_length = pytest.mark.skipif(SANITIZED, reason="it would take too long")


def end_of(run_dir):
    (finished,) = events(run_dir, "run_finished")
    return finished


def job_of(run_dir):
    shown = call("pawl", "ckpt", "show", run_dir, "--json")
    assert shown.returncode == 0, shown.stderr
    return json.loads(shown.stdout)["job"]


@full_length
def test_the_readmes_kills(terminal):
    job = terminal.checkout / "examples/fashion_mnist.toml"
    narrow = replaced(job.read_text(), "[256, 128]", "[32]")
    job.write_text(replaced(narrow, "epochs = 10", "epochs = 20"))  # It must outlast the kill.
    terminal.paste("build/bin/pawl run examples/fashion_mnist.toml")  # As the quickstart ends.
    clean = job.parent / "runs/fashion_mnist"

    terminal.paste(BLOCKS["README.md#kill-a-worker:sh"])
    for policy in "rollback", "continue":
        run = terminal.checkout / "runs" / policy
        assert len(events(run, "worker_evicted")) == 1
        assert end_of(run).digest == end_of(clean).digest
    assert not events(run, "resumed")
    assert end_of(clean).digest[:16] in run.with_suffix(".html").read_text()


# Job files.


def test_the_job_page_and_its_overrides(terminal, dataset):
    folder = terminal.home
    (folder / "job.toml").write_text(BLOCKS["job.md:toml"])
    (folder / "train-images.gz").symlink_to(dataset.files["train"])
    (folder / "train-labels.gz").symlink_to(dataset.files["train_labels"])
    terminal.paste(BLOCKS["job.md#overrides:sh"], folder)

    wider, frozen = (job_of(folder / "runs" / name) for name in ("2024", "job"))
    assert (wider["optimizer"]["lr"], wider["model"]["hidden"]) == (1e-3, [512, 256])
    assert wider["optimizer"]["group"][0]["lr_multiplier"] == 2
    assert [group["frozen"] for group in frozen["optimizer"]["group"]] == [True]
    assert end_of(folder / "runs/job").step == 10


def train_with(run, name, *overrides):
    run.spawn(
        "pawl", [BIN / "pawl", "run", run.job, *settings_of(name), *overrides], cwd=run.folder
    )
    return run.finish()


def test_async_mode(new_run):
    run = new_run()
    train_with(run, "async.md:toml")
    assert job_of(run.dir)["train"]["mode"] == "async" and end_of(run.dir).step == 12


def test_twins(new_run):
    run = new_run()
    assert train_with(run, "twins.md:toml") == run.clean_digest()
    assert len(run.events("shard_joined", replica=1)) == 2


def test_early_stopping(new_run, dataset):
    run = new_run(**dataset.mlp(steps=10_000, lr=0, shards=1, workers=1, log_every_steps=100))
    train_with(run, "job.md#early-stopping:toml")
    assert run.steps_of("eval") == [500, 1000, 1500, 2000] and (run.dir / "best").is_dir()


def test_starting_from_other_weights(new_run, dataset):
    run = new_run(**dataset.mlp(lr=0))
    shapes = {"0.weight": (8, 20), "0.bias": 8, "1.weight": (6, 8), "1.bias": 6, "2.bias": 10}
    start = {f"layers.{name}": np.ones(shape) for name, shape in shapes.items()}
    write_safetensors(run.folder / "start.safetensors", start)
    train_with(run, "checkpoints.md#starting-from-other-weights:toml")
    taken = {name for name, values in run.weights().items() if (values == 1).all()}
    assert taken == start.keys() - {"layers.2.bias"}


def write_clicks(file, header="clicked,I1,I2,user", rows=40):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(header + "".join(f"\n{i % 2},{i},{i % 3},u{i}" for i in range(rows)))
    os.utime(file, (1e9, 1e9))  # A run that follows files leaves a fresh one for later.


CLICKS = dict(model="linear", format="csv", train="days", label="clicked", epochs=1)


def test_the_tabular_job(terminal):
    folder = terminal.checkout / "examples/clicks"
    (folder / "job.toml").write_text(BLOCKS["tabular.md:toml"])
    terminal.paste("python make_data.py 1 && pawl run job.toml optimizer.kind=adam", folder)
    assert events(folder / "runs/job", "eval")[-1].auc > 0.6


def test_patterns_of_columns_and_a_table_on_disk(new_run):
    run = new_run(**CLICKS)
    write_clicks(run.folder / "days/1.csv")
    digest = train_with(run, "data-files.md#columns:toml")
    weights = run.weights()
    assert (len(weights["numeric.mean"]), len(weights["linear.ids.keys"])) == (2, 40)

    cold = new_run(**CLICKS | {"train": run.folder / "days"})
    elsewhere = f"cluster.scratch_dir={cold.folder / 'scratch'}"
    memory = settings_of("tables.md#tables-larger-than-memory:toml")
    assert train_with(cold, "data-files.md#columns:toml", *memory, elsewhere) == digest
    assert job_of(cold.dir)["cluster"]["table_memory"]


def test_a_run_that_waits_for_files_and_a_new_run_from_it(new_run):
    job = CLICKS | {"categorical": ["user"], "epochs": None, "follow": True}
    old = new_run(**job)
    write_clicks(old.folder / "days/1.csv")
    waiting = settings_of("daily.md#the-example:toml")
    pawl = old.spawn("pawl", [BIN / "pawl", "run", old.job, *waiting])
    old.wait_for("step", step=3)
    write_clicks(old.folder / "days/2.csv", rows=48)
    old.wait_for("step", step=6)
    pawl.terminate()

    new = new_run(**job | {"train": old.folder / "days", "lr": 0})
    (new.folder / "runs").mkdir()
    (new.folder / "runs/june").symlink_to(old.dir)
    train_with(new, "daily.md#a-new-run-from-an-old-one:toml")
    assert end_of(new.dir).step == 0  # It knows both files.
    np.testing.assert_equal(dict(new.weights()), dict(old.weights()))


# Commands.


def test_a_store_takes_a_copied_run_and_a_job_of_its_own(terminal, new_run, s3):
    run = new_run(dir="runs/a", steps=4)
    terminal.environment |= aws_variables(s3.endpoint)
    terminal.paste("pawl run job.toml", run.folder)
    run.job.write_text(jobs.job_text(run.settings | {"dir": None, "steps": 8}))
    terminal.paste(BLOCKS["stores.md#copying-a-run-to-a-store:sh"], run.folder)
    assert events(run.folder / "runs/job", "resumed")[0].step == 4

    with listener() as free:
        address = f"cluster.coordinator=127.0.0.1:{port_of(free)}"
    terminal.paste(BLOCKS["security.md#who-can-connect:sh"], run.folder)
    assert (run.folder / "secret").stat().st_mode & 0o777 == 0o600
    settings = *settings_of("stores.md:toml"), *settings_of("hosts.md:toml")
    terminal.override(*settings, address, "train.steps=12", "run.dir=run")
    terminal.paste("pawl run job.toml", run.folder)
    assert run.steps_of("resumed") == [8]
    assert end_of(run.dir).digest == run.clean_digest(steps=12, dir="run")


def test_the_parts_of_a_run_on_several_hosts(terminal, new_run, sandbox):
    run = new_run()
    terminal.paste(BLOCKS["security.md#who-can-connect:sh"], run.folder)
    settings = settings_of("hosts.md:toml")
    terminal.override(*(setting.replace("first-host", "10.0.0.1") for setting in settings))
    parts = [terminal.start(line, run.folder) for line in BLOCKS["hosts.md:sh"].splitlines()]
    assert [part.wait() for part in parts] == [0, 0, 0], [part.last_lines for part in parts]
    assert run.finish() == run.clean_digest()
    assert not (run.dir / "secret").exists()


def test_starting_the_processes_by_hand(terminal, dataset):
    job = terminal.checkout / "examples/fashion_mnist.toml"
    job.write_text(jobs.job_text(dataset.mlp(shards=2, min_workers=2, steps=5)))
    terminal.paste(BLOCKS["running.md#starting-the-processes-by-hand:sh"] + "wait")
    run = job.parent / "runs/fashion_mnist"
    assert (end_of(run).step, len(events(run, "worker_joined"))) == (5, 2)


def test_chaos(terminal, dataset):
    job = dataset.mlp(steps=30, batch_size=8, heartbeat_timeout="1s", stall_timeout="5s")
    (terminal.checkout / "job.toml").write_text(jobs.job_text(job))
    command = BLOCKS["failures.md#try-it-on-your-job:sh"]
    output = terminal.paste(replaced(command, "--interval 0.5", f"--interval 0.03 --bin {BIN}"))
    assert "all with the clean digest" in output


def test_the_simulator(terminal):
    command = replaced(BLOCKS["testing.md#the-simulator:sh"], "--seeds 2000", "--seeds 2")
    assert "1234" in terminal.paste(command)


def test_watching_a_run(terminal, dataset):
    job = terminal.checkout / "examples/fashion_mnist.toml"
    job.write_text(jobs.job_text(dataset.mlp(dir="../runs/a", steps=400, batch_size=8)))
    terminal.paste(BLOCKS["watching.md#pawl-report:sh2"])
    run = terminal.checkout / "runs/a"
    assert [event.step for event in events(run, "eval")] == [200, 400]

    assert "finished" in terminal.paste(BLOCKS["watching.md#pawl-status:sh"])
    terminal.paste(BLOCKS["watching.md#pawl-report:sh"])
    assert end_of(run).digest[:16] in (terminal.checkout / "report.html").read_text()

    board = terminal.start(BLOCKS["watching.md#tensorboard:sh"])
    url = wait_until(lambda: re.search(r"at (http://localhost:\d+/)", board.output), "its URL")[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def tags():
        with direct.open(f"{url}data/plugin/scalars/tags", timeout=PATIENCE_S) as answer:
            return json.load(answer).get("a/tensorboard", {})

    wait_until(lambda: {"train/loss", "eval/accuracy"} <= tags().keys(), "the curves")
    processes.kill_descendants()


def test_prometheus(new_run, sandbox):
    run = new_run()
    gate = run.hold(5)
    settings = settings_of("watching.md#prometheus:toml")
    run.spawn("pawl", [*sandbox.enter, BIN / "pawl", "run", run.job, *settings])
    gate.wait()
    scrape = r"exec 3<>/dev/tcp/10.0.0.1/9464; echo -e 'GET /metrics HTTP/1.0\r\n\r' >&3; cat <&3"
    wait_until(lambda: "\npawl_step 5\n" in sandbox.call("bash", "-c", scrape), "step 5")
    gate.release()
    run.finish()


TABLE_WORKER = """
#include <pawl/client.h>
#include <vector>

std::vector<float> Gradients(const std::vector<float>& rows) { return rows; }

pawl::Status Train() {
  pawl::ModelDeclaration model = {.samples = 10};
  DECLARATION
  const auto joined = pawl::Client::Join({}, model);
  if (!joined.ok()) return joined.status();
  pawl::Client& client = **joined;
  for (;;) {
    const auto next = client.Next();
    if (!next.ok() || *next == nullptr) return next.status();
    const auto& ids = (*next)->indices;
    TASK
    if (pawl::Status pushed = client.Push(0); !pushed.ok()) return pushed;
  }
}

int main() { return Train().ok() ? 0 : 1; }
"""


@pytest.mark.skipif(SANITIZED, reason="what is installed is linked without a sanitizer")
def test_the_cpp_page(terminal):
    project = terminal.checkout / "examples/cpp"
    example = (project / "curve_fit.cc").read_text()
    assert " ".join(BLOCKS["cpp.md#the-example:cpp"].split()) in " ".join(example.split())
    declaration, task = BLOCKS["cpp.md#sparse-tables:cpp"].split("\n\n")
    source = TABLE_WORKER.replace("DECLARATION", declaration).replace("TASK", task)
    (project / "my_worker.cc").write_text(source)
    with (project / "CMakeLists.txt").open("a") as lists:
        lists.write("add_executable(my_worker my_worker.cc)\n" + BLOCKS["cpp.md:cmake"])

    terminal.paste(f"cmake --install {BIN.parent} --prefix ~/.local")
    assert "y = 1.000 -2.000x +3.000x^2" in terminal.paste(BLOCKS["cpp.md#the-example:sh"])

    (project / "table.toml").write_text('cluster.worker_command = ["build/my_worker"]')
    terminal.paste("pawl run table.toml && pawl ckpt export runs/table --out rows", project)
    assert read_safetensors(project / "rows")["items.values"].shape == (10, 16)
