"""A Reservation object, as the scheduler reads it. `engine/advance_reservations/` acts on it.

The code calls it an *advance reservation*, as plain reservations are holds for waiting jobs.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.node import Node

_NOTICE_SECONDS = 28 * 86400


class AdvanceReservation(Struct, frozen=True):
    """Whole nodes that are kept for one Queue, or kept empty, between two Unix times."""

    name: str
    start: int = 0
    end: int = 0
    queue: str = ""
    """Without one, it is for maintenance."""
    gpus: int = 0
    """The least that its nodes must have. With 0, it has every node that it selects."""
    selector: tuple[tuple[str, str], ...] = ()
    created: int = 0
    uid: str = ""
    generation: int = 0
    error: str = ""
    """What is wrong with the object. Such a reservation has no nodes."""

    @property
    def purpose(self) -> str:
        return f"Queue {self.queue}" if self.queue else "maintenance"

    @property
    def notice_at(self) -> int:
        """From when on its nodes are closed to jobs that state no time and cannot be evicted."""
        return self.start - _NOTICE_SECONDS

    @property
    def edges(self) -> tuple[int, ...]:
        """The times at which it changes who may start on its nodes."""
        return self.notice_at, self.start, self.end

    def selects(self, node: Node) -> bool:
        return all(node.labels.get(key) == value for key, value in self.selector)

    def conflicts_with(self, other: "AdvanceReservation") -> bool:
        """Say whether the two cannot have the same node. Two for maintenance can."""
        return bool(self.queue or other.queue) and self.start < other.end and other.start < self.end


class StoredNodes(NamedTuple):
    """The nodes in a Reservation's status, and the generation for which they were chosen."""

    nodes: tuple[str, ...] = ()
    generation: int = 0


class ReservationPhase(StrEnum):
    """Where a Reservation stands. The values are public."""

    PENDING = "Pending"
    """It has its nodes, and its start is still to come."""
    ACTIVE = "Active"
    ENDED = "Ended"
    REFUSED = "Refused"
    """It has no nodes, and so no effect."""


class ReservationStatus(NamedTuple):
    """What Berth has made of a Reservation. A `reason` means that it is not met in full."""

    phase: ReservationPhase
    nodes: tuple[str, ...] = ()
    gpus: int = 0
    reason: str = ""
    message: str = ""
