"""Room that is kept for a pod or gang with no plan yet, and who may use it meanwhile.

A reservation is a set of *placeholders*: made-up pods that hold room in the index. Its key is that
of a unit, the UID of a moved pod whose replacement has yet to come, or a `subgroup_key`.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from msgspec.structs import replace

from extender.index.allocations import NOWHERE, Allocation
from extender.model.pod import Pod, has_batch
from extender.preemption.preemptor import PLACEHOLDER_PREFIX
from extender.queues.entitlement import QuotaRequest, is_guaranteed, precedes, quota_request_of
from extender.queues.fair_share import FairShare


class Claim(StrEnum):
    """Why a waiting job has a `StarvationReservation`."""

    STARVING = "starving"
    GUARANTEE = "guarantee"
    """It is within its quota."""
    MISSING_MEMBER = "missing member"
    """The rest of its gang runs."""


@dataclass(eq=False, slots=True)
class Reservation:
    """Placeholders with a deadline. A plain one is for the replacement of a moved pod."""

    placeholders: list[Allocation]
    until: float


@dataclass(eq=False, slots=True)
class StarvationReservation(Reservation):
    """A reservation that keeps for a waiting job what is freed on its nodes."""

    members: Sequence[Pod]
    request: QuotaRequest
    blockers: set[str]
    """UIDs of the pods that it still waits for."""
    present: frozenset[str]
    """UIDs of all that were on its nodes when it began."""
    expected_at: int = 0
    """The last known end among them, in Unix time. It is not expected to start before."""
    claim: Claim = Claim.STARVING
    is_guaranteed: bool = False
    """The job is within its quota, even if it is one of too many to have that claim."""
    starving_at: float = 0
    """The Unix time until which any job within its quota may use it."""
    victims_due_at: float = 0
    """If only minimum runtimes keep the job from evicting: the Unix time at which they end."""
    runtimes_end_at: float = 0
    """Of the job's last search for victims, when the nodes were chosen."""


@dataclass(eq=False, slots=True)
class GangReservation(Reservation):
    """A reservation for members of one subgroup that their controller has yet to create."""

    restart_seconds: float = 0
    """For how long it outlasts the gang's pods. With 0 it ends with them."""
    is_move: bool = False
    overdue_at: float = 0
    """When to stop waiting for members that do not come while the gang runs. 0 if not yet set."""

    @property
    def example(self) -> Pod:
        return self.placeholders[0].pod

    @property
    def gang_name(self) -> str:
        return self.example.gang.name if self.example.gang else ""


@dataclass(eq=False, slots=True)
class ForeignNomination(Reservation):
    """A reservation for another scheduler's pod, on the node in its `nominatedNodeName`."""


class Reservations:
    """Every reservation by key, with its placeholders kept in the index."""

    def __init__(self, fair_share: FairShare) -> None:
        self.by_key: dict[str, Reservation] = {}
        self.starving: dict[str, StarvationReservation] = {}
        self.foreign_nominations: dict[str, ForeignNomination] = {}
        self.for_members: dict[str, GangReservation] = {}
        self._by_gang: dict[str, dict[str, GangReservation]] = {}
        """The same, by the gang's name first."""
        self._fair_share = fair_share
        self._index = fair_share.queues.index

    def add(self, key: str, reservation: Reservation) -> None:
        self.by_key[key] = reservation
        if isinstance(reservation, StarvationReservation):
            self.starving[key] = reservation
        elif isinstance(reservation, ForeignNomination):
            self.foreign_nominations[key] = reservation
        elif isinstance(reservation, GangReservation):
            self.for_members[key] = reservation
            self._by_gang.setdefault(reservation.gang_name, {})[key] = reservation
        for placeholder in reservation.placeholders:
            self._put(reservation, placeholder)

    def expect(self, placeholder: Allocation) -> GangReservation:
        """Add a placeholder to the reservation of its subgroup, which is made if need be."""
        if (key := subgroup_key(placeholder.pod)) not in self.for_members:
            self.add(key, GangReservation([placeholder], math.inf))
        else:
            self.put_placeholder(self.for_members[key], placeholder)
        return self.for_members[key]

    def put_placeholder(self, reservation: Reservation, placeholder: Allocation) -> None:
        """Add a placeholder to a reservation, or put it in place of the one for the same pod."""
        placeholders, uid = reservation.placeholders, placeholder.pod.uid
        if uid in self._index.holds:
            reservation.placeholders = [each for each in placeholders if each.pod.uid != uid]
        reservation.placeholders.append(placeholder)
        self._put(reservation, placeholder)

    def take_placeholders(self, holds: Iterable[Allocation]) -> None:
        """Release for each of these members a placeholder of its subgroup, the nearest first."""
        by_key: dict[str, list[Allocation]] = {}
        for hold in holds if self.for_members else ():
            by_key.setdefault(subgroup_key(hold.pod), []).append(hold)
        for key in by_key.keys() & self.for_members.keys():
            old, nodes = self.for_members[key], {hold.node for hold in by_key[key]}
            order = sorted(
                old.placeholders, key=lambda each: (each.node not in nodes, bool(each.node))
            )
            self._keep_only(key, order[len(by_key[key]) :])

    def expect_no_more(self, member: Pod) -> None:
        """Release the placeholder for a member's replacement, as the member stays after all."""
        uid, key = PLACEHOLDER_PREFIX + member.uid, subgroup_key(member)
        if key in self.for_members and uid in self._index.holds:
            self._keep_only(
                key, [e for e in self.for_members[key].placeholders if e.pod.uid != uid]
            )

    def of_gang(self, name: str) -> Mapping[str, GangReservation]:
        """Return the reservations for the members of the gang with this name, by key."""
        return self._by_gang.get(name, {})

    def with_first_claim(self) -> Iterator[Reservation]:
        """Yield those that take any place that comes free, in the order in which they do."""
        on_nodes = [each for each in self.starving.values() if each.placeholders[0].node != NOWHERE]
        yield from (each for each in on_nodes if each.claim is Claim.MISSING_MEMBER)
        yield from self.for_members.values()
        yield from (each for each in on_nodes if each.claim is Claim.GUARANTEE)

    def remove(self, key: str) -> Reservation | None:
        self.starving.pop(key, None)
        self.foreign_nominations.pop(key, None)
        if for_members := self.for_members.pop(key, None):
            del self._by_gang[name := for_members.gang_name][key]
            if not self._by_gang[name]:
                del self._by_gang[name]
        reservation = self.by_key.pop(key, None)
        for placeholder in reservation.placeholders if reservation else ():
            self._index.release(placeholder.pod.uid)
            if for_members:
                self._fair_share.queues.note_waiting(_demand_key(placeholder), None)
        return reservation

    def gaps(self, unix_time: float) -> list[float]:
        """Return for how many seconds each reservation can lend its room."""
        return [each.expected_at - unix_time for each in self.starving.values()]

    def outranked_by(self, pods: Sequence[Pod], unix_time: float) -> list[str]:
        """Return the reservations that these pods outrank.

        Batch work keeps nothing idle that another pod could use.
        """
        fair_share = self._fair_share
        quota_request = quota_request_of(fair_share, pods)
        priority = min(pod.stated_priority for pod in pods)
        outranked = [
            key
            for key, each in self.foreign_nominations.items()
            if priority > each.placeholders[0].pod.stated_priority
        ]
        has_claims = any(each.is_guaranteed for each in self.starving.values())
        guaranteed = has_claims and is_guaranteed(fair_share, pods)
        outranked += [
            key
            for key, each in self.starving.items()
            if (has_batch(each.members) and not has_batch(pods))
            or (guaranteed and _yields_to_a_guarantee(each, pods, unix_time))
            or precedes(fair_share, quota_request, each.request, starving=True)
        ]
        return outranked + [
            key
            for key, each in self.for_members.items()
            if not each.example.non_preemptible
            and precedes(fair_share, quota_request, self._request_of(each), starving=False)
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

    def _keep_only(self, key: str, placeholders: list[Allocation]) -> None:
        """Make it a new reservation, so that `without` does not put the others back."""
        old = self.for_members[key]
        self.remove(key)
        if placeholders:
            self.add(key, dataclasses.replace(old, placeholders=placeholders))

    def _request_of(self, reservation: GangReservation) -> QuotaRequest:
        return quota_request_of(
            self._fair_share, [reservation.example], reservation.placeholders[0].node
        )

    def _put(self, reservation: Reservation, placeholder: Allocation) -> None:
        """Put a placeholder in the index. A member to come also counts in its Queue's demand."""
        self._index.put(placeholder)
        if isinstance(reservation, GangReservation):
            # Like a gated pod, it raises the fair share, and keeps no pod behind the gate.
            pod = replace(placeholder.pod, has_queue_gate=True)
            self._fair_share.queues.note_waiting(_demand_key(placeholder), pod)


def subgroup_key(pod: Pod) -> str:
    """Return the key of the `GangReservation` that a member may use, or "" for a lone pod."""
    return "members of " + "/".join(each.name for each in pod.gang.groups) if pod.gang else ""


def _demand_key(placeholder: Allocation) -> str:
    """The placeholder's own UID may be taken, by an evicted pod's expected replacement."""
    return f"room {placeholder.pod.uid}"


def _yields_to_a_guarantee(
    reservation: StarvationReservation, pods: Sequence[Pod], unix_time: float
) -> bool:
    """Of two jobs within their quotas, the older keeps out the other, and only once starving."""
    if reservation.claim is Claim.GUARANTEE and unix_time < reservation.starving_at:
        return True
    return reservation.is_guaranteed and _age_key(reservation.members) > _age_key(pods)


def _age_key(pods: Sequence[Pod]) -> tuple[int, str]:
    """Times are whole seconds, so names break a tie."""
    return max(pod.since for pod in pods), min(pod.key for pod in pods)
