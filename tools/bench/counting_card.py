"""A stand-in for a GPU, behind the seam of pawl.torch. It takes tensors on the CPU for its own.

It counts what crosses, and makes each copy as late as a GPU might: only when it is waited for.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class LateCopy:
    target: Tensor
    source: Tensor
    done: bool = False
    polls: int = 0

    def query(self) -> bool:
        self.polls += 1
        if self.polls > 2:
            self.synchronize()
        return self.done

    def synchronize(self) -> None:
        if not self.done:
            self.target.data.copy_(self.source)
        self.done = True


@dataclass(eq=False)
class CountingCard:
    # Changes when other pages are put behind the client's memory.
    memory_version: Callable[[], int] = lambda: 0
    refuses: bool = False
    room: int = 1 << 40
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    unregistered_bytes: int = 0  # Among both.
    synchronizations: int = 0
    synchronizations_in_backward: int = 0
    registered: dict[int, tuple[int, int]] = field(default_factory=dict)  # Size and version.
    _queued: list[LateCopy] = field(default_factory=list)

    def upload(self, target: Tensor, source: Tensor) -> None:
        self.uploaded_bytes += source.nbytes
        self._note_use(source)
        self._queued.append(LateCopy(target, source))

    def download(self, target: Tensor, source: Tensor) -> LateCopy:
        if target.dtype != source.dtype or not (target.is_contiguous() and source.is_contiguous()):
            raise ValueError("a GPU would block on this copy")
        self.downloaded_bytes += source.nbytes
        self._note_use(target)
        self._queued.append(LateCopy(target, source))
        return self._queued[-1]

    def synchronize(self) -> None:
        self.synchronizations += 1
        self.synchronizations_in_backward += torch._C._current_graph_task_id() != -1
        for copy in self._queued:
            copy.synchronize()
        self._queued.clear()

    def register(self, address: int, size: int) -> bool:
        if address in self.registered:
            raise ValueError("the memory is already registered")
        if not self.refuses:
            self.registered[address] = size, self.memory_version()
        return not self.refuses

    def unregister(self, address: int) -> bool:
        return self.registered.pop(address, None) is not None

    def free_bytes(self) -> int:
        return self.room

    def _note_use(self, host: Tensor) -> None:
        for address, (size, version) in self.registered.items():
            if address <= host.data_ptr() < address + size:
                if version != self.memory_version():
                    raise ValueError("a GPU would use pages that the client no longer has")
                return
        self.unregistered_bytes += host.nbytes
