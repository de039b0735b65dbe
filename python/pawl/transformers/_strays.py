"""Finds state that a callback keeps where no snapshot has it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import transformers
from torch import nn
from transformers.trainer_callback import ExportableState

from pawl._errors import warn

_PLAIN = bool, int, float, str
_IN_A_CALLBACK = (
    "if it steers training, make the callback an ExportableState, and if the callback only "
    "reports, derive it from pawl.transformers.Reporter"
)
_IN_THE_MODEL = "keep it in a buffer, or derive it from state.global_step in compute_loss"


def _mark(value: object) -> object:
    if type(value) in _PLAIN:
        return repr(value)
    return id(value), len(value) if isinstance(value, list | dict | set) else None


class Strays:
    """A worker that starts again lacks such state, so a fault could change the result."""

    def __init__(self, model: nn.Module, callbacks: list[Any]) -> None:
        stock = transformers.DefaultFlowCallback, transformers.EarlyStoppingCallback
        own = [callback for callback in callbacks if type(callback) not in stock]
        self._callbacks = [it for it in own if not isinstance(it, ExportableState)]
        self._modules = list(model.named_modules()) if own else []
        self._parameters = list(model.named_parameters()) if own else []
        self._told: set[str] = set()

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        before = self._marks()
        yield
        for (name, remedy), mark in self._marks().items():
            if before.get((name, remedy)) != mark and remedy not in self._told:
                self._told.add(remedy)
                warn(
                    f"a callback changed {name}, which a worker that starts again does not get, "
                    f"so a fault can change the result; {remedy}"
                )

    def _marks(self) -> dict[tuple[str, str], object]:
        marks = {
            (f"{type(callback).__name__}.{name}", _IN_A_CALLBACK): _mark(value)
            for callback in self._callbacks
            for name, value in vars(callback).items()
        }
        for path, module in self._modules:
            for name, value in vars(module).items():
                if type(value) in _PLAIN and name != "training":
                    marks[f"the model's {path}.{name}", _IN_THE_MODEL] = repr(value)
        for path, parameter in self._parameters:
            marks[f"the model's {path}.requires_grad", _IN_THE_MODEL] = parameter.requires_grad
        return marks
