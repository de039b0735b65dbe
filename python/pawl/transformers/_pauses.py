"""Keeps a worker from being evicted while it evaluates or saves."""

import contextlib
import time
from collections.abc import Iterator

from pawl.torch import Run

_MOST_SECONDS = 1800.0


class Pause:
    """A pause is limited, so that a worker that hangs is still evicted.

    Attributes:
        run: None before and after the run, when there are no deadlines.
    """

    def __init__(self) -> None:
        self.run: Run | None = None

    @contextlib.contextmanager
    def __call__(self, reason: str) -> Iterator[None]:
        with self.run.pause(reason, _MOST_SECONDS) if self.run else contextlib.nullcontext():
            yield

    def renew(self) -> None:
        """The work goes on, so the limits of the pauses around it start anew."""
        if self.run is not None and self.run._pauses:
            until = time.monotonic() + _MOST_SECONDS
            self.run._pauses[:] = [(reason, until) for reason, _ in self.run._pauses]
            self.run._client.pause(self.run._pauses[-1][0], _MOST_SECONDS)
