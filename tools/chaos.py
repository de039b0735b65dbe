#!/usr/bin/env python3
"""Runs a job without faults, then with them, and checks that the digest is the same.

Every run has a scratch folder under TMPDIR, so the job's own run folder and store are not
touched. Only processes that this tool has started, and their descendants, are signalled.

targets: worker   a worker, with the processes that it started
         shard    a shard or a twin other than shard 0
         shard0   shard 0, which holds the coordinator
         job      `pawl run` and all under it; after a kill, the same command is run again
         store    only on request: an S3 server on loopback that holds the checkpoints, and can only
                  be paused; the job then reaches no other S3 server
kinds:   kill     SIGKILL
         freeze   SIGSTOP, which is left for Pawl to deal with; never for the whole job
         pause    SIGSTOP, and SIGCONT after a random time

Pawl gives up, as it should, when faults.max_restarts restarts in a row bring no progress, or when
one slice has lost three workers. So after --burst faults the tool waits for a step beyond the
highest so far, and faults can be further apart than --interval.

With --failover, for a job with cluster.replicas = 2 or with its own update, it kills or freezes one
shard at a time, once the one before has been replaced. A run then fails if it repeats a step.

Exit status: 0 if every run finished with the clean run's digest, 2 for bad arguments, 128 + N
after signal N, and otherwise 1.
"""

import argparse
import math
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from driver import process_tree, s3_server
from driver.process_tree import Process
from driver.watched_run import (
    Failure,
    Run,
    Setup,
    count,
    experiment,
    list_of,
    members,
    parse_arguments,
    positive,
)

USUAL_TARGETS = ("worker", "shard", "shard0", "job")
TARGETS = (*USUAL_TARGETS, "store")
UNRECOVERABLE = (("job", "freeze"), ("store", "freeze"), ("store", "kill"))
KINDS = ("kill", "freeze", "pause")
MAX_RUNS_WITHOUT_FAULTS = 5

Server = subprocess.Popen[bytes]


def fault_choices(arguments: argparse.Namespace) -> list[tuple[str, str]]:
    pairs = [(target, kind) for target in arguments.targets for kind in arguments.kinds]
    return [pair for pair in pairs if pair not in UNRECOVERABLE]


def candidates(supervisor: Process, store: Process | None, target: str) -> list[list[Process]]:
    """The groups of processes that a fault could hit. One that is stopped already is spared."""
    shards, workers = members(supervisor)
    if target == "job":
        below = [process for child in (*shards.values(), *workers) for process in child.family()]
        groups = [[supervisor, *(process for process in below if not process.stopped)]]
    elif target == "store":
        groups = [[store]] if store else []
    elif target == "worker":
        groups = [worker.family() for worker in workers]
    else:
        wanted = [seat for seat in sorted(shards) if (seat == (0, 0)) == (target == "shard0")]
        groups = [[shards[seat]] for seat in wanted]
    return [group for group in groups if not group[0].stopped]


class Injector:
    """The faults of one run."""

    def __init__(
        self, run: Run, arguments: argparse.Namespace, seed: int, store: Server | None, seats: int
    ) -> None:
        """`seats` is how many shards the job has, with their twins."""
        self.faults: Counter[tuple[str, str]] = Counter()
        self._run = run
        self._arguments = arguments
        self._store = store
        self._seats = seats
        self._victims: set[int] = set()
        self._random = random.Random(seed)
        self._paused: list[tuple[float, list[Process]]] = []  # With the time to continue them.
        self._last_fault_time = 0.0
        self._faults_since_progress = 0

    def inject_until_the_end(self) -> None:
        due = None
        while self._run.poll():
            now = time.monotonic()
            self.check_steps()
            self._continue_paused(now)
            if self._run.progress_time > self._last_fault_time:
                self._faults_since_progress = 0
            if self._faults_since_progress >= self._arguments.burst:
                continue
            if self._arguments.failover and not self._is_whole():
                continue
            if due is None:
                due = now + self._random.expovariate(1 / self._arguments.interval)
            elif now >= due and not self._run.times_of("run_finished"):
                self._inject()
                due = None
        self._continue_paused(math.inf)

    def check_steps(self) -> None:
        run = self._run
        if self._arguments.failover and (run.repeated_steps or run.times_of("resumed")):
            raise run.failure("went back to a checkpoint, or repeated a step")

    def _is_whole(self) -> bool:
        shards = set(self._run.joined_shards().values()) - self._victims
        return len(shards) == self._seats and self._run.progress_time > self._last_fault_time

    def _continue_paused(self, now: float) -> None:
        for until, processes in self._paused:
            if until <= now:
                self._run.note(f"continue pid {processes[0].pid}")
                process_tree.send(processes, signal.SIGCONT)
        self._paused = [pause for pause in self._paused if pause[0] > now]

    def _inject(self) -> None:
        # Always the same draws, so that what is alive now does not change the later faults.
        target, kind = self._random.choice(fault_choices(self._arguments))
        position = self._random.random()
        pause_seconds = self._arguments.longest_pause * 100 ** -self._random.random()
        supervisor = self._run.processes()
        store = process_tree.snapshot(self._store) if self._store else None
        if supervisor is None or not (groups := candidates(supervisor, store, target)):
            return
        victims = groups[int(position * len(groups))]
        self._run.note(f"{kind} {target}, pid {victims[0].pid}")
        if (target, kind) == ("job", "kill"):
            self._run.restart(supervisor)
        else:
            process_tree.send(victims, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
        if kind == "pause":
            self._paused.append((time.monotonic() + pause_seconds, victims))
        self._victims.add(victims[0].pid)
        self.faults[target, kind] += 1
        self._faults_since_progress += 1
        self._last_fault_time = time.time()


@dataclass
class Tally:
    clean_seconds: float
    runs: int = 0
    seconds: float = 0
    longest_pause: float = 0
    repeated_steps: int = 0
    faults: Counter[tuple[str, str]] = field(default_factory=Counter)

    def add(self, run: Run, faults: Counter[tuple[str, str]]) -> None:
        self.runs += 1
        self.seconds += run.seconds
        self.longest_pause = max(self.longest_pause, run.longest_pause())
        self.repeated_steps += run.repeated_steps
        self.faults += faults

    def report(self) -> None:
        print(f"\n{'':8}" + "".join(f"{kind:>8}" for kind in KINDS))
        for target in TARGETS:
            print(f"{target:8}" + "".join(f"{self.faults[target, kind]:8}" for kind in KINDS))
        print(f"\nfaults: {self.faults.total()}")
        print(f"runs: {self.runs}, all with the clean digest")
        print(f"repeated steps: {self.repeated_steps}")
        print(f"goodput: {self.runs * self.clean_seconds / self.seconds:.1%}")
        print(f"longest pause: {self.longest_pause:.2f} s")


def replay_command(arguments: argparse.Namespace, seed: int) -> str:
    words = [sys.argv[0], str(arguments.job), *arguments.overrides, f"--seed={seed}"]
    for name in ("interval", "burst", "longest_pause", "hang_after", "bin"):
        words.append(f"--{name}={getattr(arguments, name)}")
    words += [f"--targets={','.join(arguments.targets)}", f"--kinds={','.join(arguments.kinds)}"]
    return shlex.join(words + ["--failover"] * arguments.failover)


def compare(setup: Setup, arguments: argparse.Namespace, store: Server | None) -> Tally:
    with Run(setup, "clean") as clean:
        digest = clean.finish()
    print(f"clean: {clean.seconds:.1f} s, {clean.highest_step} steps, digest {digest}", flush=True)

    tally = Tally(clean.seconds)
    runs_without_faults = 0
    seed = arguments.seed
    while tally.faults.total() < arguments.faults:
        try:
            with Run(setup, f"seed-{seed}", replay_seconds=2 * clean.seconds) as run:
                injector = Injector(run, arguments, seed, store, len(clean.joined_shards()))
                injector.inject_until_the_end()
                run.finish(digest)
                injector.check_steps()
        except Failure as failure:
            raise Failure(
                f"{failure}\nTo inject the same faults again, at about the same times:\n"
                f"  {replay_command(arguments, seed)}"
            ) from None
        print(f"seed {seed}: {run.seconds:.1f} s, {injector.faults.total()} faults", flush=True)
        shutil.rmtree(run.folder)
        seed += 1
        if injector.faults:
            tally.add(run, injector.faults)
        runs_without_faults = 0 if injector.faults else runs_without_faults + 1
        if runs_without_faults == MAX_RUNS_WITHOUT_FAULTS:
            raise Failure(
                f"{runs_without_faults} runs in a row ended before any fault: the job is too "
                "short for --interval, or has none of --targets"
            )
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("job", type=Path, metavar="JOB")
    add(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        metavar="N",
        help="of the first faulty run; each further run adds 1 (default: random)",
    )
    add(
        "--faults",
        type=count,
        default=1,
        metavar="N",
        help="repeat faulty runs until this many faults were injected (default: %(default)s)",
    )
    add(
        "--interval",
        type=positive,
        default=3.0,
        metavar="SECONDS",
        help="mean time between faults (default: %(default)g)",
    )
    add(
        "--targets",
        type=list_of(TARGETS),
        default=USUAL_TARGETS,
        metavar="A,B",
        help="default: all but store",
    )
    add("--kinds", type=list_of(KINDS), default=KINDS, metavar="A,B", help="default: all")
    add(
        "--burst",
        type=count,
        default=2,
        metavar="N",
        help="most faults with no progress between them; keep it below 3, and at most "
        "faults.max_restarts (default: %(default)s)",
    )
    add(
        "--longest_pause",
        type=positive,
        default=3.0,
        metavar="SECONDS",
        help="a pause lasts from a hundredth of this to all of it (default: %(default)g)",
    )
    add("--failover", action="store_true", help="one shard at a time, and no step may repeat")
    arguments = parse_arguments(parser)
    if arguments.failover:
        arguments.targets = [name for name in arguments.targets if name.startswith("shard")]
        arguments.kinds = [name for name in arguments.kinds if name != "pause"]
    if not fault_choices(arguments):
        parser.error(
            "--failover kills or freezes shards"
            if arguments.failover
            else "nothing could recover that; use the kind 'pause'"
        )
    with experiment(arguments) as setup:
        if "store" not in arguments.targets:
            compare(setup, arguments, None).report()
            return
        with s3_server.serving(setup.scratch / "s3") as (_, store):
            compare(replace(setup, stores="s3://bucket/runs"), arguments, store).report()


if __name__ == "__main__":
    main()
