"""What cluster.replicas = 2 costs a step, and how long a killed shard pauses the run."""

import itertools
import signal
import statistics
import time

from driver.watched_run import ROOT, Run, Seat, Setup, members

from bench import pawl_run, tables
from bench.context import Context
from bench.sizes import size

# The job, its steps, and how many lie between two step events. With twins, such an event costs a
# message. That shows only in steps as short as Fashion-MNIST's, whose job has one for 100 steps.
EXAMPLES = {
    "fashion": (ROOT / "examples/fashion_mnist.toml", 2000, 100),
    "fashion_logged": (ROOT / "examples/fashion_mnist.toml", 2000, 1),
    "lora": (ROOT / "examples/finetune/lora.toml", 12, 1),
    "finetune": (ROOT / "examples/finetune/job.toml", 12, 1),
}
PARTS = (*EXAMPLES, "bare", "killed_dense", "killed_rows")
ROUNDS = 3

CONTENDERS = {"alone": 1, "twins": 2}
TARGET_SIZE = size("100MB")
# Both kinds of the coordinator's loss, and then a serving shard's and a twin's.
VICTIMS: tuple[Seat, ...] = ((0, 0), (0, 0), (0, 1), (0, 1))


def measure_example(context: Context, example: str, contender: str) -> None:
    job, steps, period = EXAMPLES[example]
    steps = context.options.steps or steps
    period = min(period, max(steps // 2, 1))
    with context.folder() as folder, context.group(folder) as group:
        overrides = [f"run.dir={folder / 'run'}", f"cluster.replicas={CONTENDERS[contender]}"]
        overrides += [f"train.steps={steps}", f"run.log_every_steps={period}"]
        command = [context.program("pawl"), "run", job, *overrides]
        group.start("pawl", *command, environment=pawl_run.python_environment(context))
        group.wait()
        times = [event["time"] for event in pawl_run.Events(folder / "run").every("step")]
    step = statistics.median(later - earlier for earlier, later in itertools.pairwise(times))
    context.results.record(f"{example}: {contender}", "ms", 1e3 * step / period)


def measure_bare(context: Context) -> None:
    for model, transport in itertools.product(context.options.sizes, pawl_run.TRANSPORTS):
        name = f"{model} over {transport}"
        for contender in context.interleave(list(CONTENDERS)):
            settings = {**pawl_run.TRANSPORTS[transport], "cluster.replicas": CONTENDERS[contender]}
            seconds = pawl_run.time_step(context, model, settings)
            context.results.record(f"{name}: {contender}", "ms", 1e3 * seconds)
        context.results.compare(f"{name}: twins", f"{name}: alone")


def kill_each(run: Run, first_step: int) -> list[float]:
    """Returns the longest time between two steps, from each kill until a new twin has joined."""
    pauses = []
    killed: set[int] = set()

    def whole() -> bool:
        return len(set(run.joined_shards().values()) - killed) == 2

    run.wait_until(lambda: run.highest_step >= first_step and whole())
    for seat in VICTIMS:
        if (supervisor := run.processes()) is None:
            break
        victim, began = members(supervisor)[0][seat], time.time()
        victim.send(signal.SIGKILL)
        killed.add(victim.pid)
        run.wait_until(whole)
        step = run.highest_step
        run.wait_until(lambda step=step: run.highest_step >= step + 3)  # type: ignore[misc]
        pauses.append(run.longest_pause(began))
    if len(run.times_of("failed_over")) != len(VICTIMS) or run.repeated_steps:
        raise run.failure(f"did not fail over each time, and repeated {run.repeated_steps} steps")
    return pauses


def measure_kills(context: Context, part: str) -> None:
    model, rows = context.options.sizes[0], context.options.rows[0]
    worker: list[object] = ["survivor", "", model.elements, 1]
    name, first_step, judged = str(model), 5, model == TARGET_SIZE
    settings = {"optimizer.kind": "adam"}
    if part == "killed_rows":
        worker = ["table", "", rows, tables.STEPS, tables.USES]
        name, first_step, judged = f"{rows:,} rows", tables.STEPS + 5, rows == tables.TARGET_ROWS[0]
        settings = {"optimizer.kind": "adagrad"}
    command = [str(word) for word in (context.program("pawl_bench"), *worker)]
    with context.folder() as folder:
        twins = {"cluster.replicas": 2, "cluster.worker_command": command, "checkpoint.keep": 1}
        job = pawl_run.write_job(folder, None, 2, settings | twins)
        setup = Setup(context.program("pawl"), job, [], folder, context.options.hang_after)
        with Run(setup, "killed") as run:
            pauses = kill_each(run, first_step)
    context.results.record(f"pause with {name}: shard 0", "s", max(pauses[:2]))
    context.results.record(f"pause with {name}: its twin", "s", max(pauses[2:]))
    if judged:
        context.results.note("The target for each pause is under 1 s.")


def run(context: Context) -> None:
    for example in (part for part in context.parts if part in EXAMPLES):
        for contender in context.interleave(list(CONTENDERS)):
            measure_example(context, example, contender)
        context.results.compare(f"{example}: twins", f"{example}: alone", at_most=1.3)
    if "bare" in context.parts:
        measure_bare(context)
    for part in context.interleave([part for part in context.parts if part.startswith("killed")]):
        measure_kills(context, part)
