"""How long two replicas stand still when the third is killed. Timeouts are the defaults."""

import contextlib
import itertools
import statistics
import sys

from driver.namespace import Namespace
from driver.watched_run import Failure

from bench import pawl_run, ranks
from bench.context import Context

PARTS = ()
ROUNDS = 3

STEPS = 200
REPLICAS = 3
# It succeeds only if its command is killed.
DIES = ["sh", "-c", '"$@"; [ $? = 137 ]', "sh"]


def measure(context: Context, system: str) -> None:
    steps = max(context.options.steps or STEPS, 40)
    # torchft listens on every address, so it gets a network of its own.
    with (
        contextlib.closing(Namespace()) as space,
        context.folder() as folder,
        context.group(folder) as group,
    ):
        space.shell("hostname localhost; ip link set lo up")
        job = []
        if system == "pawl":
            settings = {"faults.on_worker_loss": "continue", "cluster.min_workers": REPLICAS - 1}
            job = [pawl_run.write_job(folder, steps, REPLICAS, settings)]
            server = [context.program("ps_server"), "--job", *job, "--shard", 0]
            group.start("shard", *space.via, *server)
        environment = {**pawl_run.python_environment(context), "GLOO_SOCKET_IFNAME": "lo"}
        script = [sys.executable, ranks.HERE / "torch_survivor.py"]
        replicas = [
            group.start(
                f"replica-{k}",
                *space.via,
                *DIES * (k == REPLICAS - 1),
                *script,
                k,
                steps,
                *job,
                environment=environment,
            )
            for k in range(REPLICAS)
        ]
        group.wait()
        times = replicas[0].reports()[0]["times"]
    # The first steps are slow while the replicas join.
    gaps = [later - earlier for earlier, later in itertools.pairwise(times[-steps * 3 // 4 :])]
    if len(gaps) < steps // 2:
        raise Failure(f"a survivor made only {len(times)} of {steps} updates under {system}")
    context.results.record(f"step: {system}", "ms", 1e3 * statistics.median(gaps))
    context.results.record(f"longest step: {system}", "ms", 1e3 * max(gaps))


def run(context: Context) -> None:
    for system in context.interleave(["pawl", "torchft"]):
        measure(context, system)
    context.results.compare("longest step: torchft", "longest step: pawl")
