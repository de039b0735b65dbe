"""Reads checkpoints, outside any run."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pawl import _native
from pawl._errors import InputError, wrong_type

StrPath = str | os.PathLike[str]
Floats = NDArray[np.float32]
Ids = NDArray[np.int64]

_NUMPY_TYPES = {"BOOL": "?", "C64": "c8"} | {
    f"{kind.upper()}{8 * size}": f"{kind}{size}"
    for kind, sizes in {"i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}


_FLOATS = ("F16", "BF16", "F32", "F64")


class SavedTensor(NamedTuple):
    names: list[str]
    shape: list[int]
    dtype: str  # By its name in safetensors.
    exact: bool
    hash: bytes  # Of a local tensor, which has no values here. Otherwise empty.


def as_array(memory: Any) -> Floats:
    """A view that keeps the memory alive."""
    return np.frombuffer(memory, np.float32)


def resolve(checkpoint: StrPath) -> str:
    """A checkpoint's folder as it is, or a run folder's newest. A Path would spoil a URL."""
    return os.fsdecode(_native.resolve_checkpoint(os.fsencode(checkpoint)))


class Checkpoint:
    """It stays readable if a live run prunes it.

    Attributes:
        tensors: In the model's order.
        tables: The width of each one's rows, by name.
    """

    def __init__(self, path: StrPath) -> None:
        if not isinstance(path, str | os.PathLike):
            raise wrong_type("the checkpoint", "a path", path)
        if os.path.isfile(path):
            raise InputError(
                f"{path} is a file, and a checkpoint is a folder; "
                "read an export with the safetensors package"
            )
        self.path = path
        self._reader = _native.Checkpoint(os.fsencode(path))
        self.tensors = [SavedTensor(*fields) for fields in self._reader.tensors()]
        self.tables = dict(self._reader.tables())

    def read(self, tensor: int, dtype: str) -> NDArray[np.uint8]:
        """The bytes of a tensor that is not local, in its own type or another type of float."""
        return np.frombuffer(self._reader.read(tensor, dtype), np.uint8)

    def state(self) -> bytearray:
        """Of the workers' own update. Empty if the shards did the updating."""
        return self._reader.state()

    def slices(self) -> int:
        return self._reader.slices()

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The tensors that are not local, by name. Floats are f32, except in exact buffers."""
        arrays: dict[str, NDArray[Any]] = {}
        for index, tensor in enumerate(self.tensors):
            if tensor.hash:
                continue
            dtype = "F32" if tensor.dtype in _FLOATS and not tensor.exact else tensor.dtype
            array: NDArray[Any] = self.read(index, dtype)
            if dtype in _NUMPY_TYPES:
                array = array.view(_NUMPY_TYPES[dtype]).reshape(tensor.shape)
            arrays.update(dict.fromkeys(tensor.names, array))
        return arrays

    def require_table(self, name: str, dim: int | None) -> None:
        """With no `dim`, requires that there is none of that name."""
        if self.tables.get(name) != dim:
            there, here = (f"{n} wide" if n else "missing" for n in (self.tables.get(name), dim))
            raise InputError(f"table '{name}' is {there} in {self.path} and {here} in the model")

    def rows(self, table: str) -> tuple[Ids, Floats]:
        """By ascending id."""
        keys, values = self._reader.rows(list(self.tables).index(table))
        return as_array(keys).view(np.int64), as_array(values).reshape(-1, self.tables[table])


def load(checkpoint: StrPath) -> dict[str, NDArray[Any]]:
    """The weights of a checkpoint, or of the newest of a run folder or a store, by name.

    A table is NAME.keys, ascending, and NAME.values. Floats are f32, except in exact buffers. Any
    other type that NumPy lacks comes as flat bytes. Local tensors are left out.
    """
    saved = Checkpoint(checkpoint)
    arrays = saved.arrays()
    for name in saved.tables:
        arrays[f"{name}.keys"], arrays[f"{name}.values"] = saved.rows(name)
    return arrays
