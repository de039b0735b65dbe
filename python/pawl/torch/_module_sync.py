"""Keeps a module in step with the shards, which update its weights."""

from collections.abc import Container, Iterable

import torch
from torch import Tensor

from pawl import _native
from pawl._native import Role
from pawl.torch._copies import Pairs, from_model, is_accelerated, to_model
from pawl.torch._fingerprints import Fingerprint, can_overwrite, fingerprints, overwrite
from pawl.torch._model import Entry, from_bytes
from pawl.torch._outputs import Outputs, view_of


class ModuleSync(Outputs):
    def __init__(self, client: _native.Client, entries: list[Entry]) -> None:
        super().__init__(client, entries)
        self._weights = {i: view_of(client.weights(i), e) for i, e in self._entries.items()}
        # Of the values that the run knows. Any others are lost at the next restore.
        self._known = self._fingerprints(self._entries)
        # What each trained tensor that is not in host memory was last given.
        self._uploaded: dict[int, object] = {}

    @torch.no_grad()
    def restore(self) -> list[Entry]:
        self._registry.drop_stale()
        trained = {i: self._entries[i].checked() for i in self._trained}
        direct = {i: ts[0] for i, ts in trained.items() if len(ts) == 1 and can_overwrite(ts[0])}
        watched = self._known.keys() | self._uploaded.keys()
        found = self._fingerprints(i for i in sorted(watched) if i not in direct)
        known, self._known = self._known, {}
        for i, tensor in direct.items():
            tensor.grad = None
            found[i], self._known[i] = overwrite(tensor, self._weights[i])
        torch.autograd.graph.increment_version(list(direct.values()))

        # An earlier task of the step has left these as they were.
        kept = {i for i, was in self._uploaded.items() if was == self._state(i, found.get(i))}
        pairs: Pairs = []
        for i, entry in self._entries.items():
            if i in direct:
                continue
            weights = self._weights[i]
            for tensor in entry.checked() if entry.is_parameter else [self._home(i, entry)]:
                tensor.grad = None
                if entry.role == Role.EXACT:
                    tensor.copy_(from_bytes(weights, entry.dtype, entry.shape))
                elif i not in kept:
                    pairs.append((tensor, weights))
        self._restored = True
        self.accelerated = is_accelerated([*(t for t, _ in pairs), *(trained[i][0] for i in kept)])
        self._cover_weights()
        to_model(pairs)
        fresh = {i: ts[0] for i, ts in trained.items() if i not in direct and i not in kept}
        self._known |= fingerprints(fresh) | {i: found[i] for i in kept}
        self._uploaded = {
            i: self._state(i, self._known[i])
            for i, tensors in trained.items()
            if i in self._known and len(tensors) == 1 and is_accelerated(tensors)
        }
        # An autocast block around the whole loop would go on using its casts of the old weights.
        torch.clear_autocast_cache()
        return [self._entries[i] for i in sorted(found) if found[i].contradicts(known.get(i))]

    def begin_slice(self) -> None:
        super().begin_slice()
        # Before a loader forks, which would leave the pages shared with its processes.
        self._cover_weights()

    def _cover_weights(self) -> None:
        if card := self._find_card():
            self._registry.cover(card, self._client.all_weights())

    def forget_changes(self) -> None:
        self._known = {}

    def _state(self, index: int, fingerprint: Fingerprint | None) -> object:
        return self._client.weights_version, len(self._entries[index].tensors()), fingerprint

    def _fingerprints(self, indices: Iterable[int]) -> dict[int, Fingerprint]:
        tensors = {i: self._entries[i].tensors()[0] for i in indices}
        return fingerprints({i: t for i, t in tensors.items() if isinstance(t, Tensor)})

    def write_gradients(self, sent: Container[int] = ()) -> None:
        super().write_gradients(sent)
        self._known |= self._fingerprints(self._untrained)

    @torch.no_grad()
    def write_deltas(self) -> list[Tensor]:
        if self._client.took_shortcut:
            ends = {i: self._entries[i].checked()[0] for i in self._trained}
            deltas = {i: self._weights[i].to(end).float() - end.float() for i, end in ends.items()}
            self._write(deltas)
            self._known = self._fingerprints(self._entries)
            return list(deltas.values())
        if card := self._find_card():
            self._registry.cover(card, self._client.all_gradients())
        trained = [
            (entry.checked()[0], self._output(self._client.gradient(i), entry), self._weights[i])
            for i, entry in self._entries.items()
            if entry.role == Role.TRAINED
        ]
        from_model([*self._buffer_pairs(), *((end, delta) for end, delta, _ in trained)])
        self._known = self._fingerprints(self._entries)
        for end, delta, start in trained:
            # A bf16 model started from rounded weights, and that rounding is no part of its change.
            torch.sub(start.to(end.dtype).float(), delta, out=delta)
        return [delta for _, delta, _ in trained]

    def _buffer_pairs(self) -> Pairs:
        return [
            (values, self._output(self._client.new_values(i), self._entries[i]))
            for i, values in self._buffers()
        ]
