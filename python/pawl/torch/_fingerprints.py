"""Tells whether a tensor's values have changed, by whatever route."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from pawl import _native
from pawl.torch import _card
from pawl.torch._model import to_bytes

Key = TypeVar("Key")

_WORDS_IN_A_PART = 1 << 21


class Fingerprint(NamedTuple):
    layout: Hashable  # After a cast or a move, the numbers cannot be compared.
    number: int | tuple[int, ...]

    def contradicts(self, earlier: "Fingerprint | None") -> bool:
        return earlier is not None and self.layout == earlier.layout and self != earlier


def fingerprints(tensors: Mapping[Key, Tensor]) -> dict[Key, Fingerprint]:
    """They are checksums of the bits. A device makes its own, and gives only the numbers."""
    prints = {}
    parts: defaultdict[torch.device, dict[Key, list[Tensor]]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if _is_in_host_memory(tensor):
            flat = tensor.contiguous()
            prints[key] = Fingerprint(tensor.dtype, _native.checksum(flat.data_ptr(), flat.nbytes))
        elif tensor.numel() > 0:
            parts[tensor.device][key] = _checksums(tensor)
    for device, by_key in parts.items():
        numbers = iter(torch.stack([n for sums in by_key.values() for n in sums]).tolist())
        for key, sums in by_key.items():
            prints[key] = Fingerprint(
                (device, tensors[key].dtype), tuple(next(numbers) for _ in sums)
            )
    return prints


def _checksums(tensor: Tensor) -> list[Tensor]:
    """Of each part: the sum of its words times random numbers, modulo 2^64. A change is missed with
    a chance of at most 2^-32."""
    words = to_bytes(tensor).view(
        {1: torch.uint8, 2: torch.int16}.get(tensor.itemsize, torch.int32)
    )
    factors = _factors(tensor.device)
    return [(part * factors[: len(part)]).sum() for part in words.split(len(factors))]  # type: ignore[no-untyped-call]


@functools.cache
def _factors(device: torch.device) -> Tensor:
    numbers = np.random.default_rng(0).integers(-(1 << 63), 1 << 63, _WORDS_IN_A_PART)
    with torch.inference_mode(False):
        return torch.from_numpy(numbers).to(device)


def _is_in_host_memory(tensor: Tensor) -> bool:
    return tensor.is_cpu and not _card.card_of(tensor)


def can_overwrite(tensor: Tensor) -> bool:
    return _is_in_host_memory(tensor) and tensor.dtype == torch.float32 and tensor.is_contiguous()


def overwrite(tensor: Tensor, values: Tensor) -> tuple[Fingerprint, Fingerprint]:
    """Copies, and returns the fingerprints before and after, all in the time of the copy. Both
    tensors pass `can_overwrite`, and have one shape. Torch does not count it as a change."""
    before, after = _native.overwrite(tensor.data_ptr(), values.data_ptr(), tensor.nbytes)
    return Fingerprint(torch.float32, before), Fingerprint(torch.float32, after)
