"""rowwise_adagrad against what FBGEMM gave for the same gradients."""

import json
from pathlib import Path

import numpy as np
import pytest

import pawl

FBGEMM = json.loads((Path(__file__).parents[2] / "fixtures" / "rowwise_adagrad.json").read_text())


@pytest.mark.parametrize("result", FBGEMM["results"], ids=["plain", "weight_decay"])
def test_the_rows_are_fbgemms(new_run, result):
    steps = FBGEMM["steps"]
    run = new_run(
        optimizer="rowwise_adagrad", momentum=None, lr=FBGEMM["lr"], eps=FBGEMM["eps"], shards=2,
        weight_decay=result["weight_decay"], steps=len(steps), batch_size=1, slices=1,
    )  # fmt: skip
    run.start_shards()
    tables = {"t": pawl.Table(FBGEMM["dim"], init_scale=0)}
    with pawl.join({}, tables=tables, samples=1, job=run.job) as worker:
        for task in worker:
            step = steps[task.step]
            task.add_row_gradients("t", np.array(step["ids"]), np.float32(step["gradients"]))
            task.push(0.0)
    run.finish()
    found = run.weights()
    np.testing.assert_allclose(
        found["t.values"], np.array(result["weights"])[found["t.keys"]], rtol=0, atol=1e-6
    )
    assert set(found["t.keys"].tolist()) == {id_ for step in steps for id_ in step["ids"]}
