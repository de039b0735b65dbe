"""A sparse table as a module."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from pawl._checkpoint import Ids
from pawl._errors import InputError, wrong_type
from pawl._tables import DEFAULT_INIT_SCALE, HeldRows, Rows, RunRows, Table, as_ids
from pawl.torch._tracing import outside_graphs, refuse_tracing, require_no_tracer


class Embedding(nn.Module):
    """Rows on the shards, indexed by any int64. A row is made when training first uses its id.

    `requires_grad_(False)` freezes it. Outside a run it holds the rows that it was loaded with, or
    a finished run's; they are `keys` and `values` in the state_dict, and other ids give zeros.

    Args:
        dim: The number of values in a row.
        init_scale: A new row is uniform within this of zero, given run.seed and its id.
    """

    def __init__(self, dim: int, *, init_scale: float = DEFAULT_INIT_SCALE) -> None:
        super().__init__()
        Table(dim, init_scale=init_scale)
        self.dim = dim
        self.init_scale = init_scale
        # Stands for the rows in to(), requires_grad_() and zero_grad(), also those of a parent.
        self._proxy = nn.Parameter(torch.empty(0))
        self._rows: Rows = HeldRows(np.empty(0, np.int64), np.empty((0, dim), np.float32))
        # Each is a leaf of the graph, so autograd adds up any number of backward passes in it.
        self._lookups: list[tuple[Ids, Tensor]] = []
        self._in_state_dict = True
        self._last_load: list[str] | None = None

    def forward(self, ids: Tensor) -> Tensor:
        """Shaped (*ids.shape, dim), and on the module's device; if that is the CPU, on the ids'."""
        return outside_graphs(self._lookup)(ids)

    def extra_repr(self) -> str:
        return f"{self.dim}, init_scale={self.init_scale}"

    def __prepare_scriptable__(self) -> NoReturn:
        refuse_tracing()

    @staticmethod
    def _require_ids(ids: object) -> None:
        if not isinstance(ids, Tensor):
            raise wrong_type("ids", "a tensor of integers", ids)
        if ids.is_floating_point():
            raise InputError(f"ids must be integers of at most 64 bits, not {ids.dtype}")

    def _keys(self, ids: Tensor) -> Ids:
        require_no_tracer(ids, self._proxy)
        self._require_ids(ids)
        # Unlike numpy(), this leaves the caller's storage resizable.
        return as_ids(np.from_dlpack(ids.cpu()))

    def _lookup(self, ids: Tensor) -> Tensor:
        keys = self._keys(ids)
        rows = torch.from_numpy(self._rows.lookup(keys))
        tracked = self._proxy.requires_grad and torch.is_grad_enabled()
        if tracked:
            rows.requires_grad_()
        if tracked and isinstance(self._rows, RunRows) and self._rows.on_shards:
            rows.register_hook(self._before_gradient)  # type: ignore[no-untyped-call]
            self._lookups.append((keys, rows))
        device = ids.device if self._proxy.is_cpu else self._proxy.device
        # A leaf could not be changed in place.
        return rows.to(device, self._proxy.dtype, copy=tracked)

    def _before_gradient(self, gradient: Tensor) -> None:
        self._follow_zero_grad()
        self._proxy.grad = torch.zeros_like(self._proxy)

    def _follow_zero_grad(self) -> None:
        if self._proxy.grad is None:
            for _, rows in self._lookups:
                rows.grad = None

    def _take_gradients(self) -> list[tuple[Ids, Tensor]]:
        """Those since the last call, in the order of their lookups."""
        self._follow_zero_grad()
        lookups, self._lookups, self._proxy.grad = self._lookups, [], None
        return [(ids, rows.grad) for ids, rows in lookups if rows.grad is not None]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._in_state_dict:
            held = self._rows.held()
            destination[prefix + "keys"] = torch.from_numpy(held.keys)
            destination[prefix + "values"] = torch.from_numpy(held.values)

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        if not self._in_state_dict:
            return
        names = prefix + "keys", prefix + "values"
        unexpected_keys += [k for k in state_dict if k.startswith(prefix) and k not in names]
        missing = [name for name in names if name not in state_dict]
        # An export has a shared table under its first name alone. One load has one such list.
        if len(missing) < len(names) or self._last_load is not missing_keys:
            missing_keys += missing
        self._last_load = missing_keys
        if not missing:
            try:
                self._rows = self._checked(*(state_dict[name] for name in names))
            except InputError as error:
                error_msgs.append(f"{' and '.join(names)}: {error}")

    def _checked(self, keys: Any, values: Any) -> HeldRows:
        if not isinstance(keys, Tensor) or keys.dtype != torch.int64 or keys.ndim != 1:
            raise InputError("the keys must be a vector of int64")
        if not isinstance(values, Tensor) or values.shape != (len(keys), self.dim):
            raise InputError(f"the values must be of shape {(len(keys), self.dim)}")
        keys, order = keys.cpu().sort()
        if (repeated := keys[1:][keys[1:] == keys[:-1]]).numel() > 0:
            raise InputError(f"id {repeated[0]} comes twice")
        return HeldRows(keys.numpy(), values.detach().to("cpu", torch.float32)[order].numpy())


@contextlib.contextmanager
def left_out_of_state_dict(tables: Iterable[Embedding]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for table in tables:
            table._in_state_dict = False
            stack.callback(setattr, table, "_in_state_dict", True)
        yield
