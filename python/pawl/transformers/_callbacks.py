"""Decides which callbacks hear each of the Trainer's events on this worker."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import transformers

_TIMINGS = "_runtime", "_per_second", "_model_preparation_time"
_RECORDED = "on_log", "on_evaluate", "on_save", "on_epoch_begin", "on_epoch_end"


class Reporter(transformers.TrainerCallback):  # type: ignore[misc]
    """A base for callbacks that only report. One worker at a time calls them."""


def is_reporter(callback: object) -> bool:
    """The stock progress bars and trackers count, and so do their subclasses."""
    stock = "transformers.integrations.", "transformers.utils.notebook"
    printers = transformers.PrinterCallback, transformers.ProgressCallback
    return isinstance(callback, (Reporter, *printers)) or any(
        kind.__module__.startswith(stock) for kind in type(callback).__mro__
    )


def without_timings(logs: Mapping[str, Any]) -> dict[str, Any]:
    """What counts in the digest must not depend on the clock."""
    return {name: value for name, value in logs.items() if not name.endswith(_TIMINGS)}


def moment_of(steps: int, *, evaluated: bool = False) -> int:
    """Orders the updates and the evaluations of a run."""
    return 2 * steps + evaluated


class Entry(NamedTuple):
    """An event that the reporters are to hear."""

    moment: int
    event: str
    step: int
    epoch: float
    arguments: dict[str, dict[str, Any]]


class Journal:
    """The same on every replica, so that any of them can take the reporting over.

    Attributes:
        moment: Of the replica's latest update or evaluation.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.moment = 0
        self._timed: dict[int, dict[str, dict[str, Any]]] = {}  # Known to this worker alone.

    def record(self, event: str, state: Any, arguments: dict[str, Any]) -> None:
        kept = {name: without_timings(values) for name, values in arguments.items()}
        self._timed.pop(len(self.entries), None)
        if any(len(kept[name]) < len(values) for name, values in arguments.items()):
            self._timed[len(self.entries)] = copy.deepcopy(arguments)
        moment = max(self.moment, moment_of(1))
        self.entries.append(Entry(moment, event, state.global_step, state.epoch, kept))

    def between(self, after: int, until: int) -> list[Entry]:
        found = []
        for index in reversed(range(len(self.entries))):
            entry = self.entries[index]
            if entry.moment <= after:
                break
            if entry.moment <= until:
                arguments = copy.deepcopy(self._timed.get(index, entry.arguments))
                found.append(entry._replace(arguments=arguments))
        return found[::-1]

    def state_dict(self) -> dict[str, Any]:
        return {"moment": self.moment, "entries": list(map(tuple, self.entries))}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.moment = saved["moment"]
        self.entries = [Entry(*entry) for entry in saved["entries"]]


class Router:
    """It takes the place of the callback handler's `call_event`.

    Attributes:
        direct: Whether the reporters hear events as they happen, as under the stock Trainer.
        journal: Where events are recorded during a run.
        in_task: A task runs on one worker, so callbacks hear of it only by on_prediction_step.
        on_batch: Is called for each batch that is evaluated.
    """

    def __init__(self, handler: Any, direct: bool) -> None:
        self._handler = handler
        self.direct = direct
        self.journal: Journal | None = None
        self.in_task = False
        self.on_batch: Callable[[], None] = lambda: None
        handler.call_event = self._route

    def reporters(self) -> list[Any]:
        return list(filter(is_reporter, self._handler.callbacks))

    def others(self) -> list[Any]:
        return [callback for callback in self._handler.callbacks if not is_reporter(callback)]

    def call(self, callbacks: list[Any], event: str, *context: Any, **arguments: Any) -> Any:
        handler = copy.copy(self._handler)
        handler.callbacks = callbacks
        return type(handler).call_event(handler, event, *context, **arguments)

    def _route(self, event: str, args: Any, state: Any, control: Any, **arguments: Any) -> Any:
        if event == "on_prediction_step":
            self.on_batch()
        elif self.in_task:
            return control
        elif self.journal is not None and event in _RECORDED:
            self.journal.record(event, state, arguments)
        callbacks = self._handler.callbacks if self.direct else self.others()
        return self.call(callbacks, event, args, state, control, **arguments)
