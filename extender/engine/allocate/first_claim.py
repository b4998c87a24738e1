"""Give freed room to the reservations that have first claim on it, before any unit is tried.

Those are for a job within its quota, and for the members that a running gang lacks. A placeholder
that has no node, or that waits for pods to leave its node, moves to any place that is free now.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from extender.index.allocations import NOWHERE, Allocation
from extender.model.pod import Pod
from extender.model.resources import MILLI
from extender.placement.gang.pod_sets import Peers
from extender.preemption.preemptor import PLACEHOLDER_PREFIX
from extender.queues.entitlement import is_guaranteed
from extender.state.gangs import Gang
from extender.state.reservations import Claim, Reservation, StarvationReservation
from extender.state.state import SchedulerState
from extender.state.units import Unit


def claim_of(state: SchedulerState, unit: Unit, pods: Sequence[Pod]) -> Claim | None:
    """Return what gives these pods of a unit a reservation without their having to starve."""
    if isinstance(unit, Gang) and unit.running and not (unit.finishing or unit.has_only_grown):
        return Claim.MISSING_MEMBER
    if pods[0].replaces_idle:
        return None
    gang = state.store.gang_of(pods[0])
    if not state.queues.by_name or (gang and gang.has_minimum and not gang.below_minimum):
        return None
    return Claim.GUARANTEE if is_guaranteed(state.fair_share, pods) else None


def is_urgent(state: SchedulerState, unit: Unit, pods: Sequence[Pod]) -> bool:
    """Say whether smaller pods must not be tried between a unit's failure and its reservation."""
    return (isinstance(unit, Gang) or is_large(state, pods)) and claim_of(
        state, unit, pods
    ) is not None


def is_large(state: SchedulerState, pods: Sequence[Pod]) -> bool:
    """Say whether room for these pods may come in parts, which smaller pods could take."""
    # Where GPUs are shared, a stream of small shares can keep every GPU from coming free.
    small_milli = MILLI // 2 if state.index.sharing_nodes else MILLI
    return len(pods) > 1 or pods[0].shape.milli > small_milli


def claim_free_places(state: SchedulerState) -> None:
    if not (state.reservations.by_key and state.scheduling_queue.may_have_room):
        return
    state.scheduling_queue.may_have_room = False
    for reservation in state.reservations.with_first_claim():
        full = set[object]()
        for placeholder in list(reservation.placeholders):
            kind = (placeholder.pod.shape, placeholder.pod.volume_claims)
            if kind in full or not _lacks_room(state, reservation, placeholder):
                continue
            if not _move(state, reservation, placeholder):
                full.add(kind)


def _lacks_room(state: SchedulerState, reservation: Reservation, placeholder: Allocation) -> bool:
    if placeholder.node == NOWHERE or not isinstance(reservation, StarvationReservation):
        return placeholder.node == NOWHERE
    row = state.index.node_infos[placeholder.node].row
    return bool(state.index.table.free_signed[row].min() < 0)


def _move(state: SchedulerState, reservation: Reservation, placeholder: Allocation) -> bool:
    """Move a placeholder to a free place beside the rest of its gang, and say whether it could."""
    pod, index = placeholder.pod, state.index
    pending = state.store.pending.get(pod.uid.removeprefix(PLACEHOLDER_PREFIX))
    key = state.planner.key_of(pod, state.placement_key(pending).withheld if pending else b"")
    if not state.fits(key):
        return False
    peers = Peers()
    if pod.gang and pod.gang.topology_requests:
        others = (
            (each.pod, each.node) for each in reservation.placeholders if each is not placeholder
        )
        peers = Peers([*state.peers_of([pod]).placed, *others])
    with index.trial() as trial:
        trial.remove(pod.uid)
        if state.planner.without_queues().place([(pod, key)], peers, trial):
            return False
        moved = replace(index.holds[pod.uid], state=placeholder.state)
    state.reservations.put_placeholder(reservation, moved)
    if isinstance(reservation, StarvationReservation):
        nodes = {each.node for each in reservation.placeholders}
        blockers = filter(None, map(index.allocations.get, reservation.blockers))
        reservation.blockers = {each.pod.uid for each in blockers if each.node in nodes}
        reservation.present |= index.node_infos[moved.node].allocations.keys()
    return True
