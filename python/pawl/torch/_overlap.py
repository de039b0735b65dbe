"""Finds tensors that share memory."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor


def _end(tensor: Tensor) -> int:
    """The address after its last byte."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr() + (last + 1) * tensor.element_size()


def _share_a_byte(first: Tensor, second: Tensor) -> bool:
    """`second` starts within the span of `first`, but may lie in its gaps, as a column does."""
    span = max(_end(first), _end(second)) - first.data_ptr()
    marks = torch.zeros(span, dtype=torch.bool, device="cpu")

    def marks_of(tensor: Tensor) -> Tensor:
        size = tensor.element_size()
        strides = [step * size for step in tensor.stride()]
        offset = tensor.data_ptr() - first.data_ptr()
        return marks.as_strided([*tensor.shape, size], [*strides, 1], offset)

    marks_of(first).fill_(True)
    return bool(marks_of(second).any())


def overlaps(tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, str]]:
    """The names of each two that share a byte."""
    reaching: list[tuple[str, Tensor]] = []
    for name, tensor in sorted(tensors.items(), key=lambda item: item[1].data_ptr()):
        if tensor.numel() == 0:
            continue
        reaching = [item for item in reaching if _end(item[1]) > tensor.data_ptr()]
        for earlier_name, earlier in reaching:
            if earlier.device == tensor.device and _share_a_byte(earlier, tensor):
                yield earlier_name, name
        reaching.append((name, tensor))
