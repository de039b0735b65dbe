"""Seeing what a run is doing: `pawl status`, Prometheus and TensorBoard."""

import json
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from harness.processes import call, freeze, kill, thaw, wait_until
from harness.run import scripted_worker
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util import tensor_util

HOSTILE = 'a "b" <c> \\ \x1b[31m\n'
PROMTOOL = shutil.which("promtool", path=Path(sys.prefix, "bin")) or shutil.which("promtool")


def status(run):
    done = call("pawl", "status", run.dir, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def status_when(run, condition):
    return wait_until(lambda: condition(now := status(run)) and now, "such a status")


def states(shown):
    return {member["name"]: member["state"] for member in shown["members"]}


def words(run):
    return call("pawl", "status", run.dir).stdout


def test_status_follows_a_run_that_waits_freezes_dies_and_finishes(new_run):
    run = new_run(shards=1, workers=1, slices=1, every_steps=4, heartbeat_timeout=600)
    gate = run.hold(6)
    [shard] = run.start_shards()
    run.wait_for("shard_joined")
    waiting = status_when(run, lambda shown: "workers" in (shown["waiting_for"] or ""))
    assert (waiting["state"], waiting["step"], waiting["checkpoint"]) == ("live", 0, None)

    [worker] = run.start_workers(HOSTILE)
    gate.wait()
    run.wait_for("checkpoint", step=4)
    live = status_when(
        run, lambda shown: shown["state"] == "live" and "paused" in states(shown).get(HOSTILE, "")
    )
    assert (live["step"], live["total_steps"], live["checkpoint"]["step"]) == (6, 12, 4)
    assert live["seconds_left"] == pytest.approx(6 / live["steps_per_second"])
    assert live["loss"] == run.wait_for("step", step=6).loss
    assert live["waiting_for"].startswith(HOSTILE) and states(live)["shard-0"] == "serving"
    assert live["metrics_url"] is None
    assert re.search(r"^step +6 of 12$", words(run), re.MULTILINE) and "\x1b" not in words(run)

    freeze(shard.pid)
    frozen = status(run)
    assert (frozen["state"], frozen["step"], frozen["seconds_left"]) == ("frozen", 6, None)
    assert f"frozen: shard 0 (pid {shard.pid} on" in words(run)
    thaw(shard.pid)
    status_when(run, lambda shown: shown["state"] == "live")

    shard.kill()
    dead = status(run)
    assert (dead["state"], dead["step"], dead["checkpoint"]["step"]) == ("dead", 6, 4)
    assert HOSTILE in states(dead)

    gate.release()
    run.start_shards()
    digest = run.finish()
    finished = status(run)
    assert [finished[key] for key in ("state", "step", "digest", "members")] == [
        "finished",
        12,
        digest,
        [],
    ]
    assert digest in words(run) and worker.status == 0


def test_status_names_a_stop_an_eviction_and_a_failure(new_run):
    run = new_run()
    gate = run.hold(3)
    pawl = run.start()
    victim = gate.wait(2)[0]
    kill(victim)
    [evicted] = status_when(run, lambda shown: shown["dismissed"])["dismissed"]
    assert (evicted["pid"], evicted["state"]) == (victim, "disconnected")
    pawl.terminate()
    gate.release()
    assert status(run)["state"] == "stopped"

    assert run.start(seed=1).wait() == 2
    failed = status(run)
    assert failed["state"] == "failed" and "run.seed" in failed["cause"]


def test_status_refuses_what_is_no_run(tmp_path):
    for path in tmp_path, tmp_path / "missing":
        refused = call("pawl", "status", path)
        assert refused.returncode == 2 and str(path) in refused.stderr


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_the_parts_of_a_step_show_a_worker_that_keeps_the_others_waiting(new_run, mode):
    run = new_run(mode=mode, min_workers=2, backup_tasks=False, max_staleness=0)
    gate = run.hold(5, slice=0)
    run.start()
    gate.wait()

    def has_paused_for_a_second(shown):
        return any("paused" in m["state"] and m["for_seconds"] > 1 for m in shown["members"])

    # Both are on the coordinator's clock, as the parts are.
    held = status_when(run, has_paused_for_a_second)["seconds_since_step"]
    gate.release()
    run.finish()
    step = run.wait_for("step", step=6)
    assert step.pull_ms + step.compute_ms + step.push_ms + step.barrier_ms >= 1e3 * held
    assert step.compute_ms >= 1e3 / 2, "one of the two workers held its task for that second"
    assert step.barrier_ms > 0 and step.push_ms > 0
    # Only the first weights cannot have been fetched ahead.
    assert run.wait_for("step", step=1).pull_ms > 0


def scrape(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


@pytest.fixture
def scraped(new_run):
    """A run at step 5, with an evaluation and an eviction behind it, and its metrics."""
    command = scripted_worker(eval_samples=9)
    run = new_run(
        metrics_port=0, eval_every_steps=4, worker_command=command, on_worker_loss="continue"
    )
    gate = run.hold(5)
    run.start_shards()
    _, victim = run.start_workers(HOSTILE + "\udcff", "victim")
    gate.wait(2)
    victim.kill()
    run.wait_for("worker_evicted")
    url = status_when(run, lambda shown: shown["dismissed"] and shown["metrics_url"])["metrics_url"]
    text = scrape(url)
    gate.release()
    run.finish()
    return run, url, text


def test_metrics_hold_the_runs_figures(scraped):
    run, url, text = scraped
    assert url.startswith("http://127.0.0.1:")
    pairs = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    values = {name: float(value) for name, _, value in pairs}
    assert (values["pawl_step"], values["pawl_final_step"]) == (5, 12)
    assert values['pawl_train{name="loss"}'] == pytest.approx(run.wait_for("step", step=5).loss)
    assert values['pawl_eval{name="mean_index"}'] == 4
    assert (values['pawl_members{role="shard"}'], values['pawl_members{role="worker"}']) == (2, 1)
    assert values['pawl_events_total{event="worker_evicted",reason="disconnected"}'] == 1
    assert values['pawl_events_total{event="shard_lost",reason="heartbeat"}'] == 0
    assert 'pawl_member_silence_seconds{name="a \\"b\\" <c> \\\\ \x1b[31m\\n\ufffd"}' in values


@pytest.mark.skipif(not PROMTOOL, reason="there is no promtool")
def test_promtool_accepts_the_metrics(scraped):
    checked = subprocess.run(
        [PROMTOOL, "check", "metrics"], input=scraped[2], capture_output=True, text=True
    )
    assert (checked.returncode, checked.stderr) == (0, "")


def test_a_metrics_port_that_is_taken_is_named(new_run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        pawl = new_run(metrics_port=port).start()
        assert pawl.wait() == 2
    assert f"run.metrics_port: cannot listen on 127.0.0.1:{port}" in pawl.output


def read_scalars(folder, tag):
    reader = event_accumulator.EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in reader.Scalars(tag)]


def read_as_the_server_does(folder, tag):
    reader = plugin_event_accumulator.EventAccumulator(str(folder)).Reload()
    return [
        (event.step, tensor_util.make_ndarray(event.tensor_proto).item())
        for event in reader.Tensors(tag)
    ]


def test_tensorboard_keeps_the_steps_that_a_new_coordinator_takes_over(new_run):
    run = new_run(replicas=2)
    gate = run.hold(7)
    run.start()
    run.wait_for("step", step=7)
    wait_until(lambda: len(read_scalars(run.dir / "tensorboard", "train/loss")) == 7, "the board")
    kill(run.shard_pid(0))
    gate.release()
    run.finish()

    assert run.steps_of("failed_over") == [7]
    for read in read_scalars, read_as_the_server_does:
        assert [step for step, _ in read(run.dir / "tensorboard", "train/loss")] == [*range(1, 13)]


def test_tensorboard_has_each_step_once_across_a_rollback_and_a_new_coordinator(new_run):
    command = scripted_worker(eval_samples=9)
    run = new_run(every_steps=4, eval_every_steps=5, worker_command=command, min_workers=2)
    first, second = run.hold(7), run.hold(11)
    run.start()
    run.wait_for("checkpoint", step=4)
    kill(first.wait(2)[0])
    run.wait_for("worker_evicted")
    first.release()
    run.wait_for("checkpoint", step=8)
    run.wait_for("step", step=11)
    kill(run.shard_pid(0))
    second.release()
    run.finish()

    assert run.steps_of("step").count(6) == run.steps_of("step").count(10) == 2
    losses = {event.step: pytest.approx(event.loss) for event in run.events("step")}
    for read in read_scalars, read_as_the_server_does:
        folder = run.dir / "tensorboard"
        assert read(folder, "train/loss") == sorted(losses.items())
        assert read(folder, "eval/mean_index") == [(5, 4), (10, 4), (12, 4)]
        assert len(read(folder, "train/mean_index")) == len(read(folder, "time/pull_ms")) == 12
