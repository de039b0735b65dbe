"""Watches what a model consists of, and what it holds outside its state_dict."""

import itertools
import operator
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from pawl.torch._fingerprints import Fingerprint, fingerprints
from pawl.torch._model import Entry, plain_name

# Anything larger is taken for a cache or a mask, and only torch's count of its changes is read.
_STATE_VALUES = 1 << 12
_END = object()

_flatten = itertools.chain.from_iterable


def _named_places(model: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """Of what the state_dict would have."""
    for path, module in model.named_modules():
        fleeting = getattr(module, "_non_persistent_buffers_set", ())
        for attribute, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and attribute not in fleeting:
                yield _full_name(path, attribute), module, attribute


def _full_name(path: str, attribute: str) -> str:
    return plain_name(f"{path}.{attribute}" if path else attribute)


class Structure:
    def __init__(self, model: nn.Module, entries: list[Entry]) -> None:
        self._model = model
        # Holding the modules keeps their ids from being used again.
        self._places = {(id(m), attribute): m for _, m, attribute in _named_places(model)}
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

    def added(self) -> list[str]:
        places = _named_places(self._model)
        return [name for name, m, attribute in places if (id(m), attribute) not in self._places]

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
    """The tensors that modules held at the join outside the state_dict: buffers that are not
    persistent, and plain attributes."""

    def __init__(self, model: nn.Module) -> None:
        self._places = {
            _full_name(path, attribute): (module, attribute)
            for path, module in model.named_modules()
            for attribute in (*getattr(module, "_non_persistent_buffers_set", ()), *vars(module))
            if isinstance(getattr(module, attribute, None), Tensor)
        }
        self._seen: dict[str, Fingerprint] = {}

    def changed(self) -> list[str]:
        """Since the last call. A cache may be filled before the first, and grow at any time."""
        tensors = {
            name: tensor
            for name, place in self._places.items()
            # One that requires a gradient is computed from the weights, as under weight_norm.
            if isinstance(tensor := getattr(*place, None), Tensor) and not tensor.requires_grad
        }
        small = {n: t for n, t in tensors.items() if t.numel() <= _STATE_VALUES and _is_plain(t)}
        prints = fingerprints(small)
        seen, self._seen = self._seen, {}
        for name, tensor in tensors.items():
            layout, number = prints.get(name) or (None, _version(tensor))
            self._seen[name] = Fingerprint((layout, tensor.shape), number)
        return [name for name, now in self._seen.items() if now.contradicts(seen.get(name))]


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_meta


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version
