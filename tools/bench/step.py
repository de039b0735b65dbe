"""One sync step of 2 workers and 1 shard: f32 gradients, SGD and no computation."""

import contextlib
import itertools
import statistics
from typing import Any

from bench import pawl_run, ranks
from bench.context import Context
from bench.sizes import Length, Size, size

TCP = pawl_run.TRANSPORTS["tcp"]
PAWL: dict[str, pawl_run.Settings] = {
    "pawl": {},
    "pawl-tcp": TCP,
    "pawl-bf16": {**TCP, "train.gradient_dtype": "bf16", "train.weight_dtype": "bf16"},
    "pawl-curve": {**TCP, "cluster.encrypt": True},
}
PARTS = (*PAWL, "gloo", "bare-zmq", "bare-shm")
ROUNDS = 3

LEAD_OVER_GLOO = {size("100MB"): 2, size("1MB"): 2, size("4kB"): 1}
LAG_BEHIND_ZMQ = {size("100MB"): 1.1}


def run_bare(context: Context, name: str, model: Size, steps: int) -> list[dict[str, Any]]:
    with context.folder() as folder, context.group(folder) as group:
        loop = group.start(name, context.program("pawl_bench"), name, model.elements, steps)
        group.wait()
        return loop.reports()


def measure(context: Context, name: str, model: Size, gloo: ranks.Servants | None) -> float:
    if name in PAWL:
        return pawl_run.time_step(context, model, PAWL[name])
    length = Length.of(model, context.options.steps)
    if name == "gloo" and gloo:
        reports = gloo.ask("all_reduce", elements=model.elements, steps=length.total)
    else:
        reports = run_bare(context, name, model, length.total)
    for report in reports:
        context.results.check_weights(f"{name} at {model}", report, model.elements)
    return float(statistics.median(reports[0]["seconds"][length.warm_up :]))


def run(context: Context) -> None:
    results, models = context.results, context.options.sizes
    with (
        ranks.servants(context, 2) if "gloo" in context.parts else contextlib.nullcontext() as gloo
    ):
        for model, name in context.interleave(list(itertools.product(models, context.parts))):
            results.record(f"{model}: {name}", "ms", 1e3 * measure(context, name, model, gloo))
    for model in models:
        results.compare(f"{model}: gloo", f"{model}: pawl", at_least=LEAD_OVER_GLOO.get(model))
        results.compare(f"{model}: pawl", f"{model}: bare-shm")
        tcp = f"{model}: pawl-tcp"
        results.compare(tcp, f"{model}: bare-zmq", at_most=LAG_BEHIND_ZMQ.get(model))
        results.compare(f"{model}: pawl-bf16", tcp)
        results.compare(f"{model}: pawl-curve", tcp)
    if aim := results.ratios.get("100 MB: gloo / pawl"):
        verdict = "met" if aim["value"] >= 4 else "MISSED"
        results.note(f"The further aim at 100 MB is 4 times as fast as gloo: {verdict}.")
