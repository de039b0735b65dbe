"""Whoever reads a run's output has no say in whether it goes on."""

import contextlib
import os
import signal

from harness.processes import BIN, kill, send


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
