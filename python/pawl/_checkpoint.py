"""Reads checkpoints, outside any run."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pawl import _native
from pawl._errors import InputError

StrPath = str | os.PathLike[str]
Floats = NDArray[np.float32]

_NUMPY_TYPES = {"BOOL": "?", "C64": "c8"} | {
    f"{kind.upper()}{8 * size}": f"{kind}{size}"
    for kind, sizes in {"i": (1, 2, 4, 8), "u": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}


class SavedTensor(NamedTuple):
    names: list[str]
    shape: list[int]
    dtype: str  # Of an exact buffer, whose values are its bytes. Otherwise empty.
    values: Floats


def as_array(memory: Any) -> Floats:
    """A view that keeps the memory alive."""
    return np.frombuffer(memory, np.float32)


def read(checkpoint: StrPath) -> Iterator[SavedTensor]:
    if os.path.isfile(checkpoint):
        raise InputError(
            f"{checkpoint} is a file, and a checkpoint is a folder; "
            "read an export with the safetensors package"
        )
    for names, shape, dtype, memory in _native.read_checkpoint(os.fsencode(checkpoint)):
        yield SavedTensor(names, shape, dtype, as_array(memory))


def load(checkpoint: StrPath) -> dict[str, NDArray[Any]]:
    """The weights of a checkpoint, or of a run folder's newest, by name.

    A buffer of a type that NumPy lacks comes as flat bytes.
    """
    arrays: dict[str, NDArray[Any]] = {}
    for names, shape, dtype, values in read(checkpoint):
        array: NDArray[Any] = values.astype(np.uint8) if dtype else values.reshape(shape)
        if dtype in _NUMPY_TYPES:
            array = array.view(_NUMPY_TYPES[dtype]).reshape(shape)
        arrays.update(dict.fromkeys(names, array))
    return arrays
