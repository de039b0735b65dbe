"""Measures Pawl beside its alternatives, in interleaved rounds, and checks the weights.

sections, with the parts that --only can pick:
  step        one sync step of 2 workers and 1 shard, with no computation
              pawl (shared memory), pawl-tcp, pawl-bf16, pawl-curve, gloo, bare-zmq, bare-shm
  links       the same between hosts on slow links, against gloo; it needs root
              four_hosts, eight_hosts, far_hosts, threads
  narrow      the examples' results with int8 gradients against f32
              int8_fashion, int8_diloco, int8_finetune
  jobs        the examples from start to exit, against PyTorch DDP
              mlp, cnn
  checkpoint  the pause, the write and the load, against torch.save and a plain file
  store       the same with an S3 server on loopback, against rclone and a folder
              shared_cores, own_cores
  growth      larger models, more tensors and more workers
              bytes, tensors, memory, stated, workers, coordinator
  tables      sparse tables: memory, saves and time at scale, and a step against PyTorch DDP
              rows, skewed
  peers       rows a second against FBGEMM, and one pass over clicks against Vowpal Wabbit
              fbgemm, vowpal_wabbit
  large_tables  a row's memory with rowwise_adagrad, and a table ten times cluster.table_memory
              rowwise, cold
  modes       async mode against sync mode
              straggler, accuracy
  audits      a run with audits against one without
  frozen      a PyTorch worker with a frozen base against one with none, and the checks of a script
              base, checks
  gpt         the shards' AdamW against PyTorch DDP, and the bytes that would cross to a GPU
              against_ddp, traffic
  replicas    workers with their own optimizer: a step against PyTorch DDP, and one that joins
              gpt, joining
  fault_pause  the pause when a replica is killed, against torchft; it needs root
  twins       a step with cluster.replicas = 2 against one without, and the pause after a kill
              fashion, fashion_logged, lora, finetune, bare, killed_dense, killed_rows

The default sizes need about 12 GB of memory and 8 GB of disk.

Exit status: 1 if a contender fails, hangs or ends with wrong weights. A missed target is only
reported.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import signal
import sys
import time
from pathlib import Path
from typing import Any

from driver.watched_run import ROOT, Failure, count, list_of, positive

from bench import (
    audits,
    checkpoint,
    fault_pause,
    frozen,
    gpt,
    growth,
    jobs,
    large_tables,
    links,
    modes,
    narrow,
    peers,
    replicas,
    step,
    store,
    tables,
    twins,
)
from bench.context import Context
from bench.pawl_run import TRANSPORTS
from bench.results import Results
from bench.sizes import size, sizes

SECTIONS = {
    "step": step,
    "links": links,
    "narrow": narrow,
    "jobs": jobs,
    "checkpoint": checkpoint,
    "store": store,
    "growth": growth,
    "tables": tables,
    "peers": peers,
    "large_tables": large_tables,
    "modes": modes,
    "audits": audits,
    "frozen": frozen,
    "gpt": gpt,
    "replicas": replicas,
    "fault_pause": fault_pause,
    "twins": twins,
}
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def counts(text: str) -> list[int]:
    return list(dict.fromkeys(count(word) for word in text.split(",")))


def worker_counts(text: str) -> list[int]:
    """Any other share of the batch would round."""
    return counts(",".join(list_of([str(2**power) for power in range(1, 9)])(text)))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/bench.sh", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="default: all")
    parts = [part for section in SECTIONS.values() for part in section.PARTS]
    rounds = ", ".join(f"{section.ROUNDS} for {name}" for name, section in SECTIONS.items())
    flags: list[tuple[str, Any, str, str | None, str]] = [
        ("only", list_of(parts), "A,B", None, "these parts of their sections"),
        ("rounds", count, "N", None, f"default: {rounds}"),
        ("steps", count, "N", None, "timed steps in a run; the default depends on the size"),
        ("sizes", sizes, "A,B", "100MB,1MB,4kB", "step, twins: the models"),
        ("link_size", size, "SIZE", "8MB", "links: the model"),
        ("mlp_epochs", count, "N", None, "jobs, modes: the default is the example's"),
        ("cnn_epochs", count, "N", "1", "jobs"),
        ("checkpoint_size", size, "SIZE", "1GiB", "checkpoint, store: the model"),
        ("byte_sizes", sizes, "A,B", "100MB,1GB", "growth: the models for time per byte"),
        ("tensor_sizes", sizes, "A,B", "100MB,10MB", "growth: the models to cut into tensors"),
        ("tensors", count, "N", "10000", "growth: into how many"),
        ("memory_size", size, "SIZE", "250MB", "growth: the model for peak memory"),
        ("workers", worker_counts, "A,B", "2,4,8,16,32", "growth: real workers"),
        ("simulated_workers", counts, "A,B", "64,256,1024", "growth: for the coordinator"),
        (
            "rows",
            counts,
            "A,B",
            "5000000,50000000",
            "tables: the first is for DDP, peers, large_tables and twins",
        ),
        ("clicks", count, "N", "1000000", "peers: the rows of the file"),
        ("base_size", size, "SIZE", "256MB", "frozen: the base"),
        ("gpt_width", count, "N", "384", "gpt, replicas: the model's, a multiple of 6"),
        ("gpt_tokens", count, "N", "128", "gpt, replicas: in a slice, at most 1024"),
        ("hang_after", positive, "SECONDS", "600", "the longest that one run may take"),
        ("build", Path, "FOLDER", None, "the build to measure; default: build"),
        ("scratch", Path, "FOLDER", None, "on the disk to measure; default: the build"),
        ("out", Path, "FOLDER", None, "for results.json and step.svg; default: bench in the build"),
    ]
    for flag, kind, metavar, default, meaning in flags:
        text = f"{meaning} (default: {default})" if default else meaning
        parser.add_argument(f"--{flag}", type=kind, metavar=metavar, default=default, help=text)
    parser.add_argument(
        "--transport",
        choices=TRANSPORTS,
        default="shm",
        help="growth, replicas: for steps (default: shm)",
    )
    parser.add_argument(
        "--replot", action="store_true", help="measure nothing, and draw the results in --out"
    )
    options = parser.parse_intermixed_args()

    only = options.only = set(options.only or ())
    picked = [name for name, section in SECTIONS.items() if only & set(section.PARTS)]
    options.sections = list(dict.fromkeys(options.sections or picked or SECTIONS))
    for name in options.sections:
        if name not in SECTIONS:
            parser.error(f"'{name}' is not one of {', '.join(SECTIONS)}")
    for name in picked:
        if name not in options.sections:
            parser.error(f"--only names a part of {name}, which is not among the sections")
    options.build = (options.build or ROOT / "build").resolve()
    options.scratch = (options.scratch or options.build).resolve()
    options.out = options.out or options.build / "bench"
    needed = [options.scratch, options.build / "bin/pawl_bench"]
    for path in [options.out / "results.json"] if options.replot else needed:
        if not path.exists():
            parser.error(f"there is no {path}")
    return options


def describe_machine() -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "load_at_start": round(os.getloadavg()[0], 2),
    }


def measure(options: argparse.Namespace, path: Path) -> None:
    """Writes the file after each section, so that a later failure loses nothing."""
    machine = describe_machine()
    print(", ".join(f"{key.replace('_', ' ')}: {value}" for key, value in machine.items()))
    document: dict[str, Any] = {"arguments": sys.argv[1:], "machine": machine, "sections": {}}
    path.parent.mkdir(parents=True, exist_ok=True)
    for name in options.sections:
        section, results, began = SECTIONS[name], Results(), time.monotonic()
        print(f"\n== {name}: {section.__doc__}", flush=True)
        parts = [part for part in section.PARTS if part in options.only] or section.PARTS
        section.run(Context(options, parts, options.rounds or section.ROUNDS, results))
        print(f"{results.table()}\nThis took {time.monotonic() - began:.0f} s.", flush=True)
        document["sections"][name] = dataclasses.asdict(results)
        path.write_text(json.dumps(document, indent=1) + "\n")
    print(f"\nThe results are in {path}")


def draw(results: Path, picture: Path) -> None:
    sections = json.loads(results.read_text())["sections"]
    if "step" not in sections:
        raise Failure(f"{results} has no step section to draw")
    from bench import plot  # matplotlib is slow to import.

    plot.draw(sections["step"]["rows"], picture)
    print(f"The plot is in {picture}")


def leave(number: int, _: object) -> None:
    """Unwinds, which ends every process and removes every folder."""
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    options = parse_options()
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)
    results = options.out / "results.json"
    try:
        if not options.replot:
            measure(options, results)
        if options.replot or "step" in options.sections:
            draw(results, options.out / "step.svg")
    except (Failure, OSError) as failure:
        sys.exit(f"error: {failure}")


if __name__ == "__main__":
    main()
