"""What audits add to the time of a run."""

from bench import pawl_run
from bench.context import Context

PARTS = ("audited",)
ROUNDS = 3

WORKERS = 4
TASK_MICROSECONDS = 20_000
SETTINGS = {"none": False, "default": 0, "2%": 0.02}


def run(context: Context) -> None:
    steps = context.options.steps or 1000
    for name in context.interleave(list(SETTINGS)):
        settings = {"faults.audit": SETTINGS[name], "run.log_every_steps": 1}
        with context.folder() as folder:
            job = pawl_run.job_file(folder)
            commands = [[context.program("pawl_bench"), "sleeper", job, TASK_MICROSECONDS]]
            _, _, events = pawl_run.run_cluster(
                context, folder, steps, settings, commands * WORKERS
            )
        seconds = events.last("step", steps)["time"] - events.last("step", 1)["time"]
        context.results.record(f"audits: {name}", "s", seconds)
    context.results.compare("audits: default", "audits: none", at_most=1.01)
    context.results.compare("audits: 2%", "audits: none", at_most=1.03)
    context.results.note("Four workers sleep in place of computing, and push 1 MB.")
