"""A `pawl run` in a scratch folder, followed through its events, for tools that inject faults."""

import argparse
import contextlib
import itertools
import json
import math
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driver import process_tree
from driver.process_tree import Process

ROOT = Path(__file__).resolve().parents[2]
POLL_SECONDS = 0.01
DYING_SECONDS = 5


Seat = tuple[int, int]  # A shard's index, and which of its replicas.


class Failure(Exception):
    """Pawl broke a promise, or the experiment could not be made."""


@dataclass(frozen=True)
class Setup:
    pawl: Path
    job: Path
    overrides: Sequence[str]
    scratch: Path
    hang_seconds: float
    stores: str | None = None  # A URL, under which each run gets a store.


class Run:
    """Its times are Unix seconds, as in the events. Leaving `with` ends all its processes."""

    def __init__(
        self, setup: Setup, name: str, overrides: Sequence[str] = (), replay_seconds: float = 0
    ) -> None:
        """`replay_seconds` bounds the time that repeating lost steps may take."""
        self.name = name
        self.folder = setup.scratch / name
        self.events: list[dict[str, Any]] = []  # All but the steps.
        self.step_times: list[float] = []
        self.highest_step = 0
        self.repeated_steps = 0
        self.progress_time = 0.0  # Of the newest step beyond the highest before it.
        self.seconds = 0.0  # From the first start to the end.
        self._setup = setup
        self._replay_seconds = replay_seconds
        self._log = self.folder / "output.log"
        self._run_dir = self.folder / "run"
        self._home = str(self._run_dir)  # Of its checkpoints.
        self._events_read = 0
        self._command = [str(setup.pawl), "run", str(setup.job), *setup.overrides, *overrides]
        self._command += ["run.log_every_steps=1", f"run.dir={self._run_dir}"]

    def __enter__(self) -> "Run":
        self.folder.mkdir()
        # With the job's own secret, these workers could join the job's own run.
        job_text = self._setup.job.read_bytes().replace(b"\0", b"")
        if b"secret_file" in job_text or any("secret_file" in word for word in self._command):
            secret = self.folder / "secret"
            secret.touch(0o600)
            secret.write_text(secrets.token_hex(32))
            self._command.append(f"cluster.secret_file={secret}")
        # With the job's own store, this run would take it over.
        if self._setup.stores or re.search(
            rb"\bstore\b", job_text + os.fsencode(" ".join(self._setup.overrides))
        ):
            self._home = f"{self._setup.stores or self._setup.scratch}/{self.name}/store"
            self._command.append(f"checkpoint.store={self._home}")
        self._began = self._last_step = self._last_progress = time.monotonic()
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        if tree := self.processes():
            process_tree.send(tree.family(), signal.SIGKILL)
            process_tree.wait(tree.family(), DYING_SECONDS)
        self._supervisor.wait()

    def _start(self) -> None:
        with self._log.open("ab") as log:
            self._supervisor = process_tree.start(self._command, log)

    def note(self, line: str) -> None:
        """Adds a line to the run's output."""
        with self._log.open("a") as log:
            print(f"==== {time.time():.3f} {line}", file=log)

    def processes(self) -> Process | None:
        """The supervisor, with its descendants."""
        return process_tree.snapshot(self._supervisor)

    def restart(self, supervisor: Process) -> None:
        """Kills the supervisor, which takes the job with it, and runs the same command again."""
        supervisor.send(signal.SIGKILL)
        self._supervisor.wait()
        process_tree.wait(supervisor.family(), DYING_SECONDS)
        # Those that left their process group are out of the supervisor's reach.
        process_tree.send(supervisor.family(), signal.SIGKILL)
        self._start()

    def stop(self) -> None:
        self._supervisor.terminate()

    def poll(self) -> bool:
        """Waits a moment, reads new events, and says whether the run goes on. Fails if it hangs."""
        time.sleep(POLL_SECONDS)
        running = self._supervisor.poll() is None
        self._read_events()
        now = time.monotonic()
        limit = self._setup.hang_seconds
        if not running:
            self.seconds = self.seconds or now - self._began
        elif now - self._last_step > limit:
            raise self.failure(f"hangs: no step for {limit:g} s")
        elif now - self._last_progress > limit + self._replay_seconds:
            raise self.failure(f"hangs: it does not get beyond step {self.highest_step}")
        return running

    def wait_until(self, condition: Callable[[], object]) -> bool:
        """False if the run ends first."""
        while self.poll():
            if condition():
                return True
        return False

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        return self.wait_until(lambda: time.monotonic() >= deadline)

    def _read_events(self) -> None:
        try:
            with (self._run_dir / "events.jsonl").open("rb") as file:
                file.seek(self._events_read)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except FileNotFoundError:
            return
        self._events_read += len(whole_lines) + len(newline)
        for line in whole_lines.splitlines():
            # A kill can cut a line short.
            with contextlib.suppress(json.JSONDecodeError):
                self._take(json.loads(line))

    def _take(self, event: dict[str, Any]) -> None:
        if event["event"] != "step":
            self.events.append(event)
            return
        self.step_times.append(event["time"])
        self._last_step = time.monotonic()
        if event["step"] > self.highest_step:
            self.highest_step = event["step"]
            self.progress_time = event["time"]
            self._last_progress = self._last_step
        else:
            self.repeated_steps += 1

    def joined_shards(self) -> dict[Seat, int]:
        """The pid of each that has joined the latest coordinator, and is not lost."""
        pids: dict[Seat, int] = {}
        for event in self.events:
            if event["event"] == "run_started":
                pids.clear()
            elif event["event"] == "shard_joined":
                pids[event["shard"], event["replica"]] = event["pid"]
            elif event["event"] == "shard_lost":
                pids.pop((event["shard"], event["replica"]), None)
        return pids

    def times_of(self, kind: str, after: float = 0) -> list[float]:
        return [e["time"] for e in self.events if e["event"] == kind and e["time"] > after]

    def longest_pause(self, start: float = 0, end: float = math.inf) -> float:
        """The longest time between two steps, of those that overlap the period."""
        gaps = itertools.pairwise(self.step_times)
        return max((b - a for a, b in gaps if b > start and a < end), default=0.0)

    def finish(self, digest: str | None = None, status: int = 0) -> str:
        """Waits for that exit status. Returns the final digest, which must be the one given."""
        self.wait_until(lambda: False)
        if self._supervisor.returncode != status:
            raise self.failure(f"exited with status {self._supervisor.returncode}")
        # A kill can come between the last save and its event, so this asks the checkpoint.
        command = [str(self._setup.pawl), "ckpt", "list", self._home, "--json"]
        listing = subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)
        checkpoints = json.loads(listing.stdout) if listing.returncode == 0 else []
        if not checkpoints:
            raise self.failure(f"has no readable checkpoint. {listing.stderr}".strip())
        found = str(checkpoints[-1]["digest"])
        if digest not in (None, found):
            raise self.failure(f"ended with digest {found}, and the clean run with {digest}")
        return found

    def failure(self, what: str) -> Failure:
        lines = self._log.read_text(errors="replace").splitlines()
        tail = "".join(f"\n  {line}" for line in lines[-8:])
        return Failure(f"run {self.name} {what}\n{self._log} ends with:{tail}")


def members(supervisor: Process) -> tuple[dict[Seat, Process], list[Process]]:
    """The shards, and the workers, whether or not they have joined yet."""
    shards, workers = {}, []
    for child in supervisor.children:
        words = child.arguments
        if words[0].endswith(b"/ps_server") and b"--shard" in words:
            shards[int(words[words.index(b"--shard") + 1]), words.count(b"--replica=1")] = child
        # A fork of the supervisor has its arguments, and a process that is dying has none.
        elif words[0] and words != supervisor.arguments:
            workers.append(child)
    return shards, workers


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def list_of(choices: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        words = text.split(",")
        if unknown := [word for word in words if word not in choices]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(choices)}")
        return words

    return parse


def parse_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds what every tool takes. The parser must have `job`."""
    parser.add_argument("overrides", nargs="*", default=[], metavar="section.key=value")
    parser.add_argument(
        "--bin",
        type=Path,
        default=ROOT / "build/bin",
        metavar="FOLDER",
        help="where pawl, ps_server and worker are (default: build/bin)",
    )
    parser.add_argument(
        "--hang_after",
        type=positive,
        default=180.0,
        metavar="SECONDS",
        help="a run hangs if it takes this long to make a step, or to exit (default: %(default)g)",
    )
    arguments = parser.parse_intermixed_args()
    for path in (arguments.job, arguments.bin / "pawl"):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    return arguments


@contextlib.contextmanager
def experiment(arguments: argparse.Namespace, defaults: Sequence[str] = ()) -> Iterator[Setup]:
    """Gives a scratch folder, which only a failure keeps. A failure or a signal ends the tool."""
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def leave(number: int, _: object) -> None:
        for other in stop_signals:
            signal.signal(other, signal.SIG_IGN)
        sys.exit(128 + number)

    for number in stop_signals:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)
    scratch = Path(tempfile.mkdtemp(prefix="pawl-faults-")).resolve()
    overrides = [*defaults, *arguments.overrides]
    keep = False
    try:
        yield Setup(
            arguments.bin.resolve() / "pawl",
            arguments.job,
            overrides,
            scratch,
            arguments.hang_after,
        )
    except Failure as failure:
        keep = True
        sys.exit(f"error: {failure}\nThe run folders and logs are kept in {scratch}")
    finally:
        if not keep:
            shutil.rmtree(scratch, ignore_errors=True)
