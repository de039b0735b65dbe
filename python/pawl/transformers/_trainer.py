"""The class that users see."""

import contextlib
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import transformers

from pawl._checkpoint import StrPath
from pawl._errors import InputError, fatal_if_uncaught
from pawl._job import is_supervised
from pawl.transformers._arguments import refuse_arguments, refuse_own_loop
from pawl.transformers._attributes import replaced
from pawl.transformers._callbacks import Router, without_timings
from pawl.transformers._data import without_own_seed
from pawl.transformers._folder import local_job, refuse_other_start, refuse_upload_of_run
from pawl.transformers._training import Training

_NO_SEARCH = "a job is one run; start one for each trial"


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, as a worker of the job under `pawl run`, or else of a local run.

    Attributes:
        own_arguments: Fields that a subclass of TrainingArguments adds, and that the user's own
            code reads. Any other field that Pawl does not know must be at its default.
    """

    own_arguments: Collection[str] = ()
    _has_joined_the_job = False  # In this process.

    def __init__(self, model: Any = None, args: Any = None, *rest: Any, **options: Any) -> None:
        self._leads = True
        self._training: Training | None = None
        self._local_job: Path | None = None
        # First, since the stock Trainer acts on some of them at once.
        if args is not None:
            with fatal_if_uncaught():
                refuse_arguments(args, self.own_arguments)
        super().__init__(model, args, *rest, **options)
        self._router = Router(self.callback_handler, direct=not is_supervised())

    def train(
        self,
        resume_from_checkpoint: StrPath | bool | None = None,
        trial: Any = None,
        ignore_keys_for_eval: list[str] | None = None,
    ) -> Any:
        """Under `pawl run` the job's run resumes, if it has a checkpoint. Otherwise the run is in
        output_dir, and starts anew unless `resume_from_checkpoint` is given."""
        local, output_dir = not is_supervised(), self.args.output_dir
        with fatal_if_uncaught(), contextlib.ExitStack() as stack:
            refuse_arguments(self.args, self.own_arguments)
            refuse_own_loop(self)
            if trial is not None:
                raise InputError(f"train() cannot honour trial: {_NO_SEARCH}")
            if resume_from_checkpoint:
                refuse_other_start(output_dir, resume_from_checkpoint, local=local)
            if local:
                job = local_job(output_dir, resume=bool(resume_from_checkpoint))
                self._local_job = stack.enter_context(job)
            elif Trainer._has_joined_the_job:
                raise InputError("a job is one run, so its script can call train() only once")
            else:
                Trainer._has_joined_the_job = True
            return super().train(ignore_keys_for_eval=ignore_keys_for_eval)

    def hyperparameter_search(self, *arguments: Any, **options: Any) -> Any:
        raise InputError(f"hyperparameter_search() cannot be honoured: {_NO_SEARCH}")

    def is_world_process_zero(self) -> bool:
        """From train() on, it is true on one worker."""
        return self._leads

    def is_local_process_zero(self) -> bool:
        return self._leads

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if self._leads:
            super().save_model(output_dir, _internal_call)
        elif not self.is_in_train:
            print("save_model() is left to the worker that finished the run", file=sys.stderr)

    def push_to_hub(self, *arguments: Any, **options: Any) -> Any:
        if self._leads and is_supervised():
            refuse_upload_of_run(self.args.output_dir)
        return super().push_to_hub(*arguments, **options) if self._leads else None

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """The random numbers of persistent workers would depend on the evaluations before."""
        persistent = self.args.dataloader_persistent_workers and self._training is None
        with replaced(self.args, dataloader_persistent_workers=persistent):
            return super().get_eval_dataloader(eval_dataset)

    def evaluation_loop(self, *arguments: Any, **options: Any) -> Any:
        """A callback may evaluate or predict during a run, for longer than a step may take."""
        with self._training.pause("evaluating") if self._training else contextlib.nullcontext():
            return super().evaluation_loop(*arguments, **options)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self._training is not None and self._training.tasks.logs is not None:
            self._training.tasks.logs.append(dict(logs))
        else:
            self._record(logs, start_time)

    def _record(self, logs: dict[str, float], start_time: float | None) -> None:
        history = self.state.log_history
        place = len(history)
        super().log(logs, start_time)
        if self._router.journal is not None:
            history[place] = without_timings(history[place])

    def _inner_training_loop(
        self, *_: Any, ignore_keys_for_eval: list[str] | None = None, **__: Any
    ) -> Any:
        self._initial_num_input_tokens_seen = 0
        with without_own_seed(self.data_collator):
            training = Training(self, self._router, self._local_job, ignore_keys_for_eval)
            with replaced(self, _training=training):
                try:
                    training.follow()
                finally:
                    # The last task's seed differs between workers, and the next train() takes its
                    # order of samples from torch's.
                    transformers.set_seed(self.args.seed)
                return training.conclude()

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._training is not None:
            self._training.save()
        elif self._leads:
            super()._save_checkpoint(model, trial)

    def _save_folder(self) -> None:
        super()._save_checkpoint(self.model_wrapped, None)
