"""Room that is kept for a pod or gang with no plan yet, and who may use it meanwhile."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from extender.eviction.patience import end_of
from extender.index.claims import Claim
from extender.model.pod import Pod
from extender.queues.fairness import Fairness
from extender.queues.titles import precedes

NOWHERE = ""
"""The node of a hold that keeps only a queue's allowance."""


@dataclass(eq=False, slots=True)
class Reservation:
    ghosts: Sequence[Claim]
    until: float
    starving: Sequence[Pod] = ()
    """The members that collect, or none if it is for the replacement of a moved pod."""
    blockers: frozenset[str] = frozenset()
    """UIDs of the pods that they wait for."""
    present: frozenset[str] = frozenset()
    """UIDs of all that were on its nodes when it began."""


class Reservations:
    def __init__(self, fairness: Fairness) -> None:
        self.by_key: dict[str, Reservation] = {}
        self.collecting: dict[str, Reservation] = {}
        self._fairness = fairness
        self._index = fairness.queues.index

    def add(self, key: str, reservation: Reservation) -> None:
        self.by_key[key] = reservation
        if reservation.starving:
            self.collecting[key] = reservation
        for ghost in reservation.ghosts:
            self._index.put(ghost)

    def remove(self, key: str) -> Reservation | None:
        self.collecting.pop(key, None)
        reservation = self.by_key.pop(key, None)
        for ghost in reservation.ghosts if reservation else ():
            self._index.release(ghost.pod.uid)
        return reservation

    def open_to(self, pods: Sequence[Pod], unix_time: float) -> list[str]:
        """Return the collections that these pods outrank, or will have left in time."""
        return [
            key
            for key, each in self.collecting.items()
            if self._ends_in_time(pods, each, unix_time)
            or precedes(self._fairness, pods, each.starving, starving=True, counted=False)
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

    def _ends_in_time(self, pods: Sequence[Pod], each: Reservation, unix_time: float) -> bool:
        """The job is not expected to start before the last known end among its blockers."""
        if not all(pod.tenure.deadline_seconds for pod in pods):
            return False
        claims = self._index.claims
        ends = (end_of(claims[uid].pod) or 0 for uid in each.blockers if uid in claims)
        return unix_time + max(pod.tenure.deadline_seconds for pod in pods) <= max(ends, default=0)
