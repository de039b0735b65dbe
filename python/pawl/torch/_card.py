"""All that Pawl asks of a GPU in a step. Tests put a card that counts in its place."""

import ctypes
import functools
import mmap
from typing import Protocol

import torch
from torch import Tensor

# The flags of cuMemHostRegister.
_FOR_EVERY_GPU = 0x01
_READ_ONLY = 0x08


class Transfer(Protocol):
    def query(self) -> bool:
        """Whether it is over."""

    def synchronize(self) -> None:
        """Waits for it alone."""


class Card:
    """Its copies are right with any host memory, and do not block if that is registered."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._downloads = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def upload(self, target: Tensor, source: Tensor) -> None:
        """It is over after `synchronize`."""
        target.copy_(source, non_blocking=True)

    def download(self, target: Tensor, source: Tensor) -> Transfer:
        """After the work that the current stream has so far, and beside what it gets later. Both
        are contiguous and of one type, and the caller keeps them until it is over."""
        self._downloads.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._downloads):
            target.copy_(source, non_blocking=True)
        done: Transfer = self._downloads.record_event()
        return done

    def synchronize(self) -> None:
        """Waits for every stream."""
        torch.cuda.synchronize(self._device)

    def register(self, address: int, size: int) -> bool:
        """Returns whether the driver took the pages. It asks the driver itself, because a refusal
        from the runtime would fail PyTorch's next kernel."""
        if (driver := _driver()) is None:
            return False
        pages = ctypes.c_void_p(address), ctypes.c_size_t(size)
        # After a fork, a write could move this process to pages that the GPU does not know.
        ctypes.CDLL(None).madvise(*pages, mmap.MADV_DONTFORK)
        with torch.cuda.device(self._device):
            return any(
                driver.cuMemHostRegister_v2(*pages, _FOR_EVERY_GPU | access) == 0
                for access in (0, _READ_ONLY)
            )

    def unregister(self, address: int) -> bool:
        driver = _driver()
        with torch.cuda.device(self._device):
            return driver is not None and driver.cuMemHostUnregister(ctypes.c_void_p(address)) == 0

    def free_bytes(self) -> int:
        """Beside all that PyTorch has needed so far, which it keeps."""
        return torch.cuda.mem_get_info(self._device)[0]


@functools.cache
def _driver() -> ctypes.CDLL | None:
    """None for AMD's GPUs, which PyTorch also calls cuda."""
    return None if torch.version.hip else ctypes.CDLL("libcuda.so.1")


_card_at = functools.cache(Card)


def card_of(tensor: Tensor) -> Card | None:
    return _card_at(tensor.device) if tensor.is_cuda else None
