"""A run and its tasks, for a module."""

import contextlib
import os
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, SupportsFloat

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate
from torch.utils.data._utils.pin_memory import pin_memory as pin

from pawl import _errors, _native
from pawl._checkpoint import Checkpoint, StrPath
from pawl._membership import BaseTask, Extras, Membership, indices_of
from pawl._metrics import Evaluation, Mean, Metrics
from pawl._native import DutyKind
from pawl.torch import _arithmetic
from pawl.torch._batches import Batches
from pawl.torch._budget import Pace
from pawl.torch._embedding import Embedding
from pawl.torch._frozen import Frozen, keep_packing
from pawl.torch._load import load_tensors
from pawl.torch._lookups import Lookups, declare
from pawl.torch._mistakes import Mistakes
from pawl.torch._model import find_entries, find_tables, require_module
from pawl.torch._module_sync import ModuleSync
from pawl.torch._recipe import STOP_OUT_OF_PLACE, OnEval, Recipe, Update, make_recipe
from pawl.torch._replica import Replica
from pawl.torch._replica_sync import ReplicaSync
from pawl.torch._seeds import seed_all, seed_cpu
from pawl.torch._streams import Open, Streams

_DEFAULT_THREADS = torch.get_num_threads()


def _indices(task: _native.Task) -> Tensor:
    return torch.from_numpy(indices_of(task))


class Task(BaseTask):
    """One slice of one step. The model holds the step's weights, and no gradients.

    Attributes:
        indices: The slice's samples, as int64 on the CPU.
    """

    def __init__(self, run: "Run", task: _native.Task) -> None:
        super().__init__(run._client, task)
        self.indices = _indices(task)
        self._sync = run._sync
        self._frozen = run._frozen
        self._watched = run._watched
        self._lookups = run._lookups
        self._mistakes = run._mistakes

    def push(
        self,
        loss: SupportsFloat,
        metrics: Metrics | None = None,
        *,
        weight: SupportsFloat | None = None,
    ) -> None:
        """Sends the gradients and buffers.

        `loss` is a mean over the slice's samples, or else over `weight` things, such as tokens.
        Each metric is a mean over the samples, or a `pawl.Mean`.
        """
        self._begin_push(weight)
        self._sync.write_gradients()
        self._push_gradients(loss, metrics)

    def push_backward(
        self, loss: Tensor, metrics: Metrics | None = None, *, weight: SupportsFloat | None = None
    ) -> None:
        """loss.backward() and push(loss) in one, so that gradients travel during the pass."""
        self._begin_push(weight)
        if not isinstance(loss, Tensor):
            raise _errors.wrong_type("push_backward's loss", "a tensor", loss)
        self._sync.backward(loss)
        self._push_gradients(loss, metrics)

    def push_delta(
        self,
        loss: SupportsFloat,
        metrics: Metrics | None = None,
        *,
        weight: SupportsFloat | None = None,
    ) -> None:
        """After local optimizer steps, pushes start minus end as the gradient."""
        self._begin_push(weight)
        self._lookups.refuse_local_steps()
        self._lookups.discard()
        self._mistakes.note_delta(self._sync.write_deltas())
        self._push(loss, metrics)

    def _push(self, loss: SupportsFloat, metrics: Metrics | None) -> None:
        if leftover := self._mistakes.leftover:
            self._client.note_leftover(leftover)
        super()._push(loss, metrics)

    def _push_gradients(self, loss: SupportsFloat, metrics: Metrics | None) -> None:
        if self._watched:
            self._frozen.refuse_gradients()
        self._mistakes.note_gradients()
        self._lookups.write_gradients()
        self._push(loss, metrics)


class _StreamTask(Task):
    """Its `indices` count the samples of its stream. At the stream's end it may have fewer than the
    run expects, and then says how many."""

    def __init__(self, run: "Run", task: _native.Task, samples: int) -> None:
        super().__init__(run, task)
        size = len(self.indices)
        self.indices = torch.arange(samples, device="cpu") + task.step * size
        self._short = samples if samples < size else None

    def _begin_push(self, weight: SupportsFloat | None) -> None:
        super()._begin_push(self._short if weight is None else weight)

    def _push(self, loss: SupportsFloat, metrics: Metrics | None) -> None:
        if self._short is not None and isinstance(metrics, Mapping):
            metrics = {
                k: v if isinstance(v, Mean) else Mean(v, self._short) for k, v in metrics.items()
            }
        super()._push(loss, metrics)


class Run(Membership):
    """Iterate over it, or over `batches` or `stream`, for tasks."""

    def __init__(
        self,
        model: nn.Module,
        samples: int | None,
        evaluate: Callable[[Tensor], Evaluation] | None,
        eval_samples: int,
        job: StrPath | None,
        name: str | None,
        overrides: Sequence[str],
        data_version: str | None = None,
        frozen: str = "kept",
        extras: Extras | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        if frozen not in ("kept", "local"):
            raise _errors.InputError(f'frozen is "kept" or "local", not {frozen!r}')
        entries = find_entries(model, local=frozen == "local")
        keep_packing(model)
        self._frozen = Frozen(entries)
        tensors = [entry.declare(self._frozen.memories.get(i)) for i, entry in enumerate(entries)]
        tables = find_tables(model)
        super().__init__(
            tensors,
            declare(tables),
            samples,
            evaluate,
            eval_samples,
            job,
            name,
            overrides,
            data_version,
            _arithmetic.describe(model),
            extras or Extras(),
            replicated=recipe is not None,
        )
        self._model = model
        self._samples = samples
        self._replica = Replica(ReplicaSync(self._client, entries), recipe) if recipe else None
        self._sync = self._replica.sync if self._replica else ModuleSync(self._client, entries)
        self._updated = False
        self._lookups = Lookups(tables, self._rows)
        self._mistakes = Mistakes(model, entries)
        self._pace = Pace(len(self._frozen.memories) + len(list(model.modules())))
        self._watched = True  # The latest task, by the pace.
        self._latest: _native.Task | None = None
        self._kinds_done: set[bool] = set()  # By Task.evaluation.

    def __iter__(self) -> Iterator[Task]:
        self._require_samples()
        with contextlib.closing(self._mistakes):
            for task in self._training_tasks():
                self._begin(task)
                yield Task(self, task)

    def batches(self, dataset: Any, **options: Any) -> Iterator[tuple[Task, Any]]:
        """Tasks, each with its samples of `dataset`, which a DataLoader loads ahead.

        `options` are the DataLoader's, such as num_workers, collate_fn and pin_memory. Torch, NumPy
        and `random` are seeded for each sample. If the data set has `set_epoch`, that is called
        before a sample of another epoch is loaded.
        """
        with (
            contextlib.closing(
                Batches(self._client, dataset, self._require_samples(), options)
            ) as batches,
            contextlib.closing(self._mistakes),
        ):
            for task in self._training_tasks():
                batch = batches.of(task)
                self._begin(task)
                with batches.settings.watched():
                    yield Task(self, task), batch

    def stream(self, open: Open, **options: Any) -> Iterator[tuple[Task, Any]]:
        """Tasks, each with the next samples of its slice's stream. It is for `samples=None`.

        `open(k, n)` gives stream k of n = train.slices, an iterable of samples that is the same
        each time. The run ends with the streams, or at train.steps. `options` are collate_fn and
        pin_memory, as for a DataLoader.
        """
        with _errors.fatal_if_uncaught():
            if self._samples is not None:
                raise _errors.InputError("stream() is for a run that was joined with samples=None")
            if not callable(open):
                raise _errors.wrong_type("stream's first argument", "a function open(k, n)", open)
            collate = options.pop("collate_fn", None) or default_collate
            pins = options.pop("pin_memory", False) and torch.accelerator.is_available()
            if options.pop("num_workers", 0) or options:
                other = next(iter(options), "num_workers")
                raise _errors.InputError(
                    f"stream() takes collate_fn and pin_memory, and no {other}; to load in other "
                    "processes, have open() return a loader with batch_size=None"
                )
        streams = Streams(self._client, open, self.pause)
        with contextlib.closing(self._mistakes):
            for task in self._training_tasks():
                samples = streams.read(task, len(indices_of(task)))
                if not samples:
                    self._client.set_weight(0)
                    self._sync.write_nothing()
                    self._client.push(0, {}, {})
                    continue
                seed_cpu(random.Random(f"batch of {task.seed}").getrandbits(64))
                batch = collate(samples)
                self._begin(task)
                yield _StreamTask(self, task, len(samples)), pin(batch) if pins else batch  # type: ignore[no-untyped-call]

    def prefetch(self, ids: Mapping[Embedding, Tensor]) -> None:
        """Asks for the rows of these tables in one round trip, and does not wait for them. They are
        for the task in hand, or after its push for the next step. Name all tables in one call."""
        if not isinstance(ids, Mapping):
            raise _errors.wrong_type("ids", "a dict from the model's tables to their ids", ids)
        self._prefetch((self._lookups.rows_of(table), table._keys(ids[table])) for table in ids)

    def stop(self) -> None:
        """From `update` or `on_eval`: the run finishes at this step, and is evaluated and saved."""
        if self._replica is None:
            raise _errors.InputError(STOP_OUT_OF_PLACE)
        self._replica.recipe.request_stop()

    def _require_samples(self) -> int:
        with _errors.fatal_if_uncaught():
            if self._samples is None:
                raise _errors.InputError(
                    "join() got no samples; give it the data's size, or read with run.stream()"
                )
        return self._samples

    def _do(self, duty: _native.Duty) -> None:
        self._frozen.settle()
        if self._replica is None or duty.kind in (DutyKind.EVENTS, DutyKind.FINALE):
            return super()._do(duty)
        with _errors.fatal_if_uncaught():
            snapshot = self._replica.do(duty)
            if duty.kind == DutyKind.UPDATE and not self._updated:
                self._updated = True
                self._inspect(everywhere=True)
        self._client.end_duty(duty, self._replica.recipe.stop, snapshot)

    def _next(self) -> _native.Task | None:
        if self._out_of_tasks:
            return None
        # What a script does in every task, it does in the first of each kind.
        latest = self._latest
        first = latest is not None and latest.evaluation not in self._kinds_done
        untrained = False not in self._kinds_done
        self._watched = self._pace.is_due() or first or untrained
        self._inspect(everywhere=first)
        if latest is not None:
            self._kinds_done.add(latest.evaluation)
        self._latest = super()._next()
        self._sync.begin_slice()
        self._frozen.settle()
        if self._latest is None and self._kinds_done:
            self._watched = True
            self._inspect(everywhere=True)
            self._frozen.refuse_gradients()
            self._mistakes.end()
        return self._latest

    def _inspect(self, *, everywhere: bool) -> None:
        """Finds what the script has done to the frozen tensors and to the model's structure."""
        if self._watched and self._mistakes.note_structure():
            self._frozen.replaced()
        changed = self._frozen.find_changes(self._client, everywhere=everywhere)
        if changed and self._replica:
            with _errors.fatal_if_uncaught():
                raise _errors.InputError(
                    f"the script changed frozen tensor '{changed[0]}', which must stay as it is; "
                    "make it a buffer, or keep it outside the joined model and list it in state="
                )
        self._mistakes.note_frozen_undone(changed)
        if self._watched:
            self._mistakes.end_task()

    def _begin(self, task: _native.Task) -> None:
        with _errors.fatal_if_uncaught():
            self._mistakes.note_undone(self._sync.restore())
            if self._replica:
                self._replica.begin(task)
        self._mistakes.begin_task(watched=self._watched)
        self._lookups.restore()
        seed_all(task.seed, self._sync.accelerated)

    def _answer(self, task: _native.Task, evaluate: Callable[[Tensor], Evaluation]) -> Evaluation:
        models = [self._model, *(self._replica.recipe.modules() if self._replica else ())]
        modes = [(module, module.training) for model in models for module in model.modules()]
        # First, as eval() may compute from the weights: LoRA layers merge them.
        self._begin(task)
        try:
            for model in models:
                model.eval()
            with torch.no_grad():
                return evaluate(_indices(task))
        finally:
            self._lookups.discard()
            # Through train(), which a module may override; parents come before their children.
            for module, training in modes:
                if module.training != training:
                    module.train(training)
            self._sync.forget_changes()

    def _run_finale(self, on_finish: Callable[[], object]) -> None:
        """It may swap other weights in, as to export an average."""
        if self._replica:
            self._replica.sync.keep_parameters()
        on_finish()
        self._sync.forget_changes()

    def _take_final_weights(self, checkpoint: str | None) -> None:
        self._lookups.restore()
        if checkpoint is None:
            self._mistakes.note_undone(self._sync.restore())
            return
        source = Checkpoint(checkpoint)
        load_tensors(self._model, source)
        if self._replica:
            self._replica.load_state(source)


def join(
    model: nn.Module,
    *,
    samples: int | None,
    evaluate: Callable[[Tensor], Evaluation] | None = None,
    eval_samples: int = 0,
    job: StrPath | None = None,
    name: str | None = None,
    overrides: Sequence[str] = (),
    data_version: str | None = None,
    frozen: Literal["kept", "local"] = "kept",
    update: Update | None = None,
    state: Mapping[str, Any] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    on_eval: OnEval | None = None,
    settings: Mapping[str, Any] | None = None,
    local: bool = False,
    on_event: Callable[[dict[str, Any]], object] | None = None,
    on_finish: Callable[[], object] | None = None,
) -> Run:
    """Waits until the run admits this worker, or is found to have ended.

    Args:
        model: Its state_dict is what the run keeps. A new run takes its first worker's values.
        samples: The size of the training data, or None for `run.stream`.
        evaluate: Gets indices below `eval_samples`, and returns means by name. It runs in eval
            mode, without gradients. With `"auc": (logits, labels)` among them, the event has the
            whole evaluation's AUC. Any key that starts with `auc` may be such a pair.
        job: The job file, for a worker that `pawl run` did not start.
        name: Unique in the run. Default: the one from `pawl run`, else the host and process id.
        overrides: Settings as "section.key=value".
        data_version: A name or hash for the training data. A worker with another is refused.
        frozen: With "kept", the run holds the frozen parameters, and gives them to a worker whose
            own differ. With "local" it holds only their hashes, and refuses such a worker.
            Quantized layers need "local".
        update: Takes the shards' optimizer's place. Every worker calls it once for each step, with
            the step's number from 0, and with the whole batch's gradient in each `.grad`.
        state: By name, whatever else `update` and `on_eval` change: objects with state_dict and
            load_state_dict. They are saved with the weights.
        optimizer: Short for an `update` that steps it, with it in `state`.
        on_eval: Every worker calls it after each evaluation, with the number of steps committed
            and the metrics.
        settings: Values for keys that the job leaves unset, such as {"train.steps": 100}.
        local: Runs without `pawl run`: this process starts a shard and is the only worker, with no
            deadlines. With no `job`, the run's folder is a temporary one.
        on_event: One worker at a time gets the run's events, as dicts and in order.
        on_finish: One worker runs it once the last step is saved, with the final weights.
    """
    # Rounding depends on the number of threads, and the default on the host. `pawl run` sets the
    # variable to 1, and a worker that is started by hand must agree with its workers.
    chosen = "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ
    if not chosen and torch.get_num_threads() == _DEFAULT_THREADS:
        torch.set_num_threads(1)
    with _errors.fatal_if_uncaught():
        require_module(model)
        _arithmetic.warn_unless_deterministic(model)
        extras = Extras(settings, local, on_event, on_finish)
        if on_eval is not None and evaluate is None:
            raise _errors.InputError("on_eval= needs evaluate= and eval_samples=")
        recipe = make_recipe(model, update, optimizer, on_eval, state)
        return Run(
            model,
            samples,
            evaluate,
            eval_samples,
            job,
            name,
            overrides,
            data_version,
            frozen,
            extras,
            recipe,
        )
