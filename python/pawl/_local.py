"""The shard of a run that has only this process as its worker."""

import atexit
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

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


def _scratch_job() -> Path:
    """An empty job, whose run lasts as long as the interpreter."""
    folder = Path(tempfile.mkdtemp(prefix="pawl-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    (folder / "local.toml").touch()
    return folder / "local.toml"


class LocalShard:
    """It has no deadlines, so that a debugger may hold the worker. In their place, the worker
    watches that it lives.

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
        if Job(self.job, self.overrides)["cluster.coordinator"]:
            raise InputError("local=True runs on this host alone, so remove cluster.coordinator")
        self._last_line = ""
        self._died: float | None = None
        started: Future[subprocess.Popen[str]] = Future()
        self._keeper = threading.Thread(target=self._keep, args=[started], daemon=True)
        self._keeper.start()
        self._process = started.result()

    def watch(self) -> None:
        """Raises if the shard has failed."""
        if self._died is not None and time.monotonic() - self._died > _LAST_WORDS_SECONDS:
            status = self._process.returncode
            kind = InputError if status == 2 else Error
            how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
            raise kind(f"the run's shard {how}; its last line was: {self._last_line}")

    def close(self) -> None:
        """A run that has not ended is stopped, and saves what it can."""
        self._process.terminate()
        self._keeper.join(_STOP_SECONDS)
        self._process.kill()

    def _keep(self, started: "Future[subprocess.Popen[str]]") -> None:
        """The shard ends with this thread, and so with the process however that ends."""
        program = Path(__file__).parent / "bin" / "ps_server"
        try:
            process = subprocess.Popen(
                [program, "--job", self.job, "--shard=0", "--end_with_parent", *self.overrides],
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the script, or for its debugger.
            )
        except OSError as error:
            started.set_exception(Error(f"cannot start the run's shard: {error}"))
            return
        started.set_result(process)
        with process:
            for line in process.stderr or ():
                self._last_line = line.strip()
                print(line, end="", file=sys.stderr)
        if process.returncode != 0:
            self._died = time.monotonic()
