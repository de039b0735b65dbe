"""Made-up clicks of the shape of Criteo's, for Pawl and for Vowpal Wabbit."""

import json
from pathlib import Path

import numpy as np

COUNTS = [f"i{k}" for k in range(13)]
CATEGORIES = [f"c{k}" for k in range(26)]


def write_files(folder: Path, rows: int) -> None:
    """train and test, each as .csv and as .vw. A tenth as many rows are for the test."""
    generator = np.random.default_rng(0)
    total = rows + rows // 10
    counts = np.minimum(generator.zipf(1.8, (total, len(COUNTS))) - 1, 10**5)
    sizes = np.geomspace(4, 10**6, len(CATEGORIES)).astype(np.int64)
    ranks = generator.zipf(1.1, (total, len(CATEGORIES))) % sizes
    logits = np.log1p(counts) @ generator.normal(0, 0.15, len(COUNTS)) - 1.2
    for column, size in zip(ranks.T, sizes, strict=True):
        logits += generator.normal(0, 0.25, size)[column]
    clicked = generator.random(total) < 1 / (1 + np.exp(-logits))
    hashes = (ranks * len(CATEGORIES) + np.arange(len(CATEGORIES))) * 2654435761 % 2**32

    csv = ",".join(["%d"] * (1 + len(COUNTS)) + ["%08x"] * len(CATEGORIES)) + "\n"
    # Vowpal Wabbit gets the logarithms that Pawl takes itself.
    wabbit = " ".join(["%d |i", *(f"{n}:%.3g" for n in COUNTS), "|c", *["%08x"] * len(CATEGORIES)])
    for name, part in ("train", slice(rows)), ("test", slice(rows, None)):
        with (folder / f"{name}.csv").open("w") as one, (folder / f"{name}.vw").open("w") as other:
            one.write(",".join(["click", *COUNTS, *CATEGORIES]) + "\n")
            columns = clicked[part], counts[part], np.log1p(counts[part]), hashes[part]
            for click, numbers, logarithms, ids in zip(*columns, strict=True):
                one.write(csv % (click, *numbers.tolist(), *ids.tolist()))
                other.write(wabbit % (2 * click - 1, *logarithms.tolist(), *ids.tolist()) + "\n")


def write_job(folder: Path, data: Path, batch: int, lr: float) -> Path:
    values = {
        "run.dir": "run",
        "data.format": "csv",
        "data.train": str(data / "train.csv"),
        "data.label": "click",
        "data.numeric": COUNTS,
        "data.numeric_transform": "log1p",
        "data.categorical": CATEGORIES,
        "model.kind": "linear",
        "train.batch_size": batch,
        "optimizer.kind": "adagrad",
        "optimizer.lr": lr,
    }
    job = folder / "job.toml"
    job.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return job
