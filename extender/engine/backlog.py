"""Gangs and lone pods that wait for room, and which of them is worth trying next."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.kernels.turns import QUEUE
from extender.model.pod import Rank
from extender.model.refusal import Obstacle
from extender.queues.books import Charge
from extender.queues.fairness import Fairness
from extender.queues.turns import Seat, Turns


class Backoff(NamedTuple):
    until: float
    strikes: int
    obstacle: Obstacle


@dataclass(eq=False, slots=True)
class _Line:
    kind: Hashable
    seat: Seat
    slot: int
    need: Charge
    waiters: list[tuple[Rank, str]] = field(default_factory=list)


class Backlog:
    """Waiters stand in lines of their own kind and seat, best rank first.

    If the head of a line finds no room, nobody of its kind does, in any queue. So when room
    appears, the work is one attempt per kind: not one per waiter, nor one per queue.
    """

    def __init__(self, fairness: Fairness) -> None:
        self.obstacles: dict[str, Obstacle] = {}
        """Why each waiting gang was last left waiting."""
        self.backoffs: dict[str, Backoff] = {}
        self.has_due = False
        self.has_unheard = False
        self._turns = Turns(fairness)
        self._places: dict[str, tuple[_Line, Rank]] = {}
        self._kinds: dict[Hashable, tuple[int, dict[Seat, _Line]]] = {}
        self._by_slot: dict[int, _Line] = {}
        self._numbers = count()

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def add(self, key: str, kind: Hashable, seat: Seat, rank: Rank, need: Charge) -> None:
        line, old_rank = self._places.get(key, (None, None))
        if line is None or (line.kind, line.seat, old_rank) != (kind, seat, rank):
            self.remove(key)
            line = self._line(kind, seat)
            self._places[key] = (line, rank)
            insort(line.waiters, (rank, key))
        if line.waiters[0][1] == key:
            line.need = need
            self._make_due(line)

    def remove(self, key: str) -> None:
        if key not in self._places:
            return
        line, rank = self._places.pop(key)
        self.obstacles.pop(key, None)
        place = bisect_left(line.waiters, (rank, key))
        del line.waiters[place]
        if not line.waiters:
            self._close(line)
        elif place == 0:
            self._make_due(line)

    def line_of(self, key: str) -> Iterator[str]:
        """Give the waiters that are like this one, and in its queue, best first."""
        line, _ = self._places.get(key, (None, None))
        return (each for _, each in line.waiters) if line else iter([key])

    def queue_rows(self) -> NDArray[np.int64]:
        """Return each line's row in the books."""
        return self._turns.heads[self._turns.used, QUEUE]

    def room_appeared(self) -> None:
        if self._places:
            self._turns.due[:] = self._turns.used
            self.has_due = True

    def found_no_room(self, key: str) -> None:
        turns = self._turns
        turns.due &= turns.kinds != turns.kinds[self._places[key][0].slot]

    def met_ceiling(self, key: str, need: Charge) -> None:
        self._turns.cap(self._places[key][0].slot, need)

    def next_due(self, down_to: Rank | None = None) -> str | None:
        """Return the waiter whose turn it is, if it ranks that well and may now fit."""
        line = self._first(self._turns.due) if self.has_due else None
        self.has_due = line is not None
        if line is None or (down_to is not None and line.waiters[0][0] > down_to):
            return None
        self._turns.due[line.slot] = False
        return line.waiters[0][1]

    def begin_hearings(self, hopeful: Callable[[NDArray[np.int64]], NDArray[np.bool_]]) -> None:
        if self._places:
            self._turns.unheard[:] = self._turns.used
            self._turns.hopeful[:] = hopeful(self._turns.heads)
            self.has_unheard = True

    def was_heard_in_vain(self, key: str) -> None:
        turns = self._turns
        turns.unheard &= turns.hopeful | (turns.kinds != turns.kinds[self._places[key][0].slot])

    def next_unheard(self) -> str | None:
        line = self._first(self._turns.unheard) if self.has_unheard else None
        self.has_unheard = line is not None
        if line is None:
            return None
        self._turns.unheard[line.slot] = False
        return line.waiters[0][1]

    def _first(self, marks: NDArray[np.bool_]) -> _Line | None:
        lines = map(self._by_slot.__getitem__, self._turns.first(marks))
        return min(lines, key=lambda line: line.waiters[0], default=None)

    def _line(self, kind: Hashable, seat: Seat) -> _Line:
        if kind not in self._kinds:
            self._kinds[kind] = (next(self._numbers), {})
        number, lines = self._kinds[kind]
        if seat not in lines:
            slot = self._turns.open(number)
            lines[seat] = self._by_slot[slot] = _Line(kind, seat, slot, {})
        return lines[seat]

    def _close(self, line: _Line) -> None:
        self._turns.close(line.slot)
        lines = self._kinds[line.kind][1]
        del self._by_slot[line.slot], lines[line.seat]
        if not lines:
            del self._kinds[line.kind]

    def _make_due(self, line: _Line) -> None:
        self._turns.put_head(line.slot, line.seat, line.waiters[0][0], line.need)
        self.has_due = self.has_unheard = True
