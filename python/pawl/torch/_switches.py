"""What the user's update sets on a model beside its tensors."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import nn

from pawl._errors import InputError
from pawl.torch._model import plain_name

Place = tuple[str, str]  # A module's or a parameter's name, and its attribute.

_PLAIN = {bool, int, float, str, type(None)}
_ABSENT = object()


class Switches:
    """A parameter's requires_grad, a module's mode, and its attributes that are plain values, such
    as a rate of dropout.

    Attributes:
        values: Of those that an update has ever changed. They belong to the saved state.
    """

    def __init__(self, model: nn.Module) -> None:
        self._modules = {plain_name(name): module for name, module in model.named_modules()}
        self._parameters = {plain_name(name): tensor for name, tensor in model.named_parameters()}
        self._originals: dict[Place, Any] = {}
        self.values: dict[Place, Any] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        before = self._read()
        yield
        for name, attributes in self._read().items():
            if attributes == before[name]:
                continue
            for attribute, value in attributes.items():
                if value != (original := before[name].get(attribute, _ABSENT)):
                    self._originals.setdefault((name, attribute), original)
                    self.values[name, attribute] = value

    def load(self, values: dict[Place, Any]) -> None:
        for (name, attribute), value in (self._originals | values).items():
            owner = self._parameters.get(name, self._modules.get(name))
            if owner is None:
                raise InputError(f"the run's update has changed '{name}', which this model lacks")
            self._originals.setdefault((name, attribute), getattr(owner, attribute, _ABSENT))
            if value is _ABSENT:
                vars(owner).pop(attribute, None)
            else:
                setattr(owner, attribute, value)
        self.values = values

    def _read(self) -> dict[str, dict[str, Any]]:
        return {
            name: {key: value for key, value in vars(module).items() if type(value) in _PLAIN}
            for name, module in self._modules.items()
        } | {name: {"requires_grad": p.requires_grad} for name, p in self._parameters.items()}
