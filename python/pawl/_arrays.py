"""A model as NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from pawl import _arithmetic, _errors, _native
from pawl._checkpoint import Checkpoint, Floats, StrPath, as_array
from pawl._errors import InputError, wrong_type
from pawl._membership import BaseTask, Extras, Indices, Membership, indices_of
from pawl._metrics import Evaluation, Metrics
from pawl._tables import RunRows, Table, as_ids

# A tensor's index and shape, by name.
Places = Mapping[str, tuple[int, tuple[int, ...]]]


class Gradients(Mapping[str, Floats]):
    """Views of what the task will push. Each is zero when it is first asked for, and a tensor that
    is never asked for has no gradient."""

    def __init__(self, task: BaseTask, places: Places) -> None:
        self._task = task
        self._places = places
        self._views: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        self._task._check_open()
        if name not in self._views:
            self._claim(name).fill(0)
        return self._views[name]

    def __setitem__(self, name: str, gradient: ArrayLike) -> None:
        self._task._check_open()
        if np.shape(gradient) != self._places[name][1]:
            raise InputError(
                f"tensor '{name}' is {self._places[name][1]}, and its gradient {np.shape(gradient)}"
            )
        self._claim(name)[...] = gradient

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def _claim(self, name: str) -> Floats:
        if name not in self._views:
            index, shape = self._places[name]
            self._views[name] = as_array(self._task._client.gradient(index)).reshape(shape)
        return self._views[name]

    def _seal(self) -> None:
        for view in self._views.values():
            view.flags.writeable = False


class Task(BaseTask):
    """One slice of one step. Its arrays are views, valid until the push.

    Attributes:
        indices: The slice's samples.
        weights: The step's weights by name, read-only.
        gradients: Where to write the gradient of the slice's mean loss.
    """

    def __init__(self, run: "Run", task: _native.Task) -> None:
        super().__init__(run._client, task)
        self.indices = indices_of(task)
        self.weights = run.weights
        self.gradients = Gradients(self, run._places)
        self._run = run

    def lookup(self, table: str, ids: ArrayLike) -> Floats:
        """The step's rows for `ids`, as a new array shaped (*ids.shape, dim)."""
        self._check_open()
        return self._run.lookup(table, ids)

    def add_row_gradients(self, table: str, ids: ArrayLike, gradients: ArrayLike) -> None:
        """Adds to the gradient of the slice's mean loss. `gradients` is shaped as a lookup's rows
        are. An id may repeat, and each time counts as a use."""
        self._check_open()
        self._run._table(table).add_gradients(as_ids(ids), gradients)

    def push(
        self,
        loss: SupportsFloat,
        metrics: Metrics | None = None,
        *,
        weight: SupportsFloat | None = None,
    ) -> None:
        """Sends the gradients. `loss` is a mean over the slice's samples, or else over `weight`
        things, such as tokens. Each metric is a mean over the samples, or a `pawl.Mean`."""
        self._begin_push(weight)
        self._push(loss, metrics)
        self.gradients._seal()


class Run(Membership):
    """Iterate over it for tasks.

    Attributes:
        weights: By name: those of the task or evaluation in hand, or the final ones.
    """

    def __init__(
        self,
        arrays: Mapping[str, Floats],
        tables: Mapping[str, Table],
        samples: int,
        evaluate: Callable[[Indices], Evaluation] | None,
        eval_samples: int,
        job: StrPath | None,
        name: str | None,
        overrides: Sequence[str],
        data_version: str | None = None,
        extras: Extras | None = None,
    ) -> None:
        if samples is None:
            raise InputError("samples must be a count; streams need pawl.torch.join")
        tensors = [
            _native.Tensor(key, array.shape, array.ravel(), _native.Role.TRAINED)
            for key, array in arrays.items()
        ]
        super().__init__(
            tensors,
            tables,
            samples,
            evaluate,
            eval_samples,
            job,
            name,
            overrides,
            data_version,
            _arithmetic.of_numpy(),
            extras or Extras(),
        )
        self._places: Places = {key: (i, arrays[key].shape) for i, key in enumerate(arrays)}
        self._weights = {
            key: as_array(memoryview(self._client.weights(index)).toreadonly()).reshape(shape)
            for key, (index, shape) in self._places.items()
        }
        self.weights: Mapping[str, Floats] = MappingProxyType(self._weights)

    def __iter__(self) -> Iterator[Task]:
        return (Task(self, task) for task in self._training_tasks())

    def lookup(self, table: str, ids: ArrayLike) -> Floats:
        """The rows of the task or evaluation in hand, or the final ones, as a new array shaped
        (*ids.shape, dim). The first lookup after the run reads the table from its checkpoint."""
        return self._table(table).lookup(as_ids(ids))

    def prefetch(self, ids: Mapping[str, ArrayLike]) -> None:
        """Asks for the rows of these tables in one round trip, and does not wait for them. They are
        for the task in hand, or after its push for the next step. Name all tables in one call."""
        if not isinstance(ids, Mapping):
            raise wrong_type("ids", "a dict from tables' names to their ids", ids)
        self._prefetch((self._table(name), as_ids(wanted)) for name, wanted in ids.items())

    def _table(self, name: str) -> RunRows:
        if name not in self._rows:
            raise InputError(f"there is no table {name!r}; join() got {list(self._rows)}")
        return self._rows[name]

    def _answer(self, task: _native.Task, evaluate: Callable[[Indices], Evaluation]) -> Evaluation:
        return evaluate(indices_of(task))

    def _take_final_weights(self, checkpoint: str | None) -> None:
        if checkpoint is None:
            return
        saved = Checkpoint(checkpoint).arrays()
        for key, (_, shape) in self._places.items():
            if key not in saved or saved[key].shape != shape:
                raise InputError(f"{checkpoint} has no tensor '{key}' of shape {shape}")
        self._weights.update({key: saved[key] for key in self._places})


def _as_floats(name: object, values: ArrayLike) -> Floats:
    if getattr(values, "requires_grad", False):
        raise InputError(f"{name!r} is a torch parameter; pass its module to pawl.torch.join")
    array = np.asarray(values)
    if not isinstance(name, str) or array.dtype.kind not in "fiu":
        raise InputError(f"weights are real arrays by name; {name!r} is of {array.dtype}")
    return np.require(array, np.float32, "A")


def join(
    weights: Mapping[str, ArrayLike],
    *,
    samples: int,
    tables: Mapping[str, Table] = MappingProxyType({}),
    evaluate: Callable[[Indices], Evaluation] | None = None,
    eval_samples: int = 0,
    job: StrPath | None = None,
    name: str | None = None,
    overrides: Sequence[str] = (),
    data_version: str | None = None,
    settings: Mapping[str, Any] | None = None,
    local: bool = False,
    on_event: Callable[[dict[str, Any]], object] | None = None,
    on_finish: Callable[[], object] | None = None,
) -> Run:
    """Waits until the run admits this worker, or is found to have ended.

    Args:
        weights: Initial values by name, kept as float32. A new run takes its first worker's.
        samples: The size of the training data.
        tables: Sparse tables by name.
        evaluate: Gets indices below `eval_samples`, reads `run.weights`, and returns means by name.
            With `"auc": (logits, labels)` among them, the event has the whole evaluation's AUC.
            Any key that starts with `auc` may be such a pair.
        job: The job file, for a worker that `pawl run` did not start.
        name: Unique in the run. Default: the one from `pawl run`, else the host and process id.
        overrides: Settings as "section.key=value".
        data_version: A name or hash for the training data. A worker with another is refused.
        settings: Values for keys that the job leaves unset, such as {"train.steps": 100}.
        local: Runs without `pawl run`: this process starts a shard and is the only worker, with no
            deadlines. With no `job`, the run's folder is a temporary one.
        on_event: One worker at a time gets the run's events, as dicts and in order.
        on_finish: One worker runs it once the last step is saved, with the final weights.
    """
    with _errors.fatal_if_uncaught():
        if not isinstance(weights, Mapping):
            raise InputError("weights must be a dict of arrays; a module goes to pawl.torch.join")
        if not isinstance(tables, Mapping) or not all(
            isinstance(key, str) and isinstance(table, Table) for key, table in tables.items()
        ):
            raise InputError(
                f'tables must be a dict such as {{"items": pawl.Table(8)}}: {tables!r}'
            )
        arrays = {key: _as_floats(key, values) for key, values in weights.items()}
        extras = Extras(settings, local, on_event, on_finish)
        return Run(
            arrays,
            tables,
            samples,
            evaluate,
            eval_samples,
            job,
            name,
            overrides,
            data_version,
            extras,
        )
