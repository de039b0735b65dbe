"""The micro-batches of the Trainer's own loader, in a form that any worker can read at any step."""

import contextlib
import functools
import hashlib
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import DataCollatorForLanguageModeling
from transformers.trainer_utils import has_length

from pawl._errors import InputError, warn, wrong_type
from pawl.torch import Run, Task
from pawl.torch._seeds import seed_cpu
from pawl.torch._streams import _digest
from pawl.transformers._attributes import replaced
from pawl.transformers._plan import Plan

Loader = DataLoader[Any]
Work = Iterator[tuple[Task, list[Any]]]

_GENERATORS = random.Random, np.random.Generator, np.random.RandomState, torch.Generator


def _seed(seed: int, purpose: str) -> None:
    seed_cpu(random.Random(f"{purpose} of {seed}").getrandbits(64))


def _set_epoch(epoch: int, *takers: Any) -> None:
    for taker in takers:
        if hasattr(taker, "set_epoch"):
            taker.set_epoch(epoch)


def without_own_seed(collator: Any) -> contextlib.AbstractContextManager[None]:
    """With a `seed`, the stock masking collator has a generator that goes on from batch to batch.
    Without one it draws from those that the run seeds."""
    if isinstance(collator, DataCollatorForLanguageModeling):
        return replaced(collator, seed=None, generator=None)
    return contextlib.nullcontext()


def warn_of_own_generators(*holders: Any) -> None:
    for holder in holders:
        for name, value in getattr(holder, "__dict__", {}).items():
            if isinstance(value, _GENERATORS):
                warn(
                    f"{type(holder).__name__}.{name} is a random generator whose state depends on "
                    "the batches that a worker has had, so a fault can change the result; draw "
                    "from the global ones of torch, NumPy or `random`, which the run seeds"
                )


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


class _Share:
    """A slice's micro-batches in one step. The run can pass over it without any reading."""

    def __init__(self, window: Callable[[], list[Any]], part: slice) -> None:
        self._window = window
        self._part = part

    def batches(self) -> list[Any]:
        return self._window()[self._part]

    def tobytes(self) -> bytes:
        """By these, the run checks that a worker that takes the slice over has the same data."""
        return _digest(self.batches())


class Streamed:
    """A worker reads the whole stream once, and gives each of its slices a share of each step.

    Two passes at a time would disturb each other, since a data set may keep its position or its
    random numbers in itself.
    """

    samples = None
    version = None

    def __init__(self, loader: Loader, seed: int, plan: Plan) -> None:
        self._loader = loader
        self._seed = seed
        self._plan = plan
        self._coming: Iterator[tuple[int, list[Any]]] = iter(())
        # By step. A takeover checks the batches of the step before its own.
        self._latest: dict[int, list[Any]] = {}

    def work(self, run: Run) -> Work:
        def shares(stream: int, streams: int) -> Iterator[_Share]:
            size = self._plan.window // streams
            part = slice(stream * size, (stream + 1) * size)
            for step in itertools.count():
                yield _Share(functools.partial(self._window, run, step), part)

        return run.stream(shares, collate_fn=lambda shares: shares[0].batches())

    def _window(self, run: Run, step: int) -> list[Any]:
        if not self._latest or step < min(self._latest):
            self._loader._iterator = None  # Persistent workers would draw other random numbers.
            epochs = map(self._windows, itertools.count())
            self._coming, self._latest = enumerate(itertools.chain.from_iterable(epochs)), {}
        far = step > max(self._latest, default=-1) + 1
        with run.pause("finding its place in train_dataset") if far else contextlib.nullcontext():
            while step not in self._latest:
                at, self._latest[at] = next(self._coming)
                self._latest.pop(at - 2, None)
        return self._latest[step]

    def _windows(self, epoch: int) -> Iterator[list[Any]]:
        """The generators are seeded alike on all workers, which thus see the same stream."""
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
