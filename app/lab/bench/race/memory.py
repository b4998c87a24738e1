"""The peak memory of a scheduler's processes, which need not be the lab's children."""

import sys
from collections.abc import Iterable

from app.lab.control_plane.processes import resident_mebibytes


class PeakMemory:
    """Keeps the last reading of each process, since one that has ended has none."""

    def __init__(self, pids: Iterable[int]) -> None:
        self._mebibytes = dict.fromkeys(pids if sys.platform == "linux" else (), 0.0)
        self.ended: int | None = None
        """A process that is no longer there."""
        self.read()

    def read(self) -> None:
        for pid in self._mebibytes:
            try:
                self._mebibytes[pid] = resident_mebibytes(pid, peak=True)
            except (OSError, IndexError):  # A process that is not reaped yet has no such line.
                self.ended = pid

    def mebibytes(self) -> int | None:
        """Return the sum of each one's peak since it began, or None if there are none to read."""
        self.read()
        return round(sum(self._mebibytes.values())) or None
