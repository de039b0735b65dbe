"""Starts PyTorch processes, by default on loopback, and with one thread each."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bench.context import Context
from bench.processes import Child, Group

HERE = Path(__file__).resolve().parent


def start_ranks(
    group: Group,
    folder: Path,
    count: int,
    *script: object,
    variables: Mapping[str, object] = {},
    vias: Sequence[Sequence[str]] = (),
) -> list[Child]:
    """Each of `vias` goes in front of a rank's command."""
    environment = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo", **variables}
    launcher = [sys.executable, HERE / "torch_launch.py", folder / "store", count]
    return [
        group.start(f"rank-{rank}", *via, *launcher, rank, *script, environment=environment)
        for rank, via in enumerate(vias or [()] * count)
    ]


class Servants:
    """Ranks that stay, asleep between requests, since importing PyTorch takes seconds."""

    def __init__(self, group: Group, pipes: list[tuple[int, int]]) -> None:
        self._group = group
        self._pipes = pipes

    def ask(self, function: str, **arguments: object) -> list[dict[str, Any]]:
        """Calls a function of torch_servant.py on every rank."""
        for requests, _ in self._pipes:
            os.write(requests, f"{json.dumps([function, arguments])}\n".encode())
        return [json.loads(self._group.read_line(answers)) for _, answers in self._pipes]


@contextlib.contextmanager
def servants(
    context: Context, count: int, vias: Sequence[Sequence[str]] = (), device: str = "lo"
) -> Iterator[Servants]:
    with context.folder() as folder, contextlib.ExitStack() as stack:

        def pipe(name: str) -> int:
            os.mkfifo(folder / name)
            # Opening both ends never blocks.
            descriptor = os.open(folder / name, os.O_RDWR)
            stack.callback(os.close, descriptor)
            return descriptor

        pipes = [(pipe(f"requests-{rank}"), pipe(f"answers-{rank}")) for rank in range(count)]
        group = stack.enter_context(context.group(folder))
        start_ranks(
            group,
            folder,
            count,
            HERE / "torch_servant.py",
            folder,
            variables={"GLOO_SOCKET_IFNAME": device},
            vias=vias,
        )
        ready = Servants(group, pipes)
        context.results.note(f"PyTorch is version {ready.ask('version')[0]['version']}.")
        yield ready
