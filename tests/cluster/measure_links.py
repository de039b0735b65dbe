#!/usr/bin/env python3
"""Measures runs over long, congested and broken links. docs/networks.md has the results.

    PAWL_BUILD=build tests/cluster/measure_links.py {soak,death,congestion} [options]

It needs root, and its traffic stays in network namespaces that it makes. It exits 1 if a healthy
member was blamed, or a run did not end with the clean digest.
"""

import argparse
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2] / "tools"))

from harness import processes
from harness.links import Wan, why_no_links
from harness.run import Run, scripted_worker

HEARTBEAT_TIMEOUT_S = 10  # The default.
SMALL = scripted_worker({"first": (65536,), "second": (1000,)})


def start_far_workers(wan, folder, options, *workers_by_site):
    """Two shards at the hub, and each site behind a link of its own. The run has no end."""
    workers = sum(workers_by_site)
    run = Run(
        folder,
        **wan.settings(),
        worker_command=SMALL,
        workers=workers,
        slices=workers,
        steps=10**6,
        on_worker_loss=options.on_worker_loss,
    )
    run.cue("sleep", ms=options.compute_ms)
    for index in 0, 1:
        wan.start_shard(run, index)
    for count in workers_by_site:
        site = wan.add_site(options.round_trip_ms / 1000, options.mbit * 1e6)
        site.start(run, "worker", f"--workers={count}")
    run.wait_for("worker_joined", count=workers)
    go_on(run, 10)
    return run


def go_on(run, steps):
    run.wait_for("step", count=len(run.events("step")) + steps, patience_s=120)


def gaps(run, start=0, end=float("inf")):
    """The times between steps that overlap the period."""
    times = [event.time for event in run.events("step")]
    return [b - a for a, b in itertools.pairwise(times) if b > start and a < end]


def spread(seconds):
    return f"median {statistics.median(seconds):.2f} s, {min(seconds):.2f} to {max(seconds):.2f} s"


def count_blame(run):
    counts = len(run.evictions()), len(run.losses()), len(run.events("resumed"))
    print("{} evictions, {} lost shards, {} rollbacks".format(*counts))
    for event in run.events("worker_evicted") + run.events("shard_lost"):
        print(f"  {event.reason}: {event.detail}")
    return sum(counts)


def stops_clean(run):
    run.processes[0].terminate()
    stopped = run.wait_for("run_stopped")
    clean = stopped.digest == run.clean_digest(steps=stopped.step)
    print(f"the digest at step {stopped.step} is {'the' if clean else 'NOT the'} clean one")
    return clean


def soak(wan, folder, options):
    """Resets and outages in turn, one every 20 s."""
    run = start_far_workers(wan, folder, options, 2)
    (site,) = wan.sites
    print(f"a step without faults: {statistics.median(gaps(run)):.2f} s", flush=True)
    dice = random.Random(options.seed)
    faults, began = [], time.time()
    for number in range(options.seconds // 20):
        start, outage_s = time.time(), 0
        if number % 2 == 0:
            assert site.reset() > 0
        else:
            # Every third is as long as an outage may be.
            share = 0.99 if number % 3 == 0 else dice.uniform(0.1, 0.99)
            outage_s = share * HEARTBEAT_TIMEOUT_S
            with site.link.outage():
                time.sleep(outage_s)
        faults.append((start, outage_s))
        time.sleep(max(0, began + 20 * (number + 1) - time.time()))
    go_on(run, 2)

    resets = [max(gaps(run, start, start + 19)) for start, length in faults if not length]
    outages = [(length, max(gaps(run, start, start + 19))) for start, length in faults if length]
    print(f"{len(resets)} resets; the longest gap between steps: {spread(resets)}")
    print(f"{len(outages)} outages: {spread([length for length, _ in outages])}")
    print(f"  the longest gap, less the outage: {spread([gap - out for out, gap in outages])}")
    blameless = count_blame(run) == 0
    return stops_clean(run) and blameless


def death(wan, folder, options):
    """Kills one of two workers, or with --vanish cuts its site off until it is evicted."""
    run = start_far_workers(wan, folder, options, 1, 1)
    task_s = statistics.median(gaps(run))
    print(f"a task, with its pull and its push: {task_s:.2f} s", flush=True)
    dice = random.Random(options.seed)
    pauses, noticed = [], []
    for number in range(1, options.deaths + 1):
        time.sleep(dice.uniform(0, task_s))
        start = time.time()
        if options.vanish:
            with wan.sites[0].link.outage():
                run.wait_for("worker_evicted", count=number)
        else:
            processes.kill(run.events("worker_joined")[-1].pid)
        noticed.append(run.wait_for("worker_evicted", count=number).time - start)
        run.wait_for("worker_joined", count=2 + number)
        go_on(run, 6)
        pauses.append(max(gaps(run, start)))
    print(f"{options.deaths} deaths; the longest gap between steps: {spread(pauses)}")
    print(f"  until the eviction: {spread(noticed)}")
    return stops_clean(run) and len(run.evictions()) == options.deaths


def congestion(wan, folder, options):
    """8 workers and 8 shards share one link, with a model of 8 MB."""
    members, values, steps = 8, 2_000_000, 2
    site = wan.add_site(options.round_trip_ms / 1000, options.mbit * 1e6)
    run = Run(
        folder,
        **wan.settings(),
        worker_command=scripted_worker({"all": (values,)}),
        workers=members,
        min_workers=members,
        slices=members,
        shards=members,
        steps=steps,
        on_worker_loss=options.on_worker_loss,
    )
    run.cue("trace")
    for index in range(members):
        wan.start_shard(run, index)
    site.start(run, "worker", f"--workers={members}")
    run.wait_for("checkpoint", patience_s=300)
    needed = 2 * members * 4 * values
    for step in range(1, steps + 1):
        start, before = time.time(), site.link.carried_bytes
        run.wait_for("step", step=step, patience_s=300)
        moved = site.link.carried_bytes - before
        took = f"step {step}: {time.time() - start:.0f} s and {moved / 1e6:.0f} MB"
        pushes = sum(push[1] == step - 1 for push in run.pushes())
        print(f"{took}, {moved / needed:.2f} times what it must, in {pushes} pushes", flush=True)
    clean = run.finish(patience_s=300) == run.clean_digest()
    print(f"the digest is {'the' if clean else 'NOT the'} clean one")
    return count_blame(run) == 0 and clean


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)

    def add(measure, round_trip_ms, mbit, **more):
        command = commands.add_parser(measure.__name__, help=measure.__doc__)
        command.set_defaults(measure=measure)
        command.add_argument(
            "--on_worker_loss", choices=["continue", "rollback"], default="continue"
        )
        for name, value in {"round_trip_ms": round_trip_ms, "mbit": mbit, **more}.items():
            command.add_argument(f"--{name}", type=int, default=value, help=f"default: {value}")
        return command

    add(soak, 150, 50, compute_ms=100, seed=1, seconds=600)
    add(death, 150, 50, compute_ms=100, seed=1, deaths=5).add_argument(
        "--vanish", action="store_true"
    )
    add(congestion, 100, 20)
    return parser.parse_args()


def main():
    options = parse_options()
    if reason := why_no_links():
        return f"error: {reason}"
    processes.adopt_orphans()
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Wan()) as wan:
        try:
            return 0 if options.measure(wan, Path(scratch) / "job", options) else 1
        finally:
            processes.kill_descendants()


if __name__ == "__main__":
    sys.exit(main())
