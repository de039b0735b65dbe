"""tools/chaos.py and tools/bench_faults.py, on a tiny job."""

import os
import random
import re
import shlex
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from driver.s3_server import WEED

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("PAWL_BUILD", ROOT / "build")).resolve() / "bin"
PATIENCE_SECONDS = 300
JOB = """
[cluster]
shards = 2
[data]
train = "samples"
train_labels = "labels"
[model]
kind = "mlp"
hidden = [8]
[train]
steps = 30
batch_size = 8
[checkpoint]
interval = "200ms"
[faults]
heartbeat_timeout = "1s"
stall_timeout = "5s"
"""


class Tools:
    def __init__(self, folder):
        self.folder = folder
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.job = folder / "job.toml"
        self.job.write_text(JOB)
        values = random.Random(0).randbytes(64 * 4)
        (folder / "samples").write_bytes(struct.pack(">III", 0x802, 64, 4) + values)
        (folder / "labels").write_bytes(struct.pack(">II", 0x801, 64) + bytes([0, 1] * 32))

    def start(self, tool, *words):
        return subprocess.Popen(
            [sys.executable, ROOT / "tools" / tool, "--bin", BIN, *words],
            env={**os.environ, "TMPDIR": str(self.scratch)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, tool, *words, status=0):
        process = self.start(tool, *words)
        try:
            output = process.communicate(timeout=PATIENCE_SECONDS)[0]
        finally:
            process.kill()
        assert process.returncode == status, output
        assert self.processes() == []
        return output

    def chaos(self, *words, status=0):
        return self.run("chaos.py", self.job, "--seed=1", "--interval=0.03", *words, status=status)

    def bench(self, *words):
        data = {"train": "samples", "train_labels": "labels"}
        data |= {"eval": "samples", "eval_labels": "labels"}
        overrides = [f"data.{key}={self.folder / name}" for key, name in data.items()]
        output = self.run(
            "bench_faults.py", *overrides, "model.hidden=[8]", "train.batch_size=8", *words
        )
        return {row: float(median) for row, median in re.findall(r"(.+?: .+?)  +([\d.]+)", output)}

    def processes(self):
        """Those that inherited the tool's environment."""
        found = []
        for path in Path("/proc").glob("[0-9]*"):
            try:
                if f"TMPDIR={self.scratch}\0".encode() in (path / "environ").read_bytes():
                    found.append((path / "cmdline").read_bytes())
            except OSError:
                continue
        return found


@pytest.fixture
def tools(tmp_path):
    return Tools(tmp_path)


def fault_table(output):
    rows = re.findall(r"^(\w+) +(\d+) +(\d+) +(\d+)$", output, re.MULTILINE)
    return {
        (target, kind): int(count)
        for target, *counts in rows
        for kind, count in zip(("kill", "freeze", "pause"), counts, strict=True)
        if count != "0"
    }


def test_mixed_faults_leave_the_digest_and_no_trace(tools):
    output = tools.chaos("--faults=6", "--longest_pause=0.5")
    assert sum(fault_table(output).values()) >= 6
    assert "all with the clean digest" in output
    assert float(re.search(r"goodput: ([\d.]+)%", output)[1]) > 0
    assert not (tools.folder / "runs").exists()
    assert list(tools.scratch.iterdir()) == []


def test_with_failover_a_repeated_step_fails_and_twins_repeat_none(tools):
    words = ["--failover", "--faults=8", "train.steps=3000", "checkpoint.interval=1h"]
    output = tools.chaos(*words, "cluster.replicas=2")
    assert "repeated steps: 0" in output
    assert {target for target, _ in fault_table(output)} == {"shard", "shard0"}
    assert "went back to a checkpoint" in tools.chaos(*words, "--faults=1", status=1)


def test_a_killed_job_is_run_again_and_a_job_with_its_own_secret_gets_another(tools):
    output = tools.chaos("--targets=job", "--kinds=kill", "cluster.secret_file=/does/not/exist")
    assert list(fault_table(output)) == [("job", "kill")]


def test_a_run_that_fails_is_kept_with_a_command_that_replays_it(tools):
    output = tools.chaos(
        "--targets=shard", "--kinds=kill", "faults.max_restarts=0", "train.steps=300", status=1
    )
    seed = re.search(r"run seed-(\d+) exited with status 1", output)[1]
    (log,) = tools.scratch.glob(f"*/seed-{seed}/output.log")
    assert "kill shard, pid" in log.read_text()
    assert "shard 1 is not restarted" in log.read_text()

    replay = shlex.split(re.search(r"same times:\n(.*)", output)[1])
    assert f"--seed={seed}" in replay
    assert "exited with status 1" in tools.run("chaos.py", *replay[1:], status=1)


def test_another_digest_fails(tools):
    # A pawl that trains differently in the faulty runs.
    pawl = tools.folder / "pawl"
    pawl.write_text(
        '#!/bin/sh\ncase "$1 $*" in run*/seed-*) set -- "$@" optimizer.lr=0.5;; esac\n'
        f'exec {BIN / "pawl"} "$@"\n'
    )
    pawl.chmod(0o755)
    output = tools.chaos(f"--bin={tools.folder}", "--interval=1000", status=1)
    assert re.search(r"ended with digest \w{32}, and the clean run with \w{32}", output)


def test_a_hang_fails_and_its_processes_are_ended(tools):
    output = tools.chaos(
        'cluster.worker_command=["sh", "-c", "sleep 1000; true"]', "--hang_after=1", status=1
    )
    assert "run clean hangs" in output


def test_runs_that_no_fault_hits_prove_nothing(tools):
    output = tools.chaos("--targets=shard", "cluster.shards=1", "train.steps=2", status=1)
    assert "ended before any fault" in output


def test_a_signal_ends_every_process(tools):
    process = tools.start("chaos.py", tools.job, "train.steps=1e9")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not any(
        '"step"' in log.read_text() for log in tools.scratch.glob("*/*/run/events.jsonl")
    ):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    assert len(tools.processes()) >= 4
    process.terminate()
    process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == 128 + signal.SIGTERM
    assert tools.processes() == []
    assert list(tools.scratch.iterdir()) == []


def test_the_benchmark_measures_recovery(tools):
    rows = tools.bench("--sections=killed,shards,soak", "--trials=1", "--trial_steps=5000",
                       "--soak_seconds=0.5", "--busy=0")  # fmt: skip
    assert rows["killed worker: longest pause, s"] > 0
    assert rows["killed shard 0: until the next step, s"] > 0
    assert rows["killed shard 1: until the next step, s"] > 0
    assert rows["soak: steps"] > 0
    assert rows["soak: evictions"] == 0


def test_the_jobs_own_store_is_left_alone(tools):
    tools.chaos(f"checkpoint.store={tools.folder}/mine", "--faults=2")
    assert not (tools.folder / "mine").exists()


@pytest.mark.skipif(not WEED.exists(), reason="there is no SeaweedFS")
def test_a_store_is_paused_between_kills(tools):
    output = tools.chaos("--targets=store,shard0", "--kinds=pause,kill", "--faults=8")
    assert re.search(r"^store +0 +0 +[1-9]", output, re.MULTILINE)
