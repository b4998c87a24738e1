"""A large job that has waited too long keeps what is freed on the nodes that it has chosen."""

from collections.abc import Sequence

from msgspec.structs import replace

from extender.engine.evict.context import preemption_context, preemptor_of
from extender.index.allocations import AllocationState
from extender.model.pod import Pod
from extender.model.resources import MILLI
from extender.placement.node_affinity import mismatch
from extender.placement.shortfall import Shortfall
from extender.preemption.find import find_blockers
from extender.preemption.preemptor import placeholder_for
from extender.preemption.wait_for_completion import end_of
from extender.queues.entitlement import quota_request_of
from extender.state.actions import RecordEvent
from extender.state.pods import QueuedPod
from extender.state.reservations import NOWHERE, Reservation, StarvationReservation
from extender.state.state import SchedulerState

_MAX_COLLECTING_SECONDS = 24 * 3600
_RETRY_SECONDS = 5
_NODES_SHOWN = 4


def reserve_if_starving(
    state: SchedulerState, key: str, waiting: Sequence[QueuedPod], shortfall: Shortfall, now: float
) -> None:
    """A job that its queue's ceiling keeps out collects the queue's allowance, and no nodes."""
    pods, case = [each.pod for each in waiting], state.evictions.case_of(key)
    if old := state.reservations.by_key.get(key):
        as_before = (old.placeholders[0].node == NOWHERE) == bool(shortfall.limit_exceeded)
        if as_before or not isinstance(old, StarvationReservation):
            return
        state.end_reservation(key)
    elif now < case.reserve_at or (case.attempts and now < case.paused_until):
        return
    if not _is_starving(state, pods, now):
        return
    rivals = _rivals(state, waiting, shortfall)
    if any(_since(state.reservations.starving[each].members) <= _since(pods) for each in rivals):
        return
    context, job = preemption_context(state, now), preemptor_of(state, waiting)
    with state.reservations.without(rivals):
        found = find_blockers(state.planner, context, job, case.search)
    state.effort_left -= case.search.take_effort()
    if found is None:
        case.reserve_at = now + _RETRY_SECONDS
        return
    for rival in rivals:
        state.end_reservation(rival)
    placeholders = [
        replace(each, pod=placeholder_for(each.pod), state=AllocationState.COLLECTING)
        for each in found.holds
    ]
    if shortfall.limit_exceeded:
        placeholders = [replace(each, node=NOWHERE, shared_gpus=()) for each in placeholders]
    node_infos = (state.index.node_infos[hold.node] for hold in found.holds)
    reservation = StarvationReservation(
        placeholders,
        now + _MAX_COLLECTING_SECONDS,
        pods,
        quota_request_of(state.fair_share, pods, placeholders[0].node),
        blockers={disruption.allocations[0].pod.uid for disruption in found.disruptions},
        present=frozenset(uid for node_info in node_infos for uid in node_info.allocations),
    )
    _review_blockers(state, reservation)
    state.reservations.add(key, reservation)
    if pending := state.store.pending.get(key):
        state.enlist(pending)
    subject = min(pods, key=lambda pod: pod.rank)
    state.outbox.append(
        RecordEvent(subject, "Starving", reservation_words(reservation), series=key)
    )


def reservation_words(reservation: Reservation) -> str:
    nodes = sorted({placeholder.node for placeholder in reservation.placeholders})
    shown = ", ".join(nodes[:_NODES_SHOWN]) + ", ..." * (len(nodes) > _NODES_SHOWN)
    where = f"on {shown}" if shown else "in its queue"
    return f"it has waited past starvationSeconds, and now collects what is freed {where}"


def expire_reservations(state: SchedulerState, now: float) -> None:
    """End those that have expired, or can no longer be what they were made for."""
    for key, collection in list(state.reservations.starving.items()):
        _review_blockers(state, collection)
        if now >= collection.until or _is_overtaken(state, collection):
            state.evictions.case_of(key).reserve_at = now + state.config.starvation_seconds
            state.end_reservation(key)
        elif not _still_waits(state, key, collection):
            state.end_reservation(key)
    for key, reservation in list(state.reservations.by_key.items()):
        if now >= reservation.until or not _has_its_nodes(state, reservation):
            state.end_reservation(key)


def _review_blockers(state: SchedulerState, reservation: StarvationReservation) -> None:
    allocations = state.index.allocations
    reservation.blockers = {uid for uid in reservation.blockers if uid in allocations}
    ends = (end_of(allocations[uid].pod) or 0 for uid in reservation.blockers)
    reservation.expected_at = max(ends, default=0)


def _is_starving(state: SchedulerState, pods: Sequence[Pod], now: float) -> bool:
    # Where cards are shared, a stream of small shares can keep every card from coming free.
    large = len(pods) > 1 or pods[0].shape.milli > (
        MILLI // 2 if state.index.sharing_nodes else MILLI
    )
    waited = state.unix_time(now) - _since(pods)
    known = all(pod.since for pod in pods)
    return large and known and waited >= state.config.starvation_seconds


def _since(pods: Sequence[Pod]) -> int:
    return max(pod.since for pod in pods)


def _rivals(state: SchedulerState, waiting: Sequence[QueuedPod], shortfall: Shortfall) -> list[str]:
    """Two jobs that each had a part of one pool might both wait for ever, so the oldest has it."""
    others, nodes = state.reservations.starving.items(), state.index.nodes
    if exceeded := shortfall.limit_exceeded:
        below = set(exceeded.queue_node.subtree())
        return [
            key for key, each in others if state.queues.queue_node_of(each.request.first) in below
        ]
    shapes = {each.pod.shape for each in waiting}
    wishes = {each.constraints for each in [each for each in shapes if each.has_gpus] or shapes}
    return [
        key
        for key, reservation in others
        if any(
            placeholder.node in nodes and not mismatch(each, nodes[placeholder.node])
            for placeholder in reservation.placeholders
            for each in wishes
        )
    ]


def _has_its_nodes(state: SchedulerState, reservation: Reservation) -> bool:
    return all(
        state.planner.is_eligible(placeholder.pod.shape, placeholder.node)
        for placeholder in reservation.placeholders
        if placeholder.node != NOWHERE
    )


def _still_waits(state: SchedulerState, key: str, reservation: StarvationReservation) -> bool:
    pending = state.store.pending
    pods = [pending[pod.uid].pod for pod in reservation.members if pod.uid in pending]
    able = [pod for pod in pods if not (pod.unresolvable or state.queues.rejection(pod))]
    return key in state.scheduling_queue and len(able) == len(reservation.members)


def _is_overtaken(state: SchedulerState, reservation: StarvationReservation) -> bool:
    """A pod that outranks the job has taken collected room, for nobody knows how long."""
    node_infos = (
        state.index.node_infos[placeholder.node] for placeholder in reservation.placeholders
    )
    return any(
        allocation.state is AllocationState.BOUND
        and allocation.pod.shape.has_gpus
        and not allocation.pod.is_holder_pod
        and uid not in reservation.present
        and not allocation.pod.traits.deadline_seconds
        for node_info in set(node_infos)
        for uid, allocation in node_info.allocations.items()
    )
