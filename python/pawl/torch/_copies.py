"""Copies between the client's memory and a model's devices."""

import weakref
from collections.abc import Iterable

from torch import Tensor

from pawl import _errors, _native
from pawl.torch import _card
from pawl.torch._card import Card, Transfer

Pairs = list[tuple[Tensor, Tensor]]

# What is on its way from a GPU may be a copy in another type, which takes memory there.
MOST_HELD_BYTES = 256 << 20


def _cards(tensors: Iterable[Tensor]) -> set[Card]:
    return {card for tensor in tensors if (card := _card.card_of(tensor))}


def is_accelerated(tensors: Iterable[Tensor]) -> bool:
    return any(not tensor.is_cpu or _card.card_of(tensor) for tensor in tensors)


class Download:
    """Each pair is a tensor on the model's device, and the client's memory for it."""

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        self._transfers: list[tuple[Transfer, Tensor]] = []
        self.held_bytes = 0  # On a GPU, until it is waited for.
        for ours, theirs in pairs:
            if not (card := _card.card_of(ours)):
                theirs.copy_(ours)
                continue
            if self.held_bytes > MOST_HELD_BYTES:
                self.wait()
            source = ours.to(theirs.dtype).contiguous()
            self._transfers.append((card.download(theirs, source), source))
            self.held_bytes += source.nbytes

    def is_over(self) -> bool:
        return all(transfer.query() for transfer, _ in self._transfers)

    def wait(self) -> None:
        for transfer, _ in self._transfers:
            transfer.synchronize()
        self._transfers, self.held_bytes = [], 0


def from_model(pairs: Pairs) -> None:
    """A Download that is waited for. Call it without gradients."""
    settle(ours for ours, _ in pairs)
    Download(pairs).wait()


def to_model(pairs: Pairs) -> None:
    """Each pair is a tensor of the model, and the client's values for it."""
    for ours, theirs in pairs:
        if card := _card.card_of(ours):
            card.upload(ours, theirs)
        else:
            ours.copy_(theirs)
    settle(ours for ours, _ in pairs)


def settle(tensors: Iterable[Tensor]) -> None:
    """Waits for their GPUs, since a model may use streams of its own."""
    for card in _cards(tensors):
        card.synchronize()


class Registry:
    """Keeps the client's memory registered with the GPUs, which then copy to it and from it
    directly. Whenever the client has put other pages there, it is registered anew."""

    def __init__(self, client: _native.Client) -> None:
        self._client = client
        self._version = client.memory_version
        self._held: dict[int, tuple[Card, _native.Floats] | None] = {}  # By address.
        self._warned = False
        weakref.finalize(self, _release, self._held)

    def drop_stale(self) -> None:
        """After each wait of the client's, and before any copy. A GPU would use the old pages."""
        if self._version != self._client.memory_version:
            self._version = self._client.memory_version
            if not _release(self._held):
                raise _errors.Error("the GPU's driver will not let go of this worker's old memory")

    def cover(self, card: Card, memory: _native.Floats) -> None:
        """While no copy is under way."""
        self.drop_stale()
        if memory.address in self._held or memory.nbytes == 0:
            return
        taken = card.register(memory.address, memory.nbytes)
        self._held[memory.address] = (card, memory) if taken else None
        if not taken and not self._warned:
            self._warned = True
            _errors.warn(
                "the GPU's driver will not register this worker's memory, so copies are slower; "
                'cluster.transport = "tcp" or a higher `ulimit -l` may help'
            )


def _release(held: dict[int, tuple[Card, _native.Floats] | None]) -> bool:
    released = [card.unregister(memory.address) for card, memory in filter(None, held.values())]
    held.clear()
    return all(released)
