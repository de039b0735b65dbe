"""Finds a module's state, and says how the run should treat each tensor of it."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pawl import _native
from pawl._errors import InputError, wrong_type
from pawl._native import Role
from pawl.torch._embedding import Embedding, left_out_of_state_dict
from pawl.torch._overlap import overlaps

# By their names in safetensors.
DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
FROZEN_ROLES = Role.FROZEN, Role.LOCAL

# A parameter that cannot have a gradient, and is no larger than this, may be a counter or a mask
# that tasks change. It is kept as an exact buffer is.
_COUNTER_BYTES = 1024

Place = tuple[nn.Module, str]


def to_bytes(tensor: Tensor) -> Tensor:
    """A view, if the tensor is contiguous."""
    flat = tensor.detach().contiguous()
    # With one value or none, a contiguous tensor may have any strides.
    return flat.as_strided([flat.numel()], [1]).view(torch.uint8)


def same_memory(tensor: Tensor, other: Tensor) -> bool:
    return tensor.device == other.device and tensor.dtype == other.dtype and tensor.is_set_to(other)


def from_bytes(values: Tensor, dtype: torch.dtype, shape: torch.Size | list[int]) -> Tensor:
    """`values` has a number for each byte."""
    if values.numel() == 0:
        return torch.empty(shape, dtype=dtype)
    return values.to(torch.uint8).view(dtype).reshape(shape)


@dataclass
class Entry:
    """One tensor of the run. A tied one has several names and places."""

    role: Role
    shape: torch.Size
    dtype: torch.dtype
    is_parameter: bool
    names: list[str] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)
    # In place of places: a part of a quantized layer that is neither a parameter nor a buffer.
    loose: Tensor | None = None

    def tensors(self) -> list[Tensor]:
        """The distinct objects that are now in its places."""
        if self.loose is not None:
            return [self.loose]
        found: Iterator[Any] = (
            getattr(module, attribute, None) for module, attribute in self.places
        )
        return list({id(tensor): tensor for tensor in found}.values())

    def checked(self) -> list[Tensor]:
        """The same, if they still have its shape."""
        tensors = self.tensors()
        for tensor in tensors:
            if not isinstance(tensor, Tensor) or tensor.shape != self.shape:
                now = tuple(tensor.shape) if isinstance(tensor, Tensor) else tensor
                raise InputError(
                    f"tensor '{self.names[0]}' was {tuple(self.shape)} when this worker joined, "
                    f"and is now {now}; give it its final shape before joining, if need be with "
                    "one forward pass"
                )
        return tensors

    def declare(self, memory: "_native.Memory | None") -> _native.Tensor:
        """A frozen one has a `memory`."""
        exact = self.role == Role.EXACT
        values: object = memory
        if memory is None:
            tensor = self.tensors()[0].detach()
            floats = (to_bytes(tensor) if exact else tensor).to("cpu", torch.float32)
            # Unlike numpy(), this leaves the model's storage resizable. A mapped file's weights may
            # be misaligned.
            values = np.require(np.from_dlpack(floats), requirements=["C", "A"]).reshape(-1)
        dtype = DTYPE_NAMES[self.dtype] if exact or memory else ""
        return _native.Tensor(self.names[0], self.shape, values, self.role, dtype, self.names[1:])


def plain_name(key: str) -> str:
    """Without what torch.compile adds."""
    return ".".join(part for part in key.split(".") if part != "_orig_mod")


def _role(name: str, tensor: Tensor, is_parameter: bool, local: bool) -> Role:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise InputError(f"tensor '{name}' has no values yet; initialise the model before joining")
    trained = is_parameter and tensor.requires_grad
    if (
        tensor.layout != torch.strided
        or tensor.dtype not in DTYPE_NAMES
        or (trained and tensor.is_complex())
    ):
        raise InputError(f"tensor '{name}' is {tensor.layout} {tensor.dtype}, which Pawl lacks")
    if trained:
        return Role.TRAINED
    if is_parameter and (local or tensor.nbytes > _COUNTER_BYTES):
        return Role.LOCAL if local else Role.FROZEN
    # Shards compute on finite numbers alone, so a mask that holds -inf is kept as its bytes.
    if not tensor.is_floating_point() or tensor.itemsize == 1 or not tensor.isfinite().all():
        return Role.EXACT
    return Role.FROZEN if is_parameter else Role.AVERAGED


def plain_parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors inside one that only wraps them, as torchao's do; or else the value itself."""
    if not hasattr(value, "__tensor_flatten__"):
        yield name, value
        return
    for part in value.__tensor_flatten__()[0]:
        yield from plain_parts(f"{name}.{part}", getattr(value, part))


def _loose_entries(name: str, value: object, local: bool) -> Iterator[Entry]:
    """For what a quantized layer has in the state_dict."""
    if not isinstance(value, Tensor) or value.requires_grad:
        raise InputError(f"'{name}' in the state_dict is not a plain parameter or buffer")
    if not local:
        raise InputError(
            f"'{name}' in the state_dict is not a plain parameter or buffer; if it is part of a "
            'frozen, quantized layer, join with frozen="local"'
        )
    for part_name, part in plain_parts(name, value):
        role = _role(part_name, part, True, local)
        yield Entry(role, part.shape, part.dtype, True, [part_name], loose=part)


def _identity(tensor: Tensor) -> Hashable:
    """Equal for tensors that are tied, also through `a.data = b.data`."""
    if tensor.numel() == 0:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _refuse_overlaps(entries: list[Entry]) -> None:
    """Restoring one of two tensors that share memory would overwrite the other."""
    named = {entry.names[0]: entry for entry in entries}
    for first, second in overlaps({name: entry.tensors()[0] for name, entry in named.items()}):
        if named[first].role not in FROZEN_ROLES or named[second].role not in FROZEN_ROLES:
            raise InputError(
                f"tensors '{first}' and '{second}' share memory, and are not the same tensor; "
                "clone one, or keep only one and take the view in forward()"
            )


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise wrong_type("model", "a torch.nn.Module", model)


def find_tables(model: nn.Module) -> dict[str, Embedding]:
    """A shared one comes once, by its first name."""
    tables = {
        plain_name(path): module
        for path, module in model.named_modules()
        if isinstance(module, Embedding)
    }
    if "" in tables:
        raise InputError(
            "a table is named by its place in the model, so it cannot be the model itself; "
            'pass nn.ModuleDict({"name": table})'
        )
    return tables


def find_entries(model: nn.Module, local: bool) -> list[Entry]:
    """One for each distinct tensor of the state_dict, in its order, apart from tables. With
    `local`, the frozen ones stay on the worker."""
    if any(isinstance(part, nn.parallel.DistributedDataParallel) for part in model.modules()):
        raise InputError("Pawl takes DistributedDataParallel's place: pass the module inside it")
    places: defaultdict[int, list[Place]] = defaultdict(list)
    for module in model.modules():
        for attribute, tensor in itertools.chain(
            module.named_parameters(recurse=False, remove_duplicate=False),
            module.named_buffers(recurse=False, remove_duplicate=False),
        ):
            places[id(tensor)].append((module, attribute))

    # Those of a loaded TorchScript module are plain tensors.
    parameters = {id(parameter) for parameter in model.parameters()}
    entries: dict[Hashable, Entry] = {}
    tables = find_tables(model).values()
    placed = {id(table._proxy) for table in tables}
    with left_out_of_state_dict(tables):
        state = model.state_dict(keep_vars=True)
    for key, tensor in state.items():
        name = plain_name(key)
        if id(tensor) not in places or hasattr(tensor, "__tensor_flatten__"):
            entries |= {entry.names[0]: entry for entry in _loose_entries(name, tensor, local)}
            continue
        is_parameter = id(tensor) in parameters
        role = _role(name, tensor, is_parameter, local)
        identity = is_parameter, _identity(tensor)
        entry = entries.setdefault(identity, Entry(role, tensor.shape, tensor.dtype, is_parameter))
        entry.names.append(name)
        if role == Role.TRAINED:
            entry.role = role
        if id(tensor) not in placed:
            placed.add(id(tensor))
            entry.places += places[id(tensor)]
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and id(parameter) not in placed:
            raise InputError(f"parameter '{name}' is trained, and missing from the state_dict")
    _refuse_overlaps(list(entries.values()))
    return list(entries.values())
