"""Room that is kept for a pod or gang with no plan yet, and who may use it meanwhile.

A reservation is a set of *placeholders*: made-up pods that hold room in the index. Its key is that
of a unit, or the UID of a moved pod whose replacement has yet to come.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from extender.index.allocations import Allocation
from extender.model.pod import Pod, has_batch
from extender.queues.entitlement import QuotaRequest, precedes, quota_request_of
from extender.queues.fair_share import FairShare

NOWHERE = ""
"""The node of a hold that keeps only a Queue's quota."""


@dataclass(eq=False, slots=True)
class Reservation:
    """Placeholders with a deadline. A plain one is for the replacement of a moved pod."""

    placeholders: Sequence[Allocation]
    until: float


@dataclass(eq=False, slots=True)
class StarvationReservation(Reservation):
    """A reservation that keeps for a starving job what is freed on its nodes."""

    members: Sequence[Pod]
    request: QuotaRequest
    blockers: set[str]
    """UIDs of the pods that it still waits for."""
    present: frozenset[str]
    """UIDs of all that were on its nodes when it began."""
    expected_at: int = 0
    """The last known end among them, in Unix time. It is not expected to start before."""


@dataclass(eq=False, slots=True)
class ForeignNomination(Reservation):
    """A reservation for another scheduler's pod, on the node in its `nominatedNodeName`."""


class Reservations:
    """Every reservation by key, with its placeholders kept in the index."""

    def __init__(self, fair_share: FairShare) -> None:
        self.by_key: dict[str, Reservation] = {}
        self.starving: dict[str, StarvationReservation] = {}
        self.foreign_nominations: dict[str, ForeignNomination] = {}
        self._fair_share = fair_share
        self._index = fair_share.queues.index

    def add(self, key: str, reservation: Reservation) -> None:
        self.by_key[key] = reservation
        if isinstance(reservation, StarvationReservation):
            self.starving[key] = reservation
        elif isinstance(reservation, ForeignNomination):
            self.foreign_nominations[key] = reservation
        for placeholder in reservation.placeholders:
            self._index.put(placeholder)

    def remove(self, key: str) -> Reservation | None:
        self.starving.pop(key, None)
        self.foreign_nominations.pop(key, None)
        reservation = self.by_key.pop(key, None)
        for placeholder in reservation.placeholders if reservation else ():
            self._index.release(placeholder.pod.uid)
        return reservation

    def usable_by(self, pods: Sequence[Pod], unix_time: float) -> list[str]:
        """Return the reservations that these pods outrank, or will have left in time.

        Batch work keeps nothing idle that another pod could use.
        """
        deadlines = [pod.traits.deadline_seconds or math.inf for pod in pods]
        fair_share, end = self._fair_share, unix_time + max(deadlines)
        quota_request = quota_request_of(fair_share, pods)
        priority = min(pod.stated_priority for pod in pods)
        outranked = [
            key
            for key, each in self.foreign_nominations.items()
            if priority > each.placeholders[0].pod.stated_priority
        ]
        return outranked + [
            key
            for key, each in self.starving.items()
            if end <= each.expected_at
            or (has_batch(each.members) and not has_batch(pods))
            or precedes(fair_share, quota_request, each.request, starving=True)
        ]

    @contextmanager
    def without(self, keys: Sequence[str]) -> Iterator[None]:
        """Release some reservations for a while. Those that end meanwhile stay released."""
        removed = {key: self.by_key[key] for key in keys if key in self.by_key}
        for each in removed.values():
            for placeholder in each.placeholders:
                self._index.release(placeholder.pod.uid)
        try:
            yield
        finally:
            for key, each in removed.items():
                for placeholder in each.placeholders if self.by_key.get(key) is each else ():
                    self._index.put(placeholder)
