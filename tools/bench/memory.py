"""Follows the resident memory of a shard."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

# A shard maps its own segment writable, and the workers' read-only.
WORKER_SEGMENT = re.compile(r"^\S+ r--s .* /memfd:pawl-.*\n(?:.*\n)*?Rss: +(\d+) kB", re.MULTILINE)
MAPPING = re.compile(r"^Rss: +(\d+) kB", re.MULTILINE)
SHARE = re.compile(r"^Pss: +(\d+) kB", re.MULTILINE)
HIGH_WATER = re.compile(r"^VmHWM:\s+(\d+) kB", re.MULTILINE)


def sum_bytes(pattern: re.Pattern[str], text: str) -> int:
    return 1024 * sum(map(int, pattern.findall(text)))


def proportional_bytes(pid: int) -> int:
    """A page that processes share counts for each in part. 0 once the process has ended."""
    with contextlib.suppress(OSError):
        return sum_bytes(SHARE, Path(f"/proc/{pid}/smaps_rollup").read_text())
    return 0


@dataclass
class PeakMemory:
    total_bytes: int = 0  # The kernel's own record.
    _sampled_own_bytes: int = 0
    _borrowed_bytes: int = 0

    def sample(self, pid: int) -> None:
        try:
            status, maps = (Path(f"/proc/{pid}/{name}").read_text() for name in ("status", "smaps"))
        except OSError:
            return  # It is exiting.
        borrowed = sum_bytes(WORKER_SEGMENT, maps)
        self.total_bytes = max(self.total_bytes, sum_bytes(HIGH_WATER, status))
        self._sampled_own_bytes = max(self._sampled_own_bytes, sum_bytes(MAPPING, maps) - borrowed)
        self._borrowed_bytes = max(self._borrowed_bytes, borrowed)

    def sample_high_water(self, pid: int) -> None:
        """Cheap enough not to disturb a process with many pages."""
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{pid}/status").read_text()
            self.total_bytes = max(self.total_bytes, sum_bytes(HIGH_WATER, status))

    @property
    def own_bytes(self) -> int:
        """Without the workers' segments. The record catches a peak that fell between samples."""
        # A sample can count a mapping twice if mappings change while it is read.
        sampled = min(self._sampled_own_bytes, self.total_bytes)
        return max(sampled, self.total_bytes - self._borrowed_bytes)
