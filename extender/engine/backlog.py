"""Gangs and lone pods that wait for room, and which of them is worth trying next."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from extender.model.pod import Rank
from extender.model.refusal import Obstacle


class Backoff(NamedTuple):
    until: float
    strikes: int
    obstacle: Obstacle


class Backlog:
    """Waiters stand in lines of their own kind, best rank first.

    If the head of a line does not fit, nobody behind it does. So when room appears, the work is
    one attempt per kind and not one per waiter.
    """

    def __init__(self) -> None:
        self.obstacles: dict[str, Obstacle] = {}
        """Why each waiting gang was last left waiting."""
        self.backoffs: dict[str, Backoff] = {}
        self._places: dict[str, tuple[Hashable, Rank]] = {}
        self._lines: dict[Hashable, list[tuple[Rank, str]]] = {}
        self._due: list[tuple[Rank, str]] = []
        self._due_keys: set[str] = set()
        self._everyone_due = False

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    @property
    def has_due(self) -> bool:
        return bool(self._due) or self._everyone_due

    def add(self, key: str, kind: Hashable, rank: Rank) -> None:
        if self._places.get(key) != (kind, rank):
            self.remove(key)
            self._places[key] = (kind, rank)
            insort(self._lines.setdefault(kind, []), (rank, key))
        if self._lines[kind][0][1] == key:
            self._make_due(rank, key)

    def remove(self, key: str) -> None:
        if key not in self._places:
            return
        kind, rank = self._places.pop(key)
        self.obstacles.pop(key, None)
        self._due_keys.discard(key)
        line = self._lines[kind]
        place = bisect_left(line, (rank, key))
        del line[place]
        if not line:
            del self._lines[kind]
        elif place == 0:
            self._make_due(*line[0])

    def room_appeared(self) -> None:
        self._everyone_due = bool(self._lines)

    def next_due(self, down_to: Rank | None = None) -> str | None:
        """Return the best waiter not tried since things changed, if it ranks that well."""
        if self._everyone_due:
            self._everyone_due = False
            self._due = sorted(line[0] for line in self._lines.values())
            self._due_keys = {key for _, key in self._due}
        while self._due and (down_to is None or self._due[0][0] <= down_to):
            rank, key = heapq.heappop(self._due)
            if key in self._due_keys and self._places[key][1] == rank:
                self._due_keys.remove(key)
                return key
        return None

    def _make_due(self, rank: Rank, key: str) -> None:
        if key not in self._due_keys:
            self._due_keys.add(key)
            heapq.heappush(self._due, (rank, key))
