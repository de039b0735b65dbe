"""Frozen tensors stay in the model. The run reaches them there, and notices when they change."""

import itertools
import operator
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from pawl import _native
from pawl._errors import InputError
from pawl._native import Role
from pawl.torch._budget import Budget
from pawl.torch._model import FROZEN_ROLES, Entry, same_memory, to_bytes

_gradient_of = operator.attrgetter("grad")
_version_of = operator.attrgetter("_version")


class TensorMemory:
    """A tensor's row-major bytes, on any device. Writes have arrived once `settle` has returned."""

    def __init__(self, tensor: Tensor, on_write: Callable[[], None] = lambda: None) -> None:
        self._on_write = on_write
        self.home = tensor.detach()
        self.written = False
        self._bytes: Tensor | None = None  # A copy, unless the tensor is contiguous.

    def read(self, offset: int, size: int) -> object:
        piece = self._open()[offset : offset + size]
        if offset + size == self.home.nbytes and not self.written:
            self._bytes = None
        return np.from_dlpack(piece.cpu())

    def write(self, offset: int, piece: bytearray) -> None:
        self._open()[offset : offset + len(piece)] = torch.frombuffer(piece, dtype=torch.uint8)
        self.written = True
        self._on_write()

    def settle(self) -> None:
        if self.written and not self.home.is_contiguous():
            self.home.copy_(self._open().view(self.home.dtype).view(self.home.shape))
        self._bytes, self.written = None, False

    def _open(self) -> Tensor:
        if self._bytes is None:
            self._bytes = to_bytes(self.home)
        return self._bytes


class Frozen:
    """Between tasks it looks at what torch knows of changes. That misses a write through
    `.data`, so it also hashes the tensors in turn, as its budget allows.

    Attributes:
        memories: By index among the entries.
    """

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = {i: entry for i, entry in enumerate(entries) if entry.role in FROZEN_ROLES}
        self.memories = {
            i: TensorMemory(e.tensors()[0], self._unsettle) for i, e in self._entries.items()
        }
        self._turns = itertools.cycle(self._entries)
        self._budget = Budget()
        self._restless: set[int] = set()  # Once changed, a tensor is hashed before each task.
        self._suspects: set[int] = set()
        self._unsettled = True
        self._mark()
        for tensor in self._tensors:
            tensor.grad = None

    def refuse_gradients(self) -> None:
        if all(map(operator.is_, map(_gradient_of, self._tensors), itertools.repeat(None))):
            return
        for owner, tensor in zip(self._owners, self._tensors, strict=True):
            if tensor.grad is not None:
                raise frozen_has_gradient(self._entries[owner])

    def find_changes(self, client: _native.Client, *, everywhere: bool) -> list[str]:
        """Between tasks. Returns the names of those that the next task finds restored."""
        if not self._entries:
            return []
        suspects, self._suspects = self._suspects | self._restless | self._touched(), set()
        if everywhere:
            suspects = set(self._entries)
        changed = self._recheck(client, sorted(suspects))
        self._budget.spend(lambda: changed.extend(self._recheck(client, [next(self._turns)])))
        self._restless.update(changed)
        return [self._entries[index].names[0] for index in changed]

    def replaced(self) -> None:
        """Some parameters of the model are other objects than before."""
        touched, before = self._touched(), self._tensors
        self._mark()
        known = set(map(id, before))
        pairs = zip(self._owners, self._tensors, strict=True)
        self._suspects = touched | {owner for owner, tensor in pairs if id(tensor) not in known}
        self._unsettled = True

    @torch.no_grad()
    def settle(self) -> None:
        """Before a task: completes what the run has written."""
        if not self._unsettled:
            return
        for index, memory in self.memories.items():
            written = memory.written
            memory.settle()
            for tensor in self._entries[index].checked() if written else []:
                if not same_memory(tensor, memory.home):
                    tensor.copy_(memory.home)
        self._unsettled = False
        self._mark()

    def _unsettle(self) -> None:
        self._unsettled = True

    def _mark(self) -> None:
        pairs = [(i, tensor) for i, entry in self._entries.items() for tensor in entry.checked()]
        self._owners = [index for index, _ in pairs]
        self._tensors = [tensor for _, tensor in pairs]
        # Torch does not count the changes of a tensor that was made in inference mode.
        self._counted = [torch.empty(0) if t.is_inference() else t for t in self._tensors]
        self._versions, self._addresses = self._marks()

    def _marks(self) -> tuple[list[int], list[int]]:
        return list(map(_version_of, self._counted)), list(map(Tensor.data_ptr, self._tensors))

    def _touched(self) -> set[int]:
        marks = self._marks()
        if marks == (self._versions, self._addresses):
            return set()
        self._unsettled = True
        rows = zip(self._owners, *marks, self._versions, self._addresses, strict=True)
        return {owner for owner, *now_and_then in rows if now_and_then[:2] != now_and_then[2:]}

    def _recheck(self, client: _native.Client, indices: Iterable[int]) -> list[int]:
        changed = []
        for index in indices:
            entry = self._entries[index]
            self.memories[index].settle()
            assigned = self._restore_strays(index)  # This may move the home that the client reads.
            overwritten = client.recheck_frozen(index)
            if not assigned and not overwritten:
                continue
            if entry.role == Role.LOCAL:
                raise InputError(
                    f"the script changed frozen tensor '{entry.names[0]}', of which the run has "
                    'only a hash under frozen="local"; change it before joining, or make it a '
                    "buffer, and merge an adapter only after the run"
                )
            changed.append(index)
        return changed

    @torch.no_grad()
    def _restore_strays(self, index: int) -> bool:
        """For a tensor that has left its home: by a cast or a move, which are fine, or by an
        assignment. Returns whether it had other values."""
        memory, differed = self.memories[index], False
        tensors = self._entries[index].checked()
        for tensor in tensors:
            if same_memory(tensor, memory.home):
                continue
            expected = memory.home.to(tensor.device, tensor.dtype)
            if not torch.equal(to_bytes(tensor), to_bytes(expected)):
                # Not a copy into it: the script may have assigned a view of another tensor.
                tensor.data, differed = expected, True
        if tensors[0].dtype == memory.home.dtype:
            memory.home = tensors[0].detach()
        return differed


def keep_packing(model: nn.Module) -> None:
    """On some CPUs, a 4-bit layer of bitsandbytes repacks its weight for good in eval mode."""
    for module in model.modules():
        if getattr(module, "support_avx512bf16_for_cpu", False):
            vars(module)["support_avx512bf16_for_cpu"] = False


def frozen_has_gradient(entry: Entry) -> InputError:
    return InputError(
        f"'{entry.names[0]}' has a gradient, but was frozen when this worker joined; "
        "join with requires_grad=True, and turn it off for as long as it should rest"
    )
