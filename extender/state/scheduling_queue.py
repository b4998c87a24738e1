"""Gangs and lone pods that wait for room, and which of them is worth trying next."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.kernels.queue_order import QUEUE
from extender.model.pod import Rank
from extender.model.refusal import PodRefusal
from extender.queues.fair_share import FairShare
from extender.queues.order import QueueKey, QueueOrder
from extender.queues.usage import QuotaCharge


class Backoff(NamedTuple):
    until: float
    attempts: int
    refusal: PodRefusal


@dataclass(eq=False, slots=True)
class _Line:
    kind: Hashable
    seat: QueueKey
    slot: int
    need: QuotaCharge
    waiters: list[tuple[Rank, str]] = field(default_factory=list)


class SchedulingQueue:
    """Waiters stand in lines of their own kind and seat, best rank first.

    If the head of a line finds no room, nobody of its kind does, in any queue. So when room
    appears, the work is one attempt per kind: not one per waiter, nor one per queue.
    """

    def __init__(self, fair_share: FairShare) -> None:
        self.obstacles: dict[str, PodRefusal] = {}
        """Why each waiting gang was last left waiting."""
        self.backoffs: dict[str, Backoff] = {}
        self.has_due = False
        self.has_preemption_due = False
        self._turns = QueueOrder(fair_share)
        self._places: dict[str, tuple[_Line, Rank]] = {}
        self._kinds: dict[Hashable, tuple[int, dict[QueueKey, _Line]]] = {}
        self._by_slot: dict[int, _Line] = {}
        self._numbers = count()

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def add(self, key: str, kind: Hashable, seat: QueueKey, rank: Rank, need: QuotaCharge) -> None:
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

    def equivalent_to(self, key: str) -> Iterator[str]:
        """Give the waiters that are like this one, and in its queue, best first."""
        line, _ = self._places.get(key, (None, None))
        return (each for _, each in line.waiters) if line else iter([key])

    def queue_rows(self) -> NDArray[np.int64]:
        """Return each line's row in the books."""
        return self._turns.heads[self._turns.used, QUEUE]

    def activate_all(self) -> None:
        if self._places:
            self._turns.due[:] = self._turns.used
            self.has_due = True

    def found_no_room(self, key: str) -> None:
        turns = self._turns
        turns.due &= turns.classes != turns.classes[self._places[key][0].slot]

    def hit_limit(self, key: str, need: QuotaCharge) -> None:
        self._turns.mark_at_limit(self._places[key][0].slot, need)

    def next_due(self, down_to: Rank | None = None) -> str | None:
        """Return the waiter whose turn it is, if it ranks that well and may now fit."""
        line = self._first(self._turns.due) if self.has_due else None
        self.has_due = line is not None
        if line is None or (down_to is not None and line.waiters[0][0] > down_to):
            return None
        self._turns.due[line.slot] = False
        return line.waiters[0][1]

    def begin_preemption_round(
        self, hopeful: Callable[[NDArray[np.int64]], NDArray[np.bool_]]
    ) -> None:
        if self._places:
            self._turns.preemption_due[:] = self._turns.used
            self._turns.may_preempt[:] = hopeful(self._turns.heads)
            self.has_preemption_due = True

    def found_no_victims(self, key: str) -> None:
        turns = self._turns
        turns.preemption_due &= turns.may_preempt | (
            turns.classes != turns.classes[self._places[key][0].slot]
        )

    def next_to_preempt(self) -> str | None:
        line = self._first(self._turns.preemption_due) if self.has_preemption_due else None
        self.has_preemption_due = line is not None
        if line is None:
            return None
        self._turns.preemption_due[line.slot] = False
        return line.waiters[0][1]

    def _first(self, marks: NDArray[np.bool_]) -> _Line | None:
        lines = map(self._by_slot.__getitem__, self._turns.first(marks))
        return min(lines, key=lambda line: line.waiters[0], default=None)

    def _line(self, kind: Hashable, seat: QueueKey) -> _Line:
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
        self.has_due = self.has_preemption_due = True
