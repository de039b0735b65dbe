"""What the examples lose with int8 gradients and bf16 weights. Each round has another seed."""

from driver.watched_run import ROOT

from bench import pawl_run
from bench.context import Context

# Each one's job, and the metric of its last evaluation.
EXAMPLES = {
    "int8_fashion": ("fashion_mnist.toml", "accuracy"),
    "int8_diloco": ("diloco/job.toml", "loss"),
    "int8_finetune": ("finetune/job.toml", "loss"),
}
PARTS = tuple(EXAMPLES)
ROUNDS = 1

CONTENDERS = {"f32": [], "int8": ["train.gradient_dtype=int8", "train.weight_dtype=bf16"]}
MOST_POINTS_LOST = 0.3


def measure(context: Context, part: str, contender: str, seed: int) -> float:
    job, metric = EXAMPLES[part]
    with context.folder() as folder, context.group(folder) as group:
        overrides = [f"run.dir={folder / 'run'}", f"run.seed={seed}", "cluster.workers=2"]
        if context.options.steps:
            overrides.append(f"train.steps={context.options.steps}")
        command = [context.program("pawl"), "run", ROOT / "examples" / job, *overrides]
        environment = pawl_run.python_environment(context)
        group.start("pawl", *command, *CONTENDERS[contender], environment=environment)
        group.wait()
        return float(pawl_run.Events(folder / "run").last("eval")[metric])


def run(context: Context) -> None:
    results = context.results
    for part in context.parts:
        name, percent = EXAMPLES[part][0], EXAMPLES[part][1] == "accuracy"
        for seed in range(context.rounds):
            for contender in CONTENDERS:
                value = measure(context, part, contender, seed)
                results.record(
                    f"{name}: {contender}", "%" * percent, value * (100 if percent else 1)
                )
        if percent:
            lost = results.rows[f"{name}: f32"]["median"] - results.rows[f"{name}: int8"]["median"]
            verdict = "met" if lost < MOST_POINTS_LOST else "MISSED"
            results.note(f"{name} loses {lost:.2f} points; under {MOST_POINTS_LOST}: {verdict}.")
        else:
            results.compare(f"{name}: int8", f"{name}: f32", at_most=1.01)
