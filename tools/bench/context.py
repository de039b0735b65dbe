"""What a section is given."""

import argparse
import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.processes import Group
from bench.results import Results

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    options: argparse.Namespace
    parts: Sequence[str]  # Those of the section that were asked for.
    rounds: int
    results: Results

    def program(self, name: str) -> Path:
        return Path(self.options.build, "bin", name)

    def interleave(self, contenders: Sequence[T]) -> Iterator[T]:
        """Each once a round. Every other round runs backwards, so that a drift favours none."""
        for number in range(self.rounds):
            print(f"  round {number + 1} of {self.rounds}", file=sys.stderr)
            yield from reversed(contenders) if number % 2 else contenders

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="pawl-bench-", dir=self.options.scratch) as name:
            yield Path(name)
        # The next measurement must not pay for this removal.
        descriptor = os.open(self.options.scratch, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)

    def group(self, folder: Path) -> Group:
        return Group(folder, self.options.hang_after)
