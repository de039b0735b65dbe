"""A step over links of 200 Mbit/s, with a worker and a shard on each host, encrypted."""

import statistics
from pathlib import Path

from driver.watched_run import Failure

from bench import pawl_run, ranks
from bench.context import Context
from bench.hosts import DEVICE, Host, hosts
from bench.sizes import size

# The hosts, and the round trip between two in seconds.
NETWORKS = {"four_hosts": (4, 0.0), "eight_hosts": (8, 0.0), "far_hosts": (4, 0.1)}
PARTS = (*NETWORKS, "threads")
ROUNDS = 3

BITS_PER_S = 200e6
TARGET_SIZE = size("8MB")
WARM_UP_STEPS, STEPS = 3, 10
OWN_UPDATE = "update= with int8"
# What is pushed, what is pulled, and the aim for gloo's time over Pawl's on four hosts.
CONTENDERS = {
    "f32": ("f32", "f32", 1.0),
    "bf16": ("bf16", "bf16", 1.8),
    "int8 and bf16": ("int8", "bf16", 2.3),
    OWN_UPDATE: ("int8", "int8", 3.3),
}
OVER_THE_LIMIT = {"four_hosts": 1.1, "eight_hosts": 1.2}
CROWD = 8


def count_steps(context: Context) -> int:
    return WARM_UP_STEPS + int(context.options.steps or STEPS)


def time_pawl(context: Context, network: list[Host], contender: str) -> list[float]:
    model, (pushed, pulled, _) = context.options.link_size, CONTENDERS[contender]
    settings = {
        "cluster.shards": len(network),
        "cluster.coordinator": f"{network[0].address}:7000",
        # The hosts have one kernel, and would otherwise all share memory.
        "cluster.transport": "tcp",
        "cluster.encrypt": True,
        "train.gradient_dtype": pushed,
        "train.weight_dtype": pulled,
    }
    with context.folder() as folder, context.group(folder) as group:
        job = pawl_run.write_job(folder, count_steps(context) + 1, len(network), settings)
        command = [context.program("pawl_bench"), "worker", job, model.elements, 1]
        if contender == OWN_UPDATE:
            command = [context.program("pawl_bench"), "replica", job, model.elements]
        workers = []
        for index, host in enumerate(network):
            server = [context.program("ps_server"), "--job", job, "--shard", index]
            group.start(f"shard-{index}", *host.via, *server, "--listen", f"{host.address}:0")
            workers.append(group.start(f"worker-{index}", *host.via, *command))
        group.wait()
        reports = [worker.reports()[0] for worker in workers]
    for report in reports:
        context.results.check_weights(f"Pawl with {contender}", report, model.elements)
    # A replica that is slow to start misses steps.
    return list(max((report["seconds"] for report in reports), key=len))


def measure_network(context: Context, part: str) -> None:
    results, model, (count, round_trip) = context.results, context.options.link_size, NETWORKS[part]
    group = f"{count} hosts" + (f", {1e3 * round_trip:g} ms apart" if round_trip else "")
    contenders = list(CONTENDERS) if count == 4 else ["f32"]
    # A host sends the others their part of its gradient, and as much of the weights.
    limit = 2 * model.bytes * (count - 1) / count * 8 / BITS_PER_S
    with (
        hosts(count, BITS_PER_S, round_trip) as network,
        ranks.servants(context, count, [host.via for host in network], DEVICE) as gloo,
    ):
        for contender in context.interleave(["gloo", *contenders]):
            if contender == "gloo":
                reports = gloo.ask(
                    "all_reduce", elements=model.elements, steps=count_steps(context)
                )
                for report in reports:
                    results.check_weights("gloo", report, model.elements)
                seconds = reports[0]["seconds"]
                results.record(f"{group}: the links' limit", "ms", 1e3 * limit)
            else:
                seconds = time_pawl(context, network, contender)
            step = statistics.median(seconds[WARM_UP_STEPS:])
            results.record(f"{group}: {contender}", "ms", 1e3 * step)
    judged = model == TARGET_SIZE
    most = OVER_THE_LIMIT.get(part) if judged else None
    results.compare(f"{group}: f32", f"{group}: the links' limit", at_most=most)
    for contender in contenders:
        aim = CONTENDERS[contender][2] if judged and part == "four_hosts" else None
        results.compare(f"{group}: gloo", f"{group}: {contender}", at_least=aim)


def measure_threads(context: Context) -> None:
    """The CPU time of each of a shard's I/O threads."""
    nanoseconds: dict[str, int] = {}

    def watch(pid: int) -> None:
        for task in Path(f"/proc/{pid}/task").glob("*"):
            try:
                if (task / "comm").read_text().startswith("ZMQbg/IO"):
                    nanoseconds[task.name] = int((task / "schedstat").read_text().split()[0])
            except OSError:
                continue  # It has ended.

    settings = {**pawl_run.TRANSPORTS["tcp"], "cluster.encrypt": True}
    with context.folder() as folder:
        model, steps = context.options.link_size, count_steps(context)
        pawl_run.train(context, folder, model, steps, settings, workers=CROWD, watch_shard=watch)
    if not any(nanoseconds.values()):
        raise Failure("the shard's I/O threads were not seen")
    group = f"I/O threads for {CROWD} workers"
    context.results.record(f"{group}: all", "ms", sum(nanoseconds.values()) / 1e6)
    context.results.record(f"{group}: the busiest", "ms", max(nanoseconds.values()) / 1e6)
    context.results.compare(f"{group}: the busiest", f"{group}: all", at_most=0.4)


def run(context: Context) -> None:
    for part in (part for part in context.parts if part in NETWORKS):
        measure_network(context, part)
    for _ in context.interleave(["threads"]) if "threads" in context.parts else ():
        measure_threads(context)
