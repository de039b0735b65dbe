"""What a saved state needs to know of PyTorch's optimizers, and of objects that wrap them."""

import contextlib
import gc
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

_DEPTH_OF_WRAPPERS = 6
_OPAQUE = Tensor, type, types.ModuleType, types.FunctionType


def held_by(holders: Iterable[object]) -> dict[int, Any]:
    """The holders and the objects that they wrap, by id."""
    held = {id(holder): holder for holder in holders}
    level = list(held.values())
    for _ in range(_DEPTH_OF_WRAPPERS):
        found = {
            id(part): part
            for outer in level
            if not isinstance(outer, _OPAQUE)
            for part in gc.get_referents(vars(outer) if hasattr(outer, "__dict__") else outer)
            # A scheduler refers to an optimizer, and saves nothing of it.
            if not (isinstance(outer, LRScheduler) and isinstance(part, Optimizer))
        }
        level = [part for key, part in found.items() if key not in held]
        held |= found
    return held


def parameters_of(optimizer: Any) -> list[Tensor]:
    groups = getattr(optimizer, "param_groups", ())
    return list(itertools.chain.from_iterable(group["params"] for group in groups))


@contextlib.contextmanager
def loading_in_place(holders: Iterable[object]) -> Iterator[None]:
    """An optimizer's load_state_dict replaces its groups, its state and a rate that is a tensor.
    A script or a wrapper may hold the old ones, so after the block those have the new values."""
    attributes = (
        vars(it)
        for it in held_by(holders).values()
        if not isinstance(it, _OPAQUE) and hasattr(it, "__dict__")
    )
    earlier = [
        (own, own["param_groups"], own.get("state")) for own in attributes if "param_groups" in own
    ]
    yield
    for own, groups, state in earlier:
        if own["param_groups"] is not groups and len(groups) == len(own["param_groups"]):
            for old, new in zip(groups, own["param_groups"], strict=True):
                _refill(old, {key: _kept(old.get(key), value) for key, value in new.items()})
            own["param_groups"] = groups
        if isinstance(state, dict) and own["state"] is not state:
            own["state"] = _refill(state, dict(own["state"]))


def _refill(target: dict[Any, Any], values: dict[Any, Any]) -> dict[Any, Any]:
    target.clear()
    target.update(values)
    return target


@torch.no_grad()
def _kept(old: object, new: object) -> object:
    if isinstance(old, Tensor) and isinstance(new, Tensor) and old.shape == new.shape:
        return old.copy_(new)
    return new


def undo_casts(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """load_state_dict casts to each parameter's type, though its state may be in a wider one."""
    numbers = (n for group in saved.get("param_groups", ()) for n in group["params"])
    for number, parameter in zip(numbers, parameters_of(optimizer), strict=False):
        for key, value in saved.get("state", {}).get(number, {}).items():
            loaded = optimizer.state.get(parameter, {}).get(key)
            if (
                isinstance(value, Tensor)
                and isinstance(loaded, Tensor)
                and loaded.dtype != value.dtype
            ):
                optimizer.state[parameter][key] = value.to(loaded.device)
