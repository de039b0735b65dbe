"""The processes of one measurement. Waiting for them takes no CPU time from them."""

import json
import os
import select
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from driver import process_tree
from driver.watched_run import DYING_SECONDS, Failure

WATCH_SECONDS = 0.02


class Child:
    def __init__(self, command: Sequence[str], log: Path) -> None:
        self._log = log
        with log.open("ab") as output:
            self.process = process_tree.start(command, output)
        try:
            self.ended = process_tree.open_pidfd(self.process.pid)  # Readable once it has.
        except OSError as error:
            raise Failure(f"cannot watch a process: {error.strerror}") from None

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def reports(self) -> list[dict[str, Any]]:
        """The lines of JSON that it printed."""
        return [json.loads(line) for line in self.output().splitlines() if line.startswith("{")]

    def last_words(self) -> str:
        lines = self.output().splitlines()[-8:]
        return "".join(f"\n  {self._log.stem}: {line[:300]}" for line in lines)

    def close(self) -> None:
        # Until it is waited for, it keeps its pid. What `pawl run` started dies with it.
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait(DYING_SECONDS)
        os.close(self.ended)
        # LLVM's OpenMP, which PyTorch may load, leaves this unless the process exits in order.
        mark = Path(f"/dev/shm/__KMP_REGISTERED_LIB_{self.process.pid}_{os.getuid()}")
        mark.unlink(missing_ok=True)


class Group:
    """Leaving `with` ends its processes and their descendants."""

    def __init__(self, folder: Path, patience_seconds: float) -> None:
        self._folder = folder
        self._patience_seconds = patience_seconds
        self._children: dict[str, Child] = {}

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children.values():
            child.close()

    def start(
        self, name: str, *command: object, environment: Mapping[str, object] | None = None
    ) -> Child:
        settings = [f"{key}={value}" for key, value in (environment or {}).items()]
        log = self._folder / f"{name}.log"
        log.unlink(missing_ok=True)
        self._children[name] = Child(["env", *settings, *map(str, command)], log)
        return self._children[name]

    def wait(self, watch: Callable[[], None] | None = None) -> None:
        """Until all have exited with status 0. `watch` is called many times a second meanwhile."""
        deadline = time.monotonic() + self._patience_seconds
        while running := self._running():
            self._sleep(running, deadline, WATCH_SECONDS if watch else None)
            if watch:
                watch()

    def read_line(self, descriptor: int) -> bytes:
        """From a pipe that one of them writes to."""
        deadline = time.monotonic() + self._patience_seconds
        line = b""
        while not line.endswith(b"\n"):
            if descriptor in self._sleep([descriptor, *self._running()], deadline):
                line += os.read(descriptor, 1 << 16)
        return line

    def _running(self) -> list[int]:
        for name, child in self._children.items():
            if status := child.process.poll():
                raise self._failure(f"{name} exited with status {status}")
        return [c.ended for c in self._children.values() if c.process.returncode is None]

    def _sleep(self, until: list[int], deadline: float, most: float | None = None) -> list[int]:
        left = deadline - time.monotonic()
        if left <= 0:
            raise self._failure(f"a measurement did not end in {self._patience_seconds:g} s")
        return select.select(until, [], [], min(left, most or left))[0]

    def _failure(self, what: str) -> Failure:
        return Failure(what + "".join(child.last_words() for child in self._children.values()))
