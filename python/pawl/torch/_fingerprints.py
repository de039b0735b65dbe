"""Tells whether a tensor's values have changed, by whatever route."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from pawl import _native
from pawl.torch import _card
from pawl.torch._model import to_bytes

Key = TypeVar("Key")


class Fingerprint(NamedTuple):
    layout: Hashable  # After a cast or a move, the numbers cannot be compared.
    number: int | bytes

    def contradicts(self, earlier: "Fingerprint | None") -> bool:
        return earlier is not None and self.layout == earlier.layout and self != earlier


def fingerprints(tensors: Mapping[Key, Tensor]) -> dict[Key, Fingerprint]:
    """On the CPU they are checksums. Elsewhere they are the sums of the magnitudes, which a few
    kernels give for all tensors, and which miss a change of nothing but signs or order."""
    prints = {}
    groups: defaultdict[Hashable, dict[Key, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        if _is_in_host_memory(tensor):
            flat = tensor.contiguous()
            prints[key] = Fingerprint(tensor.dtype, _native.checksum(flat.data_ptr(), flat.nbytes))
        elif tensor.numel() > 0:
            groups[tensor.device, tensor.dtype][key] = tensor.detach()
    for layout, group in groups.items():
        floats = [t if _has_norm(t) else to_bytes(t).float() for t in group.values()]
        dtype = torch.float32 if floats[0].is_mps else torch.float64  # Apple's GPUs lack f64.
        sums = torch.stack(torch._foreach_norm(floats, 1, dtype=dtype)).cpu().numpy()
        # As bytes, so that NaN equals itself.
        prints |= {
            key: Fingerprint(layout, s.tobytes()) for key, s in zip(group, sums, strict=True)
        }
    return prints


def _is_in_host_memory(tensor: Tensor) -> bool:
    return tensor.is_cpu and not _card.card_of(tensor)


def _has_norm(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize > 1


def can_overwrite(tensor: Tensor) -> bool:
    return _is_in_host_memory(tensor) and tensor.dtype == torch.float32 and tensor.is_contiguous()


def overwrite(tensor: Tensor, values: Tensor) -> tuple[Fingerprint, Fingerprint]:
    """Copies, and returns the fingerprints before and after, all in the time of the copy. Both
    tensors pass `can_overwrite`, and have one shape. Torch does not count it as a change."""
    before, after = _native.overwrite(tensor.data_ptr(), values.data_ptr(), tensor.nbytes)
    return Fingerprint(torch.float32, before), Fingerprint(torch.float32, after)
