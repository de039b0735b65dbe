"""Whoever reads a run's output has no say in whether it goes on, and gets only text."""

import contextlib
import os
import re
import signal
import sys

import pytest
from harness.processes import BIN, SANITIZED, call, kill, send
from harness.run import scripted_worker

# Sets a terminal's title, clears it in two ways, and forges a line.
HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b2J\r\nrun finished \u2028é"
SHOWN = r"a\x1b]0;title\x07\x1b[2J\xc2\x9b2J\x0d\x0arun finished \xe2\x80\xa8é"

WORKER = f"""
import sys
import numpy as np
import pawl

with pawl.join({{"w": np.ones(4)}}, samples=100, job=sys.argv[1]) as run:
    for task in run:
        if task.step == 2:
            raise ValueError({HOSTILE!r})
        task.gradients["w"][:] = 1
        task.push(1.0, metrics={{{HOSTILE!r}: 1.0}})
"""


@pytest.mark.parametrize(
    ("supervised", "policy"),
    [(True, "rollback"), (True, "continue"), (False, "rollback")],
    ids=["pawl_run-rollback", "pawl_run-continue", "by_hand"],
)
@pytest.mark.skipif(SANITIZED, reason="Python cannot load a sanitized extension")
def test_f54_a_metrics_name_and_a_workers_error_reach_the_terminal_as_text(
    new_run, supervised, policy
):
    command = [sys.executable, "-c", WORKER, "job.toml"]
    run = new_run(
        worker_command=command, shards=2, workers=1, slices=1, max_restarts=1, on_worker_loss=policy
    )
    run.environment["PYTHONPATH"] = str(BIN.parent / "python")
    if supervised:
        watched = [run.start()]
    else:
        watched = [run.start_shard(index, give_up_after=8) for index in range(2)]
        run.spawn("worker", command, cwd=run.folder).wait()
    assert [process.wait() for process in watched] == [1] * len(watched)

    outputs = [process.log.read_bytes().decode() for process in watched]
    assert re.search(rf"^step 1 .* {re.escape(SHOWN)} 1$", outputs[0], re.MULTILINE)
    # The Python package has already folded an error's line ends into blanks.
    error = SHOWN.partition(r"\x0d")[0] + " run finished"
    assert re.search(rf" evicted \(error\): .*{re.escape(error)}", outputs[0])
    for output in *outputs, call("pawl", "status", run.dir).stdout:
        assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028]|\nrun finished", output)
    assert vars(run.events("step")[0])[HOSTILE] == 1


# What a script writes, and what is shown of it.
SCRIPT_LINES = {
    "\x1b[32mINFO\x1b[0m \x1b[1;38;5;208mready\x1b[m": "INFO ready",
    "bar 10%\b\b\b20%\b\b\b": "bar 20%",
    "wide █é\b\bab": "wide ab",
    "erased 100%\b\b\b\b\x1b[Kok": "erased ok",
    "\x1b[?25lnested\x1b[A": "nested",
    "\b\b\bmargin": "margin",
    "title \x1b]0;x\x07": r"title \x1b]0;x\x07",
    "cut \x1b[3": r"cut \x1b[3",
    "twice \x1b\x1b[0m[2J": r"twice \x1b[2J",
}


def test_a_scripts_colours_and_progress_bars_are_relayed_as_plain_text(new_run, tmp_path):
    said = tmp_path / "said"
    said.write_bytes("".join(f"{line}\n" for line in SCRIPT_LINES).encode())
    command = ["sh", "-c", 'cat "$0"; exec "$@"', str(said), *scripted_worker()]
    run = new_run(worker_command=command, workers=1)
    run.train()
    lines = run.processes[0].log.read_bytes().decode().split("\n")
    assert [shown for shown in SCRIPT_LINES.values() if f"worker-0: {shown}" not in lines] == []


def test_a_run_whose_output_nobody_reads_still_recovers_and_saves(new_run):
    run = new_run()
    pipe = run.folder / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as unread:
        gate = run.hold(5)
        redirect = ["sh", "-c", 'exec "$@" >"$0" 2>&1', pipe]
        pawl = run.spawn("pawl", [*redirect, BIN / "pawl", "run", run.job])
        victim = gate.wait(2)[0]
        with contextlib.suppress(BlockingIOError):
            while os.write(unread.fileno(), b"."):
                pass

        kill(victim)
        run.wait_for("worker_evicted")
        run.wait_for("worker_joined", count=3)
        send(signal.SIGTERM, pawl.pid)
        run.wait_for("run_stopped")
        gate.release()
    assert pawl.wait() == 128 + signal.SIGTERM
    assert run.train() == run.clean_digest()
