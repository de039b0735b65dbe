"""The ways to give bags of ids, brought to one form. This must stay within TorchScript."""

import torch
from torch import Tensor
from torch.jit import is_scripting, is_tracing  # type: ignore[attr-defined]

from pawl._errors import InputError


def flatten_bags(
    ids: Tensor, offsets: Tensor | None, weights: Tensor | None, mode: str, has_last_offset: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The ids as a vector, where each bag starts and the last one ends, and the ids' weights.

    It checks shapes and types, but no values, which a tracer does not have.
    """
    if weights is not None:
        if mode != "sum":
            raise InputError(f"per_sample_weights need mode='sum', not '{mode}'")
        # In torch.jit.trace a size is a tensor, and comparing two would bring a warning.
        if not is_tracing() and weights.shape != ids.shape:  # type: ignore[no-untyped-call]
            raise InputError("per_sample_weights must have the shape of the ids")
        weights = weights.values() if weights.is_nested else weights.reshape_as(ids).flatten()

    if ids.dim() == 2 and offsets is None:
        if not is_scripting() and ids.is_nested:
            if not ids.is_contiguous():
                raise InputError("a nested tensor of ids must have no gaps between its bags")
            return ids.values(), ids.offsets().long(), weights  # type: ignore[attr-defined]
        bounds = torch.arange(ids.size(0) + 1, device=ids.device) * ids.size(1)
        return ids.flatten(), bounds, weights

    if ids.dim() != 1 or offsets is None or offsets.dim() != 1:
        raise InputError("bags must be a matrix of ids, or a vector of ids and one of offsets")
    if offsets.is_floating_point():
        raise InputError("offsets must be integers")
    bounds = offsets.long()
    if not has_last_offset:
        bounds = torch.cat([bounds, bounds.new_zeros([1]) + ids.size(0)])
    return ids, bounds, weights


def count_faults(ids: Tensor, bounds: Tensor) -> Tensor:
    """0 if the bounds start at 0, never fall, and end at the number of ids."""
    falls = (bounds[1:] < bounds[:-1]).long().sum()
    return falls + (bounds[0] != 0).long() + (bounds[-1] != ids.size(0)).long()
