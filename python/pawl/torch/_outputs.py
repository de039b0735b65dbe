"""Writes what a module's task gives: its gradients and buffers."""

import abc
from collections.abc import Container, Iterable, Iterator

import torch
from torch import Tensor

from pawl import _native
from pawl._checkpoint import as_array
from pawl._errors import InputError
from pawl._native import Role
from pawl.torch._backward import backward_sending
from pawl.torch._copies import Copier, Pairs
from pawl.torch._frozen import frozen_has_gradient
from pawl.torch._model import FROZEN_ROLES, Entry, same_memory, to_bytes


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
        self._copier = Copier()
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

    def backward(self, loss: Tensor) -> None:
        """loss.backward() and write_gradients(), with gradients sent as they become final."""
        self.write_gradients(backward_sending(loss, self._entries, self._send_ahead))

    @torch.no_grad()
    def write_gradients(self, sent: Container[int] = ()) -> None:
        rest = (i for i in self._trained if i not in sent)
        self._copier.from_model([*self._buffer_pairs(), *self._gradients(rest)])

    @torch.no_grad()
    def _send_ahead(self, indices: list[int]) -> None:
        self._copier.from_model(list(self._gradients(indices)))
        for index in indices:
            self._client.send_ahead(index)

    def _gradients(self, indices: Iterable[int]) -> Iterator[tuple[Tensor, Tensor]]:
        for i in indices:
            entry = self._entries[i]
            # One that is no leaf is computed from a parameter, as after pruning.
            leaves = (tensor for tensor in entry.checked() if tensor.is_leaf)
            if gradients := [t.grad.to_dense() for t in leaves if t.grad is not None]:
                total = sum(gradients[1:], start=gradients[0])
                yield total, self._output(self._client.gradient(i), entry)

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
