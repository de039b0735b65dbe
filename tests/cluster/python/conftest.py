"""Tests of the Python package. Where it can, the test's own process is the worker."""

import multiprocessing
import os
import sys

import pytest
import worker_cues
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


@pytest.fixture
def fork_worker(monkeypatch):
    """Calls train(job=, name=) in a child, which starts far sooner than a new interpreter."""

    def fork(run, name, train):
        monkeypatch.setattr(worker_cues, "CUES", run.folder / "cues")
        child = multiprocessing.get_context("fork").Process(
            target=train, kwargs={"job": run.job, "name": name}
        )
        child.start()
        return child

    return fork
