"""`pawl run --role`, and hosts for it that are network namespaces on a bridge."""

import functools
import json
import os
import shutil
import subprocess

from driver.namespace import PATH, UNSHARE, Namespace

from . import jobs
from .processes import BIN, PATIENCE_S

INDEX_VARIABLES = ["SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "JOB_COMPLETION_INDEX", "TF_CONFIG"]


def start_role(run, role, *flags, via=(), inherit=None, variables=None, **settings):
    """`via` goes in front of the command, and `variables` are all that a scheduler has set."""
    descriptors = [inherit.fileno()] if inherit else []
    command = ["env", *(f"--unset={name}" for name in [*INDEX_VARIABLES, "CUDA_VISIBLE_DEVICES"])]
    command += [f"{name}={value}" for name, value in (variables or {}).items()]
    command += [*via, BIN / "pawl", "run", run.job, "--role", role, *flags]
    command += [f"--listen_fd={descriptor}" for descriptor in descriptors]
    return run.spawn(role, command + jobs.overrides(settings), pass_fds=descriptors)


@functools.cache
def why_no_namespaces():
    """None if this process can make them."""
    for tool in "unshare", "nsenter", "ip", "ss", "nft":
        if not shutil.which(tool, path=PATH):
            return f"{tool} is not installed; tools/install_deps.sh test installs it"
    trial = (
        "ip link add name left type veth peer name right && ip link add name hub type bridge && "
        "nft add table inet trial && mount -t tmpfs none /tmp"
    )
    tried = subprocess.run(
        [*UNSHARE, "sh", "-c", trial],
        capture_output=True,
        text=True,
        env={**os.environ, "PATH": PATH},
        timeout=PATIENCE_S,
    )
    if tried.returncode != 0:
        return f"these need CAP_SYS_ADMIN, CAP_NET_ADMIN, veth and nftables: {tried.stderr.strip()}"
    return None


class Host(Namespace):
    def __init__(self, name, number, ipv6):
        super().__init__()
        self.name = name
        # From the ranges that are set aside for documentation.
        self.address = f"2001:db8::{number}" if ipv6 else f"192.0.2.{number}"

    def start(self, run, role, *flags, via=(), **options):
        return start_role(run, role, *flags, via=[*self.via, *via], **options)

    def hide(self, folder):
        folder.mkdir(exist_ok=True)
        self.shell('mount -t tmpfs -o ro none "$1"', folder)

    def drop(self, match):
        """Silently drops the packets from other hosts that an nftables expression matches."""
        self.shell('nft "add rule inet faults in iifname eth0 $1 counter drop"', match)

    def drop_from(self, *others):
        for other in others:
            self.drop(f"ip saddr {other.address}")

    def forget_connections(self):
        """As a NAT does with idle ones: those that it has made go silent, and new ones work."""
        rows = map(str.split, self.shell("ss -Htn state established").splitlines())
        self.drop("tcp dport {" + ", ".join(row[2].rpartition(":")[2] for row in rows) + "}")

    def forward(self, port, to):
        """As a container's published port, which does not work from the inside."""
        self.shell(
            """nft "add table ip ports
            add chain ip ports in { type nat hook prerouting priority dstnat; }
            add rule ip ports in tcp dport $1 redirect to :$2" """,
            port,
            to,
        )

    def dropped(self):
        """How many packets, since the last healing."""
        listed = json.loads(self.shell("nft --json list chain inet faults in"))["nftables"]
        parts = [part for entry in listed if "rule" in entry for part in entry["rule"]["expr"]]
        return sum(part["counter"]["packets"] for part in parts if "counter" in part)

    def heal(self):
        self.shell("nft flush chain inet faults in")


class Network:
    """Names resolve only as set_names says. Each host takes its own name for loopback's."""

    def __init__(self, folder):
        self._names = folder / "hosts"
        self._lookup = folder / "nsswitch.conf"
        self._lookup.write_text("hosts: files\n")
        self.set_names()
        self._namespaces = [Namespace()]
        self._switch = self._namespaces[0]
        self._switch.shell("ip link add name hub type bridge mcast_snooping 0; ip link set hub up")

    def set_names(self, **hosts):
        lines = ["127.0.0.1 localhost", "127.0.1.1 " + " ".join(f"host{n}" for n in range(1, 10))]
        lines += [f"{host.address} {name}" for name, host in hosts.items()]
        # In place, since it is mounted, and without a moment at which it is empty.
        with open(os.open(self._names, os.O_WRONLY | os.O_CREAT), "w") as file:
            file.write("\n".join(lines).ljust(1000) + "\n")

    def add_host(self, ipv6=False):
        number = len(self._namespaces)
        host = Host(f"host{number}", number, ipv6)
        self._namespaces.append(host)
        self._switch.shell(
            "ip link add name $1 type veth peer name eth0 netns $2; ip link set $1 master hub up",
            host.name,
            host.pid,
        )
        host.shell(
            """hostname $1
            ip address add $2 dev eth0
            ip link set lo up
            ip link set eth0 up
            mount --bind "$3" /etc/hosts
            mount --bind "$4" /etc/nsswitch.conf
            nft "add table inet faults
            add chain inet faults in { type filter hook input priority filter; }" """,
            host.name,
            f"{host.address}/64 nodad" if ipv6 else f"{host.address}/24",
            self._names,
            self._lookup,
        )
        return host

    def close(self):
        for namespace in self._namespaces:
            namespace.close()
