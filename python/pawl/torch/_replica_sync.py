"""Keeps a module that holds its own weights equal to the other workers' copies."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from pawl import _native
from pawl._checkpoint import as_array
from pawl._errors import InputError
from pawl._native import Role
from pawl.torch._budget import Budget
from pawl.torch._copies import Pairs, from_model, is_accelerated, to_model
from pawl.torch._fingerprints import Fingerprint, can_overwrite, fingerprints
from pawl.torch._model import Entry, from_bytes, to_bytes
from pawl.torch._outputs import Outputs, shaped

# What a script does in every task, it does in the first few.
_STEPS_ALWAYS_CHECKED = 3


class ReplicaSync(Outputs):
    """Only a restore, `update` and `on_eval` may change the model for good. A task's changes to
    buffers count through the step's sum, and an evaluation's are undone."""

    def __init__(self, client: _native.Client, entries: list[Entry]) -> None:
        super().__init__(client, entries)
        self._sizes = client.sizes()
        self.elements = sum(self._sizes)
        self._starts: dict[int, Tensor] = {}  # The step's buffers.
        self._kept: dict[int, Tensor] = {}  # The step's parameters, during an evaluation.
        self._versions: list[int] = []
        self._prints: dict[
            int, Fingerprint
        ] = {}  # Of the parameters, at the steps that are checked.
        self._checks_due = _STEPS_ALWAYS_CHECKED
        self._budget = Budget()

    @torch.no_grad()
    def restore(self) -> list[Entry]:
        self._registry.drop_stale()
        self._refuse_changed_parameters()
        for i, start in self._starts.items():
            self._tensor(i).copy_(start)
        self._drop_gradients()
        return []

    def keep_parameters(self) -> None:
        """Before an evaluation task or `on_finish`, which may swap other weights in."""
        self._kept = self._kept or {i: self._tensor(i).detach().clone() for i in self._trained}

    @torch.no_grad()
    def forget_changes(self) -> None:
        for i, kept in self._kept.items():
            self._tensor(i).copy_(kept)
        self._versions = self._current_versions()
        torch.clear_autocast_cache()

    def write_deltas(self) -> list[Tensor]:
        raise InputError(
            "push_delta cannot be used with update=, under which a task must not change the weights"
        )

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Around code that every replica runs. The model then holds the step's values."""
        self.restore()
        self._kept = {}
        yield
        self.settle()

    @torch.no_grad()
    def take_sum(self, duty: _native.Duty) -> None:
        """Gives each parameter its gradient, and each buffer its new values."""
        self._sum.clear()
        parts = self._split(duty.sum)
        copies: Pairs = []
        for i, present in enumerate(duty.present):
            if not present:
                continue
            entry, tensor = self._entries[i], self._tensor(i)
            values = shaped(parts[i], entry)
            if entry.role == Role.EXACT:
                tensor.copy_(from_bytes(values, entry.dtype, entry.shape))
            elif entry.role == Role.AVERAGED:
                tensor.copy_(tensor.float() - values.to(tensor.device))
            elif can_overwrite(tensor):
                tensor.grad = values
            else:
                tensor.grad = torch.empty_like(tensor)
                copies.append((tensor.grad, values))
        # With a tensor on the CPU, the script could keep the sum, and it would then move.
        if card := self._find_card():
            self._registry.cover(card, self._client.all_weights())
        to_model(copies)

    @torch.no_grad()
    def load(self, weights: _native.Floats) -> None:
        parts = self._split(weights)
        copies: Pairs = []
        for i, entry in self._entries.items():
            for tensor in entry.checked() if entry.is_parameter else [self._home(i, entry)]:
                if entry.role == Role.EXACT:
                    tensor.copy_(from_bytes(parts[i], entry.dtype, entry.shape))
                else:
                    copies.append((tensor, shaped(parts[i], entry)))
        to_model(copies)
        self._restored = True
        self.accelerated = is_accelerated(tensor for tensor, _ in copies)
        self._kept = {}

    @torch.no_grad()
    def save(self, weights: _native.Floats) -> None:
        parts = self._split(weights)
        tensors = {i: self._tensor(i) for i in self._trained} | self._starts
        from_model(
            [
                (to_bytes(tensors[i]) if e.role == Role.EXACT else tensors[i], shaped(parts[i], e))
                for i, e in self._entries.items()
            ]
        )

    @torch.no_grad()
    def settle(self) -> None:
        """Takes the model as it is now for the step's."""
        self._drop_gradients()
        held = {i: self._ended(i) for i in self._untrained}
        for i, tensor in ({i: self._tensor(i) for i in self._trained} | held).items():
            # A snapshot has f32, and a replica that loads one must equal those that did not.
            if tensor.dtype == torch.float64 and self._entries[i].role != Role.EXACT:
                tensor.copy_(tensor.float())
        self._starts = {i: tensor.clone() for i, tensor in held.items()}
        self._versions = self._current_versions()
        self._prints = {}
        self._checks_due -= 1
        self._budget.spend(self._take_prints, forced=self._checks_due >= 0)
        torch.clear_autocast_cache()

    def _buffer_pairs(self) -> Pairs:
        pairs: Pairs = []
        for i, end in self._buffers():
            entry, start = self._entries[i], self._starts[i]
            if entry.role == Role.EXACT:
                changed, values = not torch.equal(to_bytes(start), end), end
            else:
                values = start.float() - end.float()
                changed = bool(values.any())
            if changed:
                pairs.append((values, self._output(self._client.new_values(i), entry)))
        return pairs

    def _refuse_changed_parameters(self) -> None:
        """Torch's count of changes misses some, such as a fused optimizer's, and counts some that
        leave the values as they were. So the values decide, at the steps that have fingerprints."""
        versions, self._versions = self._versions, self._current_versions()
        if not self._prints:
            if versions != self._versions:
                self._checks_due = _STEPS_ALWAYS_CHECKED
            return
        before = self._prints
        self._take_prints()
        for i, now in self._prints.items():
            if now.contradicts(before[i]):
                raise InputError(
                    f"the script changed '{self._entries[i].names[0]}' outside update=, so each "
                    "worker would have other weights; move optimizer.step() and every other "
                    "change of the weights, such as nn.Embedding's max_norm, into update="
                )

    def _take_prints(self) -> None:
        self._prints = fingerprints({i: self._tensor(i) for i in self._trained})

    def _current_versions(self) -> list[int]:
        return [self._entries[i].tensors()[0]._version for i in self._trained]

    def _drop_gradients(self) -> None:
        for i in self._trained:
            for tensor in self._entries[i].tensors():
                tensor.grad = None

    def _tensor(self, index: int) -> Tensor:
        """The one to write into. For a buffer that was assigned to, it has no values yet."""
        entry = self._entries[index]
        return entry.checked()[0] if entry.is_parameter else self._home(index, entry)

    def _ended(self, index: int) -> Tensor:
        """A buffer's values, in its own type, also if it was assigned to."""
        values = self._entries[index].checked()[0].detach()
        return self._tensor(index).copy_(values).detach()

    def _split(self, memory: _native.Floats) -> tuple[Tensor, ...]:
        parts: tuple[Tensor, ...] = torch.from_numpy(as_array(memory)).split_with_sizes(self._sizes)
        return parts
