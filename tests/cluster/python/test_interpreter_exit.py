"""A script may end while a daemon thread is still in a call."""

import sys
from pathlib import Path

CHECKPOINT = Path(__file__).parents[2] / "fixtures/format-1/saved/torch"

# Python drops the modules only after it has begun to end each thread that asks for the GIL. This
# holds it there until the thread has ended, or has gone on sleeping without one wakeup.
PROGRAM = """
import os, pawl, sys, threading, time

class Linger:
    def __del__(self, open=os.open, read=os.read, close=os.close, sleep=time.sleep):
        before, now = 0, None
        while before != now:
            sleep(0.3)
            try:
                file = open(self.path, 0)
            except FileNotFoundError:
                break
            before, now = now, read(file, 100)
            close(file)
        self.write(1, b"finalized")

def work():
    ready.set()
    while True:
        {call}

{setup}
ready = threading.Event()
sys.setswitchinterval(1000)  # So this thread goes on only once the other waits.
thread = threading.Thread(target=work, daemon=True)
thread.start()
ready.wait()
linger = sys.modules["linger"] = Linger()
linger.path, linger.write = f"/proc/self/task/{{thread.native_id}}/schedstat", os.write
del linger
sys.exit(7)
"""


def assert_keeps_its_status(run, call, setup=""):
    program = PROGRAM.format(call=call, setup=setup)
    script = run.spawn("python", [sys.executable, "-c", program])
    assert script.wait() == 7
    assert "finalized" in script.output


def test_while_it_waits_to_join(new_run):
    run = new_run()
    assert_keeps_its_status(run, f"pawl.join({{'w': [0.0]}}, samples=40, job='{run.job}')")


def test_while_it_waits_for_a_task(served):
    run = served(min_workers=2)
    setup = f"run = pawl.join({{'w': [0.0]}}, samples=40, job='{run.job}')"
    assert_keeps_its_status(run, "next(iter(run))", setup)
    run.wait_for("worker_evicted")
    run.processes[0].terminate()


def test_while_it_loads_a_checkpoint(new_run):
    # pawl.load would first let go of the GIL in Python's own look at the path.
    setup = f"saved = pawl._checkpoint.Checkpoint('{CHECKPOINT}')"
    assert_keeps_its_status(new_run(), "saved.arrays()", setup)


# Stands for a library's static destructor. If it runs, the status is 9.
DESTRUCTOR = """
import ctypes
libc = ctypes.CDLL(None)
libc.__cxa_atexit(libc._exit, ctypes.c_void_p(9), None)
"""


def test_static_destructors_run_only_if_no_thread_is_in_a_call(new_run):
    run = new_run()
    join = f"pawl.join({{'w': [0.0]}}, samples=40, job='{run.job}')"
    assert_keeps_its_status(run, join, DESTRUCTOR)
    returned = f"{DESTRUCTOR}import pawl; pawl.load('{CHECKPOINT}')"
    assert run.spawn("python", [sys.executable, "-c", returned]).wait() == 9


# As a thread does that waits in input() on a terminal.
HOLD_STDIN = """
import ctypes
libc = ctypes.CDLL(None)
def hold():
    libc.flockfile(ctypes.c_void_p.in_dll(libc, "stdin"))
    held.set()
    threading.Event().wait()
held = threading.Event()
threading.Thread(target=hold, daemon=True).start()
held.wait()
"""


def test_while_another_thread_holds_standard_input(new_run):
    run = new_run()
    assert_keeps_its_status(
        run, f"pawl.join({{'w': [0.0]}}, samples=40, job='{run.job}')", HOLD_STDIN
    )


# The client's last argument is what it calls now and then during a wait.
CALL_BACK = """
import atexit
called, client = threading.Event(), pawl._native.Client
def watch():
    called.set()
    while True:
        time.sleep(0.01)
pawl._native.Client = lambda *arguments: client(*arguments[:-1], watch)
atexit.register(called.wait)
"""


def test_while_a_wait_calls_back_into_python(new_run):
    run = new_run()
    assert_keeps_its_status(
        run, f"pawl.join({{'w': [0.0]}}, samples=40, job='{run.job}')", CALL_BACK
    )
