"""Room that is kept for a pod or gang with no plan yet, and who may use it meanwhile."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from extender.index.claims import Claim
from extender.model.pod import Pod, has_batch
from extender.queues.fairness import Fairness
from extender.queues.titles import Bid, bid_of, precedes

NOWHERE = ""
"""The node of a hold that keeps only a queue's allowance."""


@dataclass(eq=False, slots=True)
class Reservation:
    ghosts: Sequence[Claim]
    until: float


@dataclass(eq=False, slots=True)
class Collection(Reservation):
    """For a starving job."""

    members: Sequence[Pod]
    bid: Bid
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
    def __init__(self, fairness: Fairness) -> None:
        self.by_key: dict[str, Reservation] = {}
        self.collecting: dict[str, Collection] = {}
        self.foreign_nominations: dict[str, ForeignNomination] = {}
        self._fairness = fairness
        self._index = fairness.queues.index

    def add(self, key: str, reservation: Reservation) -> None:
        self.by_key[key] = reservation
        if isinstance(reservation, Collection):
            self.collecting[key] = reservation
        elif isinstance(reservation, ForeignNomination):
            self.foreign_nominations[key] = reservation
        for ghost in reservation.ghosts:
            self._index.put(ghost)

    def remove(self, key: str) -> Reservation | None:
        self.collecting.pop(key, None)
        self.foreign_nominations.pop(key, None)
        reservation = self.by_key.pop(key, None)
        for ghost in reservation.ghosts if reservation else ():
            self._index.release(ghost.pod.uid)
        return reservation

    def open_to(self, pods: Sequence[Pod], unix_time: float) -> list[str]:
        """Return the reservations that these pods outrank, or will have left in time.

        Batch work keeps nothing idle that another pod could use.
        """
        deadlines = [pod.tenure.deadline_seconds or math.inf for pod in pods]
        fairness, end = self._fairness, unix_time + max(deadlines)
        bid = bid_of(fairness, pods)
        priority = min(pod.stated_priority for pod in pods)
        outranked = [
            key
            for key, each in self.foreign_nominations.items()
            if priority > each.ghosts[0].pod.stated_priority
        ]
        return outranked + [
            key
            for key, each in self.collecting.items()
            if end <= each.expected_at
            or has_batch(each.members) > has_batch(pods)
            or precedes(fairness, bid, each.bid, starving=True)
        ]

    @contextmanager
    def lifted(self, keys: Sequence[str]) -> Iterator[None]:
        """Unlike a trial, leave out afterwards those that have been removed meanwhile."""
        lifted = {key: self.by_key[key] for key in keys if key in self.by_key}
        for ghost in (ghost for each in lifted.values() for ghost in each.ghosts):
            self._index.release(ghost.pod.uid)
        try:
            yield
        finally:
            for key, each in lifted.items():
                for ghost in each.ghosts if self.by_key.get(key) is each else ():
                    self._index.put(ghost)
