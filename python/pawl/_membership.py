"""What the NumPy and the PyTorch run share: joining, the stream of tasks, pausing and leaving."""

import abc
import contextlib
import dataclasses
import datetime
import json
import numbers
import operator
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Self, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from pawl import _errors, _native
from pawl._checkpoint import Ids, StrPath
from pawl._errors import Error, InputError, wrong_type
from pawl._job import as_overrides
from pawl._local import LocalShard
from pawl._metrics import Evaluation, Metrics, as_number, as_weight, split_evaluation, split_metrics
from pawl._native import DutyKind
from pawl._tables import RunRows, Table

Indices = NDArray[np.int64]


def _exit_on_signal(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


def _catch_sigterm() -> None:
    """SIGTERM then unwinds the loop, and the worker leaves without a rollback."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _exit_on_signal)


def _release_sigterm() -> None:
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGTERM) is _exit_on_signal:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_release_sigterm)


def _count(name: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise wrong_type(name, "a count, such as len(data)", value) from None
    if not 0 <= count < 1 << 63:
        raise InputError(f"{name} must be a count, not {count}")
    return count


def _warn_of_random_hashes() -> None:
    """Python reads the variable at its start, so os.environ may not show what it uses."""
    variables = Path("/proc/self/environ").read_bytes().split(b"\0")
    if not any(re.fullmatch(rb"PYTHONHASHSEED=\d+", variable) for variable in variables):
        print(
            "warning: a set of strings, such as of labels, has another order in each worker; "
            "start every worker with PYTHONHASHSEED=1, as `pawl run` does",
            file=sys.stderr,
        )


def _seconds(limit: str | float | datetime.timedelta) -> float:
    if isinstance(limit, datetime.timedelta):
        limit = limit.total_seconds()
    seconds = _native.parse_seconds(limit) if isinstance(limit, str) else limit
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < 1e9:
        raise InputError(f'limit must be a positive duration such as 90 or "30m", not {limit!r}')
    return float(seconds)


def indices_of(task: _native.Task) -> Indices:
    return np.frombuffer(task.indices, np.int64)


@dataclasses.dataclass(frozen=True)
class Extras:
    """The arguments of `join` that need no knowledge of the model. `pawl.join` describes them."""

    settings: Mapping[str, Any] | None = None
    local: bool = False
    on_event: Callable[[dict[str, Any]], object] | None = None
    on_finish: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        for name, function in ("on_event", self.on_event), ("on_finish", self.on_finish):
            if function is not None and not callable(function):
                raise wrong_type(name, "a function", function)
        if not isinstance(self.local, bool):
            raise wrong_type("local", "True or False", self.local)
        as_overrides({} if self.settings is None else self.settings)


class BaseTask:
    """One slice of one step. It ends with its push.

    Attributes:
        step: The number of steps committed before it.
        epoch: Counts from 0, as does `slice`.
        seed: 64 bits, the same whichever worker gets the task.
    """

    def __init__(self, client: _native.Client, task: _native.Task) -> None:
        self.step = task.step
        self.epoch = task.epoch
        self.slice = task.slice
        self.seed = task.seed
        self._client = client
        self._pushed = False

    def __repr__(self) -> str:
        return f"<pawl task: slice {self.slice} of step {self.step}>"

    def _check_open(self) -> None:
        if self._pushed:
            raise InputError(f"slice {self.slice} of step {self.step} has already been pushed")

    def _begin_push(self, weight: SupportsFloat | None) -> None:
        self._check_open()
        if weight is not None:
            self._client.set_weight(as_weight("the loss", weight))

    def _push(self, loss: SupportsFloat, metrics: Metrics | None) -> None:
        arguments = as_number("the loss", loss), *split_metrics({} if metrics is None else metrics)
        self._pushed = True
        try:
            self._client.push(*arguments)
        except InputError:
            self._pushed = False
            raise


class Membership(abc.ABC):
    """A worker's part in a run. Leaving its `with` block leaves the run.

    Attributes:
        name: This worker's, unique in the run.
        dir: The run folder.
        finished: Whether the run has finished, and this worker holds the final weights.
    """

    def __init__(
        self,
        tensors: Sequence[_native.Tensor],
        tables: Mapping[str, Table],
        samples: int | None,
        evaluate: Callable[[Any], Evaluation] | None,
        eval_samples: int,
        job: StrPath | None,
        name: str | None,
        overrides: Sequence[str],
        data_version: str | None,
        arithmetic: str,
        extras: Extras,
        replicated: bool = False,
    ) -> None:
        if evaluate is not None and not callable(evaluate):
            raise wrong_type("evaluate", "a function of the samples' indices", evaluate)
        if (evaluate is not None) != bool(_count("eval_samples", eval_samples)):
            raise InputError("evaluate and eval_samples go together: pass both, or neither")
        if not isinstance(job, str | os.PathLike | None):
            raise wrong_type("job", "the job file's path", job)
        if not isinstance(overrides, list | tuple) or not all(
            isinstance(override, str) for override in overrides
        ):
            raise InputError('overrides must be a list such as ["optimizer.lr=0.1"]')
        if not isinstance(name, str | None):
            raise wrong_type("name", "a string", name)
        if not isinstance(data_version, str | None):
            raise wrong_type("data_version", "a string", data_version)
        count = 0 if samples is None else _count("samples", samples)
        self._supervised = job is None and not extras.local
        self._extras = extras
        settings = dict(extras.settings or {})
        self._shard = LocalShard(job, overrides, settings) if extras.local else None
        if self._shard:
            job, overrides = self._shard.job, self._shard.overrides
            # Those that only a job can hold have reached it as overrides.
            settings = {k: v for k, v in settings.items() if _native.may_come_from_script(k)}
        program = _native.Program(
            replicated=replicated,
            streamed=samples is None,
            hears_events=extras.on_event is not None,
            has_finale=extras.on_finish is not None,
            settings=[os.fsencode(setting) for setting in as_overrides(settings)],
        )
        _catch_sigterm()
        try:
            self._client = _native.Client(
                os.fsencode(job or ""),
                [os.fsencode(override) for override in overrides],
                name or "",
                tensors,
                [
                    _native.Table(key, table.dim, table.init_scale, bool(table.frozen))
                    for key, table in tables.items()
                ],
                count,
                eval_samples,
                os.fsencode(data_version or ""),
                os.fsencode(arithmetic),
                program,
                self._shard.watch if self._shard else None,
            )
        except BaseException:
            self._release()
            raise
        if self._shard:
            self._shard.serve(self._client)
        else:
            _warn_of_random_hashes()
        self.name = self._client.name
        self.dir = Path(os.fsdecode(self._client.run_dir))
        self.finished = False
        self._rows = {
            key: RunRows(self._client, index, key, table.dim)
            for index, (key, table) in enumerate(tables.items())
        }
        self._evaluate = evaluate
        self._pauses: list[tuple[str, float]] = []
        self._out_of_tasks = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        _release_sigterm()
        try:
            if error is None or _errors.is_on_purpose(error):
                self._client.depart(None)
            else:
                self._client.depart(_errors.describe(error).encode(errors="replace"))
        finally:
            self._release()
        if error is None and self._supervised and not self._out_of_tasks:
            _errors.warn(
                "the script left its loop before the run's end, so `pawl run` will restart it; "
                "to end a run early, set train.patience, call run.stop() from update= or on_eval=, "
                "or press Ctrl-C"
            )

    @contextlib.contextmanager
    def pause(self, reason: str, limit: str | float | datetime.timedelta = "30m") -> Iterator[None]:
        """Suspends this worker's deadlines during the block, for at most `limit`."""
        if not isinstance(reason, str):
            raise wrong_type("a pause's reason", "a string", reason)
        seconds = _seconds(limit)
        self._client.pause(reason, seconds)
        self._pauses.append((reason, time.monotonic() + seconds))
        try:
            yield
        finally:
            self._pauses.pop()
            if self._pauses:
                outer, until = self._pauses[-1]
                self._client.pause(outer, max(0.0, until - time.monotonic()))
            else:
                self._client.resume()

    def _prefetch(self, wanted: Iterable[tuple[RunRows, Ids]]) -> None:
        self._client.prefetch([(rows.index, ids.reshape(-1)) for rows, ids in wanted])

    def _training_tasks(self) -> Iterator[_native.Task]:
        """Answers evaluations on the way, and takes the final weights at the end."""
        if self._out_of_tasks:
            _errors.warn(
                "the run has ended, so this loop is empty; one loop covers every epoch, "
                "and train.epochs in the job says how many"
            )
        while (task := self._next()) is not None:
            if task.evaluation:
                assert self._evaluate is not None
                self._client.report(*split_evaluation(self._answer(task, self._evaluate)))
            else:
                yield task
        self._out_of_tasks = True
        self._release()
        if self._client.finished and not self.finished:
            self._finish(self._client.has_final_weights)

    def _next(self) -> _native.Task | None:
        while isinstance(work := self._client.next(), _native.Duty):
            self._do(work)
        return work

    def _do(self, duty: _native.Duty) -> None:
        if duty.kind == DutyKind.EVENTS:
            assert self._extras.on_event is not None
            for line in duty.events:
                self._extras.on_event(json.loads(line))
        else:
            assert duty.kind == DutyKind.FINALE and self._extras.on_finish is not None
            self._take_result(duty.has_final_weights)
            self._run_finale(self._extras.on_finish)
        self._client.end_duty(duty, False, None)

    def _run_finale(self, on_finish: Callable[[], object]) -> None:
        on_finish()

    def _release(self) -> None:
        _release_sigterm()
        if self._shard:
            self._shard.close()

    def _take_result(self, held: bool) -> None:
        for rows in self._rows.values():
            rows.finish()
        self._take_final_weights(None if held else os.fsdecode(self._client.home))

    def _finish(self, held: bool) -> None:
        try:
            self._take_result(held)
        except Error as error:
            _errors.warn(f"the run has finished, but its final weights are not to be had: {error}")
        else:
            self.finished = True

    @abc.abstractmethod
    def _answer(self, task: _native.Task, evaluate: Callable[[Any], Evaluation]) -> Evaluation:
        """Calls the user's function for an evaluation task."""

    @abc.abstractmethod
    def _take_final_weights(self, checkpoint: str | None) -> None:
        """With no checkpoint, they are the client's."""
