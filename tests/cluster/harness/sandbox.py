"""A network of a test's own, and the schedulers' programs that run in it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from . import processes
from .processes import PATIENCE_S, Process, wait_until

ROOT = Path(__file__).parents[3]
SCHEDULERS = Path(os.environ.get("PAWL_TEST_SCHEDULERS", ROOT / ".venv/schedulers")).resolve()

# Every way that text could turn into code, in a shell or in YAML.
ODD = "a 'b' \"c\" $HOME $(POD_IP) `id` <d> {e} #f: é😀"


def scheduler_program(path):
    if not (SCHEDULERS / path).exists():
        pytest.skip(f"there is no {SCHEDULERS / path}; run tools/install_deps.sh schedulers")
    return SCHEDULERS / path


def launch(scheduler, job, *overrides, **options):
    printed = processes.call("pawl", "launch", scheduler, job, *overrides, **options)
    assert printed.returncode == 0, printed.stderr
    return printed.stdout


class Sandbox:
    """Namespaces with only a loopback device, in which every port is free and every address of
    10.0.0.0/24 is local. The host's name is localhost. Leaving it kills what the test started."""

    def __init__(self, folder):
        unshare = ["unshare", "--net", "--uts"]
        if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
            pytest.skip("needs unshare, nsenter and ip")
        if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
            pytest.skip("needs the privilege to make a network namespace")
        folder.mkdir()
        self.folder = folder
        self.environment = dict(os.environ)
        self._daemons = []
        setup = "ip link set lo up; ip address add 10.0.0.1/24 dev lo; hostname localhost"
        holder = Process([*unshare, "sh", "-ec", f"{setup}; echo up; sleep 1h"], folder / "net.log")
        holder.wait_for_output("^up")
        self.enter = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        processes.kill_descendants()
        # pytest shows this if the test failed.
        for log in sorted(self.folder.glob("*.log")):
            print(f"== {log.name}", *log.read_text(errors="replace").splitlines()[-40:], sep="\n")

    def start_daemon(self, name, *command):
        log = self.folder / f"{name}.log"
        self._daemons.append(Process([*self.enter, *command], log, env=self.environment))

    def attempt(self, *command, **options):
        return subprocess.run(
            [*self.enter, *map(str, command)],
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            env=self.environment,
            **options,
        )

    def call(self, *command, **options):
        done = self.attempt(*command, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def wait_until(self, condition, what):
        def checked():
            for daemon in self._daemons:
                assert daemon.status is None, f"{daemon.log.stem} exited:\n{daemon.last_lines}"
            return condition()

        return wait_until(checked, what)
