"""Draws the step section of a results file."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.results import show

LABELS = {
    "pawl": "Pawl, shared memory",
    "bare-shm": "Bare shared-memory loop",
    "gloo": "PyTorch gloo",
    "pawl-tcp": "Pawl, TCP",
    "bare-zmq": "Bare ZeroMQ loop",
    "pawl-bf16": "Pawl, TCP with bf16",
    "pawl-curve": "Pawl, TCP with CURVE",
}


def draw(rows: dict[str, dict[str, Any]], path: Path) -> None:
    """A panel for each size, with a bar for each median and a line for the range of the rounds."""
    models = list(dict.fromkeys(name.partition(": ")[0] for name in rows))
    names = [name for name in LABELS if f"{models[0]}: {name}" in rows]
    colours = ["#2b6cb0" if name.startswith("pawl") else "#a0aec0" for name in names]
    figure = Figure(figsize=(2 + 2.4 * len(models), 1 + 0.3 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for model, panel in zip(models, panels, strict=True):
        measured = [rows[f"{model}: {name}"] for name in names]
        panel.barh([LABELS[name] for name in names], [r["median"] for r in measured], color=colours)
        for place, row in enumerate(measured):
            low, high = min(row["rounds"]), max(row["rounds"])
            panel.plot([low, high], [place, place], color="black", linewidth=1)
            panel.annotate(
                show(row["median"]), (high, place), (4, 0), textcoords="offset points", va="center"
            )
        panel.set(title=model, xlabel="ms a step")
        panel.set_xlim(0, 1.35 * max(max(row["rounds"]) for row in measured))
        panel.tick_params(left=False)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    # Text stays text, and the same results give the same bytes.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pawl"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
