"""Starts processes, and signals their descendants without ever hitting a recycled pid."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

PR_SET_PDEATHSIG = 1
# conda's Python is built without the wrappers of these.
SYS_PIDFD_SEND_SIGNAL = 424
SYS_PIDFD_OPEN = 434


def _system_call(*arguments: int) -> int:
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def open_pidfd(pid: int) -> int:
    return _system_call(SYS_PIDFD_OPEN, pid, 0)


def start(command: Sequence[str], output: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
    """Starts a child that the terminal's signals do not reach, and that dies with this process."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)),
    )


@dataclass(frozen=True)
class Stat:
    state: str
    parent: int

    @staticmethod
    def read(pid: int) -> "Stat | None":
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return None
        return Stat(fields[0].decode(), int(fields[1]))


class Process:
    """A process and its descendants as they were at one moment, each held by a pidfd."""

    def __init__(self, pid: int) -> None:
        self._handle = open(open_pidfd(pid), "rb", buffering=0)  # noqa: SIM115
        self.pid = pid
        self.stat = Stat.read(pid)
        self.arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        self.children: list[Process] = []

    @property
    def stopped(self) -> bool:
        return self.stat is not None and self.stat.state == "T"

    def family(self) -> list["Process"]:
        return [self, *(process for child in self.children for process in child.family())]

    def ended(self, within_seconds: float = 0) -> bool:
        poll = select.poll()
        poll.register(self._handle, select.POLLIN)
        return bool(poll.poll(max(within_seconds, 0) * 1000))

    def send(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            _system_call(SYS_PIDFD_SEND_SIGNAL, self._handle.fileno(), number, 0, 0)


def snapshot(root: subprocess.Popen[bytes]) -> Process | None:
    """The live processes that descend from our own child, or None if that has ended."""
    if root.poll() is not None:
        return None
    candidates = defaultdict(list)
    for name in os.listdir("/proc"):
        if name.isdigit() and (stat := Stat.read(int(name))):
            candidates[stat.parent].append(int(name))

    def adopt_children(parent: Process) -> None:
        for pid in candidates.pop(parent.pid, []):
            try:
                child = Process(pid)
            except (ProcessLookupError, FileNotFoundError):
                continue
            # Both are still alive, so both pids meant these processes when /proc was read.
            is_child = child.stat is not None and child.stat.parent == parent.pid
            if is_child and not child.ended() and not parent.ended():
                parent.children.append(child)
                adopt_children(child)

    # Until it is waited for, a child of ours keeps its pid.
    tree = Process(root.pid)
    adopt_children(tree)
    return None if tree.ended() else tree


def send(processes: Iterable[Process], number: signal.Signals) -> None:
    for process in processes:
        process.send(number)


def wait(processes: Iterable[Process], seconds: float) -> None:
    """Until all have ended, or the time is up."""
    deadline = time.monotonic() + seconds
    for process in processes:
        process.ended(deadline - time.monotonic())
