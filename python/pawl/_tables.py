"""Sparse tables, and the places where a table's rows can be."""

import contextlib
import numbers
import os
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import ArrayLike

from pawl import _checkpoint, _native
from pawl._checkpoint import Floats, Ids
from pawl._errors import Error, InputError

DEFAULT_INIT_SCALE = 0.05


@dataclass(frozen=True)
class Table:
    """Declares rows on the shards, indexed by any 64-bit id.

    Attributes:
        dim: The number of values in a row.
        init_scale: A new row is uniform within this of zero, given run.seed and its id.
        frozen: It gains no row, and none changes.
    """

    dim: int
    _: KW_ONLY
    init_scale: float = DEFAULT_INIT_SCALE
    frozen: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.dim, numbers.Integral) or not 0 < self.dim < 1 << 32:
            raise InputError(f"dim must be the number of values in a row, not {self.dim!r}")
        if not isinstance(self.init_scale, numbers.Real) or not 0 <= self.init_scale < np.inf:
            raise InputError(f"init_scale must be finite and 0 or more, not {self.init_scale!r}")


def as_ids(ids: ArrayLike) -> Ids:
    """A copy. An unsigned id keeps its bits."""
    array = np.asarray(ids)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise InputError(f"ids must be integers of at most 64 bits, not {array.dtype}")
    return array.astype(np.int64, order="C")


class Rows(Protocol):
    def lookup(self, ids: Ids) -> Floats:
        """A new array, shaped (*ids.shape, dim)."""

    def held(self) -> "HeldRows":
        """All of them."""


@dataclass(frozen=True, eq=False)
class HeldRows:
    """In this process. An id that has none gives zeros."""

    keys: Ids  # Ascending.
    values: Floats

    def lookup(self, ids: Ids) -> Floats:
        flat = ids.reshape(-1)
        rows = np.zeros((flat.size, self.values.shape[1]), np.float32)
        if self.keys.size > 0:
            places = np.minimum(np.searchsorted(self.keys, flat), self.keys.size - 1)
            known = self.keys[places] == flat
            rows[known] = self.values[places[known]]
        return rows.reshape(*ids.shape, rows.shape[1])

    def held(self) -> "HeldRows":
        return self


class RunRows:
    """Of a run that this worker joined: on the shards while it lasts, and then in its final
    checkpoint, which is read at the first use."""

    def __init__(self, client: _native.Client, index: int, name: str, dim: int) -> None:
        self.name = name
        self.dim = dim
        self.run_dir = Path(os.fsdecode(client.run_dir)).absolute()
        self.index = index
        self._client = client
        self._pid = os.getpid()
        self._checkpoint: str | None = None
        self._final: HeldRows | None = None

    @property
    def on_shards(self) -> bool:
        return self._checkpoint is None

    def finish(self) -> None:
        """Notes which checkpoint is the final one, since the run may be continued."""
        self._checkpoint = os.fsdecode(self._client.home)
        # A worker may be unable to see the checkpoints, and have no use for them.
        with contextlib.suppress(Error):
            self._checkpoint = _checkpoint.resolve(self._checkpoint)

    def lookup(self, ids: Ids) -> Floats:
        if not self.on_shards:
            return self.held().lookup(ids)
        if os.getpid() != self._pid:
            raise InputError(
                f"table '{self.name}' cannot be looked up in a forked child, such as a loader's "
                "process; load the ids there, and look them up in the task"
            )
        rows = np.empty((*ids.shape, self.dim), np.float32)
        try:
            self._client.lookup(self.index, ids.reshape(-1), rows.reshape(-1))
        except InputError as error:
            self._refuse(f"cannot be looked up: {error}")
        return rows

    def add_gradients(self, ids: Ids, gradients: ArrayLike) -> None:
        if np.shape(gradients) != (*ids.shape, self.dim):
            raise InputError(
                f"table '{self.name}' has rows of {self.dim}, so ids of shape {ids.shape} need "
                f"gradients of shape {(*ids.shape, self.dim)}, not {np.shape(gradients)}"
            )
        flat = np.require(gradients, np.float32, ["C", "A"]).reshape(-1)
        self._client.add_row_gradients(self.index, ids.reshape(-1), flat)

    def held(self) -> HeldRows:
        if self._checkpoint is None:
            self._refuse("cannot be saved or copied before its run has finished")
        if self._final is None:
            try:
                saved = _checkpoint.Checkpoint(self._checkpoint)
                saved.require_table(self.name, self.dim)
                self._final = HeldRows(*saved.rows(self.name))
            except Error as error:
                raise type(error)(
                    f"the final rows of table '{self.name}' are not to be had: {error}"
                ) from None
        return self._final

    def __reduce__(self) -> tuple[Any, ...]:
        held = self.held()
        return HeldRows, (held.keys, held.values)

    def _refuse(self, problem: str) -> NoReturn:
        raise InputError(
            f"table '{self.name}' {problem}. Its rows are on the shards; outside a task, "
            "get a checkpoint's with pawl.torch.load, pawl.load or `pawl ckpt export`"
        ) from None
