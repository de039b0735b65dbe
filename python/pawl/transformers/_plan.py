"""A run's length and rhythm, and the job's settings that follow from them.

To Pawl, one sample is one batch of the Trainer's loader, which is called a micro-batch here. So a
step has the micro-batches that the stock Trainer has with `slices` times as much accumulation.
"""

import copy
import math
from typing import Any

from torch.utils.data import IterableDataset
from transformers.trainer_utils import has_length

from pawl._checkpoint import Checkpoint
from pawl._errors import Error, InputError
from pawl._job import Job

# The job may set these otherwise, and then wins.
_SUGGESTED = {"run.seed", "run.log_every_steps", "checkpoint.every_steps"}
_ARGUMENT_FOR = {
    "train.steps": "max_steps or num_train_epochs",
    "train.batch_size": "per_device_train_batch_size and gradient_accumulation_steps",
    "train.eval_every_steps": "eval_strategy and eval_steps",
    "train.patience": "an EarlyStoppingCallback",
    "data.shuffle": "train_sampling_strategy",
    "data.drop_last": "dataloader_drop_last",
    "faults.on_nonfinite": "fp16",
}
_USUAL_LOG_EVERY = 100


def _slices_of(job: Job | None) -> int:
    if job is None:
        return 1
    if job.sets("train.slices"):
        return int(job["train.slices"])
    try:
        return Checkpoint(job["checkpoint.store"] or job["run.dir"]).slices()
    except Error:
        return max(1, int(job["cluster.workers"]))


class Plan:
    """With no job, the run is a local one.

    Attributes:
        window: The micro-batches of a full step.
        epoch_size: The micro-batches of an epoch. Data of unknown length counts as one epoch.
    """

    def __init__(self, trainer: Any, loader: Any, job: Job | None) -> None:
        self._trainer = trainer
        self._job = job
        self.slices = _slices_of(job)
        self.streamed = isinstance(loader.dataset, IterableDataset)
        args = copy.copy(trainer.args)
        args.gradient_accumulation_steps *= self.slices
        self.window: int = args.gradient_accumulation_steps
        values: list[int] = trainer.set_initial_training_values(args, loader)
        self.epochs, self.steps_per_epoch, _, self.samples, _, self.epoch_size, self.steps = values
        if self.steps < 1:
            raise InputError("max_steps and num_train_epochs leave no step to train")
        for kind in "logging", "eval", "save":
            if getattr(args, f"{kind}_strategy") == "epoch" and not has_length(loader):
                raise InputError(
                    f'{kind}_strategy="epoch" needs a train_dataset with a length; use "steps"'
                )

    def period(self, kind: str) -> int:
        """The steps between logs, evaluations or saves. It is 0 if they have no schedule."""
        strategy = getattr(self._trainer.args, f"{kind}_strategy")
        if strategy == "steps":
            return int(getattr(self._trainer.state, f"{kind}_steps"))
        return self.steps_per_epoch if strategy == "epoch" else 0

    def evaluates_at(self, steps: int) -> bool:
        """Whether the run has an evaluation task once that many steps are done."""
        period = self.period("eval")
        return period > 0 and (steps % period == 0 or steps == self.steps)

    def size_of(self, step: int) -> int:
        """In micro-batches."""
        return min(self.window, self.epoch_size - step % self.steps_per_epoch * self.window)

    def tasks_of(self, step: int) -> int:
        return self.slices if self.streamed else min(self.slices, self.size_of(step))

    def epoch_after(self, step: int) -> float:
        epoch, place = divmod(step, self.steps_per_epoch)
        return epoch + (place * self.window + self.size_of(step)) / self.epoch_size

    def steps_between_events(self) -> int:
        if self._job is not None and self._job.sets("run.log_every_steps"):
            return int(self._job["run.log_every_steps"])
        return math.gcd(*map(self.period, ("logging", "eval", "save"))) or _USUAL_LOG_EVERY

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "run.seed": self._trainer.args.seed,
            "run.log_every_steps": self.steps_between_events(),
            "checkpoint.every_steps": self.period("save"),
            "train.steps": self.steps,
            "train.slices": self.slices,
            "train.batch_size": self.slices if self.streamed else self.window,
            "train.eval_every_steps": self.period("eval"),
        }
        if not self.streamed:
            settings |= {"data.shuffle": False, "data.drop_last": False}
        if self._trainer.accelerator.scaler is not None:
            settings["faults.on_nonfinite"] = "update"
        if self._job is not None:
            _refuse_contradictions(self._job, settings | {"train.patience": None})
        return settings


def _refuse_contradictions(job: Job, needed: dict[str, Any]) -> None:
    """The Trainer's schedule would otherwise be that of another run."""
    for key, value in needed.items():
        if key not in _SUGGESTED and job.sets(key) and job[key] != value:
            name = "train.epochs" if job[key] is None else key
            raise InputError(
                f"the job sets {name}, which the Trainer takes from {_ARGUMENT_FOR[key]}; remove "
                "it from the job"
            )
