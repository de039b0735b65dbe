"""The micro-batches of the Trainer's own loader, in a form that any worker can read at any step."""

import hashlib
import itertools
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers.trainer_utils import has_length

from pawl._errors import InputError, wrong_type
from pawl.torch import Run, Task
from pawl.torch._seeds import seed_cpu
from pawl.transformers._plan import Plan

Loader = DataLoader[Any]
Work = Iterator[tuple[Task, list[Any]]]


def _seed(seed: int, purpose: str) -> None:
    seed_cpu(random.Random(f"{purpose} of {seed}").getrandbits(64))


def _set_epoch(epoch: int, *takers: Any) -> None:
    for taker in takers:
        if hasattr(taker, "set_epoch"):
            taker.set_epoch(epoch)


def plain(loader: Any) -> Loader:
    """Without Accelerate's wrapper, which keeps state while it is being read."""
    loader = getattr(loader, "base_dataloader", loader)
    if not isinstance(loader, DataLoader):
        raise wrong_type("what get_train_dataloader() returns", "a DataLoader", loader)
    return loader


class _MicroBatches:
    """Item i is the i-th batch that the loader would give in the current epoch."""

    def __init__(self, loader: Loader, seed: int) -> None:
        if loader.batch_sampler is None:
            raise InputError("get_train_dataloader() gave a loader with batch_size=None")
        self._dataset: Any = loader.dataset
        self._sampler = loader.batch_sampler
        self._collate = loader.collate_fn
        self._seed = seed
        self._length = len(loader)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, batch: int) -> Any:
        indices = self._order[self._starts[batch] : self._starts[batch + 1]].tolist()
        if read := getattr(self._dataset, "__getitems__", None):
            return self._collate(read(indices))
        return self._collate([self._dataset[index] for index in indices])

    def set_epoch(self, epoch: int) -> None:
        _seed(self._seed, f"epoch {epoch}")
        inner = getattr(self._sampler, "sampler", None)
        _set_epoch(epoch, self._sampler, inner, self._dataset)
        if isinstance(generator := getattr(inner, "generator", None), torch.Generator):
            generator.manual_seed(self._seed + epoch)
        batches = [np.asarray(batch, np.int64) for batch in self._sampler]
        if len(batches) != self._length:
            raise InputError(
                f"the sampler gave {len(batches)} batches in epoch {epoch}, and its length is "
                f"{self._length}; every epoch of a run has the same number"
            )
        self._order = np.concatenate(batches)
        self._starts = np.cumsum([0, *map(len, batches)])

    def first_order(self) -> str:
        self.set_epoch(0)
        return hashlib.blake2b(self._order.tobytes(), digest_size=8).hexdigest()


class Indexed:
    """Attributes:
    version: Names the first epoch's order, so that the run refuses a worker with another.
    """

    def __init__(self, loader: Loader, seed: int) -> None:
        self._loader = loader
        self._batches = _MicroBatches(loader, seed)
        self.samples = len(self._batches)
        self.version = self._batches.first_order()
        if self._batches.first_order() != self.version:
            raise InputError(
                "the training sampler gives another order each time, so a fault would change the "
                "result; derive the order from its set_epoch(epoch)"
            )

    def work(self, run: Run) -> Work:
        names = "num_workers", "prefetch_factor", "multiprocessing_context", "worker_init_fn"
        options = {name: getattr(self._loader, name) for name in names}
        pins = self._loader.pin_memory and torch.accelerator.is_available()
        return run.batches(self._batches, collate_fn=list, pin_memory=pins, **options)


class Streamed:
    """Every slice reads the whole stream, and keeps its share of each step."""

    samples = None
    version = None

    def __init__(self, loader: Loader, seed: int, plan: Plan) -> None:
        if loader.persistent_workers and plan.slices > 1:
            raise InputError(
                "dataloader_persistent_workers cannot be honoured for an iterable train_dataset, "
                "which a worker reads once for each of its slices"
            )
        self._loader = loader
        self._seed = seed
        self._plan = plan

    def work(self, run: Run) -> Work:
        return run.stream(self._shares, collate_fn=lambda shares: shares[0])

    def _shares(self, stream: int, streams: int) -> Iterator[list[Any]]:
        size = self._plan.window // streams
        for epoch in itertools.count():
            for window in self._windows(epoch):
                yield window[stream * size : (stream + 1) * size]

    def _windows(self, epoch: int) -> Iterator[list[Any]]:
        """The generators are seeded alike for all slices, which thus see the same stream."""
        _seed(self._seed, f"epoch {epoch}")
        _set_epoch(epoch, self._loader.dataset)
        length = len(self._loader) if has_length(self._loader) else None
        batches, count = iter(self._loader), 0
        while window := list(itertools.islice(batches, self._plan.window)):
            count += len(window)
            if length is not None and count > length:
                break
            yield window
            _seed(self._seed, f"batch {count} of epoch {epoch}")
        if count == 0:
            raise InputError("train_dataset is empty")
        if length not in (None, count):
            raise InputError(f"train_dataset does not give the {length} batches of its __len__")
