"""A user's data set, read a slice at a time and alike in every process."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sized
from typing import Any, NamedTuple

from torch.utils.data import ConcatDataset, Dataset, StackDataset, Subset

from pawl._errors import InputError, warn
from pawl.torch._seeds import seed_cpu

Key = tuple[int, int]  # A step and a slice.


class Request(NamedTuple):
    key: Key
    seed: int
    epoch: int
    indices: list[int]  # Empty, if the run has no such slice.


def _parts(dataset: Any) -> list[Any]:
    """What one of torch's wrappers has inside it."""
    if isinstance(dataset, Subset):
        return [dataset.dataset]
    if isinstance(dataset, ConcatDataset | StackDataset):
        parts = dataset.datasets
        return list(parts.values() if isinstance(parts, dict) else parts)
    return []


def _epoch_takers(dataset: Any) -> list[Any]:
    """Torch's wrappers do not pass set_epoch on."""
    if hasattr(dataset, "set_epoch"):
        return [dataset]
    return [taker for part in _parts(dataset) for taker in _epoch_takers(part)]


def _reads_in_bulk(dataset: Any) -> bool:
    """Torch's wrappers have __getitems__ even where that only loops."""
    if getattr(type(dataset), "__getitems__", None) in (
        Subset.__getitems__,
        StackDataset.__getitems__,
    ):
        return any(map(_reads_in_bulk, _parts(dataset)))
    return callable(getattr(dataset, "__getitems__", None))


def _length(dataset: Any) -> int | None:
    return len(dataset) if isinstance(dataset, Sized) else None


class Slices(Dataset[tuple[Key, Any]]):
    """Its items are whole slices, whose randomness does not depend on the process.

    A worker_init_fn finds this object where it expects the user's data set, so its attributes are
    that data set's.
    """

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        vars(self).update(_pawl_dataset=dataset, _pawl_collate=collate, _pawl_epoch=None)

    def __getitem__(self, request: Request) -> tuple[Key, Any]:
        if not request.indices:
            return request.key, None
        if request.epoch != self._pawl_epoch:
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
        seeds = random.Random(f"epoch {epoch}")
        for taker in _epoch_takers(self._pawl_dataset):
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


def _steered_by_attributes(dataset: Any) -> Iterator[dict[str, Any]]:
    if not hasattr(dataset, "set_epoch"):
        yield getattr(dataset, "__dict__", {})
        for part in _parts(dataset):
            yield from _steered_by_attributes(part)


class Settings:
    """Warns of a loop that sets a data set's attribute. A batch is loaded before its task, perhaps
    by another process, so the change comes late or never."""

    def __init__(self, dataset: Any) -> None:
        self._attributes = list(_steered_by_attributes(dataset))
        self._left: list[dict[str, Any]] = []

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Around a load, during which a data set may change itself."""
        for before, now in zip(self._left, self._attributes, strict=False):
            for name, value in before.items():
                if not _is_same(value, now.get(name)):
                    warn(
                        f"the loop changed the data set's '{name}', which reaches the batches late "
                        "or never; change it in a method set_epoch(epoch) of the data set"
                    )
                    self._attributes = []
                    break
        yield
        self._left = [dict(attributes) for attributes in self._attributes]


def _is_same(value: object, other: object) -> bool:
    return value is other or (
        type(value) in (int, float, str) and type(other) is type(value) and value == other
    )
