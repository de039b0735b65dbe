"""Keeps a module in step with the client: weights in, gradients and buffers out."""

from collections.abc import Container, Iterable, Iterator

import torch
from torch import Tensor

from pawl import _native
from pawl._checkpoint import as_array
from pawl._errors import InputError
from pawl._native import Role
from pawl.torch._backward import backward_sending
from pawl.torch._copies import Copier, Pairs
from pawl.torch._fingerprints import Fingerprint, can_overwrite, fingerprints, overwrite
from pawl.torch._frozen import frozen_has_gradient
from pawl.torch._model import FROZEN_ROLES, Entry, from_bytes, same_memory, to_bytes


def _view(memory: _native.Floats, entry: Entry) -> Tensor:
    flat = torch.from_numpy(as_array(memory))
    return flat if entry.role == Role.EXACT else flat.view(entry.shape)


def _overlaps_itself(tensor: Tensor) -> bool:
    return any(step == 0 and n > 1 for step, n in zip(tensor.stride(), tensor.shape, strict=True))


class ModuleSync:
    """For all but the frozen tensors."""

    def __init__(self, client: _native.Client, entries: list[Entry]) -> None:
        self._client = client
        self._entries = {i: e for i, e in enumerate(entries) if e.role not in FROZEN_ROLES}
        self._weights = {i: _view(client.weights(i), e) for i, e in self._entries.items()}
        self._trained = [i for i, entry in self._entries.items() if entry.role == Role.TRAINED]
        self._untrained = [i for i, entry in self._entries.items() if entry.role != Role.TRAINED]
        self._outputs: dict[int, Tensor] = {}  # By address.
        # An alias of each buffer's memory that is safe to write into.
        self._homes = {
            i: entry.tensors()[0].detach()
            for i, entry in self._entries.items()
            if not entry.is_parameter
        }
        # Of the values that the run knows. Any others are lost at the next restore.
        self._known = self._fingerprints(self._entries)
        self._restored = False
        self._copier = Copier()
        self.accelerated = False

    @torch.no_grad()
    def restore(self) -> list[Entry]:
        """Gives the model the client's weights and buffers, and no gradients. Returns the entries
        in which that undid a change."""
        trained = {i: self._entries[i].checked() for i in self._trained}
        direct = {i: ts[0] for i, ts in trained.items() if len(ts) == 1 and can_overwrite(ts[0])}
        found = self._fingerprints(i for i in self._known if i not in direct)
        known, self._known = self._known, {}
        for i, tensor in direct.items():
            tensor.grad = None
            found[i], self._known[i] = overwrite(tensor, self._weights[i])
        torch.autograd.graph.increment_version(list(direct.values()))

        pairs: Pairs = []
        for i, entry in self._entries.items():
            if i in direct:
                continue
            weights = self._weights[i]
            for tensor in entry.checked() if entry.is_parameter else [self._home(i, entry)]:
                tensor.grad = None
                if entry.role == Role.EXACT:
                    tensor.copy_(from_bytes(weights, entry.dtype, entry.shape))
                else:
                    pairs.append((tensor, weights))
        self._copier.to_model(pairs)
        self._known |= fingerprints({i: ts[0] for i, ts in trained.items() if i not in direct})
        self._restored = True
        self.accelerated = not all(tensor.is_cpu for tensor, _ in pairs)
        # An autocast block around the whole loop would go on using its casts of the old weights.
        torch.clear_autocast_cache()
        return [self._entries[i] for i in sorted(found) if found[i].contradicts(known.get(i))]

    def forget_changes(self) -> None:
        """The next restore is meant to undo them."""
        self._known = {}

    def _fingerprints(self, indices: Iterable[int]) -> dict[int, Fingerprint]:
        tensors = {i: self._entries[i].tensors()[0] for i in indices}
        return fingerprints({i: t for i, t in tensors.items() if isinstance(t, Tensor)})

    def backward(self, loss: Tensor) -> None:
        """loss.backward() and write_gradients(), with gradients sent as they become final."""
        self.write_gradients(backward_sending(loss, self._entries, self._send_ahead))

    @torch.no_grad()
    def write_gradients(self, sent: Container[int] = ()) -> None:
        rest = (i for i in self._trained if i not in sent)
        self._copier.from_model([*self._buffers(), *self._gradients(rest)])
        self._known |= self._fingerprints(self._untrained)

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

    @torch.no_grad()
    def write_deltas(self) -> list[Tensor]:
        """Start minus end, as the gradient. Returns them."""
        trained = [
            (entry.checked()[0], self._output(self._client.gradient(i), entry), self._weights[i])
            for i, entry in self._entries.items()
            if entry.role == Role.TRAINED
        ]
        self._copier.from_model([*self._buffers(), *((end, delta) for end, delta, _ in trained)])
        self._known = self._fingerprints(self._entries)
        for end, delta, start in trained:
            # A bf16 model started from rounded weights, and that rounding is no part of its change.
            torch.sub(start.to(end.dtype).float(), delta, out=delta)
        return [delta for _, delta, _ in trained]

    def _buffers(self) -> Iterator[tuple[Tensor, Tensor]]:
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
                yield values, self._output(self._client.new_values(i), entry)

    def _output(self, memory: _native.Floats, entry: Entry) -> Tensor:
        if entry.shape.numel() == 0:  # It shares its address with the next one.
            return _view(memory, entry)
        if memory.address not in self._outputs:
            self._outputs[memory.address] = _view(memory, entry)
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
