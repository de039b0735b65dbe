"""The shard of a run that has only this process as its worker."""

import atexit
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from pawl import _native, _programs
from pawl._checkpoint import StrPath
from pawl._errors import Error, InputError
from pawl._job import Job, as_overrides, is_supervised

_TIMEOUTS = [
    "heartbeat_timeout",
    "stall_warning",
    "stall_timeout",
    "startup_timeout",
    "give_up_after",
]
# cluster.workers stays, since it is the default of train.slices, which the result depends on.
_OVERRIDES = [
    "cluster.shards=1",
    "cluster.min_workers=1",
    *(f"faults.{timeout}=10000000" for timeout in _TIMEOUTS),
]
# For the shard's own word of how the run ended to arrive.
_LAST_WORDS_SECONDS = 1.0
_STOP_SECONDS = 600.0
_POLL_SECONDS = 0.005


def _scratch_job() -> Path:
    """An empty job, whose run lasts as long as the interpreter."""
    folder, owner = Path(tempfile.mkdtemp(prefix="pawl-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child inherits this function.
            shutil.rmtree(folder, ignore_errors=True)

    (folder / "local.toml").touch()
    return folder / "local.toml"


class _Server:
    """A ps_server whose lines go to sys.stderr, which in a notebook is the cell."""

    def __init__(self, arguments: Sequence[StrPath]) -> None:
        self._owner = os.getpid()
        self._last_line = ""
        self._died: float | None = None
        self._process: Future[subprocess.Popen[str]] = Future()
        self._keeper = threading.Thread(target=self._keep, args=[arguments], daemon=True)
        self._keeper.start()

    def wait_until_it_holds(self, folder: Path) -> None:
        """Or until it has ended. A worker that came sooner could join another run there."""
        holder = f"pid {self._process.result().pid} on {socket.gethostname()}\n"
        while self._keeper.is_alive():
            with contextlib.suppress(OSError):
                if (folder / "coordinator.lock").read_bytes().startswith(os.fsencode(holder)):
                    return
            self._keeper.join(_POLL_SECONDS)
        if self._died is not None:
            raise self._failure()

    def watch(self) -> None:
        if self._died is not None and time.monotonic() - self._died > _LAST_WORDS_SECONDS:
            raise self._failure()

    def close(self) -> None:
        if os.getpid() != self._owner or self._process.exception():
            return
        process = self._process.result()
        process.terminate()
        # The garbage collector may call this in any thread.
        if threading.current_thread() is not self._keeper:
            try:
                self._keeper.join(_STOP_SECONDS)
            finally:
                process.kill()

    def _failure(self) -> Error:
        status = self._process.result().returncode
        kind = InputError if status == 2 else Error
        how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        return kind(f"the run's shard {how}; its last line was: {self._last_line}")

    def _keep(self, arguments: Sequence[StrPath]) -> None:
        """The shard ends with this thread, and so with the process however that ends."""
        try:
            process = subprocess.Popen(
                [_programs.FOLDER / "ps_server", "--end_with_parent", *arguments],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the script, or for its debugger.
            )
        except (OSError, ValueError) as error:
            self._process.set_exception(Error(f"cannot start the run's shard: {error}"))
            return
        self._process.set_result(process)
        with process:
            for line in process.stderr or ():
                self._last_line = line.strip()
                with contextlib.suppress(OSError, ValueError):  # The script may have closed it.
                    print(line, end="", file=sys.stderr)
        if process.returncode != 0:
            self._died = time.monotonic()


class LocalShard:
    """It has no deadlines, so that a debugger may hold the worker. In their place, the worker
    watches that it lives. It ends at the latest with this object, or with the interpreter.

    Attributes:
        job: The job file, and `overrides` the settings, that the worker must join with.
    """

    def __init__(
        self, job: StrPath | None, overrides: Sequence[str], settings: Mapping[str, Any]
    ) -> None:
        if is_supervised():
            raise InputError(
                "local=True starts a run of its own, and `pawl run` started this script as a "
                "worker of another; leave out one of the two"
            )
        self.job = _scratch_job() if job is None else job
        given = Job(self.job, overrides)
        unset = {key: value for key, value in settings.items() if not given.sets(key)}
        self.overrides = [*as_overrides(unset), *overrides, *_OVERRIDES]
        whole = Job(self.job, self.overrides)
        if whole["cluster.coordinator"]:
            raise InputError("local=True runs on this host alone, so remove cluster.coordinator")
        self._server = _Server(["--job", self.job, "--shard=0", *self.overrides])
        self._close = weakref.finalize(self, self._server.close)
        atexit.register(self._close)  # So that it comes before the removal of a scratch folder.
        try:
            self._server.wait_until_it_holds(Path(whole["run.dir"]))
        except BaseException:
            self.close()
            raise

    def serve(self, client: _native.Client) -> None:
        """At the interpreter's exit this worker leaves first, since a shard that stops waits for
        the weights of one that is still there."""
        worker = weakref.ref(client)

        @atexit.register
        def leave() -> None:
            if (alive := worker()) is not None:
                with contextlib.suppress(Error):
                    alive.depart(None)

    def watch(self) -> None:
        """Raises if the shard has failed."""
        self._server.watch()

    def close(self) -> None:
        """A run that has not ended is stopped, and saves what it can."""
        self._close()
