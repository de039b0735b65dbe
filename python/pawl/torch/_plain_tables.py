"""Tables made of plain tensors and operations.

This must stay within TorchScript and within what both ONNX exporters translate faithfully. They
lack searchsorted, and their bucketize compares every id with every key.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pawl._errors import InputError
from pawl.torch._bags import count_faults, flatten_bags


@torch.fx.wrap
def _look_up(ids: Tensor, keys: Tensor, values: Tensor, count: int) -> Tensor:
    """A binary search with a fixed number of steps. No id takes part in any arithmetic."""
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise InputError("ids must be integers of at most 64 bits")
    wanted = ids.long().unsqueeze(-1)
    places = torch.zeros_like(wanted)
    while count > 1:
        half = count // 2
        middles = places + half
        places = torch.where(keys[middles] > wanted, places, middles)
        count -= half
    rows = nn.functional.embedding(places.select(-1, 0), values)
    return torch.where(keys[places] == wanted, rows, values.new_zeros([1]))


def _reduce_into(start: Tensor, places: Tensor, values: Tensor, reduction: str) -> Tensor:
    """All three are vectors: the tracing ONNX exporter declares the result to be one."""
    # ONNX before opset 16 has no such operation. This then fails to export, whereas scatter_add
    # and index_add would silently keep one value for each place.
    return start.scatter_reduce(0, places, values, reduction)


def _bag_of_each(ids: Tensor, bounds: Tensor) -> Tensor:
    # A graph cannot raise, so bad offsets become an index that every runtime refuses.
    too_far = torch.ones_like(bounds) + ids.size(0)
    ends = torch.where(count_faults(ids, bounds) > 0, too_far, bounds)
    marks = _reduce_into(bounds.new_zeros([ids.size(0) + 1]), ends, torch.ones_like(ends), "sum")
    return marks.cumsum(0)[:-1] - 1


@torch.fx.wrap
def _pool(
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    keys: Tensor,
    values: Tensor,
    count: int,
    mode: str,
    has_last_offset: bool,
    padding: int | None,
) -> Tensor:
    ids, bounds, weights = flatten_bags(ids, offsets, weights, mode, has_last_offset)
    rows = _look_up(ids, keys, values, count)
    if weights is not None:
        weights = weights.to(rows.dtype)
    if rows.dtype != torch.float64:
        rows = rows.float()  # A sum in 16 bits would lose the later rows of a long bag.
    if weights is not None:
        rows = rows * weights.to(rows.dtype).unsqueeze(1)

    # One more bag than was asked for takes the padding.
    bags = _bag_of_each(ids, bounds)
    if padding is not None:
        bags = torch.where(ids.long() == padding, torch.zeros_like(bags) + bounds.size(0) - 1, bags)
    sizes = _reduce_into(torch.zeros_like(bounds), bags, torch.ones_like(bags), "sum").unsqueeze(1)
    dim = values.size(1)
    places = (bags.unsqueeze(1) * dim + torch.arange(dim, device=bags.device)).flatten()
    zeros = rows.new_zeros([bounds.size(0), dim])
    if mode == "max":
        pooled = _reduce_into(zeros.flatten() - float("inf"), places, rows.flatten(), "amax")
    else:
        pooled = _reduce_into(zeros.flatten(), places, rows.flatten(), "sum")
    pooled = pooled.view(-1, dim)
    if mode == "mean":
        pooled = pooled / sizes.to(rows.dtype)
    return torch.where(sizes > 0, pooled, zeros)[:-1].to(values.dtype)


class PlainTable(nn.Module):
    """Has the buffers `keys`, which ascend, and `values`. Any other id gives zeros."""

    keys: Tensor
    values: Tensor

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.dim = values.size(1)
        if len(keys) == 0:  # The search needs a key to end at.
            keys, values = keys.new_zeros(1), values.new_zeros(1, self.dim)
        # A tracer would take len(keys) for a variable, on which no loop may depend.
        self._count = len(keys)
        self.register_buffer("keys", keys)
        self.register_buffer("values", values)

    def extra_repr(self) -> str:
        return f"{self._count}, {self.dim}"

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *others: Any
    ) -> None:
        keys = state_dict.get(prefix + "keys")
        if isinstance(keys, Tensor) and not (
            keys.dtype == torch.int64 and keys.ndim == 1 and (keys[1:] > keys[:-1]).all()
        ):
            raise InputError(
                f"{prefix}keys must be a vector of int64 that ascends; load the rows into the "
                "original model, and call pawl.torch.freeze again"
            )
        super()._load_from_state_dict(state_dict, prefix, *others)


class PlainEmbedding(PlainTable):
    def forward(self, ids: Tensor) -> Tensor:
        return _look_up(ids, self.keys, self.values, self._count)


class PlainEmbeddingBag(PlainTable):
    def __init__(
        self,
        keys: Tensor,
        values: Tensor,
        mode: str,
        include_last_offset: bool,
        padding_idx: int | None,
    ) -> None:
        super().__init__(keys, values)
        self.mode = mode
        self.include_last_offset = include_last_offset
        self.padding_idx = padding_idx

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return _pool(
            input,
            offsets,
            per_sample_weights,
            self.keys,
            self.values,
            self._count,
            self.mode,
            self.include_last_offset,
            self.padding_idx,
        )
