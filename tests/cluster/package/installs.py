"""What the tests of an installed Pawl share."""

import os
import re
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from driver.s3_server import aws_variables
from harness.processes import BIN

ROOT = Path(__file__).resolve().parents[3]
BUILD = BIN.parent
# With an empty ccache, a command may compile the whole project.
BUILD_PATIENCE_S = 1800


def build_setting(name):
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


without_sanitizers = pytest.mark.skipif(
    bool(build_setting("PAWL_SANITIZE")),
    reason="what is installed is linked into programs that have no sanitizer",
)


def bare_environment():
    """Nothing in it leads to the checkout, the build or any Python environment. OpenBLAS keeps its
    settings, which decide a digest."""
    openblas = {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
    return {"PATH": os.defpath, **openblas}


def output_of(*command, **options):
    done = subprocess.run(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=BUILD_PATIENCE_S,
        **options,
    )
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


def loaded_libraries(file):
    """Their paths, by name."""
    listing = output_of("ldd", file, env=bare_environment())
    assert "not found" not in listing
    return {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (\S+)", listing)}


def check_that_parquet_trains(new_run, programs):
    run = new_run(model="linear", format="parquet", train="a.parquet", label="y", numeric=["x"])
    pq.write_table(pa.table({"x": range(40), "y": [0, 1] * 20}), run.folder / "a.parquet")
    start(run, programs)
    run.finish()
    assert run.weights()["numeric.mean"] == [19.5]


def check_that_it_reaches_s3(s3, programs):
    environment = bare_environment() | aws_variables(s3.endpoint)
    saved, store = ROOT / "tests/fixtures/format-1/saved/mlp", "s3://bucket/runs/a"
    output_of(programs / "pawl", "ckpt", "copy", saved, store, env=environment)
    assert "is whole" in output_of(programs / "pawl", "ckpt", "verify", store, env=environment)


def start(run, programs, job=None, *overrides):
    """`pawl run`, from this folder of programs."""
    run.environment = bare_environment()
    command = [programs / "pawl", "run", job or run.job, *overrides]
    return run.spawn("pawl", command, cwd=run.folder)
