"""A link with a delay and a rate. It is a thread that carries IP packets between two TUN devices,
so the kernel needs no netem."""

import collections
import contextlib
import os
import select
import threading
import time
from collections.abc import Iterator


class Direction:
    """One way of a link: a queue that drops what it has no room for, and then a delay."""

    def __init__(self, source: int, sink: int) -> None:
        self.source, self.sink = source, sink
        self.carried_bytes = 0  # With the headers of IP and TCP.
        self.dropped_packets = 0
        self._idle_at = 0.0
        self._travelling: collections.deque[tuple[float, bytes]] = (
            collections.deque()
        )  # By arrival.

    def accept(self, link: "Link", now: float) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(256):
                packet = os.read(self.source, 1 << 16)
                start = max(now, self._idle_at)
                if link.down or start - now > link.queue_s:
                    self.dropped_packets += 1
                    continue
                self._idle_at = start + 8 * len(packet) / link.bits_per_s
                self._travelling.append((self._idle_at + link.round_trip_s / 2, packet))

    def deliver(self, link: "Link", now: float) -> float:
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

    def __init__(
        self,
        hub_device: int,
        site_device: int,
        round_trip_s: float,
        bits_per_s: float,
        queue_s: float,
    ) -> None:
        self.round_trip_s, self.bits_per_s, self.queue_s = round_trip_s, bits_per_s, queue_s
        self.down = False
        self.to_site = Direction(hub_device, site_device)
        self.to_hub = Direction(site_device, hub_device)
        self._closing = False
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    @property
    def carried_bytes(self) -> int:
        return self.to_site.carried_bytes + self.to_hub.carried_bytes

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """Every packet is lost meanwhile, and neither end is told."""
        self.down = True
        try:
            yield
        finally:
            self.down = False

    def close(self) -> None:
        self._closing = True
        self._thread.join()
        os.close(self.to_site.source)
        os.close(self.to_hub.source)

    def _carry(self) -> None:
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
