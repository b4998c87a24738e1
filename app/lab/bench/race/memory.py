"""The peak memory of a scheduler's processes, which need not be the lab's children."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from app.lab.control_plane.processes import resident_mebibytes


class PeakMemory:
    """Keeps the last reading of each process, since one that has ended has none."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._mebibytes = dict.fromkeys(pids if sys.platform == "linux" else (), 0.0)
        self._forks_mebibytes = 0.0
        self.ended: int | None = None
        """A process that is no longer there."""
        self.read()

    def read(self) -> None:
        for pid in self._mebibytes:
            try:
                self._mebibytes[pid] = resident_mebibytes(pid, peak=True)
            except (OSError, IndexError):  # A process that is not reaped yet has no such line.
                self.ended = pid
        forks = sum(map(_forks_mebibytes, self._mebibytes))
        self._forks_mebibytes = max(self._forks_mebibytes, forks)

    def mebibytes(self) -> int | None:
        """Return the sum of each one's peak and that of their forks, or None if there are none."""
        self.read()
        return round(sum(self._mebibytes.values()) + self._forks_mebibytes) or None


def _forks_mebibytes(pid: int) -> float:
    """Return the memory that a process's children do not share with it."""
    kibibytes = 0
    with suppress(OSError, IndexError):  # A child may end at any moment.
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            totals = Path(f"/proc/{child}/smaps_rollup").read_text()
            kibibytes += int(totals.partition("Private_Dirty:")[2].split()[0])
    return kibibytes / 1024
