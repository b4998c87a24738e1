"""A Reservation object, as the scheduler reads it. `engine/advance_reservations.py` acts on it.

The code calls it an *advance reservation*, as plain reservations are holds for waiting jobs.
"""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from extender.model.node import Node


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
    error: str = ""
    """What is wrong with the object. Such a reservation has no nodes."""

    @property
    def purpose(self) -> str:
        return f"Queue {self.queue}" if self.queue else "maintenance"

    def selects(self, node: Node) -> bool:
        return all(node.labels.get(key) == value for key, value in self.selector)

    def conflicts_with(self, other: "AdvanceReservation") -> bool:
        """Say whether the two cannot have the same node. Two for maintenance can."""
        return bool(self.queue or other.queue) and self.start < other.end and other.start < self.end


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
