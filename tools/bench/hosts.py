"""Hosts that are network namespaces, each on a link of one rate in both directions."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from driver.long_link import Link
from driver.namespace import Namespace

DEVICE = "eth0"
QUEUE_SECONDS = 0.05
# A long link is carried by Python, which could not keep up with small packets.
LONG_LINK_MTU = 32000


@dataclass(frozen=True)
class Host:
    address: str
    via: list[str]  # Goes in front of a command.


@contextlib.contextmanager
def hosts(count: int, bits_per_s: float, round_trip_s: float = 0) -> Iterator[list[Host]]:
    """The round trip is that between two hosts."""
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(contextlib.closing(Namespace()))
        switch.shell(
            """echo 1 > /proc/sys/net/ipv4/ip_forward
            ip link add name hub type bridge
            ip link set hub up"""
        )
        made = []
        for number in range(1, count + 1):
            space = stack.enter_context(contextlib.closing(Namespace()))
            # From a range that is set aside for documentation.
            address, port = f"192.0.2.{number}", f"host{number}"
            space.shell("hostname $1; ip link set lo up", port)
            if round_trip_s:
                ends = (
                    switch.add_tun(port, "192.0.2.254", address, LONG_LINK_MTU),
                    space.add_tun(DEVICE, address, "192.0.2.0/24", LONG_LINK_MTU),
                )
                link = Link(*ends, round_trip_s / 2, bits_per_s, 2 * round_trip_s)
                stack.callback(link.close)
            else:
                _wire(switch, port, space, address, bits_per_s)
            made.append(Host(address, space.via))
        yield made


def _wire(switch: Namespace, port: str, host: Namespace, address: str, bits_per_s: float) -> None:
    switch.shell(
        "ip link add name $1 type veth peer name $2 netns $3; ip link set $1 master hub up",
        port,
        DEVICE,
        host.pid,
    )
    host.shell("ip address add $1/24 dev $2; ip link set $2 up", address, DEVICE)
    for space, device in (switch, port), (host, DEVICE):
        space.shell(
            "tc qdisc add dev $1 root tbf rate $2bit burst 128kb latency $3s",
            device,
            int(bits_per_s),
            QUEUE_SECONDS,
        )
