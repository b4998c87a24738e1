"""Give each Reservation object its nodes, replace those that fail, and say how it stands.

Reservations that have nodes keep them, and the others choose in the order of their creation. One
that cannot have all that it asks for gets nothing, so that a slip of the pen empties no cluster.
`state/advance_reservations.py` says who may start on the nodes, and `evict/reserved_nodes.py`
clears them.
"""

from collections.abc import Iterator, Sequence

from extender.engine.lifecycle import end_reservation
from extender.engine.ownership import comes_through_berth
from extender.index.allocations import AllocationState
from extender.model.advance_reservation import (
    AdvanceReservation,
    ReservationPhase,
    ReservationStatus,
)
from extender.model.node import Node
from extender.model.pod import Pod
from extender.model.text import clock_words, listed
from extender.preemption.wait_for_completion import end_of
from extender.state.advance_reservations import ReservedNodes
from extender.state.state import SchedulerState

_CHOOSE_SECONDS = 5


def put_reservation(
    state: SchedulerState, name: str, spec: AdvanceReservation | None, stored: Sequence[str]
) -> None:
    """Add or update a Reservation, or delete it with None. `stored` are the nodes in its status."""
    known = state.advance_reservations.by_name
    old = known.pop(name, None)
    if old and spec and old.spec.uid == spec.uid and state.synced and old.status:
        known[name] = old if old.spec == spec else ReservedNodes(spec, old.nodes, is_edited=True)
    elif spec:
        known[name] = ReservedNodes(spec, tuple(stored))
    state.timers.reserved_nodes.make_due()


def review_reservations(state: SchedulerState, now: float) -> None:
    """Follow the time, and now and then the nodes and their pods."""
    advance = state.advance_reservations
    before, advance.unix_time = advance.unix_time, state.unix_time(now)
    if not (advance.by_name or advance.in_force):
        return
    edges = (edge for each in advance.in_force for edge in (each.spec.start, each.spec.end))
    is_at_an_edge = any(before < edge <= advance.unix_time for edge in edges)
    if not state.timers.reserved_nodes.restart_if_due(now, force=is_at_an_edge):
        return
    old = [(each.spec, each.nodes) for each in advance.in_force]
    order = sorted(advance.by_name.values(), key=lambda each: (each.spec.created, each.spec.name))
    for each in order:
        each.status = _review(state, each)
        each.nodes = each.status.nodes
    in_force = [each for each in order if each.nodes]
    if is_at_an_edge or old != [(each.spec, each.nodes) for each in in_force]:
        advance.set_in_force(in_force)
        state.scheduling_queue.to_rank = list(state.scheduling_queue)
        state.scheduling_queue.activate_all()
        state.changed = True
    _end_holds_on_closed_nodes(state)


def pods_in_the_way(state: SchedulerState, spec: AdvanceReservation, node: str) -> Iterator[Pod]:
    """Yield a node's pods that may not stay. A Queue needs only the GPUs cleared."""
    for allocation in state.index.node_infos[node].allocations.values():
        pod = allocation.pod
        if allocation.state is not AllocationState.BOUND or allocation.leaving or pod.is_holder_pod:
            continue
        if (pod.shape.has_gpus or not spec.queue) and not state.advance_reservations.is_for(
            spec, pod
        ):
            yield pod


def _review(state: SchedulerState, each: ReservedNodes) -> ReservationStatus:
    spec, now = each.spec, state.advance_reservations.unix_time
    if spec.error:
        return _refused("Invalid", spec.error)
    if spec.end <= spec.created:
        return _refused("InThePast", f"it ended at {clock_words(spec.end)}, before it was created")
    if spec.end <= now:
        return ReservationStatus(ReservationPhase.ENDED)
    if spec.queue and spec.queue not in state.queues.by_name:
        return _refused("QueueMissing", f"there is no Queue {spec.queue}")
    if each.status and each.status.phase is ReservationPhase.REFUSED and now < each.choose_at:
        return each.status
    rivals = _rivals(state, each)
    nodes = _choose_by_gpus(state, each, rivals) if spec.gpus else _choose_all(state, each, rivals)
    gpus = sum(state.index.nodes[name].gpus for name in nodes if name in state.index.nodes)
    reason, message = _shortage(state, spec, nodes, gpus, rivals)
    is_settled, each.is_edited = each.nodes and not each.is_edited, False
    if reason and not (is_settled and nodes):
        each.choose_at = now + _CHOOSE_SECONDS
        return _refused(reason, message)
    if not reason and (staying := [p.key for n in nodes for p in _staying(state, spec, n)]):
        reason, message = "PodsInTheWay", f"Berth cannot evict {listed(sorted(staying))}"
    phase = ReservationPhase.PENDING if now < spec.start else ReservationPhase.ACTIVE
    return ReservationStatus(phase, tuple(sorted(nodes)), gpus, reason, message)


def _refused(reason: str, message: str) -> ReservationStatus:
    return ReservationStatus(ReservationPhase.REFUSED, reason=reason, message=message)


def _rivals(state: SchedulerState, own: ReservedNodes) -> dict[str, str]:
    """Return the nodes that other reservations have at the same time, with their names.

    One that was just edited, or read from its status, gives way to those that are settled or older.
    """

    def precedence(each: ReservedNodes) -> tuple[bool, int, str]:
        return not (each.status and each.nodes), each.spec.created, each.spec.name

    return {
        node: each.spec.name
        for each in state.advance_reservations.by_name.values()
        if each is not own and each.spec.conflicts_with(own.spec)
        for node in each.nodes
        if node not in own.nodes or precedence(each) < precedence(own)
    }


def _choose_all(state: SchedulerState, each: ReservedNodes, rivals: dict[str, str]) -> list[str]:
    nodes = state.index.nodes.values()
    return [node.name for node in nodes if each.spec.selects(node) and node.name not in rivals]


def _choose_by_gpus(
    state: SchedulerState, each: ReservedNodes, rivals: dict[str, str]
) -> list[str]:
    """Keep the nodes that still serve, and add those on which the least work would be lost."""
    spec, nodes, now = each.spec, state.index.nodes, state.advance_reservations.unix_time

    def cost(node: Node) -> tuple[bool, bool, float, int, str]:
        pods = pods_in_the_way(state, spec, node.name)
        lost = sum(pod.shape.milli for pod in pods if (end_of(pod) or spec.end) > spec.start)
        is_blocked = any(_staying(state, spec, node.name))
        return is_blocked, node.name not in each.nodes, lost / node.gpus, -node.gpus, node.name

    def usable(names: Sequence[str]) -> list[Node]:
        present = (nodes[name] for name in names if name in nodes and name not in rivals)
        return [node for node in present if _can_serve(spec, node)]

    candidates = usable(each.nodes)
    is_met = sum(node.gpus for node in candidates) >= spec.gpus
    is_clear = is_met and not any(any(_staying(state, spec, node.name)) for node in candidates)
    has_just_lost = len(candidates) < len(each.nodes)
    if not is_clear and (now >= each.choose_at or has_just_lost):
        each.choose_at, candidates = now + _CHOOSE_SECONDS, usable(list(nodes))
    chosen, lacking = [], spec.gpus
    for node in sorted(candidates, key=cost):
        if lacking > 0:
            chosen.append(node.name)
            lacking -= node.gpus
    return chosen


def _can_serve(spec: AdvanceReservation, node: Node) -> bool:
    """A node for maintenance is expected to be cordoned, and to go down."""
    is_working = not (node.down or node.cordoned or node.unhealthy_gpus)
    return bool(node.gpus) and spec.selects(node) and (is_working or not spec.queue)


def _staying(state: SchedulerState, spec: AdvanceReservation, node: str) -> Iterator[Pod]:
    """Yield the pods in the way that will not have ended, and that Berth may not evict."""
    advance, protections = state.advance_reservations, state.protections
    for pod in pods_in_the_way(state, spec, node):
        is_ours = comes_through_berth(state, pod)
        is_budgeted = any(not each.allowed for each in protections.budgets_of([pod]))
        if is_budgeted or not (is_ours and advance.will_leave(spec, pod)):
            yield pod


def _shortage(
    state: SchedulerState,
    spec: AdvanceReservation,
    nodes: list[str],
    gpus: int,
    rivals: dict[str, str],
) -> tuple[str, str]:
    """Return the reason and message for a reservation that lacks nodes, or empty ones."""
    if spec.gpus and gpus >= spec.gpus:
        return "", ""
    known = state.index.nodes
    taken = [known[name] for name in rivals if name in known and spec.selects(known[name])]
    if spec.gpus:
        taken = [node for node in taken if _can_serve(spec, node)]
    if taken and gpus + sum(node.gpus for node in taken) >= spec.gpus:
        others = listed(sorted({rivals[node.name] for node in taken}))
        names = listed(sorted(node.name for node in taken))
        return "Overlaps", f"Reservation {others} has {names} at that time"
    if spec.gpus:
        total = gpus + sum(node.gpus for node in taken)
        return (
            "CannotBeMet",
            f"it asks for {spec.gpus} GPUs, and the usable nodes that it selects have {total}",
        )
    return ("", "") if nodes else ("CannotBeMet", "no node matches its nodeSelector")


def _end_holds_on_closed_nodes(state: SchedulerState) -> None:
    """End the reservations of waiting jobs that could no longer start where they keep room."""
    advance = state.advance_reservations
    for key, kept in list(state.reservations.by_key.items()) if advance.in_force else ():
        closed = {node for each in advance.closing(kept.placeholders[0].pod) for node in each.nodes}
        if key not in state.reservations.foreign_nominations and any(
            each.node in closed for each in kept.placeholders
        ):
            end_reservation(state, key)
