"""Async mode against sync mode without backup tasks."""

import tomllib

from bench import jobs, pawl_run
from bench.context import Context

PARTS = ("straggler", "accuracy")
ROUNDS = 2

MICROSECONDS_PER_SAMPLE = (100, 100, 1000)
BATCH_SIZE = 96


def measure_straggler(context: Context, mode: str) -> None:
    steps = context.options.steps or 200
    settings = {"train.mode": mode, "train.batch_size": BATCH_SIZE, "run.log_every_steps": 1}
    with context.folder() as folder:
        sleeper = [context.program("pawl_bench"), "sleeper", pawl_run.job_file(folder)]
        commands = [[*sleeper, microseconds] for microseconds in MICROSECONDS_PER_SAMPLE]
        _, _, events = pawl_run.run_cluster(context, folder, steps, settings, commands)
    seconds = events.last("step", steps)["time"] - events.last("step", 1)["time"]
    context.results.record(f"straggler: {mode}", "step/s", (steps - 1) / seconds)


def measure_accuracy(context: Context, mode: str) -> None:
    usual = tomllib.loads(jobs.JOBS["mlp"].read_text())["train"]["epochs"]
    epochs = context.options.mlp_epochs or usual
    with context.folder() as folder, context.group(folder) as group:
        accuracy = jobs.train_pawl(context, group, folder, "mlp", epochs, f"train.mode={mode}")
    context.results.record(f"Fashion-MNIST accuracy: {mode}", "%", 100 * accuracy)


def run(context: Context) -> None:
    measures = {"straggler": measure_straggler, "accuracy": measure_accuracy}
    trials = [(part, mode) for part in context.parts for mode in ("sync", "async")]
    for part, mode in context.interleave(trials):
        measures[part](context, mode)
    context.results.compare("straggler: async", "straggler: sync", at_least=2)
    context.results.note(
        "Three workers sleep in place of computing, one of them ten times as long."
    )
