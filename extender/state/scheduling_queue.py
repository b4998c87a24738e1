"""The units that wait for room, and which of them is worth trying next.

Units are *equivalent* if they would fit, or not fit, alike. Those of one Queue and user form a
*line*, best rank first, and only the head of a line is tried. If it finds no room, no equivalent
unit does, in any Queue, unless it is short enough to backfill where the head could not. So freed
room costs about one attempt for each class, however many units wait.

A line is *due* when its head may have become placeable, and *due for preemption* once in each
preemption round. `queues/order.py` says which due line goes first.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

import numpy as np
from numpy.typing import NDArray

from extender.kernels.queue_order import QUEUE
from extender.model.pod import Rank
from extender.queues.fair_share import FairShare
from extender.queues.order import QueueKey, QueueOrder
from extender.queues.usage import QuotaCharge
from extender.queues.user_turns import UserTurns
from extender.state.pods import PendingPod
from extender.state.units import Unit

_Place = tuple[tuple[int, int], Rank]
"""A unit's place in its line: its start order, then its rank."""


@dataclass(eq=False, slots=True)
class _Line:
    equivalence_class: Hashable
    queue_key: QueueKey
    slot: int
    """Its row in `QueueOrder`."""
    need: QuotaCharge
    entries: list[tuple[_Place, str, Unit]] = field(default_factory=list)
    surplus: Callable[[], int] | None = None
    """For a gang's extra members: says how far beyond its minimum the head would take it."""

    @property
    def head(self) -> Unit:
        return self.entries[0][2]

    @property
    def rank(self) -> Rank:
        return self.entries[0][0][1]


class SchedulingQueue:
    """The queued units. Only `engine/lifecycle.py` adds and removes them."""

    def __init__(self, fair_share: FairShare) -> None:
        self.has_due = self.has_preemption_due = False
        self.may_have_room = False
        """Room may have been freed since the reservations with first claim last looked."""
        self.newcomers: dict[PendingPod, None] = {}
        """Pods in a Queue that /filter has yet to see. They are queued only if room is short."""
        self.ungated_preemptors: dict[Hashable, list[PendingPod]] = {}
        """By class: the pods that were let past a limit or the backlog in order to preempt."""
        self.to_rank: list[Unit] = []
        """Units whose deferral may be out of date. The cycle takes some each time."""
        self.paused_for: Unit | None = None
        """A unit within its quota that found no room. None behind it is tried before its search."""
        self.turns = UserTurns()
        self._order = QueueOrder(fair_share, self.turns)
        self._places: dict[Unit, tuple[_Line, _Place]] = {}
        self._classes: dict[Hashable, tuple[int, dict[QueueKey, _Line]]] = {}
        self._by_slot: dict[int, _Line] = {}
        self._numbers = count()

    def __iter__(self) -> Iterator[Unit]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def latest(self, number: int) -> Iterator[Unit]:
        """Yield the units that last took their places."""
        return islice(reversed(self._places), number)

    def add(
        self,
        unit: Unit,
        class_: Hashable,
        queue_key: QueueKey,
        need: QuotaCharge,
        surplus: Callable[[], int] | None = None,
    ) -> None:
        """Put a unit in its line, or move it there."""
        rank, (line, old_rank) = (unit.start_order, unit.rank), self._places.get(unit, (None, None))
        place = line and (line.equivalence_class, line.queue_key, old_rank)
        if line is None or place != (class_, queue_key, rank):
            self.remove(unit)
            line = self._line(class_, queue_key)
            self._places[unit], unit.in_queue = (line, rank), True
            insort(line.entries, (rank, unit.key, unit))
        if line.head is unit:
            line.need, line.surplus = need, surplus
            self._make_due(line)

    def remove(self, unit: Unit) -> None:
        if not unit.in_queue:
            return
        line, rank = self._places.pop(unit)
        unit.in_queue = False
        at = bisect_left(line.entries, (rank, unit.key))
        del line.entries[at]
        if not line.entries:
            self._close(line)
        elif at == 0:
            self._make_due(line)

    def take_turn(self, queue: str, user: str, unix_time: float) -> None:
        self.turns.take(queue, user, unix_time)
        if self._places:
            self._order.follow_turn(queue, user)

    def line_of(self, unit: Unit) -> Iterator[Unit]:
        """Yield the units of this one's line, best first, or only itself if it is not queued."""
        line, _ = self._places.get(unit, (None, None))
        return (each for _, _, each in line.entries) if line else iter([unit])

    def next_in_turn(self, head: Unit) -> Iterator[Unit]:
        """Yield those behind a line's head that outrank all in its Queue with a turn to come."""
        line, _ = self._places.get(head, (None, None))
        if line is None or line.head is not head or not line.entries[1:2]:
            return
        order = self._order
        rivals = order.preemption_due & (order.heads[:, QUEUE] == order.heads[line.slot, QUEUE])
        others = [self._by_slot[slot] for slot in np.flatnonzero(rivals).tolist()]
        own = (line.queue_key.user, line.queue_key.priority)
        if any((each.queue_key.user, each.queue_key.priority) != own for each in others):
            # Ranks do not say whose turn it is then.
            return
        best = min((each.rank for each in others if each is not line), default=None)
        for (_, rank), _, unit in islice(line.entries, 1, None):
            if best is not None and rank > best:
                return
            yield unit

    def class_of(self, unit: Unit) -> Hashable:
        return self._places[unit][0].equivalence_class

    def queue_rows(self) -> NDArray[np.int64]:
        """Return the rows of `QueueUsage` that the lines refer to."""
        return self._order.heads[self._order.used, QUEUE]

    def activate_all(self) -> None:
        """Make every line due, as room may have been freed."""
        self.may_have_room = True
        if self._places:
            self._order.due[:] = self._order.used
            self.has_due = True

    def found_no_room(self, unit: Unit, gaps: Sequence[float], *, may_ungate: bool) -> None:
        """Skip the equivalent units, but for gated ones if finding no room may open their gates.

        `gaps` are the seconds for which reserved room is lent. Units that fit a further one stay.
        """
        order, others = self._order, self._others(unit, may_ungate)
        own = order.seconds[self._places[unit][0].slot]
        if too_short := [seconds for seconds in gaps if seconds < own]:
            others |= order.seconds <= max(too_short)
        order.due &= others

    def hit_limit(self, unit: Unit, need: QuotaCharge) -> None:
        self._order.mark_at_limit(self._places[unit][0].slot, need)

    def next_due(self, down_to: Rank | None = None) -> Unit | None:
        """Return the unit to try next, unless it ranks below `down_to`."""
        line = self._first(self._order.due) if self.has_due else None
        self.has_due = line is not None
        if line is None or (down_to is not None and line.rank > down_to):
            return None
        self._order.due[line.slot] = False
        return line.head

    def begin_preemption_round(
        self, may_preempt: Callable[[NDArray[np.int64]], NDArray[np.bool_]]
    ) -> None:
        if self._places:
            self._order.preemption_due[:] = self._order.used
            self._order.may_preempt[:] = may_preempt(self._order.heads)
            self.has_preemption_due = True

    def found_no_victims(self, unit: Unit, *, may_ungate: bool) -> None:
        """Skip the equivalent units in this round, but for those with victims of their own."""
        self._order.preemption_due &= self._order.may_preempt | self._others(unit, may_ungate)

    def next_to_preempt(self) -> Unit | None:
        line = self._first(self._order.preemption_due) if self.has_preemption_due else None
        self.has_preemption_due = line is not None
        if line is None:
            return None
        self._order.preemption_due[line.slot] = False
        return line.head

    def _others(self, unit: Unit, with_gated: bool) -> NDArray[np.bool_]:
        classes = self._order.classes
        others: NDArray[np.bool_] = classes != classes[self._places[unit][0].slot]
        return others | self._order.gated if with_gated else others

    def _first(self, marks: NDArray[np.bool_]) -> _Line | None:
        lines = map(self._by_slot.__getitem__, self._order.first(marks))
        return min(lines, key=lambda line: (line.rank, line.head.key), default=None)

    def _line(self, class_: Hashable, queue_key: QueueKey) -> _Line:
        if class_ not in self._classes:
            self._classes[class_] = (next(self._numbers), {})
        number, lines = self._classes[class_]
        if queue_key not in lines:
            slot = self._order.open(number)
            lines[queue_key] = self._by_slot[slot] = _Line(class_, queue_key, slot, {})
        return lines[queue_key]

    def _close(self, line: _Line) -> None:
        self._order.close(line.slot)
        lines = self._classes[line.equivalence_class][1]
        del self._by_slot[line.slot], lines[line.queue_key]
        if not lines:
            del self._classes[line.equivalence_class]

    def _make_due(self, line: _Line) -> None:
        surplus = line.surplus() if line.surplus else 0
        self._order.put_head(line.slot, line.queue_key, line.rank, surplus, line.need)
        self.has_due = self.has_preemption_due = True
