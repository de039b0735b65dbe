"""Says what a worker's rounding depends on, so that the run can tell unlike workers apart."""

import os

import numpy as np

from pawl import _native

_KERNEL_CHOICES = "OPENBLAS_CORETYPE", "MKL_CBWR", "ONEDNN_MAX_CPU_ISA", "NPY_DISABLE_CPU_FEATURES"
_THREAD_CHOICES = "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"


def of_cpu(library: str, threads: int | str) -> str:
    choices = [f"{name}={os.environ[name]}" for name in _KERNEL_CHOICES if os.environ.get(name)]
    return ", ".join([library, _native.describe_cpu(), f"threads: {threads}", *choices])


def of_numpy() -> str:
    chosen = next(filter(None, map(os.environ.get, _THREAD_CHOICES)), None)
    return of_cpu(f"NumPy {np.__version__}", chosen or len(os.sched_getaffinity(0)))
