"""Copies a model for serving, with its tables as plain tensors."""

import copy
from typing import Any

import torch
from torch import nn

from pawl._errors import InputError, warn
from pawl.torch._embedding import Embedding
from pawl.torch._embedding_bag import EmbeddingBag
from pawl.torch._model import plain_name, require_module
from pawl.torch._plain_tables import PlainEmbedding, PlainEmbeddingBag, PlainTable

_HOOKS = (
    "_forward_pre_hooks",
    "_forward_pre_hooks_with_kwargs",
    "_forward_hooks",
    "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called",
)


def freeze(model: nn.Module) -> nn.Module:
    """A deep copy that can be traced, scripted and exported. Its tables hold their rows in buffers,
    and give zeros for any other id.

    The rows are those that the model was loaded with, or its finished run's. While they are on the
    shards, this raises InputError.
    """
    require_module(model)
    tables = {
        table: _plain_table(plain_name(path) or type(table).__name__, table)
        for path, table in model.named_modules()
        if isinstance(table, Embedding)
    }
    # deepcopy takes these for copies that it has made already, so a shared table stays shared.
    copies: dict[int, Any] = {id(table): plain for table, plain in tables.items()}
    frozen = copy.deepcopy(model, copies)
    for table, plain in tables.items():
        plain.training = table.training
        for hooks in _HOOKS:
            setattr(plain, hooks, copy.deepcopy(getattr(table, hooks), copies))
    return frozen


def _plain_table(name: str, table: Embedding) -> PlainTable:
    if getattr(table.forward, "__func__", None) not in (Embedding.forward, EmbeddingBag.forward):
        raise InputError(
            f"table '{name}' has a forward() of its own, which its frozen copy would lack; "
            "move that to a module that holds the table"
        )
    held = table._rows.held()
    if held.keys.size == 0:
        warn(
            f"table '{name}' has no rows, so its frozen copy gives zeros for every id; "
            "pawl.torch.load gives a model the rows of a checkpoint"
        )
    keys = torch.tensor(held.keys, device=table._proxy.device)
    values = torch.tensor(held.values, device=table._proxy.device, dtype=table._proxy.dtype)
    if isinstance(table, EmbeddingBag):
        return PlainEmbeddingBag(
            keys, values, table.mode, table.include_last_offset, table.padding_idx
        )
    return PlainEmbedding(keys, values)
