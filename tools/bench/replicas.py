"""Workers that run their own fused AdamW on a model of GPT-2's shape, with 1 shard."""

import itertools
import math
import statistics
import sys

from driver.watched_run import Failure

from bench import pawl_run, ranks
from bench.context import Context

PARTS = ("gpt", "joining")
ROUNDS = 4

TARGET_WIDTH = 384
WARM_UP_STEPS = 5
STEPS = 15
# More than the shards ever keep sums of, so that the late worker needs a new snapshot.
STEPS_ALONE = 36
# So few that the noise of the computation does not hide a pause.
JOINING_TOKENS = 4
SCRIPT = ranks.HERE / "torch_gpt.py"


def common_settings(context: Context) -> pawl_run.Settings:
    return {**pawl_run.TRANSPORTS[context.options.transport], "run.log_every_steps": 1}


def gaps(times: list[float]) -> list[float]:
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def measure_step(context: Context, system: str) -> list[float]:
    """Returns how far each process's weights have moved."""
    options = context.options
    steps = WARM_UP_STEPS + (options.steps or STEPS) + 1
    script = [SCRIPT, options.gpt_width, options.gpt_tokens, system]
    with context.folder() as folder:
        if system == "pawl":
            command = [sys.executable, *script, pawl_run.job_file(folder)]
            settings = common_settings(context)
            _, workers, events = pawl_run.run_cluster(
                context, folder, steps, settings, [command] * 2
            )
            # A worker's own times are those of tasks, of which it may have two in a step.
            times = [event["time"] for event in events.every("step")]
        else:
            with context.group(folder) as group:
                workers = ranks.start_ranks(group, folder, 2, *script, steps)
                group.wait()
            times = workers[0].reports()[0]["times"]
        reports = [worker.reports()[0] for worker in workers]
    step = statistics.median(gaps(times)[WARM_UP_STEPS:])
    context.results.record(f"step: {system}", "ms", 1e3 * step)
    context.results.note(
        f"The model has {reports[0]['weights']:,} weights, and each of 2 processes takes "
        f"{options.gpt_tokens} tokens in a step. Pawl runs over {options.transport}."
    )
    return [report["change"] for report in reports]


def measure_joining(context: Context) -> None:
    options, record = context.options, context.results.record
    alone = STEPS_ALONE
    settings = {**common_settings(context), "cluster.min_workers": 1, "faults.backup_tasks": True}
    with context.folder() as folder:
        script = [sys.executable, SCRIPT, options.gpt_width, JOINING_TOKENS]
        job = pawl_run.job_file(folder)
        commands = [[*script, "first", job, alone], [*script, "late", job]]
        _, (first, _), events = pawl_run.run_cluster(context, folder, None, settings, commands)
        copied_bytes = first.reports()[0]["copied_bytes"]
    if events.every("resumed") and events.last("resumed")["step"] > 0:
        raise Failure("the run went back to a checkpoint when a worker joined")
    ends = [event["time"] for event in events.every("step")]
    seconds = gaps(ends)
    quiet, around = seconds[: alone - 1][-STEPS:], seconds[alone - 1 :]
    # The worker's update of that step makes a plain copy, which the next step waits for.
    copying = seconds[alone // 2]
    usual = statistics.median(quiet)
    record("joining: median step before it", "ms", 1e3 * usual)
    record("joining: longest step before it, less that", "ms", 1e3 * (max(quiet) - usual))
    record("joining: pause", "ms", 1e3 * (max(around) - usual))
    record("joining: pauses, summed", "ms", 1e3 * (sum(around) - usual * len(around)))
    record("joining: copy of a snapshot", "ms", 1e3 * (copying - usual))
    record(
        "joining: last save's snapshot, with its upload",
        "ms",
        events.last("checkpoint")["stall_ms"],
    )
    record("joining: steps from the call to the end", "", len(around))
    context.results.note(
        "The pause is the longest step once a second worker joins, less the median before. "
        f"The copy is the same for a step in which PyTorch clones {copied_bytes / 1e6:.0f} MB."
    )


def run(context: Context) -> None:
    results, changes = context.results, []
    for system in context.interleave(["pawl", "ddp"]) if "gpt" in context.parts else ():
        changes += measure_step(context, system)
    if not all(change > 0 and math.isclose(change, changes[0], rel_tol=1e-5) for change in changes):
        raise Failure(f"Pawl and DDP moved the weights by different distances: {changes}")
    for _ in context.interleave(["joining"]) if "joining" in context.parts else ():
        measure_joining(context)

    limit = 1 if context.options.gpt_width == TARGET_WIDTH else None
    results.compare("step: ddp", "step: pawl", at_least=limit)
    results.compare("joining: pause", "joining: copy of a snapshot", at_most=limit)
