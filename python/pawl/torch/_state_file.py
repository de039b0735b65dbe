"""A tree of tensors and plain values, as the bytes of a safetensors file.

Nothing is pickled, so reading one runs no code. The tree itself is JSON, in a tensor of its own.
There, every value but a number, a string, a boolean and None is a list that starts with its kind.
"""

import json
import struct
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pawl._errors import InputError
from pawl.torch._fingerprints import Fingerprint, fingerprints
from pawl.torch._model import DTYPE_NAMES, DTYPES, to_bytes

_TREE = "(plain values)"
_LENGTH = struct.Struct("<Q")
_MOST_DEPTH = 64
_ARRAY_DTYPES = [np.dtype(code) for code in "?bBhHiIlLefd"]  # Those that PyTorch has too.
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "Size": torch.Size}
_SETS: dict[str, Any] = {"set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (dict, list, set, int, float)}


def _is_one_of(value: object, kinds: dict[str, Any]) -> bool:
    """A subclass would come back as its base."""
    return kinds.get(type(value).__name__) is type(value)


class StateFile:
    """It refers to the tree's tensors, which must not change before it is written.

    Attributes:
        size: In bytes.
    """

    def __init__(self, tree: Any) -> None:
        self._tensors: dict[str, Tensor] = {}
        text = json.dumps(self._encode(tree, []), separators=(",", ":"))
        self._tensors[_TREE] = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)
        entries, end = {}, 0
        for name, tensor in self._tensors.items():
            entries[name] = {
                "dtype": DTYPE_NAMES[tensor.dtype],
                "shape": list(tensor.shape),
                "data_offsets": [end, end := end + tensor.nbytes],
            }
        header = json.dumps(entries, separators=(",", ":")).encode()
        self._header = _LENGTH.pack(len(header)) + header
        self.size = len(self._header) + end

    def write(self, target: Tensor) -> None:
        """`target` is of uint8, on the CPU."""
        header = torch.frombuffer(bytearray(self._header), dtype=torch.uint8)
        offset = 0
        for tensor in (header, *self._tensors.values()):
            target[offset : offset + tensor.nbytes] = to_bytes(tensor)
            offset += tensor.nbytes

    def to_bytes(self) -> bytes:
        target = torch.empty(self.size, dtype=torch.uint8, device="cpu")
        self.write(target)
        return target.numpy().tobytes()

    def fingerprints(self) -> dict[str, Fingerprint]:
        return fingerprints(self._tensors)

    def differences(self, saved: Tensor) -> Iterator[str]:
        """The names of the tensors that another file has otherwise, or lacks."""
        theirs = _split(saved)
        for name, tensor in self._tensors.items():
            if name not in theirs or not torch.equal(theirs[name][1], to_bytes(tensor).cpu()):
                yield name

    def _encode(self, value: Any, path: list[str]) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if len(path) > _MOST_DEPTH:
            raise InputError(f"state '{path[0]}' contains itself, so it cannot be saved")
        kind = type(value).__name__
        if _is_one_of(value, _SEQUENCES):
            return [kind, self._encode_each(value, path)]
        if _is_one_of(value, _SETS):
            return [kind, self._encode_each(sorted(value, key=repr), path)]
        if type(value) is deque:
            return [kind, self._encode_each(value, path), value.maxlen]
        if _is_one_of(value, _MAPPINGS):
            # A module's state_dict has the versions of its layers there.
            metadata = self._encode(getattr(value, "_metadata", None), path)
            return [kind, self._encode_items(value, path), metadata]
        for name, factory in _FACTORIES.items() if type(value) is defaultdict else ():
            if value.default_factory is factory:
                return [kind, self._encode_items(value, path), name]
        if type(value) is bytes:
            return [kind, value.hex()]
        if isinstance(value, torch.dtype) and value in DTYPE_NAMES:
            return ["dtype", DTYPE_NAMES[value]]
        if isinstance(value, torch.device):
            return ["device", value.type]
        if type(value) in (Tensor, torch.nn.Parameter) and _is_plain(value):
            dense = torch.empty_like(value, device="meta").stride() == value.stride()
            strides = list(value.stride()) if dense and not value.is_contiguous() else None
            return ["tensor", self._add(value, path), value.device.type, strides]
        if isinstance(value, np.ndarray | np.generic) and value.dtype in _ARRAY_DTYPES:
            # Of two names for one type, such as ulong and ulonglong, PyTorch may know only one.
            array = np.array(value, order="C").view(value.dtype.str)
            return [
                "array",
                self._add(torch.from_numpy(array), path),
                isinstance(value, np.generic),
            ]
        if isinstance(value, Tensor):
            kind = f"{kind} of {value.layout}, {value.dtype} on {value.device}"
        if isinstance(value, np.ndarray):
            kind = f"{kind} of {value.dtype}"
        raise InputError(
            f"state '{'.'.join(path)}' is a {kind}, which cannot be saved without pickling; have "
            "its state_dict() give only dense tensors, numbers, strings, lists and dicts"
        )

    def _encode_each(self, values: Any, path: list[str]) -> list[Any]:
        return [self._encode(item, [*path, str(i)]) for i, item in enumerate(values)]

    def _encode_items(self, mapping: Any, path: list[str]) -> list[Any]:
        return [
            [self._encode(key, [*path, "(a key)"]), self._encode(item, [*path, str(key)])]
            for key, item in mapping.items()
        ]

    def _add(self, tensor: Tensor, path: list[str]) -> str:
        # A key, such as a file's name, may not be valid Unicode, which safetensors requires.
        name = ".".join(path).encode(errors="backslashreplace").decode()
        while name in self._tensors or name in (_TREE, "__metadata__"):
            name += "'"
        self._tensors[name] = tensor.detach().resolve_conj().resolve_neg()
        return name


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype in DTYPE_NAMES and not tensor.is_meta


def _split(data: Tensor) -> dict[str, tuple[dict[str, Any], Tensor]]:
    """Each tensor's entry in the header, and its bytes."""
    start = _LENGTH.size + _LENGTH.unpack(data[: _LENGTH.size].numpy().tobytes())[0]
    entries = json.loads(data[_LENGTH.size : start].numpy().tobytes())
    return {name: (e, data[start:][slice(*e["data_offsets"])]) for name, e in entries.items()}


def read_tree(data: Tensor, device: torch.device) -> Any:
    """The tensors are new ones. One that was on a device of the same type goes to `device`."""
    parts = _split(data)

    def place(kind: str) -> torch.device:
        return device if kind == device.type else torch.device("cpu")

    def tensor(name: str) -> Tensor:
        entry, values = parts[name]
        result = torch.empty(entry["shape"], dtype=DTYPES[entry["dtype"]], device="cpu")
        to_bytes(result).copy_(values)
        return result

    def decode(node: Any) -> Any:
        match node:
            case ["tensor", name, kind, strides]:
                values = tensor(name).to(place(kind))
                if strides is None:
                    return values
                return values.new_empty_strided(values.shape, strides).copy_(values)
            case ["array", name, scalar]:
                return tensor(name).numpy()[()] if scalar else tensor(name).numpy()
            case ["deque", items, longest]:
                return deque(map(decode, items), longest)
            case ["defaultdict", items, factory]:
                return defaultdict(_FACTORIES[factory], {decode(k): decode(v) for k, v in items})
            case [kind, items, metadata]:
                mapping = _MAPPINGS[kind]({decode(key): decode(item) for key, item in items})
                if metadata is not None:
                    mapping._metadata = decode(metadata)
                return mapping
            case ["bytes", digits]:
                return bytes.fromhex(digits)
            case ["dtype", name]:
                return DTYPES[name]
            case ["device", kind]:
                return place(kind)
            case [kind, items]:
                return (_SEQUENCES | _SETS)[kind]([decode(item) for item in items])
        return node

    return decode(json.loads(parts[_TREE][1].numpy().tobytes()))


def as_tensor(data: bytes | bytearray) -> Tensor:
    return torch.frombuffer(bytearray(data) if isinstance(data, bytes) else data, dtype=torch.uint8)
