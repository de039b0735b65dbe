"""One call of train(), as a worker of a run."""

import contextlib
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

import pawl.torch
from pawl._errors import Error, warn
from pawl._job import Job
from pawl.transformers._arguments import refuse_optimizer
from pawl.transformers._attributes import replaced
from pawl.transformers._callbacks import Journal, Router, moment_of
from pawl.transformers._course import Course
from pawl.transformers._data import Indexed, Streamed, plain, warn_of_own_generators
from pawl.transformers._listener import Listener
from pawl.transformers._pauses import Pause
from pawl.transformers._plan import Plan
from pawl.transformers._progress import Progress
from pawl.transformers._saves import Best, folder_of, run_id, write_checkpoint
from pawl.transformers._strays import Strays
from pawl.transformers._tasks import Tasks, tidings_of


class Training:
    """`local_job` is None under `pawl run`."""

    def __init__(
        self, trainer: Any, router: Router, local_job: Path | None, ignore_keys: list[str] | None
    ) -> None:
        self._trainer = trainer
        self._router = router
        self._local_job = local_job
        trainer.accelerator.free_memory()
        prepared = trainer.get_train_dataloader()
        loader = plain(prepared)
        seed = trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed
        self._plan = plan = Plan(trainer, loader, None if local_job else Job(None))
        self._data = Streamed(loader, seed, plan) if plan.streamed else Indexed(loader, seed)
        # A stream is always read from its start, so its own generators repeat.
        warn_of_own_generators(trainer.data_collator, None if plan.streamed else loader.dataset)
        trainer._init_training_state(plan.steps, plan.steps_per_epoch, plan.epochs, None, None)
        trainer._prepare_for_training(plan.steps, prepared, None)
        refuse_optimizer(trainer.optimizer)
        self.pause = Pause()
        self.tasks = Tasks(trainer, router, ignore_keys, self.pause)
        self._journal = Journal()
        self._best = Best(trainer)
        self._progress = Progress(trainer, router.others(), on_load=self._step_down)
        self._course = Course(trainer, plan, self._progress, ignore_keys, self.pause)
        self._listener = Listener(trainer, router, self._journal, plan, self._require_save)
        self._strays = Strays(trainer, router.others())
        self._first_step: int | None = None  # The first that this worker saw.
        self._saved: set[int] = set()  # The steps whose checkpoint-N this worker wrote.
        self._finisher = local_job is not None
        self._run_id = ""

    def follow(self) -> None:
        """Returns with the final weights, once the run has finished."""
        self._step_down()
        with (
            replaced(self._router, journal=self._journal, on_batch=self.pause.renew),
            self._begin() as run,
            replaced(self.pause, run=run),
        ):
            self._run_id = run_id(run.dir)
            for task, batches in self._data.work(run):
                with self._strays.in_task():
                    self.tasks.train(task, batches, alone=self._plan.slices == 1)
        if run._client.finished and not run.finished:
            raise Error(f"the run has finished, and this worker cannot read it from {run.dir}")
        if not run.finished:
            # The rest of the script would take the model for a trained one.
            raise SystemExit(128 + signal.SIGTERM)

    def conclude(self) -> Any:
        """Each worker goes on with the script from here, and one of them writes and reports."""
        trainer, state = self._trainer, self._trainer.state
        self._lead(self._finisher)
        self._router.direct = self._finisher
        if self._first_step is None and self._local_job:
            warn(f"the run had finished at step {state.global_step}, so train() trained nothing")
        if not self._progress.stopped:
            self._course.catch_up(self._plan.steps)
        # The speeds are those of this worker's time in the run, and the loss is the whole run's.
        loss = (trainer._total_loss_scalar + trainer._tr_loss.item()) / max(1, state.global_step)
        trainer._initial_global_step = min(self._first_step or 0, state.global_step - 1)
        trainer._total_loss_scalar = loss * (state.global_step - trainer._initial_global_step)
        trainer._tr_loss.zero_()
        prunes = self._finisher and Path(state.best_model_checkpoint or "").is_dir()
        with (
            replaced(trainer, _load_best_model=self._best.load),
            contextlib.nullcontext() if prunes else replaced(trainer.args, save_total_limit=None),
        ):
            return trainer._finalize_training(None, self._plan.samples, self._course.start_time)

    def save(self) -> None:
        """Every replica calls it, and the listener writes while it has this step's weights."""
        self._trainer.store_flos()
        self._best.note_save()
        if self._trainer.is_world_process_zero():
            self._write()

    def _begin(self) -> pawl.torch.Run:
        """A parameter that a callback freezes at the start joins as a trained one, so that the
        callback may release it later."""
        trained = [it for it in self._trainer.model.parameters() if it.requires_grad]
        self._course.begin()
        self._trainer.model.train()
        resting = [it.requires_grad_(True) for it in trained if not it.requires_grad]
        try:
            return self._join()
        finally:
            for parameter in resting:
                parameter.requires_grad_(False)

    def _join(self) -> pawl.torch.Run:
        trainer, local = self._trainer, self._local_job is not None
        evaluates = self._plan.period("eval") > 0
        state = {
            "trainer": self._progress,
            "journal": self._journal,
            "best": self._best,
            "optimizer": trainer.optimizer,
            "scheduler": trainer.lr_scheduler,
            "scaler": trainer.accelerator.scaler,
        }
        return pawl.torch.join(
            trainer.model,
            samples=self._data.samples,
            data_version=self._data.version,
            evaluate=self._evaluate if evaluates else None,
            eval_samples=int(evaluates),
            frozen="local" if getattr(trainer.model, "is_quantized", False) else "kept",
            update=self._update,
            on_eval=self._on_eval if evaluates else None,
            state={name: holder for name, holder in state.items() if holder is not None},
            settings=self._plan.settings(),
            job=self._local_job,
            local=local,
            on_event=None if local else self._on_event,
            on_finish=None if local else self._on_finish,
        )

    @property
    def _joined(self) -> pawl.torch.Run:
        assert self.pause.run is not None
        return self.pause.run

    def _evaluate(self, _: Tensor) -> dict[str, float]:
        task = self._joined._latest
        assert task is not None
        return self.tasks.evaluate() if self._course.wants_evaluation(task.step) else {}

    def _update(self, step: int) -> None:
        replica = self._joined._replica
        assert replica is not None
        with self._following(moment_of(step + 1)):
            tidings = tidings_of(replica.metrics, self._plan.tasks_of(step))
            self._course.update(step, replica.loss, tidings)

    def _on_eval(self, steps: int, metrics: dict[str, float]) -> None:
        with self._following(moment_of(steps, evaluated=True)):
            self._course.hear(steps, metrics)

    @contextlib.contextmanager
    def _following(self, moment: int) -> Iterator[None]:
        trainer = self._trainer
        if self._first_step is None:
            self._first_step = trainer.state.global_step
            trainer._initial_num_input_tokens_seen = trainer.state.num_input_tokens_seen
        self._journal.moment = moment
        with self._strays.in_update():
            yield
        trainer.model.train()  # The modes count in the run's state, and an evaluation sets them.
        if self._progress.stopped:
            self._joined.stop()

    def _on_event(self, event: dict[str, Any]) -> None:
        self._lead(True)
        self._listener.hear(event, self._joined.dir)

    def _on_finish(self) -> None:
        self._lead(True)
        self._listener.finish(self._joined.dir)
        self._finisher = True

    def _step_down(self) -> None:
        """A worker that loads a snapshot may have been evicted. A listener soon hears again."""
        self._lead(self._finisher)

    def _lead(self, leads: bool) -> None:
        state = self._trainer.state
        self._trainer._leads = state.is_world_process_zero = state.is_local_process_zero = leads

    def _write(self) -> None:
        with self.pause("writing a checkpoint folder"):
            write_checkpoint(self._trainer, self._trainer._save_folder, self._run_id)
        self._saved.add(self._trainer.state.global_step)

    def _require_save(self, step: int) -> bool:
        """The last listener may have been lost before it wrote that step's folder."""
        trainer = self._trainer
        folder = folder_of(trainer.args, step)
        if step not in self._saved and trainer.state.global_step == step:
            self._write()
        if step in self._saved or folder.is_dir():
            return True
        warn(
            f"{folder} is missing, as the worker that was to write it was lost; the run's own "
            "checkpoints and its best model are not affected"
        )
        return False
