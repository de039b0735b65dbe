"""Finds an optimizer, scheduler, average or scaler that the update uses and `state` lacks."""

import contextlib
import gc
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.swa_utils import AveragedModel

from pawl._errors import warn
from pawl.torch._outsiders import instances

# For each kind, something cheap that changes once it has been used.
_MARKS: dict[type, Callable[[Any], object]] = {
    torch.optim.Optimizer: lambda it: [
        len(getattr(it, "state", ())),
        *(float(group.get("lr") or 0) for group in getattr(it, "param_groups", ())),
    ],
    LRScheduler: lambda it: getattr(it, "last_epoch", None),
    AveragedModel: lambda it: int(getattr(it, "n_averaged", 0)),
    torch.amp.GradScaler: lambda it: it.state_dict(),
}
_DEPTH_OF_WRAPPERS = 3
_OPAQUE = Tensor, type, types.ModuleType, types.FunctionType


def _held_by(holders: Iterable[object]) -> set[int]:
    """The ids of the holders, and of the objects that they wrap."""
    held = {id(holder): holder for holder in holders}
    level = list(held.values())
    for _ in range(2 * _DEPTH_OF_WRAPPERS):  # An attribute may be behind its object's dict.
        # A scheduler refers to an optimizer, and saves nothing of it.
        wrappers = [it for it in level if not isinstance(it, _OPAQUE)]
        found = {
            id(part): part
            for wrapper in wrappers
            for part in gc.get_referents(vars(wrapper) if hasattr(wrapper, "__dict__") else wrapper)
            if not (isinstance(wrapper, LRScheduler) and isinstance(part, torch.optim.Optimizer))
        }
        level = [part for key, part in found.items() if key not in held]
        held |= found
    return set(held)


class Unlisted:
    def __init__(self, holders: Iterable[object]) -> None:
        self._holders = list(holders)
        self._suspects: list[tuple[weakref.ref[Any], Callable[[Any], object]]] | None = None

    @contextlib.contextmanager
    def watched(self, callback: str) -> Iterator[None]:
        if self._suspects is None:
            found = [
                (it, mark)
                for it in instances(*_MARKS)
                for kind, mark in _MARKS.items()
                if isinstance(it, kind)
            ]
            held = _held_by(self._holders)
            self._suspects = [(weakref.ref(it), mark) for it, mark in found if id(it) not in held]
        before = [(it, mark, mark(it)) for ref, mark in self._suspects if (it := ref()) is not None]
        yield
        for it, mark, earlier in before:
            if mark(it) != earlier:
                self._suspects = [suspect for suspect in self._suspects if suspect[0]() is not it]
                warn(
                    f"{callback}= changes a {type(it).__name__} that is not in state=, so no "
                    "checkpoint has it and a fault changes the result; add it to state="
                )
