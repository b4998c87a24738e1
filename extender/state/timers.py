"""Deadlines that the cycle acts on. Times are on the steady clock."""

import math
from typing import TypeVar

from extender.state.units import Unit

_Key = TypeVar("_Key")


class Deadlines(dict[_Key, float]):
    """When something is next to be done for each key."""

    def due(self, now: float) -> list[_Key]:
        return [key for key, at in self.items() if at <= now]

    def pop_due(self, now: float, at_most: int | None = None) -> list[_Key]:
        keys = self.due(now)[:at_most]
        for key in keys:
            del self[key]
        return keys


class Interval:
    """The timer of a step that runs at most once in so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._next_at = seconds, 0.0

    def make_due(self) -> None:
        self._next_at = -math.inf

    def restart_if_due(self, now: float, *, force: bool = False) -> bool:
        if now < self._next_at and not force:
            return False
        self._next_at = now + self._seconds
        return True


class Timers:
    """The timers of the waiting units, and those of the cycle's slower steps."""

    def __init__(self, sweep_seconds: float) -> None:
        self.backoff = Deadlines[Unit]()
        """When to queue a unit again, as its back-off ends."""
        self.queue_check = Deadlines[Unit]()
        """When to tell a pod that its Queue rejects it or keeps it gated, if that is still so."""
        self.ungate = Deadlines[Unit]()
        """When to ask, or ask again, for a pod's scheduling gate to be removed."""
        self.record_minimums = Deadlines[str]()
        """By UID: when to ask, or ask again, for a member's recorded minimums to be rewritten."""
        self.review, self.sweep, self.prune = Interval(0.5), Interval(sweep_seconds), Interval(30)
        self.reserved_nodes = Interval(1)

    def cancel(self, unit: Unit) -> None:
        for deadlines in (self.backoff, self.queue_check, self.ungate):
            deadlines.pop(unit, None)


def doubled(seconds: float, attempts: int, at_most: float) -> float:
    """Return the length of a back-off that doubles with each attempt."""
    return min(seconds * (1 << min(attempts, 16)), at_most)
