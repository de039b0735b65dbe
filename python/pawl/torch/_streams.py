"""Reads a task's samples from streams whose length is not known.

Step s of slice k has the s-th batch of stream k, so the samples never depend on a position. A
position only lets a worker that takes a slice over get there sooner. It has the stream's own state
before its latest batch, and that batch's hash, which shows whether a seek has come out right.
"""

import copy
import dataclasses
import hashlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pawl import _native
from pawl._errors import InputError, warn, wrong_type
from pawl.torch._model import to_bytes
from pawl.torch._seeds import seed_cpu
from pawl.torch._state_file import StateFile, as_tensor, read_tree

Open = Callable[[int, int], Iterable[Any]]

_MOST_STATE_BYTES = 500_000
_MOST_BYTES_OF_ALL = 8_000_000
_STEPS_COMPARED = 3
_DATA = Tensor, np.ndarray, bytes, str, int, float


class Position(NamedTuple):
    step: int
    state: bytes | None  # The stream's, before that step's batch. None if it cannot seek.
    digest: bytes
    last: bool  # The stream ends with that batch.


def _tree(data: bytes) -> Any:
    return read_tree(as_tensor(data), torch.device("cpu"))


def _pieces(value: Any) -> Iterator[Any]:
    """Bytes that tell a sample from others. An object of an unknown kind gives its public data."""
    if isinstance(value, Tensor) and value.layout == torch.strided:
        yield np.from_dlpack(to_bytes(value).cpu())
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        yield from _pieces(value.tolist())
    elif isinstance(value, Mapping):
        for key in sorted(value, key=str):
            yield from _pieces(value[key])
    elif isinstance(value, list | tuple):
        if all(type(item) in (int, float, str) for item in value):
            yield ascii(value).encode()
        else:
            yield from itertools.chain.from_iterable(map(_pieces, value))
    elif isinstance(value, bytes | str | int | float):
        yield value if isinstance(value, bytes) else ascii(value).encode()
    elif hasattr(value, "tobytes"):
        yield value.tobytes()
    elif dataclasses.is_dataclass(value):
        yield from _pieces([getattr(value, field.name) for field in dataclasses.fields(value)])
    else:
        public = (part for name, part in getattr(value, "__dict__", {}).items() if name[0] != "_")
        yield from _pieces([type(value).__name__, *(p for p in public if isinstance(p, _DATA))])


def _digest(samples: list[Any]) -> bytes:
    hasher = hashlib.blake2b(digest_size=16)
    for piece in _pieces(samples):
        hasher.update(piece)
    return hasher.digest()


def _seeks(source: object) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")


class _Reader:
    """One pass over one stream.

    Attributes:
        step: Of the next batch.
        samples: The latest batch, and `position` where it lies.
    """

    def __init__(self, source: Any, step: int) -> None:
        self._source = source
        self._items = iter(source)
        self.step = step
        self.samples: list[Any] = []
        self.position: Position | None = None

    def state(self) -> Any:
        return self._source.state_dict() if _seeks(self._source) and self.step > 0 else None

    def read(self, size: int) -> None:
        self.samples = list(itertools.islice(self._items, size))
        self.step += 1


class Streams:
    def __init__(
        self,
        client: _native.Client,
        open_stream: Open,
        pause: Callable[[str], AbstractContextManager[None]],
    ) -> None:
        self._client = client
        self._open = open_stream
        self._pause = pause
        self._readers: dict[int, _Reader] = {}
        self._sources: dict[int, tuple[Any, Any]] = {}  # Each as last opened, with its first state.
        self._latest: tuple[int, bytes] | None = None  # A stream, and its batch's hash.
        self._may_seek = True

    def read(self, task: _native.Task, size: int) -> list[Any]:
        """The samples of the task in hand, which then carries their position. There are fewer than
        `size` at the stream's end."""
        given = self._client.stream_position()
        known = Position(*_tree(given)) if given else None
        if known is not None and known.last:
            self._readers.pop(task.slice, None)
            self._client.set_stream_position(given, True)
            return []
        reader = self._readers.get(task.slice)
        if reader is None or not task.step <= reader.step <= task.step + 1:
            with self._pause(f"finding its place in stream {task.slice}"):
                reader = self._find(task, size, known)
            self._readers[task.slice] = reader
        if reader.step == task.step:
            # As bytes at once, since a state may share its parts with the stream.
            state = self._saved_state(reader)
            self._advance(reader, task.slice, size)
            last = len(reader.samples) < size
            reader.position = Position(task.step, state, _digest(reader.samples), last)
            if not last and task.step < _STEPS_COMPARED:
                self._note_batch(task.slice, reader.position)
        assert reader.position is not None
        self._client.set_stream_position(
            StateFile(tuple(reader.position)).to_bytes(), not reader.samples
        )
        return list(reader.samples)

    def _find(self, task: _native.Task, size: int, known: Position | None) -> _Reader:
        """Returns a reader whose next batch is the task's."""
        stream, reader = task.slice, self._readers.get(task.slice)
        if reader is not None and reader.step > task.step:
            reader = None
        passed = reader is not None and known is not None and reader.step > known.step
        if known is not None and not passed:
            near = reader is not None and reader.step == known.step
            if known.state is not None and self._may_seek and not near:
                reader = self._seek(stream, size, known)
            if reader is None or reader.step <= known.step:
                reader = self._read_past(reader, stream, size, known.step + 1)
                if _digest(reader.samples) != known.digest:
                    raise InputError(
                        f"stream {stream} has other samples for step {known.step} than the run "
                        "trained on; open(k, n) must give the same ones each time and on every "
                        "worker, so sort its files and seed its shuffling"
                    )
        return self._read_past(reader, stream, size, task.step)

    def _seek(self, stream: int, size: int, known: Position) -> _Reader | None:
        reader = self._start(stream, known)
        self._advance(reader, stream, size)
        if _digest(reader.samples) == known.digest:
            return reader
        self._give_up_seeking(
            f"load_state_dict() does not take stream {stream} back to the same samples, as when "
            "it has a shuffle buffer"
        )
        return None

    def _read_past(self, reader: _Reader | None, stream: int, size: int, step: int) -> _Reader:
        reader = reader or self._start(stream, None)
        while reader.step < step:
            self._advance(reader, stream, size)
        return reader

    def _start(self, stream: int, position: Position | None) -> _Reader:
        self._seed(0, stream, "opening")
        source: Any = self._open(stream, self._client.slices)
        if not isinstance(source, Iterable) and not hasattr(source, "__getitem__"):
            raise wrong_type("what stream's open(k, n) returns", "an iterable of samples", source)
        earlier, start = self._sources.get(stream, (None, None))
        if source is not earlier:
            start = copy.deepcopy(source.state_dict()) if _seeks(source) else None
            self._sources[stream] = source, start
        elif _seeks(source):
            source.load_state_dict(copy.deepcopy(start))
        elif isinstance(source, Iterator):
            raise InputError(
                f"open({stream}, n) gave the same iterator again, and the run must read that "
                "stream anew; make a new one in each call"
            )
        if position is None or position.state is None:
            return _Reader(source, 0)
        source.load_state_dict(_tree(position.state)["stream"])
        return _Reader(source, position.step)

    def _note_batch(self, stream: int, position: Position) -> None:
        """Only a worker that reads two streams can see that they are one."""
        if (
            self._latest is not None
            and self._latest[0] != stream
            and self._latest[1] == position.digest
        ):
            warn(
                "two streams have the same batch, so its samples count twice; open(k, n) must give "
                "only part k of the data"
            )
        self._latest = stream, position.digest

    def _advance(self, reader: _Reader, stream: int, size: int) -> None:
        self._seed(reader.step, stream, "samples")
        reader.read(size)

    def _seed(self, step: int, stream: int, purpose: str) -> None:
        preview = self._client.preview(step, stream)
        assert preview is not None
        seed_cpu(random.Random(f"{purpose} of {preview[0]}").getrandbits(64))

    def _saved_state(self, reader: _Reader) -> bytes | None:
        if not self._may_seek or (state := reader.state()) is None:
            return None
        try:
            saved = StateFile({"stream": state})
        except InputError as error:
            self._give_up_seeking(str(error))
            return None
        most = min(_MOST_STATE_BYTES, _MOST_BYTES_OF_ALL // self._client.slices)
        if saved.size > most:
            self._give_up_seeking(
                f"a stream's state has {saved.size} bytes, and the limit is {most}"
            )
            return None
        return saved.to_bytes()

    def _give_up_seeking(self, cause: str) -> None:
        self._may_seek = False
        warn(f"{cause}. A worker that takes a stream over will read it again from its start")
