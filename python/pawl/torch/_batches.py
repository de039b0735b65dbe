"""Loads tasks' samples ahead of time, with a DataLoader."""

import itertools
from collections import deque
from collections.abc import Iterator, Sized
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, default_collate

from pawl import _native
from pawl._errors import Error, InputError
from pawl._membership import indices_of
from pawl.torch._slices import Key, Request, Settings, Slices

_DECIDED_BY_THE_JOB = ("batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "in_order")


class _Forecast:
    """The loader's sampler. It expects a worker to keep its slices from step to step."""

    def __init__(self, client: _native.Client) -> None:
        self.requested: deque[Key] = deque()
        self._client = client
        self._step = -1
        self._before: set[int] = set()
        self._now: set[int] = set()
        self._coming: Iterator[Request] = iter(())

    def observe(self, key: Key) -> None:
        step, part = key
        if step != self._step:
            self._step, self._before, self._now = step, self._now, set()
        self._now.add(part)

    def restart_at(self, key: Key) -> None:
        def keys() -> Iterator[Key]:
            yield key
            yield from ((key[0], part) for part in sorted(self._before - self._now))
            for step in itertools.count(key[0] + 1):
                yield from ((step, part) for part in sorted(self._before | self._now))

        self._coming = (Request(k, *(self._client.preview(*k) or (0, 0, []))) for k in keys())

    def ask_only_for(self, request: Request) -> None:
        self._coming = itertools.chain([request], itertools.repeat(Request((-1, 0), 0, 0, [])))

    def __iter__(self) -> Iterator[Request]:
        while True:
            request = next(self._coming)
            self.requested.append(request.key)
            yield request


def _unchanged(item: Any) -> Any:
    return item


class Batches:
    def __init__(
        self, client: _native.Client, dataset: Any, samples: int, options: dict[str, Any]
    ) -> None:
        for name in _DECIDED_BY_THE_JOB:
            if name in options:
                raise InputError(f"batches() takes no {name}: the job decides what a batch holds")
        if isinstance(dataset, DataLoader):
            raise InputError("batches() makes its own DataLoader: pass the data set inside yours")
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
            raise InputError("batches() needs a data set that can be indexed")
        if isinstance(dataset, Sized) and len(dataset) != samples:
            raise InputError(f"the data set has {len(dataset)} samples, and join() got {samples}")
        self._slices = Slices(dataset, options.pop("collate_fn", None) or default_collate)
        self._forecast = _Forecast(client)
        self._loader = DataLoader(
            self._slices, batch_size=None, sampler=self._forecast, collate_fn=_unchanged, **options
        )
        self._items: Iterator[tuple[Key, Any]] | None = None
        self._client = client
        self._early: dict[Key, Any] = {}
        self._serials = itertools.count()
        self.settings = Settings(dataset)

    def of(self, task: _native.Task) -> Any:
        """The batch of the task in hand."""
        self._slices._pawl_set_epoch(task.epoch)  # Also where other processes do the loading.
        if self._client.preview(task.step, task.slice) is not None:
            return self.take((task.step, task.slice))
        # In async mode a step does not tell its samples, and several tasks may have the same one.
        key = next(self._serials), 0
        self._forecast.ask_only_for(Request(key, task.seed, task.epoch, indices_of(task).tolist()))
        return self._read_until(key)

    def take(self, key: Key) -> Any:
        self._forecast.observe(key)
        self._early = {other: batch for other, batch in self._early.items() if other[0] == key[0]}
        if key in self._early:
            return self._early.pop(key)
        if key not in self._forecast.requested:
            self._forecast.restart_at(key)
        return self._read_until(key)

    def close(self) -> None:
        """Ends the loader's processes."""
        # They end with the iterator's last reference, but a traceback may hold one.
        getattr(self._items, "_shutdown_workers", lambda: None)()
        self._items = None

    def _read_until(self, key: Key) -> Any:
        if self._items is None:
            self._items = iter(self._loader)
        requested = self._forecast.requested
        failure: Exception | None = None
        while True:
            try:
                loaded, batch = next(self._items)
            except Exception as error:
                # A bad sample is for the task that has it to report.
                if not requested or requested.popleft() == key:
                    raise
                failure = error
                continue
            if tuple(loaded) != requested.popleft():
                raise failure or Error("the DataLoader lost a batch")
            if tuple(loaded) == key:
                return batch
            if loaded[0] == key[0]:
                self._early[loaded[0], loaded[1]] = batch
