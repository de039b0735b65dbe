"""A worker with frozen tensors. It prints its figures as JSON.

torch_frozen.py JOB base DTYPE BYTES kept|local   an adapter, beside a base that it never uses
torch_frozen.py JOB checks                        a transformer, of which half is frozen
"""

import contextlib
import itertools
import json
import re
import socket
import statistics
import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

import pawl.torch
from pawl.torch import _frozen, _mistakes, _module_sync

BASE_TENSORS = 128
WARM_UP_STEPS = 20
# Where struct tcp_info has tcpi_bytes_acked and tcpi_bytes_received.
TCP_BYTES = struct.Struct("120x2Q")


def tcp_bytes() -> int:
    """Sent and received so far, over this process's connections."""
    total = 0
    for descriptor in filter(Path.is_socket, Path("/proc/self/fd").iterdir()):
        with (
            contextlib.suppress(OSError),  # It is no TCP socket.
            socket.fromfd(int(descriptor.name), socket.AF_INET, socket.SOCK_STREAM) as connection,
        ):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, TCP_BYTES.size)
            total += sum(TCP_BYTES.unpack(info))
    return total


def peak_memory() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def with_base(job: str, dtype: str, size: str, frozen: Any) -> dict[str, float]:
    adapter = nn.Sequential(*(nn.Linear(8, 768, bias=False) for _ in range(4)))  # 96 KiB
    base = nn.ModuleList(nn.Module() for _ in range(BASE_TENSORS if int(size) else 0))
    for layer in base:
        values = torch.randint(100, (int(size) // BASE_TENSORS // 2 * 2,), dtype=torch.uint8)
        layer.weight = nn.Parameter(values.view(getattr(torch, dtype)), requires_grad=False)
    model = nn.ModuleDict({"base": base, "adapter": adapter})

    def loss() -> torch.Tensor:
        return torch.stack([weight.square().mean() for weight in adapter.parameters()]).sum()

    torch.autograd.backward(loss())  # Its first call loads code.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak_memory()
    ends, traffic = [], {}
    with pawl.torch.join(model, samples=1, job=job, frozen=frozen) as run:
        for task in run:
            if task.step % WARM_UP_STEPS == 0:
                traffic[task.step] = tcp_bytes()
            task.push_backward(loss())
            ends.append(time.perf_counter())
    first, last = WARM_UP_STEPS, max(traffic)
    return {
        "seconds": statistics.median(b - a for a, b in itertools.pairwise(ends[first:])),
        "bytes": (traffic[last] - traffic[first]) / (last - first),
        "growth": peak_memory() - before,
    }


class Stopwatch:
    seconds = 0.0

    def time(self, owner: object, *names: str) -> None:
        for name in names:
            setattr(owner, name, self._timed(getattr(owner, name)))

    def _timed(self, function: Callable[..., object]) -> Callable[..., object]:
        def timed(*arguments: object, **options: object) -> object:
            began = time.perf_counter()
            result = function(*arguments, **options)
            self.seconds += time.perf_counter() - began
            return result

        return timed


def with_checks(job: str) -> dict[str, float]:
    """The checks that ride on the copy of the weights are timed beside a plain copy."""
    layer = nn.TransformerEncoderLayer(384, 6, 1536, batch_first=True)
    model = nn.TransformerEncoder(layer, 6)
    model.layers[:3].requires_grad_(False)
    inputs = torch.randn(4, 64, 384)
    pairs = [(p.detach().clone(), p.detach().clone()) for p in model.layers[3:].parameters()]
    checks, checked_copy = Stopwatch(), Stopwatch()
    checks.time(_frozen.Frozen, "find_changes", "refuse_gradients", "settle")
    checks.time(_mistakes.Mistakes, "note_structure", "note_undone", "note_gradients")
    checks.time(_mistakes.Mistakes, "begin_task", "end_task")
    checks.time(_module_sync, "fingerprints")
    checked_copy.time(_module_sync, "overwrite")
    plain_copy, totals = 0.0, []
    with pawl.torch.join(model, samples=1, job=job) as run:
        for task in run:
            task.push_backward(model(inputs).square().mean())
            began = time.perf_counter()
            for target, source in pairs:
                target.copy_(source)
            plain_copy += time.perf_counter() - began
            totals.append((began - plain_copy, checks.seconds, checked_copy.seconds - plain_copy))
    first, *_, last = totals[WARM_UP_STEPS:]
    step, apart, along = (
        (b - a) / (len(totals) - WARM_UP_STEPS - 1) for a, b in zip(first, last, strict=True)
    )
    return {"seconds": step, "checks": apart + max(0.0, along)}


if __name__ == "__main__":
    _, job, kind, *rest = sys.argv
    print(json.dumps(with_base(job, *rest) if kind == "base" else with_checks(job)))
