"""How much CPU processes use, and waiting until they use little. Only Linux tells."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence

from app.lab.control_plane.processes import Process

_CALM_CORES = 0.3
_MOST_SECONDS = 180


def cpu_seconds(processes: Mapping[str, Process]) -> dict[str, float]:
    """Return the CPU time so far by process, or nothing where it is not known."""
    known = processes if sys.platform == "linux" else {}
    return {name: process.cpu_seconds() for name, process in known.items()}


def wait_until_calm(
    processes: Sequence[Process], seconds: float, progress: Callable[[], object] = int
) -> bool:
    """Wait until the processes use little CPU for so many seconds, and `progress` stays the same.

    Return whether that came within three minutes.
    """
    by_name = {each.log.name: each for each in processes}
    deadline = time.monotonic() + _MOST_SECONDS
    while time.monotonic() < deadline:
        mark, before = progress(), sum(cpu_seconds(by_name).values())
        time.sleep(seconds)
        used = sum(cpu_seconds(by_name).values()) - before
        if used <= _CALM_CORES * seconds and progress() == mark:
            return True
    return False
