"""A TCP relay on loopback whose links a test can cut."""

import collections
import contextlib
import socket
import struct
import threading

from .processes import descendants, open_files

UP, DOWN = "up", "down"  # Towards the server, and back.


def listener():
    return socket.create_server(("127.0.0.1", 0))


def port_of(bound):
    return bound.getsockname()[1]


def _shut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _owner(port, peer_port):
    """The test's process that holds this end of a loopback connection, or None.

    It asks sock_diag(7), since on a busy machine a caller redials before /proc/net/tcp is read.
    """
    sock_diag, by_family, request, any_state, no_cookie = 4, 20, 1, 0xFFFFFFFF, -1
    loopback = socket.inet_aton("127.0.0.1").ljust(16, b"\0")
    query = struct.pack("=BBxxI", socket.AF_INET, socket.IPPROTO_TCP, any_state)
    query += struct.pack(">HH", port, peer_port) + 2 * loopback + struct.pack("=Iq", 0, no_cookie)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, sock_diag) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(query), by_family, request, 0, 0) + query)
        answer = kernel.recv(4096)
    if struct.unpack_from("=H", answer, 4) != (by_family,):
        return None
    (inode,) = struct.unpack_from("=I", answer, 84)
    return next((pid for pid in descendants() if f"socket:[{inode}]" in open_files(pid)), None)


class Proxy:
    """A cut link stays open and swallows its bytes, so neither end is told."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._listener = listener()
        self.address = f"127.0.0.1:{port_of(self._listener)}"
        self._lock = threading.Lock()
        self._links = []  # Of (the caller's pid, the caller's socket, the server's socket).
        self._cuts = set()  # Of (pid, direction); they apply to later connections too.
        self._dead = set()  # Sockets whose bytes go nowhere. A stream with a gap never recovers.
        self._threads = []
        # Bytes, by (pid, direction).
        self.relayed = collections.Counter()
        self.swallowed = collections.Counter()
        self.sample = bytearray()  # The first MiB that was relayed.

    def __enter__(self):
        self._spawn(self._accept)
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._threads[0].join()
        self.reset()
        for thread in self._threads:
            thread.join()
        for each in [self._listener, *(end for _, *ends in self._links for end in ends)]:
            each.close()

    def cut(self, pid, *directions):
        with self._lock:
            self._cuts |= {(pid, direction) for direction in directions}

    def heal(self):
        with self._lock:
            self._cuts.clear()

    def forget_connections(self):
        """As a NAT does to idle ones. New connections work."""
        with self._lock:
            self._dead |= {end for _, *ends in self._links for end in ends}

    def reset(self):
        """Closes every connection, which both ends see."""
        with self._lock:
            _shut(*(end for _, *ends in self._links for end in ends))

    def _spawn(self, function, *arguments):
        self._threads.append(threading.Thread(target=function, args=arguments, daemon=True))
        self._threads[-1].start()

    def _accept(self):
        while True:
            try:
                caller, (_, port) = self._listener.accept()
            except OSError:
                return
            try:
                server = socket.create_connection(("127.0.0.1", self._server_port))
            except OSError:
                caller.close()
                continue
            pid = _owner(port, port_of(self._listener))
            for end in caller, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._links.append((pid, caller, server))
            self._spawn(self._relay, caller, server, (pid, UP))
            self._spawn(self._relay, server, caller, (pid, DOWN))

    def _is_dead(self, source, flow):
        with self._lock:
            if flow in self._cuts:
                self._dead.add(source)
            return source in self._dead

    def _relay(self, source, sink, flow):
        with contextlib.suppress(OSError):
            while block := source.recv(1 << 18):
                dead = self._is_dead(source, flow)
                if not dead:
                    sink.sendall(block)
                with self._lock:
                    (self.swallowed if dead else self.relayed)[flow] += len(block)
                    self.sample += block[: (1 << 20) - len(self.sample)]
        if not self._is_dead(source, flow):
            _shut(sink)
