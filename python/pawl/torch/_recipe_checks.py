"""Finds a recipe that runs without an error, and does not train or recover as its author means."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.optim.swa_utils import AveragedModel

from pawl._errors import InputError, warn
from pawl.torch._optimizers import held_by, parameters_of
from pawl.torch._outsiders import instances

# For each kind, something cheap that changes once it has been used.
_MARKS: dict[type, Callable[[Any], object]] = {
    Optimizer: lambda it: [
        len(getattr(it, "state", ())),
        *(float(group.get("lr") or 0) for group in getattr(it, "param_groups", ())),
    ],
    LRScheduler: lambda it: getattr(it, "last_epoch", None),
    AveragedModel: lambda it: int(getattr(it, "n_averaged", 0)),
    torch.amp.GradScaler: lambda it: it.state_dict(),
}


def _mark(it: object) -> object:
    return next(mark(it) for kind, mark in _MARKS.items() if isinstance(it, kind))


class RecipeChecks:
    """It knows the optimizers, schedulers, averages and scalers that exist at the first update."""

    def __init__(self, model: nn.Module, state: Mapping[str, Any]) -> None:
        self._model = model
        self._holders = [model, *state.values()]
        self._optimizers = [
            it for it in held_by(self._holders).values() if isinstance(it, Optimizer)
        ]
        self._groups = self._count_groups()
        self._unlisted: list[weakref.ref[Any]] | None = None
        self._schedulers: list[LRScheduler] = []  # Of those optimizers.
        self._epochs: list[object] = []
        self._told: set[str] = set()
        kept = held_by(it for it in self._holders if not hasattr(it, "param_groups"))
        kept |= {id(parameter): parameter for parameter in model.parameters()}
        for optimizer in self._optimizers:
            if not any(id(parameter) in kept for parameter in parameters_of(optimizer)):
                raise InputError(
                    f"the {type(optimizer).__name__} has no parameter of the model that joined, or "
                    "of anything in state=; make the optimizer after the model"
                )

    @contextlib.contextmanager
    def around(self, callback: str) -> Iterator[None]:
        if self._unlisted is None:
            held, found = held_by(self._holders), instances(*_MARKS)
            self._unlisted = [weakref.ref(it) for it in found if id(it) not in held]
            self._schedulers = [
                it
                for it in found
                if isinstance(it, LRScheduler) and id(getattr(it, "optimizer", self)) in held
            ]
        elif list(map(_mark, self._schedulers)) != self._epochs:
            raise InputError(
                "the script steps a scheduler outside update= and on_eval=, so each worker would "
                "have another rate; move scheduler.step() there"
            )
        before = [(it, _mark(it)) for ref in self._unlisted if (it := ref()) is not None]
        stepped: list[object] = []
        with register_optimizer_step_pre_hook(lambda it, *_: stepped.append(it)):
            yield
        self.note_load()
        for it, mark in before:
            if _mark(it) != mark:
                self._tell(
                    f"{callback}= changes a {type(it).__name__} that is not in state=, so no "
                    "checkpoint has it and a fault changes the result; add it to state="
                )
        if self._count_groups() != self._groups:
            self._tell(
                f"{callback}= adds a parameter group, so no new worker can load the optimizer's "
                "state; give it every group before joining, and rest one with requires_grad_(False)"
            )
        if callback == "update" and self._optimizers and not stepped:
            self._note_idle_update()

    def note_load(self) -> None:
        self._epochs = list(map(_mark, self._schedulers))

    def _note_idle_update(self) -> None:
        """A GradScaler leaves out a step that is not finite."""
        gradients = [p.grad for p in self._model.parameters() if p.grad is not None]
        if gradients and all(gradient.isfinite().all() for gradient in gradients):
            self._tell(
                "update= stepped no optimizer and left the gradients, which are cleared after each "
                "call; to accumulate, raise train.batch_size and train.slices. To drop a step on "
                "purpose, call zero_grad()"
            )

    def _count_groups(self) -> list[int]:
        return [len(optimizer.param_groups) for optimizer in self._optimizers]

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            warn(message)
