"""Bounded waits, and the processes that a test has started."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import time
from pathlib import Path

BIN = Path(os.environ.get("PAWL_BUILD", "build")).resolve() / "bin"
_CACHE = BIN.parent / "CMakeCache.txt"
SANITIZED = bool(re.search(r"PAWL_SANITIZE:\w+=\w", _CACHE.read_text() if _CACHE.exists() else ""))

# Only a failing test waits this long. It is below the default stall_timeout, so that a run cannot
# pass by waiting that out.
PATIENCE_S = 45

_spared = set()


def wait_until(condition, what, patience_s=PATIENCE_S):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {patience_s} s for {what}"
        time.sleep(0.01)
    return value


def adopt_orphans():
    """Keeps every process that a test starts a descendant of this one, whoever dies."""
    set_child_subreaper = 36
    assert ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0) == 0


def _state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def is_alive(pid):
    return _state(pid) not in "XZ"


def _children(pid):
    children = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                children += Path(f"/proc/{pid}/task/{thread}/children").read_text().split()
    return map(int, children)


def descendants(root=None):
    """The living ones."""
    family = [root or os.getpid()]
    for member in family:
        family += _children(member)
    return [pid for pid in dict.fromkeys(family[1:]) if is_alive(pid) and pid not in _spared]


@contextlib.contextmanager
def spared(process):
    """It may outlive a test, and is killed when this ends."""
    _spared.add(process.pid)
    try:
        yield
    finally:
        _spared.remove(process.pid)
        if process.status is None:
            process.kill()


def send(number, *pids):
    """Signals processes that this test started, directly or not."""
    ours = descendants()
    for pid in pids:
        assert pid in ours, f"process {pid} has ended"
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill(*pids):
    send(signal.SIGKILL, *pids)
    wait_until(lambda: not any(map(is_alive, pids)), f"{pids} to die")


def freeze(*pids):
    send(signal.SIGSTOP, *pids)
    wait_until(lambda: all(_state(pid) == "T" for pid in pids), f"{pids} to stop")


def thaw(*pids):
    send(signal.SIGCONT, *pids)


def kill_descendants():
    """Returns the command lines of those that were alive, by process id."""
    killed = {}

    def sweep():
        living = descendants()
        for pid in living:
            with contextlib.suppress(OSError):
                killed.setdefault(pid, Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " "))
                os.kill(pid, signal.SIGKILL)
        return not living

    wait_until(sweep, "killed processes to die")
    return killed


def open_files(pid):
    links = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                links.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return links


def tcp_sockets(pid):
    """Yields (local address in the kernel's hex, local port, is listening) for each."""
    links = open_files(pid)
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if f"socket:[{fields[9]}]" in links:
                address, port = fields[1].split(":")
                yield address, int(port, 16), fields[3] == "0A"


class Process:
    """A program in a session of its own, with both of its outputs in one file."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("wb") as output:
            self._popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )
        self.pid = self._popen.pid
        self.awaited = False

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def last_lines(self):
        """Where a failure's root cause must be."""
        return "\n".join(self.output.splitlines()[-3:])

    @property
    def status(self):
        """None while it runs, and minus the signal that killed it."""
        return self._popen.poll()

    def wait(self, patience_s=PATIENCE_S):
        wait_until(lambda: self.status is not None, f"{self.log.stem} to exit", patience_s)
        self.awaited = True
        return self.status

    def kill(self):
        kill(self.pid)
        self.wait()

    def terminate(self):
        send(signal.SIGTERM, self.pid)
        assert self.wait() == 128 + signal.SIGTERM

    def wait_for_output(self, pattern):
        wait_until(lambda: re.search(pattern, self.output), f"{self.log.stem} to say {pattern!r}")


def call(program, *arguments, **options):
    """Runs one of Pawl's programs to its end."""
    command = [BIN / program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)


def _status_bytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(f"{field}:"))


def resident_bytes(pid):
    return _status_bytes(pid, "VmRSS")


def memory_peak_bytes(pid):
    """Of address space, so it counts what was allocated and never touched."""
    return _status_bytes(pid, "VmPeak")
