"""Watches what a model consists of, and what it holds outside its state_dict."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from pawl.torch._fingerprints import Fingerprint, fingerprints
from pawl.torch._model import Entry, Place, plain_name

# Of a larger tensor, about so many are compared.
_SAMPLE_VALUES = 1 << 12
_END = object()

_flatten = itertools.chain.from_iterable


def _named_places(model: nn.Module) -> dict[str, Place]:
    """Of what the state_dict would have."""
    places = {}
    for path, module in model.named_modules(remove_duplicate=False):
        fleeting = getattr(module, "_non_persistent_buffers_set", ())
        for attribute, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and attribute not in fleeting:
                places[_full_name(path, attribute)] = module, attribute
    return places


def _full_name(path: str, attribute: str) -> str:
    return plain_name(f"{path}.{attribute}" if path else attribute)


class Structure:
    def __init__(self, model: nn.Module, entries: list[Entry]) -> None:
        self._model = model
        self._places = _named_places(model)
        self._tied = [entry for entry in entries if entry.is_parameter and len(entry.places) > 1]
        self._shared = [len(entry.tensors()) == 1 for entry in self._tied]
        self._survey()

    def changed(self) -> bool:
        """Whether a module or a parameter is another object, or a buffer has come or gone, since
        the last call. It is quick enough for every task."""
        if self._is_as_surveyed():
            return False
        self._survey()
        return True

    def added_and_moved(self) -> tuple[list[str], list[str]]:
        """The names of tensors that are new since the join, and of those that have left theirs."""
        now, known = _named_places(self._model), set(self._places.values())
        added = [name for name, place in now.items() if place not in known]
        moved = [name for name, place in self._places.items() if now.get(name) != place]
        return added, [name for name in moved if name not in added]

    def untied(self) -> list[str]:
        """Those that were one parameter at the join, and are several now."""
        pairs = zip(self._tied, self._shared, strict=True)
        return [entry.names[0] for entry, shared in pairs if shared and len(entry.tensors()) > 1]

    def _survey(self) -> None:
        self.modules = list(self._model.modules())

        def dicts(*kinds: str) -> list[dict[str, object]]:
            found = (getattr(module, kind) for module in self.modules for kind in kinds)
            # Those of a TorchScript module are no dicts, and cannot change.
            return [part for part in found if isinstance(part, dict)]

        self._empty = [part for part in dicts("_modules", "_parameters", "_buffers") if not part]
        self._objects = [part.values() for part in dicts("_modules", "_parameters") if part]
        self._buffers = [part.values() for part in dicts("_buffers") if part]
        self._objects_then = [*_flatten(self._objects), _END]
        # A task may assign to a buffer, so these only tell tensors from None.
        self._buffers_then = list(map(type, _flatten(self._buffers)))

    def _is_as_surveyed(self) -> bool:
        objects = itertools.chain(_flatten(self._objects), [_END])
        return (
            not any(self._empty)
            and all(map(operator.is_, objects, self._objects_then))
            and list(map(type, _flatten(self._buffers))) == self._buffers_then
        )


class Unkept:
    """What modules hold outside the state_dict: buffers that are not persistent, and attributes
    that were tensors or None at the join.

    Attributes:
        leftover: The name of one that has been seen with other values than it first had.
    """

    def __init__(self, model: nn.Module) -> None:
        self._places = {
            _full_name(path, attribute): (holder, attribute, value is None)
            for path, module in model.named_modules()
            for holder, attribute, value in _unkept_attributes(module)
        }
        self._weights = {_storage(tensor) for tensor in model.parameters() if _is_plain(tensor)}
        self._seen: dict[str, Fingerprint] = {}
        self._at_join = self._fingerprints()
        self.leftover: str | None = None

    def changed(self) -> list[str]:
        """Since the last call. A cache may be filled once, and grow at any time."""
        seen, self._seen = self._seen, self._fingerprints()
        changed = [name for name, now in self._seen.items() if now.contradicts(seen.get(name))]
        moved = (n for n, now in self._seen.items() if now.contradicts(self._at_join.get(n)))
        self.leftover = self.leftover or next(moved, None) or next(iter(changed), None)
        return changed

    def _fingerprints(self) -> dict[str, Fingerprint]:
        tensors = {
            name: tensor
            for name, (holder, attribute, was_none) in self._places.items()
            if (tensor := holder.get(attribute)) is not None
            and _is_plain(tensor)
            # One that a forward pass leaves with its graph is a result, such as an auxiliary loss.
            and not (was_none and tensor.requires_grad)
            and _storage(tensor) not in self._weights
        }
        prints = fingerprints({name: _sample(tensor) for name, tensor in tensors.items()})
        return {n: Fingerprint((p.layout, tensors[n].shape), p.number) for n, p in prints.items()}


_OF_EVERY_MODULE = {*vars(nn.Module()), "_compiled_call_impl"}


def _unkept_attributes(module: nn.Module) -> Iterator[tuple[dict[str, Any], str, object]]:
    for attribute in getattr(module, "_non_persistent_buffers_set", ()):
        yield module._buffers, attribute, module._buffers.get(attribute)
    for attribute, value in vars(module).items():
        if attribute in _OF_EVERY_MODULE or not isinstance(value, Tensor | None):
            continue
        # Pruning, spectral_norm and weight_norm compute it from these in each forward pass.
        if not any(attribute + suffix in module._parameters for suffix in ("_orig", "_g")):
            yield vars(module), attribute, value


def _is_plain(value: object) -> TypeGuard[Tensor]:
    if type(value) not in (Tensor, nn.Parameter):
        return False
    assert isinstance(value, Tensor)
    return value.layout == torch.strided and not (
        value.is_meta or value.is_nested or value.is_quantized
    )


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _sample(tensor: Tensor) -> Tensor:
    if tensor.numel() <= _SAMPLE_VALUES:
        return tensor.detach()
    long_sides = sum(size > 1 for size in tensor.shape)
    step = math.ceil((tensor.numel() / _SAMPLE_VALUES) ** (1 / long_sides))
    return tensor.detach()[(slice(None, None, step),) * tensor.ndim]
