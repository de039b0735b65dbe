"""Writes what a module's task gives: its gradients and buffers."""

import abc
import collections
import itertools
from collections.abc import Container, Iterable, Iterator

import torch
from torch import Tensor

from pawl import _native
from pawl._checkpoint import as_array
from pawl._errors import InputError
from pawl._native import Role, Shortcut
from pawl.torch import _card
from pawl.torch._backward import backward_sending
from pawl.torch._copies import MOST_HELD_BYTES, Download, Pairs, Registry, from_model, settle
from pawl.torch._frozen import frozen_has_gradient
from pawl.torch._model import FROZEN_ROLES, Entry, same_memory, to_bytes
from pawl.torch._shortcuts import Gradients, SliceSum, packed


def shaped(flat: Tensor, entry: Entry) -> Tensor:
    """An exact buffer stays flat, with a float for each byte."""
    return flat if entry.role == Role.EXACT else flat.view(entry.shape)


def view_of(memory: _native.Floats, entry: Entry) -> Tensor:
    return shaped(torch.from_numpy(as_array(memory)), entry)


def _overlaps_itself(tensor: Tensor) -> bool:
    return any(step == 0 and n > 1 for step, n in zip(tensor.stride(), tensor.shape, strict=True))


class Outputs(abc.ABC):
    """For all but the frozen tensors. A subclass knows where a task's weights come from.

    Attributes:
        accelerated: Whether any tensor is on another device than the CPU.
    """

    def __init__(self, client: _native.Client, entries: list[Entry]) -> None:
        self._client = client
        self._entries = {i: e for i, e in enumerate(entries) if e.role not in FROZEN_ROLES}
        self._trained = [i for i, entry in self._entries.items() if entry.role == Role.TRAINED]
        self._untrained = [i for i, entry in self._entries.items() if entry.role != Role.TRAINED]
        self._outputs: dict[int, Tensor] = {}  # By address.
        # An alias of each buffer's memory that is safe to write into.
        self._homes = {
            i: entry.tensors()[0].detach()
            for i, entry in self._entries.items()
            if not entry.is_parameter
        }
        self._restored = False
        self._registry = Registry(client)
        self._sum = SliceSum(client)
        self.accelerated = False

    @abc.abstractmethod
    def restore(self) -> list[Entry]:
        """Gives the model the step's weights and buffers, and no gradients. Returns the entries in
        which that undid a change."""

    @abc.abstractmethod
    def forget_changes(self) -> None:
        """After an evaluation task, whose changes do not count."""

    @abc.abstractmethod
    def write_deltas(self) -> list[Tensor]:
        """Start minus end, as the gradient. Returns them."""

    @abc.abstractmethod
    def _buffer_pairs(self) -> Pairs:
        """What the task gives of its buffers, each with the client's memory for it."""

    def begin_slice(self) -> None:
        """Before each task, also one that computes nothing."""
        self._registry.drop_stale()
        self._sum.begin_slice()

    def backward(self, loss: Tensor) -> None:
        """loss.backward() and write_gradients(), with gradients sent as they become final."""
        shortcut, share = self._take_shortcut()
        if shortcut == Shortcut.SUM:
            loss.backward()  # type: ignore[no-untyped-call]
            return self.write_gradients()
        downloads: collections.deque[tuple[list[int], Download]] = collections.deque()

        def send_first() -> None:
            indices, download = downloads.popleft()
            download.wait()
            for index in indices:
                self._client.send_ahead(index)

        @torch.no_grad()
        def send(indices: list[int]) -> None:
            pairs = self._pairs(self._gradients(indices), shortcut, share)
            downloads.append((list(indices), Download(pairs)))
            while downloads and (
                downloads[0][1].is_over()
                or sum(d.held_bytes for _, d in downloads) > MOST_HELD_BYTES
            ):
                send_first()

        try:
            sent = backward_sending(loss, self._entries, send)
            while downloads:
                send_first()
        finally:
            for _, download in downloads:
                download.wait()
        self.write_gradients(sent)

    @torch.no_grad()
    def write_gradients(self, sent: Container[int] = ()) -> None:
        self._write(self._gradients(i for i in self._trained if i not in sent))

    def write_nothing(self) -> None:
        """For a slice of weight 0 that was never begun. Its task may have earlier ones."""
        if self._client.took_shortcut:
            from_model(list(self._pairs({}, *self._take_shortcut())))

    def _write(self, gradients: Gradients) -> None:
        shortcut, share = self._take_shortcut()
        buffers = self._buffer_pairs()
        settle([*gradients.values(), *(values for values, _ in buffers)])
        Download(itertools.chain(buffers, self._pairs(gradients, shortcut, share))).wait()

    def _find_card(self) -> _card.Card | None:
        """One of the model's, if every trained tensor is on one."""
        card = None
        for i in self._trained:
            tensor = self._entries[i].tensors()[0]
            if not isinstance(tensor, Tensor) or not (card := _card.card_of(tensor)):
                return None
        return card

    def _take_shortcut(self) -> tuple[Shortcut, float]:
        """Also makes the client's memory ready. The number is the slice's share of the batch."""
        if card := self._find_card():
            self._registry.cover(card, self._client.all_gradients())
        elif not self._client.took_shortcut:
            return Shortcut.NONE, 1
        return self._client.take_shortcut(card is not None and self._sum.fits(card))

    def _pairs(
        self, gradients: Gradients, shortcut: Shortcut, share: float
    ) -> Iterator[tuple[Tensor, Tensor]]:
        if shortcut == Shortcut.SUM:
            gradients = self._sum.add(gradients, share)
        for i, values in gradients.items():
            memory = self._output(self._client.gradient(i), self._entries[i])
            yield packed(values, share, memory) if shortcut == Shortcut.PACK else (values, memory)

    def _gradients(self, indices: Iterable[int]) -> Gradients:
        totals = {}
        for i in indices:
            # One that is no leaf is computed from a parameter, as after pruning.
            leaves = (tensor for tensor in self._entries[i].checked() if tensor.is_leaf)
            if gradients := [t.grad.to_dense() for t in leaves if t.grad is not None]:
                totals[i] = sum(gradients[1:], start=gradients[0])
        return totals

    def _buffers(self) -> Iterator[tuple[int, Tensor]]:
        """Each one's index and values. An exact one's are bytes."""
        for i in self._untrained:
            entry = self._entries[i]
            if entry.shape.numel() > 0:
                tensor, *others = entry.checked()
                if entry.is_parameter and tensor.grad is not None:
                    raise frozen_has_gradient(entry)
                if others:
                    raise InputError(
                        f"buffers {entry.names} were one tensor when this worker joined, and are "
                        "no longer; change it in place, or register a clone for each"
                    )
                values = to_bytes(tensor.to(entry.dtype)) if entry.role == Role.EXACT else tensor
                yield i, values

    def _output(self, memory: _native.Floats, entry: Entry) -> Tensor:
        if entry.shape.numel() == 0:  # It shares its address with the next one.
            return view_of(memory, entry)
        if memory.address not in self._outputs:
            self._outputs[memory.address] = view_of(memory, entry)
        return self._outputs[memory.address]

    def _home(self, index: int, entry: Entry) -> Tensor:
        """A module that assigns to a buffer may leave there a view of the user's data."""
        home = self._homes[index]
        tensor, *others = entry.tensors()
        if not isinstance(tensor, Tensor):
            tensor = home
        elif not others and same_memory(tensor, home) and not _overlaps_itself(home):
            return tensor
        # The user may cast the model after joining. A dtype that a task left must not reach the
        # next one, which would then depend on what this worker did before.
        cast = not self._restored and entry.role == Role.AVERAGED and tensor.is_floating_point()
        dtype = tensor.dtype if cast else home.dtype
        tensor = torch.empty_like(home, dtype=dtype, device=tensor.device)
        self._homes[index] = tensor.detach()
        for module, attribute in entry.places:
            setattr(module, attribute, tensor)
        return tensor
