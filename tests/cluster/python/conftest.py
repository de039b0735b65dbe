"""Tests of the Python package. Where it can, the test's own process is the worker."""

import os
import sys

import pytest
from harness.processes import BIN

PACKAGE = BIN.parent / "python"
sys.path.insert(0, str(PACKAGE))
os.environ["PYTHONPATH"] = str(PACKAGE)
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
os.environ["OMP_NUM_THREADS"] = "1"

import torch  # noqa: E402  It reads that variable.

if torch.cuda.is_available():  # Otherwise `join` warns.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)


@pytest.fixture
def served(new_run):
    """Makes a Run whose shards are up, and that has no worker yet."""

    def make(**settings):
        run = new_run(**{"worker_command": None, "shards": 1, "slices": 3, **settings})
        run.start_shards()
        return run

    return make
