"""The Trainer's loop without its forward and backward passes, which every replica follows.

It is driven by the run's updates and evaluations, and keeps its place in a `Progress`.
"""

import contextlib
import math
import time
from typing import Any

from torch.optim.lr_scheduler import ReduceLROnPlateau
from transformers.optimization import GreedyLR

from pawl._errors import InputError
from pawl.transformers._attributes import replaced
from pawl.transformers._pauses import Pause
from pawl.transformers._plan import Plan
from pawl.transformers._progress import Phase, Progress
from pawl.transformers._tasks import Tidings, split_requests

Metrics = dict[str, float]


def _by_data_set(metrics: Metrics, data: object) -> list[Metrics]:
    """The stock Trainer reports each of several named sets as an evaluation of its own."""
    if not isinstance(data, dict):
        return [metrics]
    parts: dict[str, Metrics] = {f"eval_{name}_": {} for name in data} | {"": {}}
    for name, value in metrics.items():
        parts[max(filter(name.startswith, parts), key=len)][name] = value
    return [part for part in parts.values() if part]


class Course:
    def __init__(
        self,
        trainer: Any,
        plan: Plan,
        progress: Progress,
        ignore_keys: list[str] | None,
        pause: Pause,
    ) -> None:
        self._trainer = trainer
        self._plan = plan
        self._progress = progress
        self._ignore_keys = ignore_keys
        self._pause = pause
        self.start_time = time.time()

    def begin(self) -> None:
        self._tell("on_train_begin")
        self._open_step()

    def wants_evaluation(self, steps: int) -> bool:
        """Behind a step that the run skipped, it cannot tell yet."""
        return self._waiting or self._trainer.state.global_step < steps

    def update(self, step: int, loss: float, tidings: Tidings) -> None:
        self.catch_up(step)
        self._reach_next_step()
        trainer = self._trainer
        if tidings.first_evaluation:
            with self._evaluating(tidings.first_evaluation):
                trainer._evaluate(None, self._ignore_keys, skip_scheduler=True)
        if tidings.logs:
            trainer._record(tidings.logs, None)
        vars(trainer.control).update(tidings.requests)
        for _ in range(self._plan.size_of(step) - 1):
            self._tell("on_substep_end")
        trainer.current_flos += tidings.flos
        trainer.state.num_input_tokens_seen += tidings.input_tokens
        keeps = math.isfinite(loss) or not trainer.args.logging_nan_inf_filter
        self._add_loss(loss if keeps else None)
        self._optimize()
        self._end_step()

    def hear(self, steps: int, metrics: Metrics) -> None:
        self.catch_up(steps)
        self._proceed(metrics)

    def catch_up(self, steps: int) -> None:
        """A step that the run skipped changes no weight, and counts in every schedule."""
        while self._trainer.state.global_step < steps:
            self._reach_next_step()
            self._add_loss(None)
            self._progress.step_logs = None, self._trainer._get_learning_rate()
            self._follow_schedule()
            self._end_step()

    @property
    def _waiting(self) -> bool:
        return self._progress.phase in (Phase.END_OF_STEP, Phase.END_OF_EPOCH)

    def _tell(self, event: str) -> None:
        trainer = self._trainer
        handle = getattr(trainer.callback_handler, event)
        trainer.control = handle(trainer.args, trainer.state, trainer.control)

    def _add_loss(self, loss: float | None) -> None:
        """A step without a loss leaves the mean since the last log as it is."""
        trainer = self._trainer
        steps = trainer.state.global_step - trainer._globalstep_last_logged
        trainer._tr_loss += trainer._tr_loss / max(1, steps) if loss is None else loss

    def _optimize(self) -> None:
        trainer, model = self._trainer, self._trainer.model_wrapped
        # Accelerate keeps this for the whole process, and its optimizer does nothing without it.
        trainer.accelerator.sync_gradients = True
        clipped = trainer._clip_grad_norm(model) if trainer.args.max_grad_norm > 0 else None
        norm = trainer._get_grad_norm(model, grad_norm=clipped)
        self._tell("on_pre_optimizer_step")
        trainer.optimizer.step()
        self._tell("on_optimizer_step")
        self._progress.step_logs = (
            None if norm is None else float(norm),
            trainer._get_learning_rate(),
        )
        if not trainer.accelerator.optimizer_step_was_skipped:
            self._follow_schedule()
        model.zero_grad()

    def _follow_schedule(self) -> None:
        if not isinstance(schedule := self._trainer.lr_scheduler, ReduceLROnPlateau | GreedyLR):
            schedule.step()

    def _end_step(self) -> None:
        state = self._trainer.state
        state.epoch = self._plan.epoch_after(state.global_step)
        state.global_step += 1
        self._tell("on_step_end")
        self._progress.phase = Phase.END_OF_STEP
        self._proceed(None)

    def _proceed(self, metrics: Metrics | None, *, may_wait: bool = True) -> None:
        """Goes on to the next step, unless it comes to an evaluation that a task is about to do."""
        trainer, progress = self._trainer, self._progress
        steps = trainer.state.global_step
        coming = may_wait and metrics is None and self._plan.evaluates_at(steps)
        while self._waiting and not (coming and trainer.control.should_evaluate):
            self._log_evaluate_and_save(metrics)
            ends_epoch = steps % self._plan.steps_per_epoch == 0
            stops = trainer.control.should_training_stop or steps >= self._plan.steps
            if progress.phase is Phase.END_OF_STEP and (ends_epoch or stops):
                self._tell("on_epoch_end")
                progress.phase = Phase.END_OF_EPOCH
            elif stops:
                progress.phase = Phase.OVER
                progress.stopped = steps < self._plan.steps
            elif trainer.control.should_epoch_stop and not ends_epoch:
                raise InputError(
                    "a callback set should_epoch_stop, and every epoch of a run has the same steps"
                )
            else:
                self._open_step()

    def _log_evaluate_and_save(self, metrics: Metrics | None) -> None:
        trainer = self._trainer
        norm, rate = self._progress.step_logs
        with self._evaluating(metrics):
            trainer._maybe_log_save_evaluate(
                trainer._tr_loss,
                norm,
                trainer.model_wrapped,
                None,
                (trainer.state.global_step - 1) // self._plan.steps_per_epoch,
                self._ignore_keys,
                self.start_time,
                learning_rate=rate,
            )

    def _evaluating(self, metrics: Metrics | None) -> contextlib.AbstractContextManager[None]:
        """In the block, the Trainer's `evaluate` gives a task's metrics. With none, as when a
        callback asks for an evaluation of its own, each replica evaluates for itself."""
        trainer, own = self._trainer, self._trainer.evaluate

        def evaluate(*arguments: Any, **options: Any) -> Any:
            if not metrics or arguments or options.keys() != {"ignore_keys"}:
                with self._pause("evaluating"):
                    return own(*arguments, **options)
            measured, requests = split_requests(metrics)
            heard: Metrics = {}
            for part in _by_data_set(measured, trainer.eval_dataset):
                trainer.log(part)
                context = trainer.args, trainer.state, trainer.control
                trainer.control = trainer.callback_handler.on_evaluate(*context, part)
                heard |= part
            vars(trainer.control).update(requests)
            return heard

        return replaced(trainer, evaluate=evaluate)

    def _reach_next_step(self) -> None:
        """There is something to do only in a run that was resumed with other arguments."""
        self._proceed(None, may_wait=False)
        if self._progress.phase is Phase.OVER:
            self._trainer.control.should_training_stop = self._progress.stopped
            self._open_step(new_epoch=True)

    def _open_step(self, *, new_epoch: bool = False) -> None:
        if new_epoch or self._trainer.state.global_step % self._plan.steps_per_epoch == 0:
            self._tell("on_epoch_begin")
        self._tell("on_step_begin")
        self._progress.phase = Phase.BEFORE_STEP
