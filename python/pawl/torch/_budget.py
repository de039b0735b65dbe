"""Paces a check that is too costly for every task."""

import time
from collections.abc import Callable

_SHARE_OF_THE_TIME = 1 / 500


class Budget:
    def __init__(self) -> None:
        self._due = 0.0

    def spend(self, check: Callable[[], object], *, forced: bool = False) -> None:
        """Calls `check`, unless the calls so far have had their share of the time."""
        began = time.monotonic()
        if forced or began >= self._due:
            check()
            self._due = began + (time.monotonic() - began) / _SHARE_OF_THE_TIME
