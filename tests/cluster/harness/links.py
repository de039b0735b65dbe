"""Sites that are network namespaces, joined to a hub by links with a delay and a rate.

    with contextlib.closing(Wan()) as wan:
        site = wan.add_site(round_trip_s=0.15, bits_per_s=50e6)
        wan.hub.start(run, "shard", "--index=0", f"--listen={wan.hub.address}:0")
        site.start(run, "worker", "--workers=2")
        site.reset()
        with site.link.outage():
            ...

All sites have the machine's host name, as containers may.
"""

import contextlib
import functools
import os
import sys

from driver.long_link import Link
from driver.namespace import Namespace

from .hosts import start_role, why_no_namespaces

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


class Site(Namespace):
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
            self.hub.add_tun(f"site{len(self.sites)}", self.hub.address, site.address),
            site.add_tun("hub", site.address, "192.0.2.0/24"),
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
