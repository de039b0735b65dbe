"""A backward pass that hands gradients on as they become final."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping

from torch import Tensor

from pawl._errors import InputError
from pawl._native import Role
from pawl.torch import _card
from pawl.torch._model import Entry

_CPU_BUCKET_VALUES = 1 << 18


def backward_sending(
    loss: Tensor, entries: Mapping[int, Entry], send: Callable[[list[int]], None]
) -> set[int]:
    """Calls `send` with buckets of keys of `entries`. Returns all that it passed."""
    lock = threading.Lock()  # Autograd has a thread for each device.
    seen: set[int] = set()
    bucket: list[int] = []
    sent: set[int] = set()
    values = 0

    def on_gradient(index: int, parameter: Tensor) -> None:
        nonlocal values
        with lock:
            if index in seen:
                raise InputError(
                    f"'{entries[index].names[0]}' got a gradient twice in one backward pass; "
                    "checkpoint with use_reentrant=False, or call backward() and then push()"
                )
            seen.add(index)
            bucket.append(index)
            values += parameter.numel()
            # On a GPU, only now is the stream that makes this gradient the current one.
            if values >= _CPU_BUCKET_VALUES or _card.card_of(parameter):
                send(bucket)
                sent.update(bucket)
                bucket.clear()
                values = 0

    with contextlib.ExitStack() as hooks:
        for index, entry in entries.items():
            # Distinct parameters that share memory are added up at the end.
            if entry.role != Role.TRAINED:
                continue
            parameter, *others = entry.checked()
            if parameter.requires_grad and parameter.is_leaf and not others:
                hook = functools.partial(on_gradient, index)
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))  # type: ignore[no-untyped-call]
        loss.backward()  # type: ignore[no-untyped-call]
    return sent
