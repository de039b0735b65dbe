"""A NumPy click model that misbehaves as worker_cues.py says.

It takes scripted_worker.cc's --job, --name and overrides. Under SGD with a rate of 1 and one slice,
the table "visits" counts how often each sample was trained on.
"""

import argparse

import numpy as np
from worker_cues import obeying_cues

import pawl

SAMPLES = 103
_dice = np.random.default_rng(0)
# Skewed, so that some ids are rare, and spread over all 64 bits.
IDS = _dice.zipf(1.3, (SAMPLES, 6)) * np.int64(0x5851F42D4C957F2D)
LABELS = _dice.integers(0, 2, SAMPLES)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--job")
    parser.add_argument("--name")
    parser.add_argument("overrides", nargs="*")
    tables = {"items": pawl.Table(4), "visits": pawl.Table(1, init_scale=0)}
    options = vars(parser.parse_args())
    with pawl.join({"w": np.ones(4)}, tables=tables, samples=SAMPLES, **options) as run:
        for task in run:
            ids, w = IDS[task.indices], task.weights["w"]
            rows = task.lookup("items", ids)
            error = np.tanh(rows.sum(1) @ w) - LABELS[task.indices]
            with obeying_cues(run, task, np.mean(error**2)) as loss:
                # After the cue, so that a lookup also meets a run that has moved on.
                seen = task.lookup("visits", task.indices)
                error /= len(ids)
                task.gradients["w"] = error @ rows.sum(1)
                task.add_row_gradients("items", ids, np.outer(error, w)[:, None].repeat(6, 1))
                task.add_row_gradients("visits", task.indices, np.full_like(seen, -1))
                task.push(loss)


if __name__ == "__main__":
    main()
