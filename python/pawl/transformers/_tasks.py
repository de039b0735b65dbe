"""The Trainer's work that one worker does for all: a slice's gradient, and an evaluation.

A task leaves the Trainer as it found it. What it has to tell travels as its metrics.
"""

import contextlib
import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pawl._metrics import Mean, as_number
from pawl.torch import Task
from pawl.transformers._attributes import replaced
from pawl.transformers._callbacks import Router, without_timings
from pawl.transformers._pauses import Pause

_LOGGED, _AT_START, _CONTROL = "log/", "start/", "control/"


class Tidings(NamedTuple):
    """What the tasks of one step have told."""

    flos: float
    input_tokens: int
    logs: dict[str, float]  # The means of what they passed to Trainer.log.
    first_evaluation: dict[str, float]  # For eval_on_start.
    requests: dict[str, bool]  # The fields of Trainer.control that any of them set.


def split_requests(metrics: Mapping[str, float]) -> tuple[dict[str, float], dict[str, bool]]:
    """A task's other metrics, and the fields of Trainer.control that it set."""
    requests = {k.removeprefix(_CONTROL): True for k in metrics if k.startswith(_CONTROL)}
    return {k: v for k, v in metrics.items() if not k.startswith(_CONTROL)}, requests


def tidings_of(metrics: Mapping[str, float], tasks: int) -> Tidings:
    def under(prefix: str) -> dict[str, float]:
        return {k.removeprefix(prefix): v for k, v in metrics.items() if k.startswith(prefix)}

    flos, tokens = (round(metrics.get(name, 0) * tasks) for name in ("flos", "input_tokens"))
    _, requests = split_requests(metrics)
    return Tidings(float(flos), tokens, under(_LOGGED), under(_AT_START), requests)


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    meaning = "since it travels to the other workers"
    return {name: as_number(f"'{name}'", value, meaning) for name, value in values.items()}


class Tasks:
    """Attributes:
    logs: During a task, what has been passed to Trainer.log.
    """

    def __init__(
        self, trainer: Any, router: Router, ignore_keys: list[str] | None, pause: Pause
    ) -> None:
        self._pause = pause
        self._trainer = trainer
        self._router = router
        self._ignore_keys = ignore_keys
        self.logs: list[dict[str, Any]] | None = None

    def train(self, task: Task, batches: list[Any], *, alone: bool) -> None:
        """A task that is `alone` in its step needs no weight, and so keeps its gradient's bits."""
        trainer = self._trainer
        told: dict[str, float] = {}
        if trainer.args.eval_on_start and (task.step, task.slice) == (0, 0):
            told = {_AT_START + k: v for k, v in without_timings(self.evaluate()).items()}
            trainer.model.train()
        with self._apart(told, leads=task.slice == 0) as logs:
            loss, weight = self._backward(batches)
            told["flos"] = sum(float(trainer.floating_point_ops(batch)) for batch in batches)
            if trainer.args.include_num_input_tokens_seen != "no":
                trainer.state.num_input_tokens_seen = 0
                for batch in batches:
                    trainer._track_num_input_tokens(batch)
                told["input_tokens"] = trainer.state.num_input_tokens_seen
        logged = defaultdict(list)
        for entry in logs:
            for name, value in _numbers(entry).items():
                logged[_LOGGED + name].append(value)
        metrics = {name: Mean(value, 1) for name, value in told.items()}
        metrics |= {name: Mean(sum(them) / len(them), len(them)) for name, them in logged.items()}
        task.push(loss, metrics, weight=None if alone and weight else weight)

    def evaluate(self) -> dict[str, float]:
        told: dict[str, float] = {}
        with self._pause("evaluating"), self._apart(told, leads=True) as logs:
            metrics = self._trainer.evaluate(ignore_keys=self._ignore_keys)
        return _numbers({k: v for entry in (*logs, metrics, told) for k, v in entry.items()})

    def _backward(self, batches: list[Any]) -> tuple[float, float]:
        """Returns the slice's loss, and the number of things that it is a mean over."""
        trainer, args = self._trainer, self._trainer.args
        batches, items = trainer.get_batch_samples(iter(batches), len(batches), args.device)
        scaled = trainer.loss_is_scaled_for_ga is not False
        by_item = items is not None and scaled and args.average_tokens_across_devices
        if not batches:
            return 0.0, 0
        trainer.current_gradient_accumulation_steps = len(batches)
        losses = []
        for done, batch in enumerate(batches, 1):
            trainer.accelerator.sync_gradients = done == len(batches)
            losses.append(trainer.training_step(trainer.model_wrapped, batch, items))
        loss = float(sum(losses))
        if items is None or not scaled or items > 0:
            return loss, float(items) if by_item else len(batches)
        # A mean over no labels is NaN or 0. Any other loss is one that does not need them.
        if math.isfinite(loss) and loss != 0:
            return loss, len(batches)
        trainer.model.zero_grad()
        return 0.0, 0

    @contextlib.contextmanager
    def _apart(self, told: dict[str, float], *, leads: bool) -> Iterator[list[dict[str, Any]]]:
        """The task decides whether this is process zero, so that any worker does it alike. What
        it asks of Trainer.control is added to `told`."""
        trainer = self._trainer
        logs: list[dict[str, Any]] = []
        state, control = copy.copy(trainer.state), trainer.control
        state.is_world_process_zero = state.is_local_process_zero = leads
        with (
            replaced(trainer, state=state, control=copy.copy(control), _leads=leads),
            replaced(self._router, in_task=True),
            replaced(self, logs=logs),
        ):
            yield logs
            for name, before in dataclasses.asdict(control).items():
                if getattr(trainer.control, name) and not before:
                    told[_CONTROL + name] = 1
