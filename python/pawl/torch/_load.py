"""Gives a module a checkpoint's values."""

import torch
from torch import Tensor, nn

from pawl import _native
from pawl._checkpoint import Checkpoint, StrPath
from pawl._errors import InputError
from pawl._tables import HeldRows
from pawl.torch._embedding import left_out_of_state_dict
from pawl.torch._frozen import TensorMemory
from pawl.torch._model import (
    DTYPES,
    find_tables,
    from_bytes,
    plain_name,
    plain_parts,
    require_module,
)


def load(model: nn.Module, checkpoint: StrPath) -> None:
    """Gives the model the weights, buffers and rows of a checkpoint, or of a run folder's newest.

    If their names or shapes differ, or the model lacks the values of a tensor that was local, it
    raises InputError and leaves the model as it was.
    """
    require_module(model)
    source = Checkpoint(checkpoint)
    tables = find_tables(model)
    for name in {**tables, **source.tables}:
        source.require_table(name, tables[name].dim if name in tables else None)
    rows = [(table, HeldRows(*source.rows(name))) for name, table in tables.items()]
    load_tensors(model, source)
    for table, held in rows:
        table._rows = held


def _require_same_tensors(own: dict[str, Tensor], source: Checkpoint) -> None:
    saved = {name: tensor for tensor in source.tensors for name in tensor.names}
    for name in {**own, **saved}:
        if name in saved and name in own and nn.parameter.is_lazy(own[name]):
            continue
        there = tuple(saved[name].shape) if name in saved else "missing"
        here = tuple(own[name].shape) if name in own else "missing"
        if there != here:
            raise InputError(f"tensor '{name}' is {there} in {source.path} and {here} in the model")
    for name, tensor in saved.items():
        ours = own[name]
        if tensor.hash and (
            nn.parameter.is_lazy(ours)
            or ours.is_meta
            or _native.hash_local(TensorMemory(ours), ours.nbytes) != tensor.hash
        ):
            raise InputError(
                f"frozen tensor '{name}' has other values in the model than in {source.path}, "
                f"which has only their hash; load the base that the run had, as {tensor.dtype}"
            )


def load_tensors(model: nn.Module, source: Checkpoint) -> None:
    """All but the tables."""
    tables = find_tables(model).values()
    with left_out_of_state_dict(tables):
        state = model.state_dict(keep_vars=True)
    own = dict(part for key, value in state.items() for part in plain_parts(plain_name(key), value))
    _require_same_tensors(own, source)
    saved: dict[str, Tensor] = {}
    for index, tensor in enumerate(source.tensors):
        if not tensor.hash:
            values = torch.from_numpy(source.read(index, tensor.dtype))
            values = from_bytes(values, DTYPES[tensor.dtype], tensor.shape)
            saved.update(dict.fromkeys(tensor.names, values))
    # In the model's own dict, which carries the versions that some modules demand.
    for key in list(state):
        if plain_name(key) in saved:
            state[key] = saved[plain_name(key)]
        else:
            del state[key]
    with left_out_of_state_dict(tables):
        model.load_state_dict(state, strict=len(saved) == len(own))
