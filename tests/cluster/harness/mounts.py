"""Processes that see other mounts than the test does, as those of another host would."""

import shlex
import subprocess

import pytest


def with_mounts(*mounts):
    """The start of a command that runs the rest in a mount namespace of its own, after `mount` was
    called there with each list of arguments."""
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode != 0:
        pytest.skip("needs the privilege to make a mount namespace")
    calls = [shlex.join(["mount", *map(str, arguments)]) for arguments in mounts]
    return ["unshare", "--mount", "sh", "-c", " && ".join([*calls, 'exec "$@"']), "sh"]


def hiding(folder):
    """Mounts an empty folder over it."""
    return ["-t", "tmpfs", "none", folder]
