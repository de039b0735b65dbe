"""A user's data set, read a slice at a time and alike in every process."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

from torch.utils.data import Dataset, StackDataset, Subset

from pawl._errors import InputError, warn
from pawl.torch._seeds import seed_cpu

Key = tuple[int, int]  # A step and a slice.


class Request(NamedTuple):
    key: Key
    seed: int
    epoch: int
    indices: list[int]  # Empty, if the run has no such slice.


def _parts(dataset: Any) -> list[Any]:
    """The data sets that a wrapper has inside it, and whatever else of it takes the epoch."""
    values: list[Any] = []
    for name, value in getattr(dataset, "__dict__", {}).items():
        if name == "datasets" and isinstance(value, dict | list | tuple):  # As in ConcatDataset.
            values += value.values() if isinstance(value, dict) else value
        elif name == "dataset" or isinstance(value, Dataset) or _has_method(value, "set_epoch"):
            values.append(value)
    return values


def _has_method(value: object, name: str) -> bool:
    """A wrapper's __getattr__ would give the method of what it wraps."""
    return callable(getattr(type(value), name, None))


def _with_parts(dataset: Any, stop: Callable[[Any], bool] = lambda _: False) -> list[Any]:
    """Each once, and none inside one that passes `stop`."""
    found = {id(dataset): dataset}
    pending = [dataset]
    for outer in pending:
        parts = [] if stop(outer) else [p for p in _parts(outer) if id(p) not in found]
        found |= {id(part): part for part in parts}
        pending += parts
    return list(found.values())


def _takes_epoch(dataset: Any) -> bool:
    return hasattr(dataset, "set_epoch")


def _epoch_takers(dataset: Any) -> Iterator[Any]:
    """Wrappers seldom pass set_epoch on."""
    for taker in filter(_takes_epoch, _with_parts(dataset, stop=_takes_epoch)):
        try:
            inspect.signature(taker.set_epoch).bind(0)
        except TypeError:
            warn(
                f"{type(taker).__name__}.set_epoch needs more than the epoch, so batches() cannot "
                "call it, and your own call reaches the batches late or never"
            )
        else:
            yield taker


def _reads_in_bulk(dataset: Any) -> bool:
    """Torch's wrappers have __getitems__ even where that only loops."""
    method = getattr(type(dataset), "__getitems__", None)
    if method in (Subset.__getitems__, StackDataset.__getitems__):
        return any(map(_reads_in_bulk, _parts(dataset)))
    return callable(method)


def _length(dataset: Any) -> int | None:
    return len(dataset) if isinstance(dataset, Sized) else None


class Slices(Dataset[tuple[Key, Any]]):
    """Its items are whole slices, whose randomness does not depend on the process.

    A worker_init_fn finds this object where it expects the user's data set, so its attributes are
    that data set's.
    """

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        vars(self).update(_pawl_dataset=dataset, _pawl_collate=collate, _pawl_epoch=None)
        vars(self).update(_pawl_takers=list(_epoch_takers(dataset)))

    def __getitem__(self, request: Request) -> tuple[Key, Any]:
        if not request.indices:
            return request.key, None
        self._pawl_set_epoch(request.epoch)
        seeds = random.Random(f"samples of {request.seed}")
        if _reads_in_bulk(self._pawl_dataset):
            seed_cpu(seeds.getrandbits(64))
            samples = self._pawl_dataset.__getitems__(request.indices)
        else:
            samples = []
            for index in request.indices:
                seed_cpu(seeds.getrandbits(64))
                samples.append(self._pawl_dataset[index])
        seed_cpu(seeds.getrandbits(64))
        return request.key, self._pawl_collate(samples)

    def _pawl_set_epoch(self, epoch: int) -> None:
        if epoch == self._pawl_epoch:
            return
        seeds = random.Random(f"epoch {epoch}")
        for taker in self._pawl_takers:
            length = _length(taker)
            seed_cpu(seeds.getrandbits(64))
            taker.set_epoch(epoch)
            if _length(taker) != length:
                raise InputError(
                    f"set_epoch({epoch}) changed the data set from {length} samples to "
                    f"{_length(taker)}, and every epoch of a run has the same number"
                )
        vars(self).update(_pawl_epoch=epoch)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("_pawl_", "__")):
            raise AttributeError(name)
        return getattr(self._pawl_dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._pawl_dataset, name, value)

    def __len__(self) -> int:
        return len(self._pawl_dataset)


class Settings:
    """Warns of a loop that sets an attribute of a data set or its transform. A batch is loaded
    before its task, perhaps by another process, so the change comes late or never."""

    def __init__(self, dataset: Any) -> None:
        parts = [part for part in _with_parts(dataset) if hasattr(part, "__dict__")]
        transforms = [
            value
            for part in parts
            for value in vars(part).values()
            if callable(value) and hasattr(value, "__dict__")
        ]
        # The loop may call set_epoch too, and that may build equal objects anew.
        self._watched = [(vars(part), _takes_epoch(part)) for part in (*parts, *transforms)]

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Around the loop's body."""
        before = [dict(attributes) for attributes, _ in self._watched]
        yield
        changed = [
            name
            for (now, lenient), then in zip(self._watched, before, strict=True)
            for name, value in then.items()
            if _differs(value, now.get(name), lenient)
        ]
        if changed:
            warn(
                f"the loop changed the data set's '{changed[0]}', which reaches the batches late "
                "or never; change it in a method set_epoch(epoch) of the data set"
            )
            self._watched = []


def _differs(value: object, other: object, lenient: bool) -> bool:
    if value is other:
        return False
    if type(value) in (bool, int, float, str) and type(other) is type(value):
        return value != other
    return not lenient
