"""Decides which queue's waiting work is tried next, and within a queue, which user's.

The scheduling queue keeps waiting units in lines: one for each equivalence class and `QueueKey`. It
gives each line a slot here, and describes the unit at its head. `first` then compares the heads
with `kernels.queue_order`: queues within their quota go first, then those within their fair share.

A slot that is not in use is never marked in `due` or `preemption_due`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from extender.index.node_table import grown
from extender.kernels.queue_order import (
    COLUMNS,
    DUE_AT,
    IS_AT_LIMIT,
    LAST_TURN,
    NOBODY,
    QUEUE,
    next_head,
)
from extender.kernels.queue_usage import BASIC_RESOURCES
from extender.model.pod import Rank
from extender.queues.fair_share import FairShare
from extender.queues.usage import QuotaCharge
from extender.queues.user_turns import UserTurns


class QueueKey(NamedTuple):
    """What a queue's rules see of a unit. Units with equal keys are accepted or refused alike."""

    queue: str
    namespace: str
    non_preemptible: bool
    is_gated: bool = False
    own_line: str = ""
    """The key of a unit that has a line to itself."""
    runtime_seconds: int = 0
    enforced_seconds: float = math.inf
    """How long the unit could keep its room, which decides where it may backfill."""
    user: str = ""
    priority: int | None = None
    """Its priority within its Queue, if a label has set that."""
    is_paused: bool = False


class QueueOrder:
    """The heads of the scheduling queue's lines, as arrays by slot."""

    def __init__(self, fair_share: FairShare, turns: UserTurns) -> None:
        self.used = np.zeros(0, np.bool_)
        self.classes = np.zeros(0, np.int64)
        """The number of each line's equivalence class."""
        self.gated = self.used.copy()
        """The lines whose pods have Berth's scheduling gate."""
        self.seconds = np.zeros(0)
        """Each line's `enforced_seconds`."""
        self.due = self.used.copy()
        """The lines to try, as their head is new or room has appeared."""
        self.preemption_due = self.used.copy()
        """The lines that have yet to try preemption in this round."""
        self.may_preempt = self.used.copy()
        """The lines that may find victims even after another of their class has found none."""
        self.heads = np.zeros((0, COLUMNS), np.int64)
        self._users = np.zeros(0, np.int64)
        """The hash of each line's queue and user."""
        self._fair_share, self._turns = fair_share, turns
        self._spare: list[int] = []

    def open(self, class_number: int) -> int:
        """Return a slot for a new line of this equivalence class."""
        if not self._spare:
            size, more = len(self.used), max(len(self.used), 16)
            self.used, self.classes = grown(self.used, more), grown(self.classes, more)
            self.due, self.preemption_due = grown(self.due, more), grown(self.preemption_due, more)
            self.may_preempt, self.gated = grown(self.may_preempt, more), grown(self.gated, more)
            self.heads, self.seconds = grown(self.heads, more, 0), grown(self.seconds, more)
            self._users = grown(self._users, more)
            self._spare = list(reversed(range(size, size + more)))
        slot = self._spare.pop()
        self.used[slot], self.classes[slot] = True, class_number
        return slot

    def close(self, slot: int) -> None:
        self.used[slot] = self.due[slot] = self.preemption_due[slot] = False
        self._spare.append(slot)

    def put_head(
        self, slot: int, key: QueueKey, rank: Rank, surplus: int, need: QuotaCharge
    ) -> None:
        """Describe the unit at the head of a line, and mark the line to be tried.

        `surplus` is how far beyond its minimum the unit would take its gang.
        """
        row, priority = self._fair_share.queues.usage.row(key.queue), _clamped(-rank[0])
        self.heads[slot] = (
            *_basic(need),
            row,
            priority if key.priority is None else key.priority,
            surplus,
            self._turns.last(key.queue, key.user),
            rank[1],
            priority,
            key.non_preemptible,
            False,
        )
        self.due[slot] = self.preemption_due[slot] = self.may_preempt[slot] = True
        self.gated[slot], self.seconds[slot] = key.is_gated, key.enforced_seconds
        self._users[slot] = hash((row, key.user))

    def follow_turn(self, queue: str, user: str) -> None:
        """Put a user's lines behind the others of their queue, as the user has had a turn."""
        row = self._fair_share.queues.usage.row(queue)
        self.heads[self._users == hash((row, user)), LAST_TURN] = self._turns.last(queue, user)

    def mark_at_limit(self, slot: int, need: QuotaCharge) -> None:
        """Have a line passed over until its queues have this much left under their limits."""
        self.heads[slot, :BASIC_RESOURCES], self.heads[slot, IS_AT_LIMIT] = _basic(need), True

    def first(self, marks: NDArray[np.bool_]) -> list[int]:
        """Return the marked slots that tie for first place. The caller breaks the tie by name.

        `marks` is `due` or `preemption_due`. Lines that are still at their limit are cleared from
        `due`.
        """
        fair_share = self._fair_share
        fair_share.refresh()
        tree, usage = fair_share.queues.tree, fair_share.queues.usage
        layout = (tree.rows, tree.edges, usage.parents, usage.priorities)
        slot = next_head(
            usage.matrix, fair_share.totals, *layout, self.heads, marks, marks is self.due
        )
        if slot == NOBODY:
            return []
        same_queue = np.flatnonzero(marks & (self.heads[:, QUEUE] == self.heads[slot, QUEUE]))
        rank = slice(QUEUE, DUE_AT + 1)
        slots: list[int] = same_queue[
            (self.heads[same_queue, rank] == self.heads[slot, rank]).all(1)
        ].tolist()
        return slots


def _basic(need: QuotaCharge) -> list[int]:
    return [_clamped(need.get(resource, 0)) for resource in range(BASIC_RESOURCES)]


def _clamped(number: int) -> int:
    return max(min(number, 1 << 60), -(1 << 60))
