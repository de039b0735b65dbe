"""A network namespace with no name and no link to the machine's own network.

It lasts as long as the process that holds it, so nothing is left behind however its user ends.
"""

import concurrent.futures
import ctypes
import fcntl
import os
import struct
import subprocess

from driver.watched_run import Failure

PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
UNSHARE = ["unshare", "--net", "--mount", "--uts"]
SHELL_SECONDS = 60


class Namespace:
    def __init__(self) -> None:
        self._holder = subprocess.Popen(
            [*UNSHARE, "sh", "-c", "echo ready && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # Until then, entering would lead to the machine's own namespaces.
        if self._holder.stdout is None or self._holder.stdout.readline() != b"ready\n":
            self.close()
            raise Failure("cannot make a network namespace, which needs root")
        self.pid = self._holder.pid
        self.via = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]

    def shell(self, script: str, *arguments: object) -> str:
        done = subprocess.run(
            [*self.via, "sh", "-ec", script, "sh", *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, "PATH": PATH},
            timeout=SHELL_SECONDS,
        )
        if done.returncode != 0:
            raise Failure(f"{script}: {done.stderr}")
        return done.stdout

    def add_tun(self, name: str, address: str, route: str, mtu: int = 1500) -> int:
        """Returns the descriptor from which the packets for `route` can be read."""
        new_network, set_interface, tun_without_header = 0x40000000, 0x400454CA, 0x1001

        def make() -> int:
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                if ctypes.CDLL(None).setns(namespace.fileno(), new_network) != 0:
                    raise Failure("cannot enter a network namespace")
            device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
            fcntl.ioctl(
                device, set_interface, struct.pack("16sH22x", name.encode(), tun_without_header)
            )
            return device

        # Only that thread enters the namespace, and it ends here.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            device = thread.submit(make).result()
        self.shell(
            """ip address add $2/32 dev $1
            ip link set $1 txqueuelen 10000 mtu $4 up
            ip route add $3 dev $1""",
            name,
            address,
            route,
            mtu,
        )
        return device

    def close(self) -> None:
        self._holder.kill()
        self._holder.communicate()
