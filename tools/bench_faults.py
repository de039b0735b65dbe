#!/usr/bin/env python3
"""Measures what faults cost the example job, with default timeouts, from its events.

sections: killed   the longest pause in training after SIGKILL to a worker, under "continue"
          frozen   the same after SIGSTOP, through the worker's eviction and replacement
          shards   from SIGKILL to a shard until the first step after the rollback
          goodput  a worker is killed every 10 s. The clean runs before and after give the time
                   from the first step to the last, which is divided by the faulty run's
          twins    the same with cluster.replicas = 2, in the clean runs too, and each shard and
                   twin killed in turn
          soak     beside busy processes, no worker may be evicted and no shard lost

Exit status: 1 if a run fails, hangs or ends with another digest than a clean run, or if the soak
loses a process. The times are only reported.
"""

import argparse
import contextlib
import itertools
import math
import signal
import statistics
import sys
import time
from collections.abc import Sequence

from driver import process_tree
from driver.watched_run import (
    ROOT,
    Run,
    Seat,
    Setup,
    count,
    experiment,
    list_of,
    members,
    parse_arguments,
    positive,
)

SECTIONS = ("killed", "frozen", "shards", "goodput", "twins", "soak")
POLICIES = ("continue", "rollback")
KILL_PERIOD_SECONDS = 10
# The example shortens this timeout alone.
DEFAULT_TIMEOUTS = ["faults.heartbeat_timeout=10s"]


def training_seconds(run: Run) -> float:
    return run.step_times[-1] - run.step_times[0]


def hit(run: Run, number: signal.Signals, *, shard: Seat | None = None, worker: int = 0) -> float:
    """Signals that shard, or else that worker. Returns the time, or infinity if it is not there."""
    if (supervisor := run.processes()) is None:
        return math.inf
    shards, workers = members(supervisor)
    workers.sort(key=lambda process: process.arguments)
    victim = workers[worker % len(workers)] if shard is None and workers else None
    if shard is not None:
        victim = shards.get(shard)
    if victim is None:
        return math.inf
    now = time.time()
    victim.send(number)
    run.note(f"{number.name} to pid {victim.pid}")
    return now


def during_training(run: Run, fault_times: Sequence[float]) -> list[float]:
    """Those faults that some step followed. There must be one."""
    if times := [moment for moment in fault_times if moment < run.step_times[-1]]:
        return times
    raise run.failure("ended before its first fault; give it more steps")


def share_of_own_pace(run: Run, kills: Sequence[float]) -> float:
    """The run's pace, over that of the times when no kill was recent. A machine's speed drifts far
    less within a run than between two."""
    calm = [
        later - earlier
        for earlier, later in itertools.pairwise(run.step_times)
        if not any(kill < later and earlier < kill + KILL_PERIOD_SECONDS / 2 for kill in kills)
    ]
    return statistics.mean(calm) * (run.highest_step - 1) / training_seconds(run)


class Bench:
    def __init__(self, setup: Setup, arguments: argparse.Namespace) -> None:
        self.rows: dict[str, list[float]] = {}
        self._setup = setup
        self._arguments = arguments
        self._serial = itertools.count(1)
        self._turns = itertools.count()  # Whose it is to be killed, among shards and twins.
        self._digests: dict[int, str] = {}  # By the number of steps.

    def _record(self, row: str, *values: float) -> None:
        self.rows.setdefault(row, []).extend(values)

    def _run(self, name: str, steps: int, policy: str = "continue", twins: bool = False) -> Run:
        name = f"{next(self._serial)}-{name}"
        print(f"running {name}", file=sys.stderr)
        overrides = [f"train.steps={steps}", f"faults.on_worker_loss={policy}"]
        overrides += ["cluster.replicas=2"] * twins
        return Run(self._setup, name, overrides, replay_seconds=self._setup.hang_seconds)

    def _clean(self, steps: int, twins: bool = False) -> float:
        with self._run("clean", steps, twins=twins) as run:
            self._digests[steps] = run.finish(self._digests.get(steps))
        name = "no fault, with twins" if twins else "no fault"
        self._record(f"{name}: steps a second", (steps - 1) / training_seconds(run))
        self._record(f"{name}: longest pause, s", run.longest_pause())
        return training_seconds(run)

    def _digest(self, steps: int) -> str:
        if steps not in self._digests:
            self._clean(steps)
        return self._digests[steps]

    @staticmethod
    def _warm_up(run: Run) -> None:
        """Waits until two workers train, so that one can stand in for the other."""
        run.wait_until(lambda: run.step_times and len(run.times_of("worker_joined")) >= 2)
        step = run.highest_step
        run.wait_until(lambda: run.highest_step >= step + 50)

    def _kill_once(self, name: str, shard: Seat | None, worker: int = 0) -> tuple[Run, float]:
        """In a new run, since `pawl run` delays the restart of a process that dies often."""
        steps = self._arguments.trial_steps
        digest = self._digest(steps)
        with self._run(name, steps) as run:
            self._warm_up(run)
            killed = hit(run, signal.SIGKILL, shard=shard, worker=worker)
            run.finish(digest)
        return run, during_training(run, [killed])[0]

    def killed(self) -> None:
        for trial in range(self._arguments.trials):
            run, killed = self._kill_once("killed", None, trial)
            self._record("killed worker: longest pause, s", run.longest_pause(killed))

    def shards(self) -> None:
        for shard, _ in itertools.product((1, 0), range(self._arguments.trials)):
            run, killed = self._kill_once(f"shard{shard}", (shard, 0))
            resumed = min(run.times_of("resumed", after=killed), default=math.inf)
            during_training(run, [resumed])
            training = next(moment for moment in run.step_times if moment > resumed)
            self._record(f"killed shard {shard}: until the next step, s", training - killed)

    def frozen(self) -> None:
        digest = self._digest(self._arguments.steps)
        freezes: list[float] = []
        with self._run("frozen", self._arguments.steps) as run:
            self._warm_up(run)
            while run.wait(1):
                freezes.append(hit(run, signal.SIGSTOP, worker=len(freezes)))
                run.wait_until(lambda: run.times_of("worker_joined", after=freezes[-1]))
            run.finish(digest)
        for start, end in itertools.pairwise([*during_training(run, freezes), math.inf]):
            self._record("frozen worker: longest pause, s", run.longest_pause(start, end))

    def _kill_regularly(self, name: str, policy: str, twins: bool) -> float:
        steps = self._arguments.steps
        kills: list[float] = []
        with self._run(policy, steps, policy, twins) as run:
            run.wait_until(lambda: run.step_times)
            seats = sorted(run.joined_shards())
            # From half a period on, so that the count is fair on average for any length.
            while run.wait(KILL_PERIOD_SECONDS * (1 if kills else 0.5)):
                seat = seats[next(self._turns) % len(seats)] if twins else None
                kills.append(hit(run, signal.SIGKILL, shard=seat, worker=len(kills)))
            run.finish(self._digests[steps])
        kills = during_training(run, kills)
        self._record(f"{name}: kills in a run", len(kills))
        self._record(f"{name}: goodput by its own pace, %", 100 * share_of_own_pace(run, kills))
        return training_seconds(run)

    def _goodput(self, policies: dict[str, str], twins: bool) -> None:
        before = self._clean(self._arguments.steps, twins)
        for _ in range(self._arguments.rounds):
            faulty = {name: self._kill_regularly(name, policies[name], twins) for name in policies}
            after = self._clean(self._arguments.steps, twins)
            for name, seconds in faulty.items():
                self._record(f"{name}: goodput, %", 100 * (before + after) / 2 / seconds)
            self._record("no fault: time against the run before, %", 100 * after / before)
            before = after

    def goodput(self) -> None:
        self._goodput({f'"{policy}"': policy for policy in self._arguments.policies}, twins=False)

    def twins(self) -> None:
        self._goodput({"twins": "continue"}, twins=True)

    def soak(self) -> None:
        with contextlib.ExitStack() as stack:
            for _ in range(self._arguments.busy):
                busy = process_tree.start([sys.executable, "-c", "while True: pass"])
                stack.enter_context(busy)
                stack.callback(busy.kill)
            run = stack.enter_context(self._run("soak", 10**12))
            run.wait_until(lambda: run.step_times)
            run.wait(self._arguments.soak_seconds)
            run.stop()
            run.finish(status=128 + signal.SIGTERM)
        evictions, losses = len(run.times_of("worker_evicted")), len(run.times_of("shard_lost"))
        self._record("soak: seconds", training_seconds(run))
        self._record("soak: steps", run.highest_step)
        self._record("soak: longest pause, s", run.longest_pause())
        self._record("soak: evictions", evictions)
        self._record("soak: lost shards", losses)
        if evictions or losses:
            raise run.failure(f"evicted {evictions} workers and lost {losses} shards")

    def report(self) -> None:
        def show(value: float) -> str:
            return f"{value:.3g}" if value < 100 else f"{value:.0f}"

        print(f"\n{'':44}{'median':>8}  {'range':18}{'n':>3}")
        for row, values in sorted(self.rows.items(), key=lambda row: "no fault" not in row[0]):
            spread = f"{show(min(values))} to {show(max(values))}" if len(values) > 1 else ""
            print(f"{row:44}{show(statistics.median(values)):>8}  {spread:18}{len(values):3}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.set_defaults(job=ROOT / "examples/fashion_mnist.toml")
    parser.add_argument(
        "--sections",
        type=list_of(SECTIONS),
        default=SECTIONS[:-1],
        metavar="A,B",
        help="default: all but soak",
    )
    parser.add_argument(
        "--policies",
        type=list_of(POLICIES),
        default=POLICIES,
        metavar="A,B",
        help="for goodput; default: continue,rollback",
    )
    for flag, kind, default, meaning in (
        ("trials", count, 5, "runs with one kill each, for killed and shards"),
        ("trial_steps", count, 500, "the length of those runs"),
        ("steps", count, 12000, "the length of the runs for frozen, goodput and twins"),
        ("rounds", count, 1, "faulty runs of each kind, for goodput and twins"),
        ("checkpoint_seconds", positive, 2, "checkpoint.interval"),
        ("soak_seconds", positive, 600, "the length of the soak"),
        ("busy", int, 2, "busy processes beside the soak; 0 if something else loads the machine"),
    ):
        text = f"{meaning} (default: {default})"
        parser.add_argument(f"--{flag}", type=kind, default=default, metavar="N", help=text)
    arguments = parse_arguments(parser)
    interval = f"checkpoint.interval={arguments.checkpoint_seconds:g}s"
    with experiment(arguments, [*DEFAULT_TIMEOUTS, interval]) as setup:
        print(f"{arguments.job.name} with {' '.join(setup.overrides)}", flush=True)
        bench = Bench(setup, arguments)
        try:
            # The others reuse goodput's clean digest.
            for section in sorted(arguments.sections, key=lambda name: name != "goodput"):
                getattr(bench, section)()
        finally:
            bench.report()


if __name__ == "__main__":
    main()
