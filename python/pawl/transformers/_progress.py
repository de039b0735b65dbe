"""What steers the Trainer beside its optimizer, as part of the run's state."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import torch
from transformers.trainer_callback import ExportableState

from pawl._errors import InputError

# The other fields of TrainerState follow from the arguments, or from the worker.
_OF_STATE = (
    "epoch",
    "global_step",
    "num_input_tokens_seen",
    "total_flos",
    "log_history",
    "best_metric",
    "best_global_step",
)
_OF_TRAINER = "current_flos", "_total_loss_scalar", "_globalstep_last_logged"


class Phase(enum.Enum):
    """Where the Trainer's loop waits. At the end of a step or an epoch, it is for an evaluation."""

    BEFORE_STEP = "before a step"
    END_OF_STEP = "at the end of a step"
    END_OF_EPOCH = "at the end of an epoch"
    OVER = "over"


class Progress:
    """Attributes:
    stopped: Whether a callback has ended the run before its last step.
    step_logs: The gradient's norm and the learning rate of the latest step.
    """

    def __init__(self, trainer: Any, callbacks: list[Any], on_load: Callable[[], None]) -> None:
        self._trainer = trainer
        self._callbacks = [it for it in callbacks if isinstance(it, ExportableState)]
        self._on_load = on_load
        self.phase = Phase.BEFORE_STEP
        self.stopped = False
        self.step_logs: tuple[float | None, float | None] = None, None
        trainer._tr_loss = torch.zeros((), device=trainer.args.device)
        trainer._total_loss_scalar = 0.0
        trainer._globalstep_last_logged = 0

    def state_dict(self) -> dict[str, Any]:
        trainer = self._trainer
        return {
            "phase": self.phase.value,
            "stopped": self.stopped,
            "step_logs": self.step_logs,
            "loss": trainer._tr_loss.item(),
            "trainer": {name: getattr(trainer, name) for name in _OF_TRAINER},
            "state": {name: getattr(trainer.state, name) for name in _OF_STATE},
            "control": dataclasses.asdict(trainer.control),
            "callbacks": [(type(it).__name__, it.state()) for it in self._callbacks],
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        theirs = [name for name, _ in saved["callbacks"]]
        if (ours := [type(it).__name__ for it in self._callbacks]) != theirs:
            raise InputError(f"its callbacks with state are {theirs}, and this script's are {ours}")
        trainer = self._trainer
        self.phase = Phase(saved["phase"])
        self.stopped, self.step_logs = saved["stopped"], saved["step_logs"]
        trainer._tr_loss.fill_(saved["loss"])
        vars(trainer).update(saved["trainer"])
        vars(trainer.state).update(saved["state"])
        vars(trainer.control).update(saved["control"])
        for callback, (_, state) in zip(self._callbacks, saved["callbacks"], strict=True):
            arguments = {k: v for k, v in state.get("args", {}).items() if k in vars(callback)}
            for name, value in (arguments | state.get("attributes", {})).items():
                setattr(callback, name, value)
        self._on_load()
