#!/usr/bin/env python3
"""Checks Pawl on a GPU, kills a worker, and times both kinds of worker beside plain PyTorch.

It needs PyTorch, and no network or data. Run it in the unpacked archive or in a built checkout.
Exit status: 1 if a check fails. The times are only reported.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] if (HERE.parents[1] / "bin").is_dir() else HERE.parents[1] / "build"
PATIENCE_SECONDS = 300
# With --device cpu they only show that the scripts work.
TINY = {
    "compare.py": "--hidden 64 --batch-size 32 --steps 3",
    "client.py": "--width 64 --layers 1 --words 100 --length 8 --slice_size 2 --steps 2",
}


class Failure(Exception):
    pass


class Checks:
    def __init__(self, build: Path, device: str, folder: Path) -> None:
        self._device, self._folder = device, folder
        self._programs = build / "bin"
        self._environment = {
            **os.environ,
            "PATH": os.pathsep.join([str(self._programs), *os.get_exec_path()]),
            "PYTHONPATH": os.pathsep.join([str(build / "python"), *sys.path[1:]]),
            "PAWL_REQUIRE_GPU": "1",
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        }

    def kernels(self) -> str:
        return self._call(self._programs / "cuda_gpu_test").splitlines()[-1]

    def python_path(self, updater: str, dtype: str) -> str:
        """In an audited run every slice goes to the host as it is, so that is the reference."""
        audited = self._train(updater, dtype, "faults.audit=1.0", "cluster.transport=tcp")
        killed = self._train(updater, dtype, "cluster.workers=2", "cluster.min_workers=2")
        if not any(event["event"] == "worker_evicted" for event in killed):
            raise Failure("no worker was killed")
        if killed[-1]["digest"] != audited[-1]["digest"]:
            raise Failure("the work on the GPU, or the killed worker, changed the digest")
        return f"digest {killed[-1]['digest']}"

    def timing(self, script: str, *options: object) -> str:
        tiny = TINY[script].split() if self._device == "cpu" else []
        return self._call(sys.executable, HERE / script, "--device", self._device, *options, *tiny)

    def built_in_worker(self) -> str:
        return self.timing("compare.py", "--bin", self._programs, "--repeats", 2)

    def _train(self, updater: str, dtype: str, *overrides: str) -> list[dict[str, Any]]:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        worker = [sys.executable, str(HERE / "checked_worker.py"), self._device, updater, dtype]
        if "cluster.workers=2" in overrides:
            worker.append(str(folder / "killed"))
        (folder / "job.toml").write_text(
            f"cluster = {{workers = 1, worker_command = {json.dumps(worker)}}}\n"
            f'train = {{steps = 12, batch_size = 64, slices = 8, gradient_dtype = "{dtype}"}}\n'
            'optimizer = {kind = "sgd", lr = 0.1}\n'
            'faults = {audit = false, on_worker_loss = "rollback"}\n'
            'run.dir = "run"\n'
            "data.shuffle = false\n"
        )
        output = self._call("pawl", "run", folder / "job.toml", *overrides)
        if "agrees with PyTorch" not in output:
            raise Failure(f"no worker's weights are those of plain PyTorch\n{output[-3000:]}")
        events = map(json.loads, (folder / "run/events.jsonl").read_text().splitlines())
        return [event for event in events if event["event"] in ("worker_evicted", "run_finished")]

    def _call(self, *command: object) -> str:
        try:
            done = subprocess.run(
                list(map(str, command)),
                env=self._environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=PATIENCE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Failure(str(error)) from None
        if done.returncode != 0:
            raise Failure(f"exit status {done.returncode}\n{done.stdout[-3000:]}")
        return done.stdout.rstrip()


def passes(name: str, check: Callable[[], str]) -> bool:
    began, passed = time.monotonic(), True
    try:
        said = check()
    except Failure as failure:
        said, passed = str(failure), False
    print(f"== {'ok' if passed else 'FAILED'} in {time.monotonic() - began:.0f} s: {name}")
    print(said, flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--build", type=Path, default=BUILD, help="the folder with bin and python")
    parser.add_argument(
        "--only", default="", metavar="WORDS", help="the checks with these in their name"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="pawl-gpu-check-") as folder:
        checks = Checks(options.build.resolve(), options.device, Path(folder))
        named: dict[str, Callable[[], str]] = {
            "the built-in worker's kernels": checks.kernels,
            "a killed worker, shards' optimizer, f32": lambda: checks.python_path("shards", "f32"),
            "a killed worker, own update, f32": lambda: checks.python_path("own", "f32"),
            "a killed worker, own update, bf16": lambda: checks.python_path("own", "bf16"),
            "timing the built-in worker": checks.built_in_worker,
            "timing pawl.torch": lambda: checks.timing("client.py"),
            "timing pawl.torch with 4 slices": lambda: checks.timing("client.py", "--slices", 4),
        }
        if options.device == "cpu":
            del named["the built-in worker's kernels"]
        outcomes = [passes(name, check) for name, check in named.items() if options.only in name]
    if not outcomes:
        parser.error(f"no check has '{options.only}' in its name")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
