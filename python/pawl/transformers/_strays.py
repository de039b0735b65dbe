"""Finds state that a callback or a subclass keeps where no snapshot has it."""

import contextlib
import dataclasses
import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import transformers
from transformers.trainer_callback import ExportableState

from pawl._errors import warn

# Something cheap that changes with each attribute, by its name and the remedy.
Marks = dict[tuple[str, str], object]

_PLAIN = bool, int, float, str
_SCHEDULE = "max_steps", "logging_steps", "eval_steps", "save_steps"
_IN_A_CALLBACK = (
    "if it steers training, make the callback an ExportableState whose state() has it, and if the "
    "callback only reports, derive it from pawl.transformers.Reporter"
)
_IN_THE_DATA = "change it in a method set_epoch(epoch) of the data set, which Pawl calls"
_IN_THE_MODEL = "give the attribute a value before train()"
_IN_THE_TRAINER = "if it steers training, derive it from state.global_step where it is used"


def _mark(value: object) -> object:
    if type(value) in _PLAIN:
        return repr(value)
    return id(value), len(value) if isinstance(value, list | dict | set) else None


@functools.cache
def _names_in_libraries(kind: type) -> set[str]:
    """The attributes that the methods of Pawl's Trainer and of the stock one give it."""
    bases = [it for it in kind.__mro__ if it.__module__.startswith(("pawl.", "transformers."))]
    methods = [it for base in bases for it in vars(base).values() if inspect.isfunction(it)]
    return {
        step.argval
        for method in methods
        for before, step in itertools.pairwise(
            it for it in dis.get_instructions(inspect.unwrap(method)) if it.opname != "EXTENDED_ARG"
        )
        if step.opname == "STORE_ATTR" and "self" in before.argrepr
    }


def _exported(callback: Any) -> set[str]:
    """The attributes that a restore sets."""
    state = callback.state() if isinstance(callback, ExportableState) else {}
    return {*state.get("args", ()), *state.get("attributes", ())}


class Strays:
    """A worker that starts again lacks such state, so a fault could change the result."""

    def __init__(self, trainer: Any, callbacks: list[Any]) -> None:
        stock = transformers.DefaultFlowCallback, transformers.EarlyStoppingCallback
        self._trainer = trainer
        kind: type = type(trainer)
        self._not_its_own = _names_in_libraries(kind)
        self._callbacks = [callback for callback in callbacks if type(callback) not in stock]
        self._told: set[str] = set()

    def in_task(self) -> contextlib.AbstractContextManager[None]:
        return self._watched("a task", self._of_subclass)

    def in_update(self) -> contextlib.AbstractContextManager[None]:
        return self._watched("a callback", lambda: self._of_subclass() | self._within_reach())

    @contextlib.contextmanager
    def _watched(self, culprit: str, marks: Callable[[], Marks]) -> Iterator[None]:
        before = marks()
        yield
        for (name, remedy), mark in marks().items():
            if before.get((name, remedy)) != mark and remedy not in self._told:
                self._told.add(remedy)
                warn(
                    f"{culprit} changed {name}, which a worker that starts again does not get, so "
                    f"a fault can change the result; {remedy}"
                )

    def _of_subclass(self) -> Marks:
        return {
            (f"{type(self._trainer).__name__}.{name}", _IN_THE_TRAINER): _mark(value)
            for name, value in vars(self._trainer).items()
            if name not in self._not_its_own
        }

    def _within_reach(self) -> Marks:
        """Of the user's callbacks."""
        if not self._callbacks:
            return {}
        model, args, state = self._trainer.model, self._trainer.args, self._trainer.state
        marks: Marks = {
            (f"{type(callback).__name__}.{name}", _IN_A_CALLBACK): _mark(value)
            for callback in self._callbacks
            for exported in [_exported(callback)]
            for name, value in vars(callback).items()
            if name not in exported
        }
        for holder in self._trainer.train_dataset, self._trainer.data_collator:
            for name, value in getattr(holder, "__dict__", {}).items():
                if type(value) in _PLAIN:
                    marks[f"{type(holder).__name__}.{name}", _IN_THE_DATA] = repr(value)
        for field in dataclasses.fields(args):
            marks[f"args.{field.name}", _IN_THE_TRAINER] = _mark(getattr(args, field.name))
        for name in _SCHEDULE:
            marks[f"state.{name}", _IN_THE_TRAINER] = getattr(state, name)
        # The run keeps a module's plain attributes, but only those that it had before.
        for path, module in model.named_modules():
            for name, value in vars(module).items():
                if type(value) in _PLAIN:
                    marks[f"the model's {path}.{name}", _IN_THE_MODEL] = True
        return marks
