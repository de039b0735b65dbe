"""Has a Python worker misbehave as the script "worker" says.

A cue has `step`, `slice` and `times`; and `after`, the first step at which it applies.
"""

import contextlib
import fcntl
import os
import signal
import time
from pathlib import Path

CUES = Path(os.environ.get("PAWL_TEST_CUES", "."))


def append_line(name, line, limit=-1):
    with (CUES / name).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        room = limit < 0 or len(file.readlines()) < limit
        if room:
            file.write(f"{os.getpid()} {line}\n")
        return room


def cues_for(task):
    script = CUES / "worker"
    for line in script.read_text().splitlines() if script.is_file() else []:
        cue = dict(word.split("=") for word in line.split())
        wanted = all(
            int(cue.get(k, getattr(task, k))) == getattr(task, k) for k in ("step", "slice")
        )
        wanted = wanted and task.step >= int(cue.get("after", 0))
        if wanted and append_line(f"{cue['name']}.hits", "", int(cue.get("times", -1))):
            yield cue


def wait_for_order(name):
    order = CUES / f"{name}.{os.getpid()}"
    while True:
        released = (CUES / f"{name}.released").exists()
        if order.exists():
            action = order.read_text()
            order.unlink()
            return action
        if released:
            return "go"
        time.sleep(0.005)


def act(action, loss):
    if action in ("die", "freeze"):
        os.kill(os.getpid(), signal.SIGKILL if action == "die" else signal.SIGSTOP)
    elif action == "stick":
        time.sleep(1000)
    elif action == "fail":
        raise KeyError("flux capacitor")
    return loss * float("nan") if action == "nan" else loss


@contextlib.contextmanager
def obeying_cues(run, task, loss):
    """Gives the loss that the block is to push."""
    held = False
    for cue in cues_for(task):
        action = cue["do"]
        if held := action == "hold":
            with run.pause("a test holds it"):
                action = wait_for_order(cue["name"])
        loss = act(action, loss)
    yield loss
    if held:
        append_line("pushes", f"{task.step} {task.slice}")
