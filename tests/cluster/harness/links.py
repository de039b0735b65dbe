"""Sites that are network namespaces, joined to a hub by links with a delay and a rate.

    with contextlib.closing(Wan()) as wan:
        site = wan.add_site(round_trip_s=0.15, bits_per_s=50e6)
        wan.hub.start(run, "shard", "--index=0", f"--listen={wan.hub.address}:0")
        site.start(run, "worker", "--workers=2")
        site.reset()
        with site.link.outage():
            ...

A link is a thread that carries IP packets between two TUN devices, so the kernel needs no netem.
The devices are made inside the namespaces, and nothing touches the machine's own network. All
sites have the machine's host name, as containers may.
"""

import collections
import concurrent.futures
import contextlib
import ctypes
import fcntl
import functools
import os
import select
import struct
import sys
import threading
import time

from .hosts import _Namespace, start_role, why_no_namespaces

_RESET_TRIAL = """
import socket, subprocess
server = socket.create_server(("127.0.0.1", 0))
caller = socket.create_connection(server.getsockname())
print(subprocess.run(["ss", "-HKtn", "state", "established"], capture_output=True).stdout.decode())
"""


@functools.cache
def why_no_links():
    """None if this process can make them."""
    if reason := why_no_namespaces():
        return reason
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return "these need root and /dev/net/tun"
    with contextlib.closing(Site("192.0.2.1")) as site:
        if not site.shell('"$1" -c "$2"', sys.executable, _RESET_TRIAL).strip():
            return "these need a kernel that lets `ss -K` close connections"
    return None


class Site(_Namespace):
    def __init__(self, address):
        super().__init__()
        self.address = address
        self.link = None  # To the hub.
        self.shell("ip link set lo up; ip address add $1/32 dev lo", address)

    def start(self, run, role, *flags, **options):
        return start_role(run, role, *flags, via=self.via, **options)

    def reset(self):
        """Resets its connections to other sites, as a NAT that restarts. Returns how many."""
        closed = self.shell(
            'ss -HKtn state established "not dst $1 and not dst 127.0.0.1"', self.address
        )
        return len(closed.splitlines())

    def add_device(self, name, route):
        """Returns the descriptor from which the packets for `route` can be read."""
        new_network, set_interface, tun_without_header = 0x40000000, 0x400454CA, 0x1001

        def make():
            with open(f"/proc/{self.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), new_network) == 0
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
            ip link set $1 txqueuelen 10000 up
            ip route add $3 dev $1""",
            name,
            self.address,
            route,
        )
        return device


class Direction:
    """One way of a link: a queue that drops what it has no room for, and then a delay."""

    def __init__(self, source, sink):
        self.source, self.sink = source, sink
        self.carried_bytes = 0  # With the headers of IP and TCP.
        self.dropped_packets = 0
        self._idle_at = 0
        self._travelling = collections.deque()  # Of (arrival, packet).

    def accept(self, link, now):
        with contextlib.suppress(BlockingIOError):
            for _ in range(256):
                packet = os.read(self.source, 1 << 16)
                start = max(now, self._idle_at)
                if link.down or start - now > link.queue_s:
                    self.dropped_packets += 1
                    continue
                self._idle_at = start + 8 * len(packet) / link.bits_per_s
                self._travelling.append((self._idle_at + link.round_trip_s / 2, packet))

    def deliver(self, link, now):
        """Returns how long it is until the next arrival."""
        while self._travelling:
            arrival, packet = self._travelling[0]
            if arrival > now:
                return arrival - now
            self._travelling.popleft()
            if link.down:
                self.dropped_packets += 1
                continue
            self.carried_bytes += len(packet)
            with contextlib.suppress(OSError):  # The device is not up yet, or no longer.
                os.write(self.sink, packet)
        return float("inf")


class Link:
    """Each direction has the whole rate. The settings may be changed while it runs."""

    _BATCH_S = 0.002  # Packets move in batches, which saves most of the CPU time.

    def __init__(self, hub_device, site_device, round_trip_s, bits_per_s, queue_s):
        self.round_trip_s, self.bits_per_s, self.queue_s = round_trip_s, bits_per_s, queue_s
        self.down = False
        self.to_site = Direction(hub_device, site_device)
        self.to_hub = Direction(site_device, hub_device)
        self._closing = False
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    @property
    def carried_bytes(self):
        return self.to_site.carried_bytes + self.to_hub.carried_bytes

    @contextlib.contextmanager
    def outage(self):
        """Every packet is lost meanwhile, and neither end is told."""
        self.down = True
        try:
            yield
        finally:
            self.down = False

    def close(self):
        self._closing = True
        self._thread.join()
        os.close(self.to_site.source)
        os.close(self.to_hub.source)

    def _carry(self):
        directions = self.to_site, self.to_hub
        devices = select.poll()
        for direction in directions:
            devices.register(direction.source, select.POLLIN)
        while not self._closing:
            now = time.monotonic()
            for direction in directions:
                direction.accept(self, now)
            wait_s = min(0.1, *(direction.deliver(self, now) for direction in directions))
            time.sleep(self._BATCH_S)
            devices.poll(max(wait_s - self._BATCH_S, 0) * 1000)


class Wan:
    """Sites reach each other through the hub."""

    def __init__(self):
        # From a range that is set aside for documentation.
        self.hub = Site("192.0.2.1")
        self.hub.shell("echo 1 > /proc/sys/net/ipv4/ip_forward")
        self.sites = []

    def add_site(self, round_trip_s, bits_per_s, queue_s=0.2):
        site = Site(f"192.0.2.{len(self.sites) + 2}")
        self.sites.append(site)
        devices = (
            self.hub.add_device(f"site{len(self.sites)}", site.address),
            site.add_device("hub", "192.0.2.0/24"),
        )
        site.link = Link(*devices, round_trip_s, bits_per_s, queue_s)
        return site

    def settings(self):
        """For a run whose shard 0 is at the hub. The sites have one kernel, so with another
        transport they would share memory."""
        return {"coordinator": f"{self.hub.address}:7000", "transport": "tcp"}

    def start_shard(self, run, index, site=None):
        site = site or self.hub
        return site.start(run, "shard", f"--index={index}", f"--listen={site.address}:0")

    def close(self):
        for site in self.sites:
            if site.link:
                site.link.close()
        for site in self.hub, *self.sites:
            site.close()
