"""Finds tensors outside the joined model that get gradients, which no run will apply."""

import gc
from collections.abc import Iterator, MutableMapping
from typing import Any

from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from torch.utils.weak import WeakIdKeyDictionary

from pawl.torch._budget import Budget


def _with_subclasses(kind: type) -> Iterator[type]:
    yield kind
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        yield from _with_subclasses(subclass)


def instances(*bases: type) -> list[Any]:
    """Every object refers to its class."""
    kinds = {kind for base in bases for kind in _with_subclasses(base)}
    return [found for found in gc.get_referrers(*kinds) if type(found) in kinds]


def _describe(tensor: Tensor) -> str:
    """By the name that a module or a script has for it."""
    holders = [holder for holder in gc.get_referrers(tensor) if isinstance(holder, dict)]
    names = (k for d in holders for k, v in list(d.items()) if v is tensor and isinstance(k, str))
    return f"'{next(names, 'a tensor')}' of shape {tuple(tensor.shape)}"


class Outsiders:
    """A push may get the loss as a plain number, with no graph to follow. So this looks through all
    objects, now and then, and hooks those that could get a gradient."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._hooks: MutableMapping[Tensor, RemovableHandle] = WeakIdKeyDictionary()
        self._found: dict[int, Tensor] = {}
        self._noted: set[int] = set()
        self._budget = Budget()
        self._begun = False

    def begin(self) -> None:
        """Before the first task. Gradients that are there already do not count."""
        if not self._begun:
            self._budget.spend(lambda: self._search(Tensor))
            self._begun = True

    def take(self, *, last: bool = False) -> list[str]:
        """Those that have got their first gradient since the last call."""
        if self._begun:
            # A plain tensor that a task has made is an input, as for a gradient penalty.
            self._budget.spend(lambda: self._search(nn.Parameter), forced=last)
        if not self._found:
            return []
        found, self._found = self._found, {}
        for parameter in self._model.parameters():
            found.pop(id(parameter), None)
        return [_describe(tensor) for tensor in found.values()]

    def close(self) -> None:
        for hook in list(self._hooks.values()):
            hook.remove()

    def _search(self, kind: type) -> None:
        inside = {id(parameter) for parameter in self._model.parameters()}
        for tensor in instances(kind):
            if id(tensor) in inside or nn.parameter.is_lazy(tensor) or tensor in self._hooks:
                continue
            if tensor.requires_grad and tensor.is_leaf:
                self._hooks[tensor] = tensor.register_post_accumulate_grad_hook(self._note)
                if self._begun and tensor.grad is not None:
                    self._note(tensor)

    def _note(self, tensor: Tensor) -> None:
        if id(tensor) not in self._noted:
            self._noted.add(id(tensor))
            self._found[id(tensor)] = tensor
