"""Follow each Reservation object through time, and say how it stands.

Reservations that have nodes keep them, and the others choose in the order of their creation. One
that cannot have all that it asks for gets nothing, so that a mistyped number empties no cluster.
"""

from extender.engine.advance_reservations.nodes import (
    choose_nodes,
    gpus_of,
    move_rivals_aside,
    staying_pods,
    taken_nodes,
)
from extender.engine.lifecycle import drop_plan, end_reservation
from extender.engine.ownership import comes_through_berth
from extender.index.allocations import Allocation
from extender.model.advance_reservation import (
    AdvanceReservation,
    ReservationPhase,
    ReservationStatus,
    StoredNodes,
)
from extender.model.pod import Pod
from extender.model.text import clock_words, listed
from extender.queues.orphans import GRACE_SECONDS
from extender.state.advance_reservations import ReservedNodes
from extender.state.config import EvictionMode
from extender.state.state import SchedulerState

_SEARCH_SECONDS = 5


def put_advance_reservation(
    state: SchedulerState, name: str, spec: AdvanceReservation | None, stored: StoredNodes
) -> None:
    """Add or update a Reservation, or delete it with None."""
    known = state.advance_reservations.by_name
    old = known.pop(name, None)
    if old and spec and old.spec.uid == spec.uid and state.synced and old.status:
        known[name] = old if old.spec == spec else ReservedNodes(spec, old.nodes, is_edited=True)
    elif spec:
        is_edited = stored.generation != spec.generation
        known[name] = ReservedNodes(spec, stored.nodes, is_edited=is_edited)
    state.timers.reserved_nodes.make_due()


def review_advance_reservations(state: SchedulerState, now: float) -> None:
    """Follow the time, and now and then the nodes and their pods."""
    advance = state.advance_reservations
    before, advance.unix_time = advance.unix_time, state.unix_time(now)
    advance.may_evict = state.config.evictions is EvictionMode.ENABLED
    if not (advance.by_name or advance.in_force):
        return
    edges = (edge for each in advance.in_force for edge in each.spec.edges)
    is_at_an_edge = any(before < edge <= advance.unix_time for edge in edges)
    if not state.timers.reserved_nodes.restart_if_due(now, force=is_at_an_edge):
        return
    order = sorted(advance.by_name.values(), key=lambda each: (each.spec.created, each.spec.name))
    for each in order:
        each.status = _review(state, each)
        each.nodes = each.status.nodes
    # Some may have moved aside for a later one.
    for each in (each for each in order if each.status and each.nodes != each.status.nodes):
        each.status = _review(state, each)
        each.nodes = each.status.nodes
    if advance.set_in_force([each for each in order if each.nodes]) or is_at_an_edge:
        state.scheduling_queue.to_rank = list(state.scheduling_queue)
        state.scheduling_queue.activate_all()
        state.changed = True
    if advance.in_force:
        _end_holds_on_closed_nodes(state)


def _review(state: SchedulerState, each: ReservedNodes) -> ReservationStatus:
    spec, now = each.spec, state.advance_reservations.unix_time
    if spec.error:
        return _refused("Invalid", spec.error)
    if spec.end <= spec.created:
        return _refused("InThePast", f"it ended at {clock_words(spec.end)}, before it was created")
    if spec.end <= now:
        return ReservationStatus(ReservationPhase.ENDED)
    if spec.queue and spec.queue not in state.queues.by_name:
        if each.status and now < each.queue_seen_at + GRACE_SECONDS:
            return each.status
        return _refused("QueueMissing", f"there is no Queue {spec.queue}")
    each.queue_seen_at = now
    return _review_nodes(state, each)


def _review_nodes(state: SchedulerState, each: ReservedNodes) -> ReservationStatus:
    spec, now = each.spec, state.advance_reservations.unix_time
    if searches := now >= each.search_at:
        each.search_at = now + _SEARCH_SECONDS
    elif each.status and each.status.phase is ReservationPhase.REFUSED:
        return each.status
    is_settled, each.is_edited = bool(each.nodes) and not each.is_edited, False
    if is_settled and spec.gpus and not spec.queue and spec.start <= now:
        # Under repair, a node may lose its GPUs or leave the cluster.
        return _granted(state, each, list(each.nodes))
    nodes = choose_nodes(state, each, searches=searches)
    reason, message = _shortage(state, each, nodes)
    if reason == "Overlaps" and searches and move_rivals_aside(state, each):
        return _granted(state, each, list(each.nodes))
    if reason and not (is_settled and nodes):
        return _refused(reason, message)
    return _granted(state, each, nodes, reason, message)


def _refused(reason: str, message: str) -> ReservationStatus:
    return ReservationStatus(ReservationPhase.REFUSED, reason=reason, message=message)


def _granted(
    state: SchedulerState, each: ReservedNodes, nodes: list[str], reason: str = "", words: str = ""
) -> ReservationStatus:
    if not reason:
        staying = sorted(staying_pods(state, each.spec, nodes), key=lambda pod: pod.key)
        words = _staying_words(state, staying) if staying else each.why_pods_stay
        reason = "PodsInTheWay" if words else ""
    is_ahead = state.advance_reservations.unix_time < each.spec.start
    phase = ReservationPhase.PENDING if is_ahead else ReservationPhase.ACTIVE
    return ReservationStatus(phase, tuple(sorted(nodes)), gpus_of(state, nodes), reason, words)


def _staying_words(state: SchedulerState, pods: list[Pod]) -> str:
    first, names = pods[0], listed([pod.key for pod in pods])
    subject, why = first.key if pods[1:] else "it", "has a disruption budget that allows none now"
    if not state.advance_reservations.may_evict:
        subject, why = "evictions", "are not enabled"
    elif not comes_through_berth(state, first):
        why = f"names the scheduler {first.scheduler}"
    elif first.traits.do_not_disrupt_key:
        why = f"has the annotation {first.traits.do_not_disrupt_key}"
    elif first.non_preemptible:
        why = "is not preemptible"
    return f"Berth cannot evict {names}, as {subject} {why}"


def _shortage(state: SchedulerState, each: ReservedNodes, nodes: list[str]) -> tuple[str, str]:
    """Return the reason and message for a reservation that lacks nodes, or empty ones."""
    if 0 < (wanted := each.spec.gpus) <= gpus_of(state, nodes):
        return "", ""
    taken = taken_nodes(state, each)
    total = gpus_of(state, [*nodes, *taken])
    if taken and total >= wanted:
        others, names = sorted(set(taken.values())), listed(sorted(taken))
        subject = "Reservations {} have" if others[1:] else "Reservation {} has"
        return "Overlaps", f"{subject.format(listed(others))} {names} at that time"
    if wanted:
        words = f"it asks for {wanted} GPUs, and the usable nodes that it selects have {total}"
        return "CannotBeMet", words
    return ("", "") if nodes else ("CannotBeMet", "no node matches its nodeSelector")


def _end_holds_on_closed_nodes(state: SchedulerState) -> None:
    """End the plans and reservations of waiting jobs that may no longer start where they hold."""

    def is_closed(hold: Allocation) -> bool:
        return any(hold.node in each.nodes for each in state.advance_reservations.closing(hold.pod))

    for plan in list(state.plans):
        if any(is_closed(state.index.holds[uid]) for uid in plan.members):
            drop_plan(state, plan, "a Reservation has closed the node; planning again")
    reservations = state.reservations
    for key, kept in list(reservations.by_key.items()):
        if key not in reservations.foreign_nominations and any(map(is_closed, kept.placeholders)):
            end_reservation(state, key)
