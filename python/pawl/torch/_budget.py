"""Keeps the checks of a script to a small share of its time."""

import time
from collections.abc import Callable

_SHARE_OF_THE_TIME = 1 / 500
# To look at a module or a frozen tensor takes under a microsecond, 1/200 of this.
_SECONDS_FOR_EACH_PART = 150e-6
_FEW_PARTS = 32


class Pace:
    """Says which tasks get a look at every part of the model: all, unless the tasks are very short
    for the number of parts. What such a look finds lasts, so a later one finds it too."""

    def __init__(self, parts: int) -> None:
        self._period = 0 if parts <= _FEW_PARTS else parts * _SECONDS_FOR_EACH_PART
        self._due = 0.0

    def is_due(self) -> bool:
        now = time.monotonic()
        if now < self._due:
            return False
        self._due = now + self._period
        return True


class Budget:
    """For a check that is too costly for every task."""

    def __init__(self) -> None:
        self._due = 0.0

    def spend(self, check: Callable[[], object], *, forced: bool = False) -> None:
        """Calls `check`, unless the calls so far have had their share of the time."""
        began = time.monotonic()
        if forced or began >= self._due:
            check()
            self._due = began + (time.monotonic() - began) / _SHARE_OF_THE_TIME
