"""Keeps a table's lookup out of recorded graphs.

A lookup happens outside PyTorch, so a tracer would take the rows of its example for constants.
"""

import sys
from collections.abc import Callable
from typing import NoReturn, ParamSpec, cast

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from pawl._errors import InputError

Arguments = ParamSpec("Arguments")


def refuse_tracing() -> NoReturn:
    raise InputError(
        "a table cannot be traced, scripted or exported, because the graph would hold only the "
        "example's rows; use the copy that pawl.torch.freeze(model) returns"
    )


def _is_traced(value: object) -> bool:
    return isinstance(value, torch.fx.Proxy) or is_fake(value)


def _is_tracing() -> bool:
    # It takes long to import, and whoever traces with it has done so.
    make_fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if make_fx is not None and make_fx.get_proxy_mode() is not None:
        return True
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def outside_graphs(function: Callable[Arguments, Tensor]) -> Callable[Arguments, Tensor]:
    """Under torch.compile, a call of the result is a graph break."""
    # As a decorator, disable() would import the compiler, which takes seconds, in every worker.
    if not torch.compiler.is_dynamo_compiling():
        return function
    if torch.compiler.is_exporting():
        refuse_tracing()
    return cast(Callable[Arguments, Tensor], torch.compiler.disable(function))  # type: ignore[no-untyped-call]


def require_no_tracer(*values: object) -> None:
    """Some tracers show only in the `values` that they put in the place of tensors."""
    if _is_tracing() or any(map(_is_traced, values)):
        refuse_tracing()
